//! The hyperparameters check on a copy: a secret recovered with no access to the weights.

use weightspill_core::algebra::largest_size;
use weightspill_core::extract::Reading;
use weightspill_core::model::Activation;
use weightspill_model::formulas::Formulas;
use weightspill_model::{Body, Dataset, Labels, Link, Model, Network, Task};

use super::{Copied, Extraction, Stolen};
use crate::data_fit::{DataFit, Moments};
use crate::hyperparameters::{self, Options, Training, UnknownClass};
use crate::{Details, Finding, Verdict};

/// A copy further off than this says little about the victim's weights.
const MOST_ERROR: f64 = 0.01;
/// A linear model's scaler is a guess, which only an interval whose ends are within this ratio bears out.
const MOST_LOOSENESS: f64 = 1.3;

/// A scaler that the victim may hold. Queries fold it into the weights, but the penalty acted after it.
struct Scaler {
    name: Option<&'static str>,
    /// Each input's offset and divisor.
    columns: Vec<[f64; 2]>,
}

/// What else queries leave open.
#[derive(Clone, Copy, PartialEq)]
enum Variant {
    Plain,
    /// The penalty was on the biases too, which changes each unit's scale.
    DecayedBiases,
    /// Weights within the copy's error of zero are zero, as an L1 penalty leaves them.
    Sparse,
}

/// The attacker has the training rows, and so can fit the usual scalers again.
fn scalers(unscaled: &Model, data: &Dataset) -> [Scaler; 3] {
    let moments = Moments::of_features(unscaled, data);
    let scaler = |name, column: fn(&Moments) -> [f64; 2]| {
        let columns =
            moments.iter().map(column).map(|[offset, divisor]| [offset, if divisor > 0.0 { divisor } else { 1.0 }]);
        Scaler { name, columns: columns.collect() }
    };
    [
        scaler(None, |_| [0.0, 1.0]),
        scaler(Some("standardises its inputs"), |column| [column.mean(), column.deviation()]),
        scaler(Some("scales its inputs to 0..1"), |column| [column.least, column.most - column.least]),
    ]
}

/// The copy as the victim would have been stored, with its scaler apart and one score for two classes.
fn as_model(copy: &Stolen, scaler: &Scaler, variant: Variant, labels: &Labels) -> Model {
    let mut copy = copy.clone();
    for (bias, weights) in copy.layers[0].iter_mut().filter_map(|row| row.split_last_mut()) {
        for (weight, [offset, divisor]) in weights.iter_mut().zip(&scaler.columns) {
            *bias += *weight * offset;
            *weight *= divisor;
        }
    }
    let (mut link, last) = (copy.reading.link(), copy.layers.len() - 1);
    if let [first, second] = &copy.layers[last][..]
        && matches!(labels, Labels::Classes(_))
        && first
            .iter()
            .zip(second)
            .all(|(first, second)| (first + second).abs() <= 1e-3 * (first.abs() + second.abs()) + 1e-12)
    {
        let factor = if link == Link::Softmax { 2.0 } else { 1.0 };
        copy.layers[last] = vec![second.iter().map(|weight| factor * weight).collect()];
        link = if link == Link::Softmax { Link::Sigmoid } else { link };
    }
    copy.balance(variant == Variant::DecayedBiases);
    for row in copy.layers[0].iter_mut().filter(|_| variant == Variant::Sparse) {
        let least = largest_size(row) * if copy.is_single { 1e-4 } else { 1e-9 };
        row.iter_mut().filter(|weight| weight.abs() < least).for_each(|weight| *weight = 0.0);
    }
    let mut layers = copy.layers();
    let body = if last == 0 {
        Body::Linear(layers.remove(0))
    } else {
        Body::Network(Network::new(layers, vec![Activation::Relu; last]))
    };
    let task = if let Labels::Classes(classes) = labels { Task::Classes(classes.clone()) } else { Task::Regression };
    Model { link, features: Formulas::rescaling(&scaler.columns), ..Model::bare(body, task) }
}

/// How well a finding pins its answer; less is better.
fn looseness(finding: &Finding) -> f64 {
    let Details::Hyperparameters(details) = &finding.details else { return f64::INFINITY };
    let widths = details
        .parameters
        .values()
        .flat_map(|named| named.values())
        .map(|value| value.high.unwrap_or(f64::MAX) / value.low);
    match finding.verdict {
        Verdict::Leaks => widths.fold(f64::MAX, f64::min),
        _ => f64::INFINITY,
    }
}

pub fn chain(
    extraction: Option<&Extraction>,
    data: Option<&Dataset>,
    options: &Options,
) -> Result<Finding, UnknownClass> {
    let is_close = |extraction: &&Extraction| {
        extraction.exact || extraction.measures.max_relative_error.is_some_and(|error| error < MOST_ERROR)
    };
    let usable = extraction.filter(is_close).filter(|extraction| extraction.access.has_values());
    let Some(Extraction { copy: Copied::Recovered(copy), .. }) = usable else {
        return hyperparameters::check(
            Err("queries gave no close copy, with its intercepts, to read the weights from"),
            None,
            options,
        );
    };
    let identity = Scaler { name: None, columns: vec![[0.0, 1.0]; copy.layers[0][0].len() - 1] };
    let unscaled = as_model(copy, &identity, Variant::Plain, data.map_or(&Labels::None, |data| &data.labels));
    let Some(data) = data else { return hyperparameters::check(Ok(&unscaled), None, options) };
    let mut findings = Vec::new();
    'scalers: for scaler in scalers(&unscaled, data) {
        for variant in [Variant::Plain, if copy.hidden.is_empty() { Variant::Sparse } else { Variant::DecayedBiases }] {
            let model = as_model(copy, &scaler, variant, &data.labels);
            let Ok(fit) = DataFit::of_holdout(&model, data) else { continue };
            let mut finding = hyperparameters::check(Ok(&model), Some(Training { data, fit: &fit }), options)?;
            finding.notes.extend(scaler.name.map(|name| {
                format!("The weights fit if the victim {name}, as the training rows allow the attacker to repeat.")
            }));
            // Nothing is gained by trying the rest.
            let is_settled = looseness(&finding) < 1.001;
            findings.push(finding);
            if is_settled {
                break 'scalers;
            }
        }
    }
    let best = findings.into_iter().reduce(|best, next| if looseness(&next) < looseness(&best) { next } else { best });
    let mut finding =
        best.map_or_else(|| hyperparameters::check(Err("the copy cannot score the training rows"), None, options), Ok)?;
    finding.attacker = "can query the model and has the training data, but never sees the weights";
    if finding.verdict == Verdict::Leaks && copy.hidden.is_empty() && looseness(&finding) > MOST_LOOSENESS {
        finding.verdict = Verdict::Inconclusive;
        finding.summary =
            "the copy's weights fit a penalty only loosely, as they can under the wrong scaler".to_owned();
        finding.advice = "This is not safe. Audit the model's own file, which shows its scaler.".to_owned();
        (finding.notes, finding.details) = (Vec::new(), Details::Hyperparameters(Default::default()));
    }
    if finding.verdict == Verdict::Resisted {
        finding.verdict = Verdict::Inconclusive;
        finding
            .notes
            .push("The copy's own errors, or a scaler folded into it, may be all that hides the value.".to_owned());
    }
    if finding.verdict == Verdict::Leaks && copy.reading == Reading::Pair {
        finding.notes.push("Queries cannot tell one score from two. This takes one, as scikit-learn has; a softmax over two has twice this penalty.".to_owned());
    }
    Ok(finding)
}
