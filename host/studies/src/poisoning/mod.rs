//! Carnerero-Cano, Muñoz-González, Spencer and Lupu on L2 regularisation under poisoning. Their lambda is a logarithm.

mod plane;
mod tasks;

use std::path::Path;

use rayon::prelude::*;
use weightspill_audit::chart::{Axis, Chart, Stroke};
use weightspill_audit::percent;
use weightspill_audit::poisoning::{Arena, Attack, Curve, Outcome};
use weightspill_core::algebra::largest_size;
use weightspill_core::hyper::{Intercept, Loss};
use weightspill_model::progress::Progress;
use weightspill_solve::Trainer;

use crate::images::Bench;
use crate::study::{Result, Study, mean};
use tasks::Task;

const TRAINING_ROWS: usize = 512;
const TRUSTED_ROWS: usize = 171;
const COUNTS: [usize; 5] = [17, 34, 51, 68, 85];
const REPEATS: u32 = 10;
const SMALL: usize = 0;
const LARGE: usize = 1;
const VALIDATED: usize = 2;
const LEARNT: usize = 3;

fn repeat(task: &Task, seed: u64, rounds: usize) -> Result<[Curve; 5]> {
    // The classes in turn, so that every part is balanced.
    let order = task.pool.alternating(seed, |row| task.pool.targets[row] == 0.0);
    let (train, trusted) =
        (task.pool.pick(&order[..TRAINING_ROWS]), task.pool.pick(&order[TRAINING_ROWS..][..TRUSTED_ROWS]));
    let mut arena = Arena::new(Trainer::new(Loss::Logistic, 1, Intercept::Free), train, [&trusted, &task.test], seed)?;
    arena.replaces = true;
    arena.bounds.fill(task.bounds);
    let (attack, small) = (Attack { rounds, ..Attack::new(&arena) }, f64::exp(-8.0));
    let validated = attack.fixed("cross-validated", &COUNTS, arena.cross_validated([small, f64::exp(1.0)])?)?;
    let (learnt, flips) =
        (attack.learnt(&validated.points, [small, task.large])?, attack.flipping(&COUNTS, &validated.points[0])?);
    Ok([attack.fixed("small", &COUNTS, small)?, attack.fixed("large", &COUNTS, task.large)?, validated, learnt, flips])
}

fn histogram(task: &Task, repeats: &[[Curve; 5]], curve: usize) -> (Chart, [f64; 2]) {
    const BINS: usize = 41;
    let weights = [0, COUNTS.len()].map(|point| {
        repeats.iter().flat_map(|own| own[curve].points[point].layer.tensors()[0].values.clone()).collect::<Vec<f64>>()
    });
    let (edges, title) =
        (weights.each_ref().map(|own| largest_size(own)), format!("{}: {} lambda", task.name, repeats[0][curve].name));
    let (edge, mut chart) =
        (edges[0].max(edges[1]), Chart::new(title, Axis::linear("weight"), Axis::log("share of the weights")));
    for (group, (name, weights)) in ["clean", "16.6% poison"].into_iter().zip(&weights).enumerate() {
        let mut shares = [0.0; BINS];
        weights.iter().for_each(|weight| {
            shares[((weight / edge + 1.0) / 2.0 * (BINS - 1) as f64).round() as usize] += 1.0 / weights.len() as f64
        });
        let points =
            shares.iter().enumerate().map(|(bin, &share)| [edge * (2.0 * bin as f64 / (BINS - 1) as f64 - 1.0), share]);
        chart.add(name, group, Stroke::Solid, points.filter(|point| point[1] > 0.0));
    }
    (chart, edges)
}

fn report(task: &Task, repeats: &[[Curve; 5]], study: &mut Study) {
    let (name, last) = (task.name, COUNTS.len());
    let at = |curve: usize, point: usize, value: fn(&Outcome) -> f64| {
        mean(repeats.iter().map(|own| value(&own[curve].points[point])))
    };
    let (error, lambda) =
        (|curve, point| at(curve, point, |own| own.error), |point| at(LEARNT, point, |own| own.strength.ln()));
    let mut draw = |kind: &str, up: Axis, curves: &[usize], value: fn(&Outcome) -> f64| {
        let mut chart = Chart::new(name, Axis::linear("poison, % of all rows"), up);
        for &curve in curves {
            let points = (0..=last).map(|point| [100.0 * at(curve, point, |own| own.share), at(curve, point, value)]);
            chart.add(
                repeats[0][curve].name,
                curve,
                if curve > LEARNT { Stroke::Dashed } else { Stroke::Solid },
                points,
            );
        }
        study.charts.push((format!("{}-{kind}", task.file), chart));
    };
    draw("error", Axis::linear("test error, %"), &[SMALL, LARGE, VALIDATED, LEARNT, 4], |own| 100.0 * own.error);
    draw("lambda", Axis::linear("lambda, a logarithm"), &[VALIDATED, LEARNT], |own| own.strength.ln());
    draw("norm", Axis::log("squared norm of the weights"), &[SMALL, LARGE, VALIDATED, LEARNT], |own| own.squared_norm);

    // The standard error of the repeats' own differences.
    let gap = |point: usize| {
        let gaps: Vec<f64> =
            repeats.iter().map(|own| own[VALIDATED].points[point].error - own[LEARNT].points[point].error).collect();
        let middle = mean(gaps.iter().copied());
        (middle, (mean(gaps.iter().map(|gap| (gap - middle).powi(2))) / (gaps.len() - 1) as f64).sqrt())
    };
    let errors = |point: usize| {
        let [learnt, validated, small, large] =
            [LEARNT, VALIDATED, SMALL, LARGE].map(|curve| percent(error(curve, point)));
        format!(
            "{name}: learnt {learnt}, cross-validated {validated} (the gap's standard error is {}), small {small}, large {large}",
            percent(gap(point).1)
        )
    };
    study.claim(
        "At 16.6% poison the learnt lambda gives clearly lower error than the cross-validated one",
        errors(last),
        gap(last).0 > (3.0 * gap(last).1).max(0.01),
    );
    study.claim(
        "On clean data the two do equally well, and the large lambda underfits",
        errors(0),
        gap(0).0.abs() < 0.005 && error(LARGE, 0) > error(VALIDATED, 0),
    );
    let (lambdas, norms) = (
        Vec::from_iter((0..=last).map(|point| format!("{:.1}", lambda(point)))),
        [0, last].map(|point| at(LEARNT, point, |own| own.squared_norm)),
    );
    study.claim(
        "The learnt lambda rises with the share of poison, and the weights' norm falls",
        format!("{name}: lambda {}; squared norm {:.3} to {:.3}", lambdas.join(", "), norms[0], norms[1]),
        lambda(1) > lambda(0) && lambda(last) > lambda(1) + 0.2 && norms[1] < norms[0],
    );
    let shares = (0..=last).map(|point| percent(error(LEARNT, point))).collect::<Vec<_>>().join(", ");
    study.claim(
        "Under the learnt lambda, more poison soon adds no more error",
        format!("{name}: {shares}"),
        error(LEARNT, last) < error(LEARNT, last - 2) + 0.02,
    );
    let [(loose, wide), (tight, narrow)] = [SMALL, LEARNT].map(|curve| histogram(task, repeats, curve));
    study
        .charts
        .extend([(format!("{}-weights-small", task.file), loose), (format!("{}-weights-learnt", task.file), tight)]);
    study.claim(
        "The learnt lambda narrows the weights' range, and poison narrows it further",
        format!(
            "{name}: with poison the largest goes from {:.2} to {:.2} under the small lambda, and from {:.2} to {:.2} under the learnt one",
            wide[0], wide[1], narrow[0], narrow[1]
        ),
        narrow[0] < wide[0] && narrow[1] < narrow[0],
    );
}

pub fn run(bench: Bench, features: Option<&Path>, network: Option<&Path>) -> Result<Study> {
    let (mut study, rounds) = (Study::default(), if bench.is_full { 100 } else { 16 });
    plane::run(bench.seed, &mut study)?;
    for task in tasks::read(bench.folder, features, network, &mut study.notes)? {
        let progress = Progress::start("repeats", REPEATS.into());
        let own = |number: u32| {
            repeat(&task, bench.seed.wrapping_add(number.into()), rounds).inspect(|_| progress.advance(1))
        };
        let repeats = (0..REPEATS).into_par_iter().map(own);
        report(&task, &repeats.collect::<Result<Vec<_>>>()?, &mut study);
    }
    study.notes.push(format!(
        "Each figure is a mean of {REPEATS} repeats. The attack is that of `poison`, with {rounds} rounds, and each learnt lambda is held and attacked afresh. Models are trained to convergence, where the paper stops after some epochs."
    ));
    Ok(study)
}
