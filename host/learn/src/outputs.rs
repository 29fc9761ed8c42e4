//! Any model's outputs for a data set.

use std::ops::Range;

use candle_core::Tensor;
use rayon::prelude::*;
use weightspill_core::algebra::Algebra;
use weightspill_model::graph::{Finish, Graph, NodeId};
use weightspill_model::{Body, Dataset, Model};

use crate::{Backend, Precision, Result, Runner, flat};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outputs {
    /// Before any final softmax or sigmoid.
    Scores,
    /// What the model's own runtime returns.
    Final,
}

/// One row of outputs for each row of data.
pub fn evaluate(algebra: impl Algebra<f64>, model: &Model, data: &Dataset, outputs: Outputs) -> Result<Vec<f64>> {
    match (&model.body, outputs) {
        (Body::Graph(graph), Outputs::Scores) => evaluate_node(graph, graph.link().1, Precision::Device, model, data),
        (Body::Graph(graph), Outputs::Final) => evaluate_node(graph, graph.output(), Precision::Device, model, data),
        (_, Outputs::Scores) => Ok(model.scores(algebra, data)?),
        (_, Outputs::Final) => Ok(model.predict(algebra, data)?),
    }
}

/// What the last layer sees; for a kernel model, what its kernel does. `None` if that layer is not a dense one.
pub fn last_features(algebra: impl Algebra<f64>, model: &Model, data: &Dataset) -> Result<Option<Vec<f64>>> {
    match &model.body {
        Body::Graph(graph) => graph
            .head()
            .map(|head| evaluate_node(graph, graph.nodes[head].inputs[0], Precision::Float, model, data))
            .transpose(),
        Body::Network(_) => {
            Ok(Some(model.body.last_inputs(algebra, model.all_features(data), model.features.width())?))
        }
        Body::Linear(_) | Body::Kernel(_) => Ok(Some(model.all_features(data))),
    }
}

/// From [`Outputs::Scores`] for this data to [`Outputs::Final`].
pub fn finish_scores(model: &Model, data: &Dataset, scores: &[f64]) -> Result<Vec<f64>> {
    let (width, mut outputs) = (model.body.outputs(), Vec::new());
    let Body::Graph(graph) = &model.body else {
        model.outputs.evaluate(scores.chunks_exact(width), &mut outputs);
        return Ok(outputs);
    };
    let Some(mut link) = graph.after(graph.link().1).filter(|_| graph.link().1 != graph.output()) else {
        return Ok(scores.to_vec());
    };
    link.nodes[0].finish = Finish::NONE;
    let taker = Model::stand_in(width, 1, Vec::new());
    evaluate_node(&link, link.output(), Precision::Device, &taker, &data.with_inputs(scores))
}

/// One node's values for each row of data, in a graph that takes `model`'s features.
pub fn evaluate_node(
    graph: &Graph,
    node: NodeId,
    precision: Precision,
    model: &Model,
    data: &Dataset,
) -> Result<Vec<f64>> {
    let (runner, size, batch) =
        (Runner::new(graph, precision, &Backend::CPU)?, graph.nodes[node].size(), batch_rows(graph));
    let mut values = vec![0.0; data.rows() * size];
    values.par_chunks_mut(batch * size).enumerate().try_for_each(|(index, values)| {
        let rows = features(model, data, index * batch..index * batch + values.len() / size)?;
        values.iter_mut().zip(flat(&runner.run(&rows, node, None)?)?).for_each(|(wide, narrow)| *wide = narrow.into());
        Ok::<_, candle_core::Error>(())
    })?;
    Ok(values)
}

/// One node's values for rows of a graph's own inputs, in floats.
pub fn run_rows(graph: &Graph, node: NodeId, rows: &[f32], backend: &Backend) -> Result<Vec<f32>> {
    let (runner, width) = (Runner::new(graph, Precision::Float, backend)?, graph.nodes[0].size());
    let run = |rows: &[f32]| flat(&runner.run(&backend.tensor(rows.to_vec(), ((), width))?, node, None)?);
    let batches: candle_core::Result<Vec<_>> = match backend.has_kernels() {
        true => rows.par_chunks(batch_rows(graph) * width).map(run).collect(),
        false => rows.chunks(256 * width).map(run).collect(),
    };
    Ok(batches?.concat())
}

/// As many rows as keep the largest tensor in a core's own cache, and under the size at which candle starts
/// threads of its own, which would spin against ours.
pub(crate) fn batch_rows(graph: &Graph) -> usize {
    let largest =
        (0..graph.nodes.len()).filter(|&id| graph.constant(id).is_none()).map(|id| graph.nodes[id].size()).max();
    (((1 << 16) - 1) / largest.unwrap_or(1)).clamp(1, 240)
}

pub(crate) fn features(model: &Model, data: &Dataset, rows: Range<usize>) -> candle_core::Result<Tensor> {
    let mut wide = Vec::with_capacity(rows.len() * model.features.width());
    model.features.evaluate(data.rows_from(rows.start).take(rows.len()), &mut wide);
    Backend::CPU.tensor(wide.iter().map(|&value| value as f32).collect(), (rows.len(), ()))
}
