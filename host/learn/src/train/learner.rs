//! A network's variables, and what their optimiser remembers.

use candle_core::{Result, Tensor};
use weightspill_core::algebra::norm;
use weightspill_model::graph::{Graph, NodeId, Op};

use super::Rule;
use crate::backend::fuse;
use crate::operators::EPSILON;
use crate::{Backend, Precision, Runner, Tape, flat};

/// Each batch's share in the running moments of a batch normalisation, as in PyTorch.
const BATCH_SHARE: f32 = 0.1;

pub(crate) struct Learner<'a> {
    pub runner: Runner<'a>,
    pub backend: Backend,
    pub steps: u64,
    /// Whether each variable's rate is in units of its first root mean square.
    pub is_relative: bool,
    graphs: &'a [Graph],
    rule: Rule,
    variables: Vec<(NodeId, Vec<Tensor>)>,
    /// Each variable's first root mean square.
    sizes: Vec<f32>,
    /// For each batch normalisation, its means and variances.
    running: Vec<(NodeId, Vec<Tensor>)>,
}

/// Gives each tensor the next of a checkpoint's arrays.
pub(crate) fn refill<'a>(
    tensors: impl Iterator<Item = &'a mut Tensor>,
    arrays: &mut impl Iterator<Item = Vec<f32>>,
    backend: &Backend,
) -> Result<()> {
    for tensor in tensors {
        let Some(values) = arrays.next().filter(|values| values.len() == tensor.elem_count()) else {
            candle_core::bail!("its checkpoint holds another network; delete that")
        };
        *tensor = backend.tensor(values, tensor.shape())?;
    }
    Ok(())
}

impl<'a> Learner<'a> {
    /// Several graphs, of dense layers, are stacked: each then takes its share of a batch's rows.
    pub fn new(graphs: &'a [Graph], variables: &[NodeId], rule: Rule, backend: &Backend) -> Result<Self> {
        let graph = &graphs[0];
        let mut runner = Runner::new(graph, Precision::Float, backend)?;
        for &node in graph.trained().flat_map(|(layer, _)| &graph.nodes[layer].inputs[1..]).filter(|_| graphs.len() > 1)
        {
            let each = graphs.iter().flat_map(|graph| graph.constant(node)).map(|own| &own.values[..]);
            let shape = [&[graphs.len()], &graph.nodes[node].shape[..]].concat();
            runner.set(node, backend.tensor(each.collect::<Vec<_>>().concat(), shape)?);
        }
        let begin = |&node: &NodeId| Ok((node, rule.begin(runner.constant(node))?));
        let values = variables.iter().flat_map(|&node| graph.constant(node)).map(|own| &own.values[..]);
        let sizes = values.map(|own| norm(own) / (own.len() as f32).sqrt()).collect();
        let variables = variables.iter().map(begin).collect::<Result<_>>()?;
        let unmoved = |norm: NodeId| {
            let zeros = backend.zeros(graph.nodes[graph.nodes[norm].inputs[1]].size())?;
            Ok((norm, vec![zeros.clone(), (zeros + 1.0)?]))
        };
        let running = (0..graph.nodes.len())
            .filter(|&node| graph.nodes[node].op == Op::BatchNorm)
            .map(unmoved)
            .collect::<Result<_>>()?;
        let mut learner = Self {
            runner,
            backend: backend.clone(),
            steps: 0,
            is_relative: false,
            graphs,
            rule,
            variables,
            sizes,
            running,
        };
        learner.publish();
        Ok(learner)
    }

    fn publish(&mut self) {
        self.variables.iter().for_each(|(node, state)| self.runner.set(*node, state[0].clone()));
    }

    /// One step, from the loss's gradient in a tape's results.
    pub fn descend(&mut self, tape: Tape, slopes: &Tensor, rate: f32) -> Result<()> {
        self.descend_along(tape.pull_back(slopes)?, tape, rate)
    }

    /// One step, from the gradient in each node.
    pub fn descend_along(&mut self, mut gradients: Vec<Option<Tensor>>, tape: Tape, rate: f32) -> Result<()> {
        for ((_, running), (_, [means, variances])) in self.running.iter_mut().zip(&tape.moments) {
            *running = fuse!(self.backend, [mean = &running[0], variance = &running[1], own_mean = means, own_variance = variances] => {
                [mean + (own_mean - mean) * BATCH_SHARE, variance + (own_variance - variance) * BATCH_SHARE]
            })?
            .into();
        }
        drop(tape);
        for ((node, state), size) in self.variables.iter_mut().zip(&self.sizes) {
            if let Some(gradient) = gradients[*node].take() {
                let unit = if self.is_relative { *size } else { 1.0 };
                *state = self.rule.advance(&self.backend, state, &gradient, rate * unit, self.steps)?;
            }
        }
        self.steps += 1;
        self.publish();
        Ok(())
    }

    /// All that it would need to go on from here.
    pub fn state(&mut self) -> impl Iterator<Item = &mut Tensor> {
        self.variables.iter_mut().chain(&mut self.running).flat_map(|(_, state)| state)
    }

    pub fn restore(&mut self, steps: u64, arrays: &mut impl Iterator<Item = Vec<f32>>) -> Result<()> {
        let backend = self.backend.clone();
        refill(self.state(), arrays, &backend)?;
        self.steps = steps;
        self.publish();
        Ok(())
    }

    /// The networks as they stand. With `folds`, batch normalisation takes in its running moments.
    pub fn graphs(&self, folds: bool) -> Result<Vec<Graph>> {
        let mut graphs = self.graphs.to_vec();
        for (node, state) in &self.variables {
            let values = flat(&state[0])?;
            graphs
                .iter_mut()
                .zip(values.chunks(values.len() / self.graphs.len()))
                .for_each(|(graph, own)| graph.set_values(*node, own.to_vec()));
        }
        for (norm, running) in self.running.iter().filter(|_| folds) {
            let [scales, shifts] = [1, 2].map(|place| graphs[0].nodes[*norm].inputs[place]);
            let factors =
                (self.runner.constant(scales).flatten_all()? / (&running[1] + f64::from(EPSILON))?.sqrt()?)?;
            let offsets = (self.runner.constant(shifts).flatten_all()? - (&running[0] * &factors)?)?;
            graphs[0].set_values(scales, flat(&factors)?);
            graphs[0].set_values(shifts, flat(&offsets)?);
        }
        Ok(graphs)
    }
}
