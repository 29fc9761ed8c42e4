//! A graph run forwards on a batch, and its gradients taken backwards.

use std::sync::OnceLock;

use candle_core::{Result, Shape, Tensor};
use weightspill_core::Random;
use weightspill_model::graph::{Finish, Graph, NodeId, Op};

use crate::backend::{Backend, fuse};
use crate::kernels::{Finisher, Packed};
use crate::operators::{Call, Done, PullBack, pack};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    /// Values are rounded between operators, as the device does.
    Device,
    /// The stored weights in the float network that they came from, which is what training saw.
    Float,
}

/// What a run keeps, to take gradients in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wanted {
    Nothing,
    Inputs,
    Variables,
    /// The variables, with batch normalisation by the batch's own moments.
    Training,
}

/// A graph with its constants as tensors. It can run batches on several threads at once.
pub struct Runner<'a> {
    graph: &'a Graph,
    backend: Backend,
    precision: Precision,
    constants: Vec<Option<Tensor>>,
    is_variable: Vec<bool>,
    /// The last node that uses each.
    last_uses: Vec<NodeId>,
    /// For each layer with no variables.
    packed: Vec<OnceLock<Packed>>,
    /// The share of each later dense layer's inputs that a recorded run drops, and what chooses them.
    pub(crate) dropout: Option<(f32, Random)>,
}

/// Sees each layer's inputs.
pub type Observer<'a> = &'a mut dyn FnMut(NodeId, &Tensor) -> Result<()>;

/// One run, with what its gradients need.
pub struct Tape {
    /// `[rows, the node's size]`
    pub results: Tensor,
    /// Each batch normalisation's means and variances.
    pub(crate) moments: Vec<(NodeId, [Tensor; 2])>,
    backend: Backend,
    nodes: usize,
    steps: Vec<Step>,
}

struct Step {
    node: NodeId,
    /// Those that want a gradient, with their shapes.
    inputs: Vec<Option<(NodeId, Shape)>>,
    results: Tensor,
    limits: [f32; 2],
    pull_back: PullBack,
}

impl<'a> Runner<'a> {
    pub fn new(graph: &'a Graph, precision: Precision, backend: &Backend) -> Result<Self> {
        let count = graph.nodes.len();
        let tensor = |id| graph.constant(id).map(|own| backend.tensor(own.values.to_vec(), &own.shape[..])).transpose();
        let mut last_uses = vec![0; count];
        for (id, node) in graph.nodes.iter().enumerate() {
            node.inputs.iter().for_each(|&input| last_uses[input] = id);
        }
        Ok(Self {
            graph,
            backend: backend.clone(),
            precision,
            constants: (0..count).map(tensor).collect::<Result<_>>()?,
            is_variable: vec![false; count],
            last_uses,
            packed: (0..count).map(|_| OnceLock::new()).collect(),
            dropout: None,
        })
    }

    pub fn constant(&self, node: NodeId) -> &Tensor {
        self.constants[node].as_ref().expect("the node is a constant")
    }

    /// Gives a constant new values and makes it a variable, so that gradients are taken in it.
    pub fn set(&mut self, node: NodeId, values: Tensor) {
        (self.constants[node], self.is_variable[node]) = (Some(values), true);
    }

    fn is_zero(&self, node: NodeId) -> bool {
        let values = self.graph.constant(node).filter(|_| !self.is_variable[node]);
        values.is_some_and(|own| own.values.iter().all(|&value| value == 0.0))
    }

    /// A node's values for rows `[count, inputs]`, as `[count, its size]`.
    pub fn run(&self, rows: &Tensor, node: NodeId, observer: Option<Observer>) -> Result<Tensor> {
        Ok(self.forward(rows, node, Wanted::Nothing, observer)?.results)
    }

    pub fn record(&self, rows: &Tensor, node: NodeId, wanted: Wanted) -> Result<Tape> {
        self.forward(rows, node, wanted, None)
    }

    fn forward(&self, rows: &Tensor, last: NodeId, wanted: Wanted, mut observer: Option<Observer>) -> Result<Tape> {
        let (&Self { graph, ref backend, .. }, count, mut values) = (self, rows.dim(0)?, self.constants.clone());
        let in_variables = matches!(wanted, Wanted::Variables | Wanted::Training);
        let mut is_tracked: Vec<bool> = self.is_variable.iter().map(|&own| own && in_variables).collect();
        (values[0], is_tracked[0]) = (Some(rows.clone()), wanted == Wanted::Inputs);
        let (mut steps, mut moments, mut dropout) = (Vec::new(), Vec::new(), self.dropout.clone());
        for (id, node) in graph.nodes[..=last].iter().enumerate().filter(|&(id, _)| self.constants[id].is_none()) {
            let sources = if node.op == Op::Input { &[0] } else { &node.inputs[..] };
            let finish =
                if self.precision == Precision::Device { node.finish.clone() } else { node.finish.unquantised() };
            let is_fixed =
                backend.has_kernels() && node.op.is_layer() && !sources.iter().any(|&own| self.is_variable[own]);
            let mut call = Call {
                backend,
                graph,
                node,
                finish: &finish,
                count,
                inputs: sources.iter().map(|&input| values[input].clone().expect("inputs come first")).collect(),
                wanted: sources.iter().map(|&input| is_tracked[input]).collect(),
                is_bare: node.op.is_layer() && self.is_zero(sources[2]),
                packed: is_fixed.then(|| self.packed[id].get_or_init(|| pack(graph, node, self.precision))),
                normalises: wanted == Wanted::Training,
            };
            observer.iter_mut().filter(|_| node.op.is_layer()).try_for_each(|observe| observe(id, &call.inputs[0]))?;
            let Done { results, pull_back, moments: own } = match &mut dropout {
                Some((share, random)) if node.op == Op::Dense && call.wanted[0] => call.with_dropout(*share, random),
                _ => call.run(),
            }?;
            let results = results.reshape([&[count], &node.shape[..]].concat())?;
            moments.extend(own.map(|own| (id, own)));
            if call.wanted.contains(&true) {
                let input = |(&id, input): (&NodeId, &Tensor)| is_tracked[id].then(|| (id, input.shape().clone()));
                let (inputs, limits) =
                    (sources.iter().zip(&call.inputs).map(input).collect(), Finisher::new(&finish).limits);
                steps.push(Step { node: id, inputs, results: results.clone(), limits, pull_back });
                is_tracked[id] = true;
            }
            values[id] = Some(results);
            node.inputs.iter().filter(|&&input| self.last_uses[input] == id).for_each(|&input| values[input] = None);
        }
        let results = values.swap_remove(last).expect("it was just computed").reshape((count, ()))?;
        Ok(Tape { results, moments, backend: backend.clone(), nodes: graph.nodes.len(), steps })
    }
}

impl Tape {
    /// From the gradient in the results to that in each wanted node, by its number; the input is node 0.
    /// It passes straight through any rounding.
    pub fn pull_back(&self, slopes: &Tensor) -> Result<Vec<Option<Tensor>>> {
        let (backend, mut found) = (&self.backend, vec![None; self.nodes]);
        self.steps.last().into_iter().for_each(|last| found[last.node] = Some(slopes.clone()));
        for Step { node, inputs, results, limits, pull_back } in self.steps.iter().rev() {
            let Some(slopes): Option<Tensor> = found[*node].take() else { continue };
            let (mut slopes, [low, high]) = (slopes.reshape(results.shape())?, *limits);
            if *limits != Finish::NONE.clamp {
                [slopes] = fuse!(backend, [slope = &slopes, result = results] => [slope * result.within(low, high)])?;
            }
            for (input, gradient) in inputs.iter().zip(pull_back(&slopes)?) {
                let Some(((input, shape), gradient)) = input.as_ref().zip(gradient) else { continue };
                let mut gradient = gradient.reshape(shape)?;
                if let Some(earlier) = &found[*input] {
                    [gradient] = fuse!(backend, [own = &gradient, earlier = earlier] => [own + earlier])?;
                }
                found[*input] = Some(gradient);
            }
        }
        Ok(found)
    }
}
