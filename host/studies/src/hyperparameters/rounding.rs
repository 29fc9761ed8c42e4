//! Rounding as a defence, on models whose `λ` was cross-validated on half the rows.

use rayon::prelude::*;
use weightspill_audit::chart::{Axis, Chart, Stroke};
use weightspill_model::progress::Progress;
use weightspill_model::{Body, Grid, KernelMachine, Model, Network};
use weightspill_solve::Sample;

use super::algorithms::{Algorithm, performance};
use super::datasets::DataSet;
use super::{Errors, LEAST_ERROR, Scale, add_both};
use crate::study::{Study, median};

struct Rounded {
    set: &'static str,
    algorithm: Algorithm,
    /// From 1 decimal to 5: the errors, and the relative change in test performance.
    by_decimals: Vec<(Errors, f64)>,
    unrounded: Errors,
}

fn round(body: &Body, grid: Grid) -> Body {
    match body {
        Body::Linear(layer) => Body::Linear(grid.round(layer)),
        Body::Kernel(machine) => Body::Kernel(KernelMachine { layer: grid.round(&machine.layer), ..machine.clone() }),
        Body::Network(network) => Body::Network(Network::new(
            network.layers.iter().map(|layer| grid.round(layer)).collect(),
            network.activations.clone(),
        )),
        Body::Graph(_) => unreachable!("no algorithm trains one"),
    }
}

fn measure(
    set: &'static str,
    algorithm: Algorithm,
    sample: &Sample,
    scale: Scale,
    seed: u64,
) -> weightspill_solve::Result<Rounded> {
    let [train, test] = sample.fold(0, 2, seed);
    let (train, test) =
        (algorithm.affordable(&train, scale.rows[1], seed), algorithm.affordable(&test, 5000, seed).to_dataset());
    let lambda = algorithm.tune(&train, scale.network_passes, seed)?;
    let (model, data) = (algorithm.fit(&train, lambda, scale.network_passes)?, train.to_dataset());
    let plain = performance(&model, &test);
    let at = |decimals| {
        let rounded = Model { body: round(&model.body, Grid::Decimals(decimals)), ..model.clone() };
        (algorithm.errors(&rounded, &data, lambda), (performance(&rounded, &test) / plain - 1.0).abs())
    };
    Ok(Rounded {
        set,
        algorithm,
        by_decimals: (1..=5).into_par_iter().map(at).collect(),
        unrounded: algorithm.errors(&model, &data, lambda),
    })
}

fn draw(all: &[Rounded], study: &mut Study) {
    for family in all.chunk_by(|a, b| (a.set, a.algorithm.family()) == (b.set, b.algorithm.family())) {
        let (set, kind) = (family[0].set, family[0].algorithm.family());
        let chart = |up| Chart::new(format!("Rounding on {set}: {kind}"), Axis::linear("decimals kept"), Axis::log(up));
        let [mut errors, mut costs] =
            ["relative error of the attack", "relative change in test performance"].map(chart);
        for (group, Rounded { algorithm, by_decimals, .. }) in family.iter().enumerate() {
            let each = || (1..).map(f64::from).zip(by_decimals);
            add_both(&mut errors, algorithm.name, &each().map(|(decimals, own)| (decimals, own.0)).collect::<Vec<_>>());
            costs.add(
                algorithm.name,
                group,
                Stroke::Solid,
                each().map(|(decimals, own)| [decimals, own.1.max(LEAST_ERROR)]),
            );
        }
        study.charts.extend(
            [("error", errors), ("cost", costs)]
                .map(|(what, chart)| (format!("rounding-{set}-{kind}-{what}").to_lowercase(), chart)),
        );
    }
}

/// In how many of the data sets' pairs rounding multiplies the first's error by more, at most numbers of decimals.
fn compare(all: &[Rounded], pairs: &[[&str; 2]]) -> Option<(String, bool)> {
    let find = |set: &str, name: &str| all.iter().find(|own| own.set == set && own.algorithm.name == name);
    let both = |place: usize| {
        Some([&all[place], find(all[place].set, pairs.iter().find(|pair| pair[0] == all[place].algorithm.name)?[1])?])
    };
    let matched: Vec<_> = (0..all.len()).filter_map(both).collect();
    let [paper, ours] = [0, 1].map(|estimator| {
        let growth = |own: &Rounded, place: usize| {
            own.by_decimals[place].0[estimator] / own.unrounded[estimator].max(LEAST_ERROR)
        };
        let hides_more = |[first, second]: &&[&Rounded; 2]| {
            (0..5).filter(|&place| growth(first, place) > growth(second, place)).count() >= 3
        };
        matched.iter().filter(hides_more).count()
    });
    let measured =
        format!("in {paper} of {} pairs against the paper's estimator, and in {ours} against ours", matched.len());
    (!matched.is_empty()).then_some((measured, 2 * paper > matched.len()))
}

pub(super) fn run(sets: &[DataSet], scale: Scale, seed: u64, study: &mut Study) {
    let mut all = Vec::new();
    for DataSet { name, sample } in Progress::over("rounding", sets) {
        for algorithm in Progress::over(name, Algorithm::all_for(sample)) {
            match measure(name, algorithm, sample, scale, seed) {
                Ok(rounded) => all.push(rounded),
                Err(error) => study.notes.push(format!("Rounding leaves out {} on {name}: {error}.", algorithm.name)),
            }
        }
    }
    draw(&all, study);
    let cheap = all.iter().filter(|own| own.by_decimals[0].1 < 0.02).count();
    study.claim(
        "Rounding to 1 decimal changes test performance by under 2%.",
        format!("for {cheap} of {} models", all.len()),
        cheap == all.len(),
    );
    let lassos = || all.iter().filter(|own| own.algorithm.name == "LASSO");
    let each = lassos()
        .map(|own| format!("{:.0e} on {} (ours {:.0e})", own.by_decimals[0].0[0], own.set, own.by_decimals[0].0[1]));
    if lassos().count() > 0 {
        study.claim(
            "At 1 decimal, LASSO's error stays under about 1e-3.",
            each.collect::<Vec<_>>().join(", "),
            lassos().all(|own| own.by_decimals[0].0[0] < 3e-3),
        );
    }
    let comparisons: [(_, &[_]); 2] = [
        ("L2 hides better than L1 under rounding.", &[["RR", "LASSO"], ["L2-LR", "L1-LR"], ["L2-KLR", "L1-KLR"]]),
        (
            "Cross-entropy and squared hinge loss hide better than regular hinge loss.",
            &[["L2-LR", "SVM-RHL"], ["SVM-SHL", "SVM-RHL"], ["L2-KLR", "KSVM-RHL"], ["KSVM-SHL", "KSVM-RHL"]],
        ),
    ];
    for (published, pairs) in comparisons {
        compare(&all, pairs).into_iter().for_each(|(measured, holds)| study.claim(published, measured, holds));
    }
    let at = |decimals: usize, estimator: usize| all.iter().map(move |own| own.by_decimals[decimals - 1].0[estimator]);
    let words = |estimator| {
        format!(
            "{} of {} (median error {:.0e})",
            at(2, estimator).filter(|&error| error < 0.5).count(),
            all.len(),
            median(at(2, estimator))
        )
    };
    let measured =
        format!("at 2 decimals, the paper's estimator is within 50% for {}, and ours for {}", words(0), words(1));
    study.claim("Rounding is not enough for some algorithms.", measured, at(2, 0).any(|error| error < 0.01));
}
