//! What a network's weight decay is read from: each layer's gradient on the training rows, and its inputs' moments.

use std::ops::Range;

use candle_core::Tensor;
use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};
use rayon::prelude::*;
use weightspill_core::algebra::Portable;
use weightspill_core::hyper::{RowLoss, merge};
use weightspill_model::graph::{Graph, NodeId, Op, by_output};
use weightspill_model::{Dataset, Model};

use crate::kernels::Sliding;
use crate::outputs::{batch_rows, features};
use crate::{Backend, Precision, Result, Runner, Wanted, flat};

/// The rows are dealt into this many groups, whose scatter shows how much the gradient owes to chance.
pub const GROUPS: usize = 8;
/// Moments are left out for layers with more inputs than this.
const MOST_INPUTS: usize = 1600;

/// A dense or convolutional layer. Parameters have one row an output: the weights, and then the bias.
pub struct LayerEvidence {
    pub node: NodeId,
    /// The length of those rows.
    pub width: usize,
    pub parameters: Vec<f64>,
    /// For each of the [`GROUPS`], its rows' summed gradient in the parameters.
    pub gradients: Vec<f64>,
}

/// The reverse of [`Graph::parameters`].
pub fn set_parameters(graph: &mut Graph, layer: NodeId, parameters: &[f64]) {
    let [weights, biases] = [1, 2].map(|place| graph.nodes[layer].inputs[place]);
    let width = parameters.len() / graph.nodes[biases].size();
    for (node, columns) in [(weights, 0..width - 1), (biases, width - 1..width)] {
        let column = |column: usize| parameters[column..].iter().step_by(width).map(|&value| value as f32);
        graph.set_values(node, columns.flat_map(column).collect());
    }
}

/// One pass forwards and backwards, for these layers of a graph that takes `model`'s features, and the summed loss.
pub fn gradients(
    graph: &Graph,
    layers: &[NodeId],
    model: &Model,
    data: &Dataset,
    loss: RowLoss<f64>,
) -> Result<(Vec<LayerEvidence>, f64)> {
    let mut runner = Runner::new(graph, Precision::Float, &Backend::CPU)?;
    let variables: Vec<[NodeId; 2]> =
        layers.iter().map(|&layer| [1, 2].map(|place| graph.nodes[layer].inputs[place])).collect();
    variables.iter().flatten().for_each(|&node| runner.set(node, runner.constant(node).clone()));
    let batch = batch_rows(graph).min(data.rows().div_ceil(4 * GROUPS));
    let sum_group = |group: usize| {
        let mut sums: Vec<[Vec<f32>; 2]> =
            variables.iter().map(|pair| pair.map(|variable| vec![0.0; graph.nodes[variable].size()])).collect();
        let mut total = 0.0;
        for first in (group * batch..data.rows()).step_by(GROUPS * batch) {
            let (found, value) =
                batch_gradients(&runner, graph, model, data, first..data.rows().min(first + batch), loss)?;
            total += value;
            for (sum, variable) in sums.iter_mut().flatten().zip(variables.iter().flatten()) {
                found[*variable].as_ref().map(flat).transpose()?.into_iter().for_each(|gradient| merge(sum, &gradient));
            }
        }
        Ok((sums, total))
    };
    let groups = (0..GROUPS).into_par_iter().map(sum_group).collect::<Result<Vec<_>>>()?;
    let evidence = |(index, &node): (usize, &NodeId)| {
        let gradients = groups.iter().flat_map(|(sums, _)| by_output(&sums[index][0], &sums[index][1])).collect();
        let parameters = graph.parameters(node);
        LayerEvidence { node, width: parameters.len() / graph.nodes[variables[index][1]].size(), parameters, gradients }
    };
    Ok((layers.iter().enumerate().map(evidence).collect(), groups.iter().map(|(_, total)| total).sum()))
}

/// The loss's gradient in each variable, and the loss itself. The core supplies its derivatives in the scores.
fn batch_gradients(
    runner: &Runner,
    graph: &Graph,
    model: &Model,
    data: &Dataset,
    rows: Range<usize>,
    loss: RowLoss<f64>,
) -> Result<(Vec<Option<Tensor>>, f64)> {
    let tape = runner.record(&features(model, data, rows.clone())?, graph.link().1, Wanted::Variables)?;
    let (outputs, mut slopes) =
        (tape.results.dim(1)?, flat(&tape.results)?.into_iter().map(f64::from).collect::<Vec<_>>());
    let (mut curvatures, mut value) = (vec![0.0; outputs], 0.0);
    for (slopes, row) in slopes.chunks_exact_mut(outputs).zip(data.rows_from(rows.start)) {
        value += loss.value(Portable, slopes, data.targets(row), data.weight(row))?;
        loss.differentiate(Portable, slopes, data.targets(row), data.weight(row), &mut curvatures)?;
    }
    let slopes = Backend::CPU.tensor(slopes.into_iter().map(|slope| slope as f32).collect(), ((),))?;
    Ok((tape.pull_back(&slopes)?, value))
}

/// For each layer, the mean of `x x'` over its windows, each with a 1 appended; empty where that is not taken.
pub fn input_moments(graph: &Graph, layers: &[NodeId], model: &Model, data: &Dataset) -> Result<Vec<Vec<f64>>> {
    let (runner, batch) = (Runner::new(graph, Precision::Float, &Backend::CPU)?, batch_rows(graph));
    let mut sums = vec![Vec::new(); layers.len()];
    for first in (0..data.rows()).step_by(batch) {
        let mut observe = |node: NodeId, inputs: &Tensor| {
            layers
                .iter()
                .position(|&layer| layer == node)
                .map_or(Ok(()), |index| add_moments(graph, node, inputs, &mut sums[index]))
        };
        runner.run(
            &features(model, data, first..data.rows().min(first + batch))?,
            graph.link().1,
            Some(&mut observe),
        )?;
    }
    // The last entry is the sum of the ones.
    Ok(sums.iter().map(|sums| sums.iter().map(|sum| f64::from(sum / sums[sums.len() - 1])).collect()).collect())
}

fn add_moments(graph: &Graph, layer: NodeId, inputs: &Tensor, sums: &mut Vec<f32>) -> candle_core::Result<()> {
    /// Enough windows for each input, past which more only cost time.
    const PLENTY: usize = 30;
    let (node, shape) = (&graph.nodes[layer], &graph.nodes[graph.nodes[layer].inputs[0]].shape);
    let depth = graph.nodes[node.inputs[1]].size() / graph.nodes[node.inputs[2]].size();
    let is_enough = sums.last().is_some_and(|&count| count > (PLENTY * depth + 20_000) as f32);
    if matches!(node.op, Op::Depthwise(_)) || depth > MOST_INPUTS || is_enough {
        return Ok(());
    }
    let mut windows = flat(inputs)?;
    if let Op::Convolution(window) = node.op {
        let sliding = Sliding::new(window, [shape[1], shape[2]], shape[3]);
        let (images, mut canvas) = (std::mem::take(&mut windows), sliding.canvas(0.0));
        images
            .chunks_exact(sliding.image_len())
            .for_each(|image| sliding.unfold(sliding.pad(image, &mut canvas), &mut windows));
    }
    let extended: Vec<f32> =
        windows.chunks_exact(depth).flat_map(|window| window.iter().copied().chain([1.0])).collect();
    let extended = MatRef::from_column_major_slice(&extended, depth + 1, windows.len() / depth);
    sums.resize((depth + 1) * (depth + 1), 0.0);
    matmul(
        MatMut::from_column_major_slice_mut(sums, depth + 1, depth + 1),
        Accum::Add,
        extended,
        extended.transpose(),
        1.0,
        Par::Seq,
    );
    Ok(())
}
