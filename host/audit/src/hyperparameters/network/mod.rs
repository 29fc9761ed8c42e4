//! The weight decay of neural networks: over all their layers, or of a head on frozen features.

mod batch_size;
pub(super) mod head;
mod layer_fits;
mod settling;

use weightspill_core::hyper::{FeatureMap, Intercept, Loss, Objective, Penalty, Range};
use weightspill_learn::{Result, stationarity};
use weightspill_model::graph::{Graph, NodeId, Op};
use weightspill_model::{Body, Link};

use super::candidates::Criterion;
use super::outcome::{Outcome, Recovery, Strengths};
use super::{Options, Subject};
pub(super) use batch_size::batch_shares;
use layer_fits::{LayerFit, NetworkFit};

/// The multiplications that one pass forwards may take. Larger problems are checked on a sample of their rows.
const BUDGET: usize = 150_000_000_000;
/// The rows on which the layers' inputs are measured.
const MOMENT_ROWS: usize = 2000;

/// Unpenalised networks come to look stationary as their weights grow, but stay above this misfit.
const CLOSE_MISFIT: f64 = 0.2;
/// Up to this one, a network is believed if training on gains less than [`MOST_GAIN`].
const MOST_MISFIT: f64 = 4.0;
const MOST_GAIN: f64 = 0.04;
/// One layer has no others to agree with, so it must fit closely.
const MOST_HEAD_MISFIT: f64 = 0.12;
/// Earlier layers that fit this well were trained along with the head.
const LEAST_FROZEN_MISFIT: f64 = 3.0;
const MOST_DISAGREEMENT: f64 = 1.5;

pub(super) fn recover(subject: Subject, graph: &Graph) -> Result<Outcome> {
    let affordable = (BUDGET / graph.work().max(1)).max(64);
    if subject.data.rows() <= affordable {
        return recover_on(subject, graph);
    }
    let options =
        Options { trained_rows: subject.options.trained_rows.or(Some(subject.data.rows())), ..subject.options.clone() };
    let mut outcome =
        recover_on(Subject { data: &subject.data.sample(affordable), options: &options, ..subject }, graph)?;
    let budget = format!("To keep to its budget the check used {affordable} of the {} rows", subject.data.rows());
    match &mut outcome {
        Outcome::Found(recovery) => recovery.notes.push(budget + "."),
        Outcome::Unclear { reason, .. } => *reason = format!("{reason}. {budget}"),
        _ => {}
    }
    Ok(outcome)
}

fn recover_on(subject: Subject, graph: &Graph) -> Result<Outcome> {
    let (layers, normalised) = readable_layers(graph);
    let mut fits = Vec::new();
    if !layers.is_empty() && subject.options.penalty.is_none_or(|penalty| penalty == Penalty::L2) {
        let moments = stationarity::input_moments(graph, &layers, subject.model, &subject.data.sample(MOMENT_ROWS))?;
        for criterion in criteria(subject) {
            let (evidence, _) =
                stationarity::gradients(graph, &layers, subject.model, subject.data, criterion.row_loss())?;
            for intercept in [Intercept::Free, Intercept::Penalised(1.0)] {
                fits.push((criterion.clone(), NetworkFit::new(&evidence, &moments, intercept)?));
            }
        }
    }
    let best = |misfit: fn(&NetworkFit) -> f64| fits.iter().min_by(|a, b| misfit(&a.1).total_cmp(&misfit(&b.1)));
    let whole = best(|fit| fit.whole.misfit.min(fit.layers.iter().map(|(_, layer)| layer.misfit).fold(0.0, f64::max)));
    if let Some((criterion, fit)) = whole.filter(|_| layers.len() > 1)
        && is_stationary(subject, graph, criterion, fit)?
    {
        return Ok(conclude(subject, graph, criterion, fit, false).into());
    }
    // What tells a frozen body from one that training had not finished with is how far it is from stationary.
    let frozen = |fit: &NetworkFit| fit.body.is_none_or(|body| body.misfit > LEAST_FROZEN_MISFIT);
    let head = graph.head().filter(|_| whole.is_none_or(|(_, fit)| frozen(fit)));
    let head_fit = best(|fit| fit.head().misfit).filter(|_| head.is_some() && head == layers.last().copied());
    let misfit = head_fit.map_or(0.0, |(_, fit)| fit.head().misfit);
    let close = head_fit
        .filter(|(criterion, fit)| misfit < MOST_HEAD_MISFIT && pulls_enough(subject, criterion, fit.head(), 1));
    // The linear estimators take far longer. They pay where training converged, or had another loss or penalty.
    let worth_trying = if close.is_some() { misfit < 1e-3 } else { misfit < 1.5 || subject.model.link == Link::None };
    if let Some(head) = head.filter(|_| worth_trying)
        && let Some(outcome) = head::recover_exactly(subject, graph, head)?
    {
        return Ok(outcome);
    }
    if let Some((criterion, fit)) = close {
        return Ok(conclude(subject, graph, criterion, fit, true).into());
    }
    Ok(explain(whole.map(|(_, fit)| fit), graph, normalised))
}

/// The losses that networks are trained with. Each costs a pass, so weights that are nearly equal are not tried.
pub(super) fn criteria(subject: Subject) -> Vec<Criterion> {
    let (options, outputs) = (subject.options, subject.model.body.outputs());
    let usual = |criterion: &Criterion| match criterion.loss {
        Loss::Softmax => true,
        Loss::Logistic => outputs == 1 || subject.model.link == Link::Sigmoid,
        loss => (loss == Loss::Squared && !criterion.classifies) || options.loss.is_some(),
    };
    let matters = |criterion: &Criterion| {
        let table = &criterion.weighting.table;
        options.class_weights.is_some() || table.is_empty() || table.iter().any(|weight| (weight - 1.0).abs() > 0.1)
    };
    Criterion::all(subject).into_iter().filter(usual).filter(matters).collect()
}

/// The layers whose gradient at inference is the one that training saw, and whether batch normalisation hid others.
fn readable_layers(graph: &Graph) -> (Vec<NodeId>, bool) {
    let last_normalised = graph.nodes.iter().rposition(|node| node.op == Op::BatchNorm).unwrap_or(0);
    let layers = || graph.trained().map(|(node, _)| node).filter(|&node| graph.nodes[node].op.is_layer());
    (layers().filter(|&node| node > last_normalised).collect(), layers().any(|node| node < last_normalised))
}

fn is_stationary(subject: Subject, graph: &Graph, criterion: &Criterion, fit: &NetworkFit) -> Result<bool> {
    // Layers that each fit closely need not agree: Keras gives each a regulariser of its own.
    let is_close = |layer: &LayerFit| layer.misfit < CLOSE_MISFIT && pulls_enough(subject, criterion, layer, 1);
    if fit.layers.iter().all(|(_, layer)| is_close(layer)) {
        return Ok(true);
    }
    let misfit = fit.whole.misfit;
    let is_plausible = misfit < MOST_MISFIT
        && fit.disagreement() < MOST_DISAGREEMENT
        && pulls_enough(subject, criterion, &fit.whole, fit.layers.len());
    let can_train = graph.work().saturating_mul(subject.data.rows() * settling::PASSES) < 3 * BUDGET;
    if !is_plausible || misfit < CLOSE_MISFIT || !can_train {
        return Ok(is_plausible && misfit < CLOSE_MISFIT);
    }
    // Little noise can account for only a little gain.
    let gain = settling::gain(subject, graph, criterion, fit)?;
    Ok(gain < MOST_GAIN.min(0.05 * misfit))
}

/// With no penalty, a classifier that separates its rows grows along its gradient too, ever more slowly. A pull that
/// faint for each row and layer is believed only if it fits almost exactly.
fn pulls_enough(subject: Subject, criterion: &Criterion, fit: &LayerFit, layers: usize) -> bool {
    let rows = subject.options.trained_rows.unwrap_or(subject.data.rows());
    let pull = fit.strength * fit.size / (rows * layers) as f64;
    pull > if criterion.classifies && fit.misfit > 0.02 { 0.01 } else { 0.0 }
}

fn conclude(subject: Subject, graph: &Graph, criterion: &Criterion, fit: &NetworkFit, head_alone: bool) -> Recovery {
    let sampled = subject.options.trained_rows.is_some();
    let (features, used, method) = match head_alone {
        true => (FeatureMap::Linear, fit.head(), "the last layer's equations, weighed by its inputs"),
        false => (FeatureMap::Network, &fit.whole, "every layer's equations, weighed by its inputs"),
    };
    let others = fit.layers.iter().filter(|_| !head_alone).map(|(_, layer)| layer.strength);
    let strength = others.fold(used.range(sampled), |range, layer| range.covering(Range::around(layer, 0.0)));
    let objective = Objective { loss: criterion.loss, penalty: Penalty::L2, features };
    let mut recovery = Recovery::new(objective, criterion.classifies, Strengths::single(strength), method);
    recovery.balance = Some([used.strength, used.misfit]);
    recovery.intercepts.push(fit.intercept);
    recovery.weighting = criterion.weighting.scheme;
    recovery.certain_of_rows = used.misfit < 0.05;
    if head_alone {
        recovery.notes.extend(head::note(graph));
    } else {
        let name = |node: NodeId| {
            graph.constant(graph.nodes[node].inputs[1]).map_or(String::new(), |weights| weights.name.clone())
        };
        recovery.layers = fit.layers.iter().map(|(node, layer)| (name(*node), layer.range(sampled))).collect();
        if fit.disagreement() >= MOST_DISAGREEMENT {
            let all = recovery.layers.iter().fold(strength, |all, (_, own)| all.covering(*own));
            (recovery.strengths, recovery.differs_by_layer) = (Strengths::single(all), true);
        }
        // Only plain stacks of dense layers can be scikit-learn's.
        if !recovery.differs_by_layer && graph.trained().all(|(node, _)| graph.nodes[node].op == Op::Dense) {
            let leftover = if matches!(subject.model.body, Body::Network(_)) {
                fit.leftover / subject.data.rows() as f64
            } else {
                f64::INFINITY
            };
            recovery.batch_shares = batch_shares(subject, leftover);
        }
    }
    recovery
}

fn explain(fit: Option<&NetworkFit>, graph: &Graph, normalised: bool) -> Outcome {
    let advice = "Weak or no decay, early stopping, AdamW, dropout, augmentation and folded batch normalisation all do this, \
                  as do the wrong rows. It is not safe: an attacker who repeats the training may do better.";
    let Some(fit) = fit else {
        return Outcome::NotApplicable(
            "a network is checked for an L2 penalty on its dense and convolutional layers, and that does not apply"
                .into(),
        );
    };
    let evidence = match fit.whole.misfit {
        _ if fit.whole.strength <= 0.0 => {
            "the loss does not pull them outwards, as it does against a penalty".to_owned()
        }
        misfit if misfit >= CLOSE_MISFIT => {
            format!("the gradient that a penalty leaves unexplained is {misfit:.1} times the part that it explains")
        }
        _ if fit.disagreement() >= MOST_DISAGREEMENT => "the layers point at different strengths".to_owned(),
        _ => "their slight pull outwards is also what training with no penalty leaves".to_owned(),
    };
    let skipped = match (normalised, graph.nodes.iter().any(|node| matches!(node.op, Op::Lstm { .. }))) {
        (true, _) => ". Layers before batch normalisation were left out, since it works otherwise in training",
        (_, true) => ". Its LSTM was left out",
        _ => "",
    };
    Outcome::unclear(
        format!("the network's weights are not stationary under an L2 penalty on these rows: {evidence}{skipped}"),
        advice,
    )
}
