//! Building a graph whose shapes are known to agree, so that running it cannot go out of bounds.

use std::sync::Arc;

use super::constant::strides;
use super::{Arithmetic, Constant, Finish, Graph, Node, NodeId, Op, Window, work};

/// The most values that one row may take in one tensor.
pub const MOST_ROW_VALUES: usize = 1 << 24;
const MOST_VALUES: usize = 1 << 28;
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
    nodes: Vec<Node>,
    values: usize,
    work: usize,
}

fn count(shape: &[usize]) -> usize {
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

    fn require(&self, holds: bool, what: &str, nodes: &[NodeId]) -> Result<()> {
        let shapes = || nodes.iter().map(|&node| self.shape(node)).collect::<Vec<_>>();
        if holds { Ok(()) } else { Err(GraphError::Shape(format!("{what} does not fit the shapes {:?}", shapes()))) }
    }

    fn push(&mut self, op: Op, inputs: Vec<NodeId>, shape: Vec<usize>) -> Result<NodeId> {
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

    /// A dense or convolutional layer. Without biases it gets zeros.
    pub fn layer(&mut self, op: Op, rows: NodeId, weights: NodeId, biases: Option<NodeId>) -> Result<NodeId> {
        if [Some(weights), biases].iter().flatten().any(|&node| self.as_constant(node).is_none()) {
            return Err(GraphError::Unsupported("a layer whose weights depend on the input"));
        }
        let (input, kernel) = (self.shape(rows).to_vec(), self.shape(weights).to_vec());
        let (channels, outputs) = (input.last().copied().unwrap_or(0), kernel.last().copied().unwrap_or(0));
        let (fits, mut shape) = match &op {
            Op::Convolution(window) => {
                (kernel == [window.size[0], window.size[1], channels, outputs], self.slid(rows, window, outputs)?)
            }
            Op::Depthwise(window) => (
                kernel == [window.size[0], window.size[1], outputs] && outputs.is_multiple_of(channels),
                self.slid(rows, window, outputs)?,
            ),
            _ => (kernel == [channels, outputs], input),
        };
        self.require(fits && channels > 0 && outputs > 0, op.name(), &[rows, weights])?;
        let biases = match biases {
            Some(biases) => self.reshape(biases, vec![outputs])?,
            None => self.constant(Constant::new("", vec![outputs], std::iter::repeat_n(0.0, outputs)))?,
        };
        shape.pop();
        shape.push(outputs);
        self.push(op, vec![rows, weights, biases], shape)
    }

    /// The height and width of a node that holds images.
    pub fn image_size(&self, node: NodeId) -> Result<[usize; 2]> {
        self.require(self.shape(node).len() == 4, "an operator on images", &[node])?;
        Ok([self.shape(node)[1], self.shape(node)[2]])
    }

    fn slid(&self, images: NodeId, window: &Window, channels: usize) -> Result<Vec<usize>> {
        let image = self.image_size(images)?;
        let (padded, [height, width]) = (window.padded(image), window.output(image));
        if count(&[padded[0], padded[1], channels.max(self.shape(images)[3])]) > MOST_ROW_VALUES {
            return Err(GraphError::TooLarge(MOST_ROW_VALUES, "values in a padded image"));
        }
        Ok(vec![self.shape(images)[0], height, width, channels])
    }

    /// A max pool, or an average that does or does not count the padding.
    pub fn pool(&mut self, images: NodeId, window: Window, average: Option<bool>) -> Result<NodeId> {
        let shape = self.slid(images, &window, self.shape(images).last().copied().unwrap_or(0))?;
        let always_sees_a_pixel =
            window.dilation == [1, 1] && (0..4).all(|side| window.padding[side / 2][side % 2] < window.size[side / 2]);
        self.require(always_sees_a_pixel, "a pool's padding or dilation", &[images])?;
        self.push(
            average.map_or(Op::MaxPool(window), |counts_padding| Op::AveragePool { window, counts_padding }),
            vec![images],
            shape,
        )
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
        let merges = op != Op::Input
            && own.quantise.is_none()
            && (own.clamp == Finish::NONE.clamp || finish.clamp == Finish::NONE.clamp);
        let (id, clamp) = match merges && self.as_constant(node).is_none() && !matches!(op, Op::Lstm { .. }) {
            true => {
                // The copy replaces the original, which `build` drops unless something else uses it.
                self.work -= work(&self.nodes, &self.nodes[node]).min(self.work);
                (self.push(op, inputs, shape)?, [own.clamp[0].max(finish.clamp[0]), own.clamp[1].min(finish.clamp[1])])
            }
            false => (self.push(Op::Reshape, vec![node], shape)?, finish.clamp),
        };
        self.nodes[id].finish = Finish { clamp, ..finish };
        Ok(id)
    }

    pub fn reshape(&mut self, node: NodeId, shape: Vec<usize>) -> Result<NodeId> {
        self.require(count(&shape) == count(self.shape(node)), &format!("reshaping to {shape:?}"), &[node])?;
        match self.as_constant(node) {
            _ if shape == self.shape(node) => Ok(node),
            Some(constant) => self.constant(Constant { shape, ..constant.clone() }),
            None => self.push(Op::Reshape, vec![node], shape),
        }
    }

    pub fn transpose(&mut self, node: NodeId, order: &[usize]) -> Result<NodeId> {
        let rank = self.shape(node).len();
        self.require(
            order.len() == rank && (0..rank).all(|axis| order.contains(&axis)),
            &format!("the axis order {order:?}"),
            &[node],
        )?;
        let permuted = |values: &[usize]| order.iter().map(|&axis| values[axis]).collect::<Vec<_>>();
        let (shape, own) = (permuted(self.shape(node)), self.nodes[node].clone());
        match &own.op {
            _ if order.is_sorted() => Ok(node),
            Op::Constant(constant) => self.constant(constant.gathered(shape, 0, &permuted(&strides(&constant.shape)))),
            // Formats with channels first transpose around every layer, and those cancel.
            Op::Transpose(earlier) => {
                let joined = self.transpose(own.inputs[0], &permuted(earlier))?;
                self.finish(joined, own.finish)
            }
            _ => self.push(Op::Transpose(order.to_vec()), vec![node], shape),
        }
    }

    /// Python's `start:end:step` on the leading axes. Only constants take negative steps.
    pub fn slice(&mut self, node: NodeId, ranges: &[[i64; 3]]) -> Result<NodeId> {
        self.require(ranges.len() <= self.shape(node).len(), "a slice", &[node])?;
        // PyTorch's export of padding reverses a constant.
        if ranges.iter().any(|range| range[2] == 0 || (range[2] < 0 && self.as_constant(node).is_none())) {
            return Err(GraphError::Unsupported("a slice that runs backwards"));
        }
        let (mut shape, mut walks) = (Vec::new(), Vec::new());
        for (axis, &size) in self.shape(node).iter().enumerate() {
            let [start, end, step] = ranges.get(axis).copied().unwrap_or([0, i64::MAX, 1]);
            let (size, back) = (size as i64, i64::from(step < 0));
            let place = |index: i64| (if index < 0 { index + size } else { index }).clamp(-back, size - back);
            let step = step.clamp(-size.max(1), size.max(1));
            let reach = ((place(end) - place(start)) * step.signum()).max(0);
            shape.push((reach as usize).div_ceil(step.unsigned_abs() as usize));
            walks.push([place(start).max(0) as usize, step as usize]);
        }
        let Some(constant) = self.as_constant(node) else { return self.push(Op::Slice(walks), vec![node], shape) };
        let own = strides(&constant.shape);
        let moves: Vec<_> = walks.iter().zip(&own).map(|(walk, stride)| walk[1].wrapping_mul(*stride)).collect();
        self.constant(constant.gathered(
            shape,
            walks.iter().zip(&own).map(|(walk, stride)| walk[0] * stride).sum(),
            &moves,
        ))
    }

    pub fn pad(&mut self, node: NodeId, zeros: Vec<[usize; 2]>) -> Result<NodeId> {
        self.require(zeros.len() == self.shape(node).len(), "padding", &[node])?;
        let shape = self
            .shape(node)
            .iter()
            .zip(&zeros)
            .map(|(size, [before, after])| size.saturating_add(*before).saturating_add(*after))
            .collect();
        self.push(Op::Pad(zeros), vec![node], shape)
    }

    pub fn concatenate(&mut self, nodes: &[NodeId], axis: i64) -> Result<NodeId> {
        self.require(!nodes.is_empty(), "concatenating", nodes)?;
        let (axis, mut shape) = (self.axis(nodes[0], axis)?, self.shape(nodes[0]).to_vec());
        let agrees = |own: &[usize]| {
            own.len() == shape.len() && (0..own.len()).all(|other| other == axis || own[other] == shape[other])
        };
        self.require(
            nodes.iter().all(|&node| agrees(self.shape(node)) && !self.shape(node).contains(&0)),
            "concatenating",
            nodes,
        )?;
        shape[axis] = nodes.iter().map(|&node| self.shape(node)[axis]).sum();
        let Some(parts) = nodes.iter().map(|&node| self.as_constant(node)).collect::<Option<Vec<_>>>() else {
            return self.push(Op::Concatenate(axis), nodes.to_vec(), shape);
        };
        if count(&shape) > MOST_VALUES - self.values {
            return Err(GraphError::TooLarge(MOST_VALUES, "values in a network"));
        }
        let outer = count(&shape[..axis]);
        let join = |parts: Vec<&Arc<[f32]>>| -> Arc<[f32]> {
            (0..outer)
                .flat_map(|row| {
                    parts.iter().flat_map(move |part| &part[row * (part.len() / outer)..][..part.len() / outer])
                })
                .copied()
                .collect()
        };
        let steps = parts.iter().map(|part| part.steps.as_ref()).collect::<Option<_>>().map(join);
        self.constant(Constant {
            name: parts[0].name.clone(),
            shape,
            values: join(parts.iter().map(|part| &part.values).collect()),
            steps,
        })
    }

    /// See [`Op::Lstm`].
    pub fn lstm(&mut self, inputs: [NodeId; 4], cell_limit: f32, finish: Finish) -> Result<NodeId> {
        let (mut shape, units) = (self.shape(inputs[0]).to_vec(), self.shape(inputs[2]).first().copied().unwrap_or(0));
        let expected = [vec![shape.pop().unwrap_or(0), 4 * units], vec![units, 4 * units], vec![4 * units]];
        let fits = inputs[1..]
            .iter()
            .zip(&expected)
            .all(|(&node, shape)| self.as_constant(node).is_some_and(|constant| constant.shape == *shape));
        self.require(fits && shape.len() == 2 && cell_limit > 0.0, "an LSTM", &inputs)?;
        shape.push(units);
        let lstm = self.push(Op::Lstm { cell_limit }, inputs.to_vec(), shape)?;
        // Checked as any finish is, and then applied inside the recurrence.
        self.finish(lstm, finish.clone())?;
        self.nodes[lstm].finish = finish;
        Ok(lstm)
    }

    /// The graph of what `output` depends on.
    pub fn build(mut self, output: NodeId) -> Result<Graph> {
        if output == 0 || self.as_constant(output).is_some() {
            return Err(GraphError::Unsupported("an output that no layer computes"));
        }
        self.nodes.truncate(output + 1);
        let mut used = vec![false; self.nodes.len()];
        used[output] = true;
        for id in (0..=output).rev() {
            let needed = used[id];
            self.nodes[id].inputs.iter().for_each(|&input| used[input] |= needed);
        }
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
