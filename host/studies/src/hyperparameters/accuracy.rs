//! How well the attack does: against `λ`, on perturbed weights, and on weights that were learnt from predictions.

use rayon::prelude::*;
use weightspill_audit::chart::{Axis, Chart};
use weightspill_core::algebra::largest_size;
use weightspill_core::extract::{self, Access, DenseOracle, Interface, Settings};
use weightspill_core::hyper::FeatureMap;
use weightspill_core::model::Dense;
use weightspill_model::progress::Progress;
use weightspill_model::{Body, Layer, Model};
use weightspill_solve::{Faer, Sample};

use super::algorithms::{Algorithm, is_blank};
use super::datasets::{DataSet, named};
use super::{Error, Errors, LAMBDAS, Scale, add_both};
use crate::study::{Study, median};

fn chart(title: String) -> Chart {
    Chart::new(title, Axis::log("true λ"), Axis::log("relative error"))
}

/// At each `λ` that trains a model with a weight, as the attacker has that model.
fn sweep(
    algorithm: Algorithm,
    sample: &Sample,
    passes: usize,
    seen: impl Fn(Model) -> Option<Model> + Sync,
) -> Vec<(f64, Errors)> {
    let data = sample.to_dataset();
    let one = |&lambda: &f64| {
        let model = algorithm.fit(sample, lambda, passes).ok().filter(|model| !is_blank(model))?;
        Some((lambda, seen(model).map_or([f64::INFINITY; 2], |model| algorithm.errors(&model, &data, lambda))))
    };
    LAMBDAS.par_iter().filter_map(one).collect()
}

/// How many are within `line`, for each estimator.
fn tally(errors: &[Errors], line: f64) -> (String, bool) {
    let within = |estimator: usize| errors.iter().filter(|errors| errors[estimator] < line).count();
    let words = |estimator: usize| {
        format!(
            "{} of {} (median {:.0e})",
            within(estimator),
            errors.len(),
            median(errors.iter().map(|errors| errors[estimator]))
        )
    };
    (
        format!("under {line:.0e} with the paper's estimator in {}, and with ours in {}", words(0), words(1)),
        within(0) == errors.len(),
    )
}

pub(super) fn against_lambda(sets: &[DataSet], scale: Scale, seed: u64, study: &mut Study) {
    let mut all: Vec<(Algorithm, Errors)> = Vec::new();
    for DataSet { name, sample } in Progress::over("the attack", sets) {
        for algorithm in Progress::over(name, Algorithm::all_for(sample)) {
            let points =
                sweep(algorithm, &algorithm.affordable(sample, scale.rows[0], seed), scale.network_passes, Some);
            let file = format!("error-{name}-{}", algorithm.family()).to_lowercase();
            if study.charts.last().is_none_or(|(last, _)| *last != file) {
                study.charts.push((file, chart(format!("The attack on {name}: {}", algorithm.family()))));
            }
            study.charts.last_mut().into_iter().for_each(|(_, chart)| add_both(chart, algorithm.name, &points));
            all.extend(points.into_iter().map(|(_, errors)| (algorithm, errors)));
        }
    }
    let mut claim = |published, line, is_among: &dyn Fn(Algorithm) -> bool| {
        let errors: Vec<Errors> =
            all.iter().filter(|(algorithm, _)| is_among(*algorithm)).map(|&(_, errors)| errors).collect();
        let (measured, holds) = tally(&errors, line);
        if !errors.is_empty() {
            study.claim(published, measured, holds);
        }
    };
    let (is_network, is_hinge) =
        (|one: Algorithm| one.objective.features == FeatureMap::Network, |one: Algorithm| one.name.ends_with("RHL"));
    claim("The errors of the regression algorithms are under 1e-4.", 1e-4, &|one| one.regresses() && !is_network(one));
    claim("The attack is accurate on logistic regression and squared hinge loss.", 1e-2, &|one| {
        !(one.regresses() || is_network(one) || is_hinge(one))
    });
    claim("It is accurate on regular hinge loss.", 1e-2, &is_hinge);
    claim("It is accurate on three-layer networks.", 1e-1, &is_network);
}

pub(super) fn under_perturbation(sets: &[DataSet], study: &mut Study) -> Result<(), Error> {
    let (Some(sample), ridge) = (named(sets, "Diabetes"), Algorithm::named("RR")) else { return Ok(()) };
    let (optimum, data) = (ridge.fit(sample, 1.0, 0)?.body.last_layer()?.parameters().to_vec(), sample.to_dataset());
    let at = |power: i32| {
        let (mut moved, change) = (optimum.clone(), 10f64.powf(f64::from(power) / 2.0));
        moved[0] += change;
        (change, ridge.errors(&ridge.model(Body::Linear(Layer::of_parameters(&moved, sample.width))), &data, 1.0))
    };
    let points: Vec<_> = (-8..=5).map(at).collect();
    let slope =
        |[from, to]: [usize; 2]| (points[to].1[0] / points[from].1[0]).ln() / (points[to].0 / points[from].0).ln();
    let [small, large] = [[0, 4], [10, 12]].map(slope);
    let measured =
        format!("the error grows as the change to the power {small:.2} up to 0.01, and {large:.2} from 10 to 100");
    study.claim(
        "The error is linear in a small change of a weight, and quadratic in a larger one.",
        measured,
        (small - 1.0).abs() < 0.05 && large > 1.3,
    );
    let mut chart = Chart::new(
        "Ridge on Diabetes at λ = 1, with one weight moved",
        Axis::log("change in the weight"),
        Axis::log("error in λ"),
    );
    add_both(&mut chart, "RR", &points);
    study.charts.push(("perturbation".into(), chart));
    Ok(())
}

/// A linear model, from its predictions alone.
fn copy(algorithm: Algorithm, model: &Model, seed: u64) -> Option<Model> {
    let (layer, inputs) = (model.body.last_layer().ok()?, model.inputs.len());
    let widths = [inputs, 1];
    let (network, interface) =
        (Dense::new(layer.parameters(), &widths, &[]).ok()?, Interface::unbounded(inputs, 1, Access::Value));
    let mut oracle = DenseOracle { algebra: Faer, network, link: model.link, interface, scratch: &mut [0.0; 64] };
    let mut memory = vec![0.0; extract::ample_memory(inputs, 1, 4)];
    let copy = extract::recover(Faer, &mut oracle, Settings { most_units: 4, seed }, &mut memory).ok()?;
    let (weights, intercept) = copy.last.linear(0);
    // Weights within the copy's own error of zero are zero, as an L1 penalty leaves them.
    let cleaned: Vec<f64> =
        weights.iter().map(|&weight| if weight.abs() < 1e-7 * largest_size(weights) { 0.0 } else { weight }).collect();
    Some(algorithm.model(Body::Linear(Layer::new(&cleaned, &[intercept])?)))
}

pub(super) fn from_predictions(sets: &[DataSet], seed: u64, study: &mut Study) -> Result<(), Error> {
    let mut all = Vec::new();
    for (name, algorithms) in [("Diabetes", &["RR", "LASSO"][..]), ("Iris", &["L2-LR", "L1-LR", "SVM-SHL"])] {
        let (Some(sample), mut chart) =
            (named(sets, name), chart(format!("The attack on {name}, from predictions alone")))
        else {
            continue;
        };
        for algorithm in algorithms.iter().map(|name| Algorithm::named(name)) {
            let points = sweep(algorithm, sample, 0, |model| copy(algorithm, &model, seed));
            add_both(&mut chart, algorithm.name, &points);
            all.extend(points.into_iter().map(|(_, errors)| errors));
        }
        study.charts.push((format!("predictions-{name}").to_lowercase(), chart));
    }
    if let ((measured, holds), false) = (tally(&all, 1e-2), all.is_empty()) {
        study.claim("It stays accurate on weights that were learnt from predictions.", measured, holds);
    }
    Ok(())
}
