//! An SVM's `C`, from the ceiling on its dual coefficients.

use rayon::prelude::*;
use weightspill_core::hyper::ceiling::{Ceiling, Support, ceiling};
use weightspill_core::hyper::{FeatureMap, Intercept, Loss, NO_SUPPORT, Objective, Penalty, Range};
use weightspill_core::{Matrix, Result};
use weightspill_model::{KernelMachine, Labels, Model, Task};
use weightspill_solve::Faer;

use super::super::outcome::{Outcome, Recovery, Strengths};
use super::super::weighting::{ClassWeights, Scheme, class_names};
use super::super::{Options, Subject, conventions};
use super::Matched;
use crate::figure;

/// Margins are computed at about this many support vectors; ties settle larger models.
const MOST_MARGINS: usize = 512;
/// Margins this near to one show that no coefficient is held at `C`.
const HARD_MARGIN: f64 = 5e-3;

/// `None` where the coefficients do not look like an SVM's.
pub(super) fn recover(
    model: &Model,
    machine: &KernelMachine,
    subject: Option<Subject>,
    options: &Options,
) -> Result<Option<Outcome>> {
    let data = subject.map(|subject| subject.data);
    let regresses = model.task == Task::Regression
        || data.is_some_and(|data| matches!(data.labels, Labels::Real(_)))
        || options.loss == Some(conventions::INSENSITIVE);
    let weights = subject.filter(|subject| subject.data.is_weighted()).map(|subject| support_weights(subject, machine));
    let (margins, blur) = if regresses || !machine.gamma_known { (Vec::new(), 0.0) } else { sampled_scores(machine)? };
    let mut by_class = vec![Vec::new(); if regresses { 1 } else { model.class_count() }];
    let coefficients = machine.layer.linear().weights();
    for ((output, row), (positive, negative)) in coefficients.each_row().enumerate().zip(machine.sides()) {
        for (place, &coefficient) in row.iter().enumerate().filter(|&(_, &coefficient)| coefficient != 0.0) {
            let class = if regresses { 0 } else { negative.filter(|_| coefficient < 0.0).unwrap_or(positive) };
            let score = margins.get(place).and_then(Option::as_ref).map(|scores: &Vec<f64>| scores[output]);
            let size = coefficient.abs() / weights.as_ref().map_or(1.0, |weights| weights[place]);
            by_class[class].push(Support { size, margin: score.map(|score| score * coefficient.signum()) });
        }
    }
    let largest = by_class.iter().flatten().fold(0.0, |most, support| support.size.max(most));
    // Coefficients that are all 1, or all 0.1, look rounded and are not.
    let varied = by_class.iter().flatten().any(|support| support.size != largest);
    let storage = machine.layer.storage();
    let grid = if varied { storage.grid(0) } else { storage.float() };
    let step = |size: f64| {
        grid.step(size).max(4.0 * storage.float().step(size)).max(if weights.is_some() { 2e-5 * size } else { 0.0 })
    };
    let read = |supports: &Vec<Support<f64>>| {
        let top = supports.iter().fold(0.0, |most, support| support.size.max(most));
        ceiling(supports.iter().copied(), step(top), blur)
    };
    let ceilings: Vec<_> = by_class.iter().map(read).collect();
    let reached = ceilings.iter().any(|ceiling| ceiling.reached);
    if !ceilings.iter().all(|ceiling| ceiling.margins_fit) {
        let reason =
            "some dual coefficients share a ceiling, but the margins are not those of an SVM with one C a class";
        return Ok(reached.then(|| {
            Outcome::unclear(reason, "If training weighed its rows, give the weights with --train and --weight.")
        }));
    }
    let found = |c: Range, scheme| {
        let objective = Objective { loss: Loss::Hinge, penalty: Penalty::L2, features: FeatureMap::Kernel };
        let recovery = Recovery::new(
            objective,
            !regresses,
            Strengths::single(c.reciprocal()),
            "the ceiling on the dual coefficients",
        );
        let needs_data = weights.is_some() || scheme == Scheme::Balanced;
        Recovery {
            insensitive: regresses,
            intercepts: vec![Intercept::Free],
            weighting: scheme,
            needs_data,
            certain_of_rows: reached,
            ..recovery
        }
    };
    if !reached {
        let exact = ceilings.iter().all(|ceiling| ceiling.margin_error < HARD_MARGIN) && blur < HARD_MARGIN;
        if margins.is_empty() || !exact || (model.task == Task::Unknown && data.is_none()) {
            return Ok(None);
        }
        // The harmonic mean is a lower bound under balanced weights as well as equal ones.
        let low = ceilings.len() as f64 / ceilings.iter().map(|ceiling| ceiling.largest.recip()).sum::<f64>();
        let mut recovery = found(Range { estimate: largest, low, high: f64::INFINITY }, Scheme::Equal);
        recovery.notes.push("The margin separates the training rows, so every larger C gives this same model.".into());
        return Ok(Some(Recovery { width_is_inherent: true, ..recovery }.into()));
    }
    let explain = |tried: &ClassWeights| {
        let weights = if regresses { vec![1.0] } else { tried.by_class(model, data)? };
        Some((common_c(&ceilings, &weights, step(largest))?, if regresses { Scheme::Equal } else { tried.scheme() }))
    };
    let explained: Vec<_> = ClassWeights::to_try(options.class_weights.as_ref()).iter().filter_map(explain).collect();
    Ok(Some(match explained.first() {
        Some(&(c, scheme)) => found(explained.iter().fold(c, |c, other| c.covering(other.0)), scheme).into(),
        None => unequal_ceilings(&ceilings, &class_names(model, data)),
    }))
}

/// The one `C` that gives each class its ceiling under these weights, if there is one.
fn common_c(ceilings: &[Ceiling<f64>], weights: &[f64], step: f64) -> Option<Range> {
    let (first, weight) = ceilings.iter().zip(weights).find(|(ceiling, _)| ceiling.reached)?;
    let c = first.largest / weight;
    let agrees = |(ceiling, weight): (&Ceiling<f64>, &f64)| {
        let excess = (ceiling.largest - c * weight) / (step + 1e-6 * c * weight);
        excess <= 1.0 && (!ceiling.reached || excess >= -1.0)
    };
    // LIBSVM's own trainer reads C as an f32.
    ceilings.iter().zip(weights).all(agrees).then(|| Range::around(c, (step / weight).max(2e-7 * c)))
}

fn unequal_ceilings(ceilings: &[Ceiling<f64>], classes: &[String]) -> Outcome {
    let each = ceilings.iter().zip(classes).map(|(ceiling, class)| {
        format!("{}{} for class {class:?}", if ceiling.reached { "" } else { "at least " }, figure(ceiling.largest))
    });
    let reason = format!(
        "the classes were weighted, and the file gives away C times each weight: {}",
        each.collect::<Vec<_>>().join(", ")
    );
    Outcome::unclear(reason, "To separate C from the weights, give --class-weight, or --train if they were balanced.")
}

/// Each support vector's weight in training, or 1 where its row is missing.
fn support_weights(subject: Subject, machine: &KernelMachine) -> Vec<f64> {
    let matched = Matched::new(subject, machine);
    let mut weights = vec![0.0f64; matched.machine().layer.inputs()];
    for (&support, row) in
        matched.supports.iter().zip(subject.data.rows_from(0)).filter(|&(&support, _)| support != NO_SUPPORT)
    {
        weights[support as usize] = weights[support as usize].max(subject.data.weight(row));
    }
    matched
        .merged
        .iter()
        .map(|&place| weights[place as usize])
        .map(|weight| if weight > 0.0 { weight } else { 1.0 })
        .collect()
}

/// The model's scores at some of its own support vectors, and the most that storage can have moved one.
fn sampled_scores(machine: &KernelMachine) -> Result<(Vec<Option<Vec<f64>>>, f64)> {
    let (layer, supports) = (&machine.layer, machine.supports());
    let size = |place: usize| layer.linear().weights().each_row().fold(0.0, |most, row| row[place].abs().max(most));
    let mut by_size: Vec<usize> = (0..supports.rows()).collect();
    by_size.sort_by(|&a, &b| size(b).total_cmp(&size(a)));
    let stride = supports.rows().div_ceil(MOST_MARGINS);
    let sampled: Vec<usize> = by_size
        .iter()
        .enumerate()
        .filter(|(rank, _)| *rank < 32 || rank % stride == 0)
        .map(|(_, &place)| place)
        .collect();
    // Support vectors in f32, and LIBSVM's own f32 cache, each move a term by a few parts in 1e7.
    let varied = size(by_size[0]) != size(by_size[by_size.len() - 1]);
    let error = |(step, value): (f64, &f64)| {
        if *value == 0.0 { 0.0 } else { f64::from(varied) * step / 2.0 + 3e-7 * value.abs() }
    };
    let errors: Vec<f64> = layer.steps(false).into_iter().zip(layer.parameters()).map(error).collect();
    let part = |places: &[usize]| {
        let rows: Vec<f64> = places.iter().flat_map(|&place| supports.row(place)).copied().collect();
        let (mut values, mut scores) =
            (vec![0.0; places.len() * layer.inputs()], vec![0.0; places.len() * layer.outputs()]);
        machine.kernel.values(Faer, Matrix::new(&rows, supports.columns()), supports, &mut values)?;
        layer.linear().scores(Faer, Matrix::new(&values, layer.inputs()), &mut scores)?;
        let spread = |values: &[f64], errors: &[f64]| {
            values.iter().chain(&[1.0]).zip(errors).map(|(value, error)| (value * error).powi(2)).sum::<f64>()
        };
        let spreads = values
            .chunks_exact(layer.inputs())
            .flat_map(|values| errors.chunks_exact(layer.inputs() + 1).map(|errors| spread(values, errors)));
        Ok((scores, 3.0 * spreads.fold(0.0, f64::max).sqrt()))
    };
    let parts = sampled.par_chunks(64).map(part).collect::<Result<Vec<_>>>()?;
    let mut scores = vec![None; supports.rows()];
    for (&place, own) in sampled.iter().zip(parts.iter().flat_map(|part| part.0.chunks_exact(layer.outputs()))) {
        scores[place] = Some(own.to_vec());
    }
    Ok((scores, parts.iter().map(|part| part.1).fold(0.0, f64::max)))
}
