//! A network's last layer as a linear model on the features before it, which is a convex problem.

use weightspill_learn::{Precision, Result, evaluate_node};
use weightspill_model::graph::{Graph, NodeId};
use weightspill_model::{Body, Layer, Model};

use super::super::outcome::Outcome;
use super::super::{Subject, linear};

/// What a result for the head alone means, if there are layers before it.
pub(super) fn note(graph: &Graph) -> Option<String> {
    let note = "This is the penalty of the last layer, on the features that the layers before it compute.";
    (graph.trained().count() > 1).then(|| note.to_owned())
}

/// Runs `attack` on the head as a model of its own, with its features as the rows.
pub(in crate::hyperparameters) fn as_linear_model(
    subject: Subject,
    graph: &Graph,
    head: NodeId,
    attack: impl FnOnce(Subject, &Layer) -> weightspill_core::Result<Outcome>,
) -> Result<Outcome> {
    let features = evaluate_node(graph, graph.nodes[head].inputs[0], Precision::Float, subject.model, subject.data)?;
    let layer = graph.layer(head);
    let model =
        Model { link: subject.model.link, ..Model::bare(Body::Linear(layer.clone()), subject.model.task.clone()) };
    Ok(attack(Subject { model: &model, data: &subject.data.with_inputs(&features), ..subject }, &layer)
        .unwrap_or_else(Outcome::from))
}

/// The linear estimators' answer, if it is one that only a converged head could give.
pub(super) fn recover_exactly(subject: Subject, graph: &Graph, head: NodeId) -> Result<Option<Outcome>> {
    let mut outcome = as_linear_model(subject, graph, head, linear::recover)?;
    let is_certain = outcome.is_certain();
    let Outcome::Found(recovery) = &mut outcome else { return Ok(None) };
    recovery.notes.extend(note(graph));
    Ok((is_certain && recovery.strengths.total.pins_within(1.05)).then_some(outcome))
}
