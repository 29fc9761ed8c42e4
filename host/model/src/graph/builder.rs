//! Building a graph whose shapes are known to agree, so that running it cannot go out of bounds.

use std::collections::HashMap;

use super::{Arithmetic, Constant, Finish, Graph, Node, NodeId, Op, Window, work};

/// The most values that one row may take in one tensor.
pub const MOST_ROW_VALUES: usize = 1 << 24;
pub(super) const MOST_VALUES: usize = 1 << 28;
const MOST_WORK: usize = 1 << 34;
const MOST_NODES: usize = 1 << 15;
const MOST_AXES: usize = 6;

#[derive(Debug, thiserror::Error)]
pub enum GraphError {
    #[error("{0}")]
    Shape(String),
    #[error("{0} is not supported")]
    Unsupported(&'static str),
    #[error("it is past the limit of {0} {1}")]
    TooLarge(usize, &'static str),
    #[error("tensor {0:?} holds a value that is not finite")]
    NotFinite(String),
}

pub(super) type Result<T> = std::result::Result<T, GraphError>;

/// Operators on constants alone are worked out at once, so weights may be reshaped and transposed freely.
#[derive(Default)]
pub struct GraphBuilder {
    pub(super) nodes: Vec<Node>,
    pub(super) values: usize,
    work: usize,
    /// For each copy of a node that differs only in its finish, the first of them.
    originals: HashMap<NodeId, NodeId>,
}

pub(super) fn count(shape: &[usize]) -> usize {
    shape.iter().fold(1usize, |count, &size| count.saturating_mul(size))
}

impl GraphBuilder {
    /// A graph with its input, node 0.
    pub fn new(input: Vec<usize>) -> Result<Self> {
        let mut builder = Self::default();
        builder.push(Op::Input, Vec::new(), input)?;
        Ok(builder)
    }

    pub fn shape(&self, node: NodeId) -> &[usize] {
        &self.nodes[node].shape
    }

    pub fn node(&self, node: NodeId) -> &Node {
        &self.nodes[node]
    }

    pub fn as_constant(&self, node: NodeId) -> Option<&Constant> {
        if let Op::Constant(constant) = &self.nodes[node].op { Some(constant) } else { None }
    }

    pub(super) fn require(&self, holds: bool, what: &str, nodes: &[NodeId]) -> Result<()> {
        let shapes = || nodes.iter().map(|&node| self.shape(node)).collect::<Vec<_>>();
        if holds { Ok(()) } else { Err(GraphError::Shape(format!("{what} does not fit the shapes {:?}", shapes()))) }
    }

    pub(super) fn push(&mut self, op: Op, inputs: Vec<NodeId>, shape: Vec<usize>) -> Result<NodeId> {
        let is_constant = matches!(op, Op::Constant(_));
        if !is_constant && !inputs.is_empty() && inputs.iter().all(|&input| self.as_constant(input).is_some()) {
            return Err(GraphError::Unsupported("this arithmetic on constants alone"));
        }
        if !is_constant && shape.contains(&0) {
            return Err(GraphError::Shape(format!("a tensor has the empty shape {shape:?}")));
        }
        let size = count(&shape);
        self.values = self.values.saturating_add(size);
        let limits = [
            (shape.len(), MOST_AXES, "axes"),
            (if is_constant { 0 } else { size }, MOST_ROW_VALUES, "values in a tensor for one row"),
            (self.values, MOST_VALUES, "values in a network"),
            (self.nodes.len(), MOST_NODES, "operators"),
        ];
        if let Some(&(_, most, unit)) = limits.iter().find(|limit| limit.0 > limit.1) {
            return Err(GraphError::TooLarge(most, unit));
        }
        let node = Node { op, inputs, shape, finish: Finish::NONE };
        self.work = self.work.saturating_add(work(&self.nodes, &node));
        self.nodes.push(node);
        if self.work > MOST_WORK {
            Err(GraphError::TooLarge(MOST_WORK, "multiplications for one row"))
        } else {
            Ok(self.nodes.len() - 1)
        }
    }

    pub fn constant(&mut self, constant: Constant) -> Result<NodeId> {
        if count(&constant.shape) != constant.values.len() {
            return Err(GraphError::Shape(format!(
                "tensor {:?} has {} values for the shape {:?}",
                constant.name,
                constant.values.len(),
                constant.shape
            )));
        }
        let shape = constant.shape.clone();
        self.push(Op::Constant(constant), Vec::new(), shape)
    }

    pub fn scalar(&mut self, value: f64) -> Result<NodeId> {
        self.constant(Constant::new("", vec![1], [value]))
    }

    /// An axis that may count from the end.
    pub fn axis(&self, node: NodeId, axis: i64) -> Result<usize> {
        let rank = self.shape(node).len() as i64;
        self.require((-rank..rank).contains(&axis), &format!("axis {axis}"), &[node])?;
        Ok(axis.rem_euclid(rank) as usize)
    }

    pub fn mean(&mut self, node: NodeId, axes: &[i64], keeps_axes: bool) -> Result<NodeId> {
        let mut axes = axes.iter().map(|&axis| self.axis(node, axis)).collect::<Result<Vec<_>>>()?;
        axes.sort_unstable();
        axes.dedup();
        let sizes = self.shape(node).iter().copied().enumerate();
        let kept: Vec<_> = sizes.clone().filter(|(axis, _)| !axes.contains(axis)).map(|(_, size)| size).collect();
        let shape = sizes.map(|(axis, size)| if axes.contains(&axis) { 1 } else { size }).collect();
        let whole_image =
            self.image_size(node).ok().filter(|_| axes == [1, 2]).and_then(|size| Window::new(size, [1, 1], [1, 1]));
        let mean = match whole_image {
            Some(window) => self.pool(node, window, Some(false))?,
            None => self.push(Op::Mean(axes), vec![node], shape)?,
        };
        if keeps_axes { Ok(mean) } else { self.reshape(mean, kept) }
    }

    /// With NumPy's broadcasting. A sum of a bare layer and a constant becomes that layer's biases.
    pub fn arithmetic(&mut self, operator: Arithmetic, left: NodeId, right: NodeId) -> Result<NodeId> {
        if let Some(order) = self.shared_order([left, right]) {
            let [left, right] = [self.untransposed(left, &order)?, self.untransposed(right, &order)?];
            let result = self.arithmetic(operator, left, right)?;
            return self.transpose(result, &order);
        }
        for (layer, biases) in [(left, right), (right, left)] {
            if operator == Arithmetic::Add && self.takes_biases(layer, biases) {
                let Node { op, inputs, .. } = self.nodes[layer].clone();
                return self.layer(op, inputs[0], inputs[1], Some(biases));
            }
        }
        let rank = self.shape(left).len().max(self.shape(right).len());
        let size = |node: NodeId, axis: usize| {
            (axis + self.shape(node).len()).checked_sub(rank).map_or(1, |own| self.shape(node)[own])
        };
        let pairs: Vec<_> = (0..rank).map(|axis| (size(left, axis), size(right, axis))).collect();
        self.require(
            pairs.iter().all(|&(a, b)| a == b || a == 1 || b == 1) && pairs.iter().all(|&(a, b)| a * b > 0),
            "broadcasting",
            &[left, right],
        )?;
        let shape: Vec<_> = pairs.iter().map(|&(a, b)| a.max(b)).collect();
        let whole =
            |node| self.as_constant(node).filter(|constant| [1, count(&shape)].contains(&constant.values.len()));
        let Some((first, second)) = whole(left).zip(whole(right)) else {
            return self.push(Op::Arithmetic(operator), vec![left, right], shape);
        };
        let values =
            first.values.iter().cycle().zip(second.values.iter().cycle()).take(count(&shape)).map(|(&a, &b)| {
                match operator {
                    Arithmetic::Add => a + b,
                    Arithmetic::Subtract => a - b,
                    Arithmetic::Multiply => a * b,
                    Arithmetic::Divide => a / b,
                }
            });
        self.constant(Constant { name: first.name.clone(), values: values.collect(), shape, steps: None })
    }

    fn takes_biases(&self, layer: NodeId, biases: NodeId) -> bool {
        let (node, shape) = (&self.nodes[layer], self.shape(biases));
        let is_bare = node.op.is_layer()
            && node.finish == Finish::NONE
            && self.as_constant(node.inputs[2]).is_some_and(|own| own.values.iter().all(|&bias| bias == 0.0));
        is_bare
            && self.as_constant(biases).is_some()
            && shape.len() <= node.shape.len()
            && shape.last() == node.shape.last()
            && shape.last() == Some(&count(shape))
    }

    /// `(x - mean) / sqrt(variance + epsilon) · scale + shift` along `axis`; the four are in that order.
    pub fn batch_norm(
        &mut self,
        node: NodeId,
        axis: usize,
        [mean, variance, scale, shift]: [&[f32]; 4],
        epsilon: f64,
    ) -> Result<NodeId> {
        let channels = self.shape(node).get(axis).copied();
        self.require(
            [mean, variance, scale, shift].iter().all(|values| Some(values.len()) == channels),
            "batch normalisation",
            &[node],
        )?;
        let mut shape = vec![1; self.shape(node).len()];
        shape[axis] = mean.len();
        let factor = |channel: usize| f64::from(scale[channel]) / (f64::from(variance[channel]) + epsilon).sqrt();
        let offset = |channel: usize| f64::from(shift[channel]) - f64::from(mean[channel]) * factor(channel);
        let factors =
            self.constant(Constant::new("batch normalisation", shape.clone(), (0..mean.len()).map(factor)))?;
        let offsets = self.constant(Constant::new("batch normalisation", shape, (0..mean.len()).map(offset)))?;
        self.push(Op::BatchNorm, vec![node, factors, offsets], self.shape(node).to_vec())
    }

    /// An operator that keeps the shape.
    pub fn map(&mut self, op: Op, node: NodeId) -> Result<NodeId> {
        self.require(!self.shape(node).is_empty(), "an activation", &[node])?;
        self.push(op, vec![node], self.shape(node).to_vec())
    }

    /// Clamps and rounds a node's results. The node itself is left as it was, for whatever else uses it.
    pub fn finish(&mut self, node: NodeId, finish: Finish) -> Result<NodeId> {
        if finish == Finish::NONE {
            return Ok(node);
        }
        let channels = self.shape(node).last().copied().unwrap_or(1);
        let sane = |quantise: &super::Quantise| {
            quantise.step.is_normal()
                && quantise.step > 0.0
                && quantise.range[0] <= quantise.range[1]
                && [1, channels].contains(&quantise.nudges.len())
        };
        self.require(
            finish.clamp[0] <= finish.clamp[1] && finish.quantise.as_ref().is_none_or(sane),
            "a range or a scale",
            &[node],
        )?;
        let Node { op, inputs, shape, finish: own } = self.nodes[node].clone();
        if let Op::Transpose(order) = &op
            && own == Finish::NONE
            && finish.quantise.as_ref().is_none_or(|quantise| quantise.nudges.len() == 1)
        {
            let finished = self.finish(inputs[0], finish)?;
            return self.transpose(finished, order);
        }
        let merges = op != Op::Input
            && own.quantise.is_none()
            && (own.clamp == Finish::NONE.clamp || finish.clamp == Finish::NONE.clamp);
        let (id, clamp) = match merges && self.as_constant(node).is_none() && !matches!(op, Op::Lstm { .. }) {
            true => {
                // The copy replaces the original, which `build` drops unless something else uses it.
                self.work -= work(&self.nodes, &self.nodes[node]).min(self.work);
                let copy = self.push(op, inputs, shape)?;
                self.originals.insert(copy, *self.originals.get(&node).unwrap_or(&node));
                (copy, [own.clamp[0].max(finish.clamp[0]), own.clamp[1].min(finish.clamp[1])])
            }
            false => (self.push(Op::Reshape, vec![node], shape)?, finish.clamp),
        };
        self.nodes[id].finish = Finish { clamp, ..finish };
        Ok(id)
    }

    /// Whether the last node depends on each.
    fn used(&self) -> Vec<bool> {
        let mut used = vec![false; self.nodes.len()];
        used[self.nodes.len() - 1] = true;
        for (id, node) in self.nodes.iter().enumerate().rev() {
            let needed = used[id];
            node.inputs.iter().for_each(|&input| used[input] |= needed);
        }
        used
    }

    /// A layer whose results are used under several finishes stays one layer, and each finish follows it.
    fn share_copies(&mut self) {
        let (used, mut families) = (self.used(), HashMap::<NodeId, Vec<NodeId>>::new());
        for id in (0..used.len()).filter(|&id| used[id]) {
            families.entry(*self.originals.get(&id).unwrap_or(&id)).or_default().push(id);
        }
        for (original, family) in families.into_iter().filter(|(_, family)| family.len() > 1) {
            for copy in family.into_iter().filter(|&id| id != original) {
                (self.nodes[copy].op, self.nodes[copy].inputs) = (Op::Reshape, vec![original]);
            }
        }
    }

    /// The graph of what `output` depends on.
    pub fn build(mut self, output: NodeId) -> Result<Graph> {
        if output == 0 || self.as_constant(output).is_some() {
            return Err(GraphError::Unsupported("an output that no layer computes"));
        }
        self.nodes.truncate(output + 1);
        self.share_copies();
        let used = self.used();
        let (mut nodes, mut places) = (Vec::new(), vec![0; used.len()]);
        for (id, mut node) in self.nodes.into_iter().enumerate().filter(|&(id, _)| used[id]) {
            if let Op::Constant(constant) = &node.op
                && !constant.values.iter().all(|value| value.is_finite())
            {
                return Err(GraphError::NotFinite(constant.name.clone()));
            }
            node.inputs.iter_mut().for_each(|input| *input = places[*input]);
            places[id] = nodes.len();
            nodes.push(node);
        }
        let graph = Graph { nodes };
        if graph.work() > MOST_WORK {
            Err(GraphError::TooLarge(MOST_WORK, "multiplications for one row"))
        } else {
            Ok(graph)
        }
    }
}
