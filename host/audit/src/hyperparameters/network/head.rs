//! A network's last layer as a linear model on the features before it, which is a convex problem.

use weightspill_learn::{Precision, Result, evaluate_node, stationarity};
use weightspill_model::graph::{Finish, Graph, NodeId, Op};
use weightspill_model::{Body, Layer, Model};

use super::super::outcome::Outcome;
use super::super::{Subject, linear};

/// What a result for the head alone means, if there are layers before it.
pub(super) fn note(graph: &Graph) -> Option<String> {
    let note = "This is the penalty of the last layer, on the features that the layers before it compute.";
    (graph.trained().count() > 1).then(|| note.to_owned())
}

/// The dense layer whose results are the scores, if it sees each row once.
pub(in crate::hyperparameters) fn find(graph: &Graph) -> Option<NodeId> {
    let head = graph.source(graph.link().1);
    let node = &graph.nodes[head];
    (node.op == Op::Dense && node.finish.clamp == Finish::NONE.clamp && node.shape.last() == Some(&node.size()))
        .then_some(head)
}

/// Runs `attack` on the head as a model of its own, with its features as the rows.
pub(in crate::hyperparameters) fn as_linear_model(
    subject: Subject,
    graph: &Graph,
    head: NodeId,
    attack: impl FnOnce(Subject, &Layer) -> weightspill_core::Result<Outcome>,
) -> Result<Outcome> {
    let features = evaluate_node(graph, graph.nodes[head].inputs[0], Precision::Float, subject.model, subject.data)?;
    let (parameters, width) = (stationarity::parameters(graph, head), features.len() / subject.data.rows());
    let weights: Vec<f64> = parameters.chunks_exact(width + 1).flat_map(|row| &row[..width]).copied().collect();
    let intercepts: Vec<f64> = parameters.chunks_exact(width + 1).map(|row| row[width]).collect();
    let layer = Layer::new(&weights, &intercepts).ok_or(weightspill_core::Error::Shape)?;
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
