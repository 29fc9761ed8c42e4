use std::sync::{Arc, OnceLock};

use candle_core::{D, Device, Result, Tensor, Var};
use weightspill_model::graph::{Arithmetic, Finish, Graph, Node, NodeId, Op, Window};

use crate::kernels::{self, LayerKind, Packed, Sliding};
use crate::lstm::lstm;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    /// Values are rounded between operators, as the device does.
    Device,
    /// The stored weights in the float network that they came from, which is what training saw.
    Float,
}

/// A graph with its constants as tensors. It can run batches on several threads at once.
pub struct Runner<'a> {
    graph: &'a Graph,
    precision: Precision,
    constants: Vec<Option<Tensor>>,
    /// The last node that uses each.
    last_uses: Vec<NodeId>,
    /// For each layer with no variables.
    packed: Vec<OnceLock<Arc<Packed>>>,
}

/// Sees each layer's inputs.
pub type Observer<'a> = &'a mut dyn FnMut(NodeId, &Tensor) -> Result<()>;

impl<'a> Runner<'a> {
    pub fn new(graph: &'a Graph, precision: Precision) -> Result<Self> {
        let tensor = |id| {
            graph
                .constant(id)
                .map(|constant| Tensor::from_slice(&constant.values, &constant.shape[..], &Device::Cpu))
                .transpose()
        };
        let constants = (0..graph.nodes.len()).map(tensor).collect::<Result<_>>()?;
        let mut last_uses = vec![0; graph.nodes.len()];
        graph
            .nodes
            .iter()
            .enumerate()
            .for_each(|(id, node)| node.inputs.iter().for_each(|&input| last_uses[input] = id));
        Ok(Self { graph, precision, constants, last_uses, packed: vec![OnceLock::new(); graph.nodes.len()] })
    }

    /// Makes a constant a variable, so that gradients are taken in it.
    pub fn variable(&mut self, node: NodeId) -> Result<Var> {
        let Some(tensor) = &mut self.constants[node] else { candle_core::bail!("node {node} is no constant") };
        let variable = Var::from_tensor(tensor)?;
        *tensor = variable.as_tensor().clone();
        Ok(variable)
    }

    /// A node's values for rows `[count, inputs]`, as `[count, its size]`.
    pub fn run(&self, rows: &Tensor, wanted: NodeId, mut observer: Option<Observer>) -> Result<Tensor> {
        let (count, mut values) = (rows.dim(0)?, self.constants.clone());
        for (id, node) in self.graph.nodes[..=wanted].iter().enumerate().filter(|&(id, _)| self.constants[id].is_none())
        {
            let inputs: Vec<&Tensor> =
                node.inputs.iter().map(|&input| values[input].as_ref().expect("inputs come first")).collect();
            let finish =
                if self.precision == Precision::Device { node.finish.clone() } else { node.finish.unquantised() };
            let shape = [&[count], &node.shape[..]].concat();
            let results = match &node.op {
                op if op.is_layer() => {
                    observer.iter_mut().try_for_each(|observe| observe(id, inputs[0]))?;
                    self.layer(id, &inputs, &finish)?
                }
                Op::Arithmetic(Arithmetic::Add) if inputs.iter().all(|input| input.dims() == shape) => {
                    kernels::add(inputs[0], inputs[1], &finish)?
                }
                Op::Lstm { cell_limit } => {
                    lstm([&inputs[0].flatten_to(1)?, inputs[1], inputs[2], inputs[3]], *cell_limit, &finish)?
                }
                Op::Input => kernels::finish(rows.clone(), &finish)?,
                _ => kernels::finish(self.operate(node, &inputs, count)?, &finish)?,
            };
            values[id] = Some(results.reshape(shape)?);
            node.inputs.iter().filter(|&&input| self.last_uses[input] == id).for_each(|&input| values[input] = None);
        }
        values.swap_remove(wanted).expect("it was just computed").reshape((count, ()))
    }

    /// How a node's window slides over its input, here with this many channels.
    fn sliding(&self, node: &Node, window: Window, channels: usize) -> Sliding {
        let images = &self.graph.nodes[node.inputs[0]].shape;
        Sliding::new(window, [images[1], images[2]], channels)
    }

    fn pack(&self, layer: &Node) -> Packed {
        let [weights, biases] =
            [1, 2].map(|place| self.graph.constant(layer.inputs[place]).expect("a layer's parameters are constants"));
        let mut source = &self.graph.nodes[layer.inputs[0]];
        let channels = source.shape[source.shape.len() - 1];
        while matches!(source.op, Op::Reshape | Op::Transpose(_) | Op::Pad(_)) && source.finish == Finish::NONE {
            source = &self.graph.nodes[source.inputs[0]];
        }
        match (&source.finish.quantise, &weights.steps) {
            (Some(inputs), Some(steps))
                if self.precision == Precision::Device && !matches!(layer.op, Op::Depthwise(_)) =>
            {
                Packed::quantised(inputs, [&weights.values, steps, &biases.values], channels)
            }
            _ => Packed::floats(&weights.values, &biases.values),
        }
    }

    fn layer(&self, id: NodeId, inputs: &[&Tensor], finish: &Finish) -> Result<Tensor> {
        let (node, rows, weights, biases) = (&self.graph.nodes[id], inputs[0], inputs[1], inputs[2]);
        let is_fixed = !weights.is_variable() && !biases.is_variable();
        let packed = is_fixed.then(|| self.packed[id].get_or_init(|| self.pack(node).into()).clone());
        let (channels, outputs) = (rows.dim(D::Minus1)?, biases.elem_count());
        match node.op {
            Op::Convolution(window) | Op::Depthwise(window) if weights.rank() == 4 || channels == 1 => kernels::layer(
                LayerKind::Convolution,
                self.sliding(node, window, channels),
                finish,
                [rows, weights, biases],
                packed,
            ),
            Op::Depthwise(window) => {
                let repeated = match outputs / channels {
                    1 => rows.clone(),
                    times => rows.reshape(((), 1))?.broadcast_as((rows.elem_count(), times))?,
                };
                kernels::layer(
                    LayerKind::Depthwise,
                    self.sliding(node, window, outputs),
                    finish,
                    [&repeated, weights, biases],
                    packed,
                )
            }
            _ => dense([rows, weights, biases], finish, packed),
        }
    }

    /// Any operator but a layer. Axes move up by one for the batch.
    fn operate(&self, node: &Node, inputs: &[&Tensor], count: usize) -> Result<Tensor> {
        let first = inputs[0];
        // An operand with the node's number of axes, after a batch axis that is 1 for a constant.
        let aligned = |index: usize| {
            let own = &self.graph.nodes[node.inputs[index]];
            let batch = if self.constants[node.inputs[index]].is_some() { 1 } else { count };
            inputs[index].reshape([&[batch], &vec![1; node.shape.len() - own.shape.len()][..], &own.shape].concat())
        };
        match &node.op {
            Op::MaxPool(window) => kernels::pool(self.sliding(node, *window, node.shape[3]), None, first),
            Op::AveragePool { window, counts_padding } => {
                kernels::pool(self.sliding(node, *window, node.shape[3]), Some(*counts_padding), first)
            }
            Op::Mean(axes) => axes.iter().try_fold(first.clone(), |tensor, axis| tensor.mean_keepdim(axis + 1)),
            Op::Arithmetic(Arithmetic::Add) => aligned(0)?.broadcast_add(&aligned(1)?),
            Op::Arithmetic(Arithmetic::Subtract) => aligned(0)?.broadcast_sub(&aligned(1)?),
            Op::Arithmetic(Arithmetic::Multiply) => aligned(0)?.broadcast_mul(&aligned(1)?),
            Op::Arithmetic(Arithmetic::Divide) => aligned(0)?.broadcast_div(&aligned(1)?),
            Op::BatchNorm => first.broadcast_mul(&aligned(1)?)?.broadcast_add(&aligned(2)?),
            Op::Pad(zeros) => (1..)
                .zip(zeros)
                .try_fold(first.clone(), |tensor, (axis, &[before, after])| tensor.pad_with_zeros(axis, before, after)),
            Op::Transpose(order) => {
                first.permute([0].into_iter().chain(order.iter().map(|axis| axis + 1)).collect::<Vec<_>>())
            }
            Op::Slice(walks) => (1..).zip(walks).zip(&node.shape).try_fold(
                first.clone(),
                |tensor, ((axis, &[start, step]), &length)| {
                    if step == 1 {
                        return tensor.narrow(axis, start, length);
                    }
                    let places =
                        Tensor::from_iter((0..length).map(|index| (start + index * step) as u32), tensor.device())?;
                    tensor.contiguous()?.index_select(&places, axis)
                },
            ),
            Op::Concatenate(axis) => {
                let whole = |index: usize| {
                    aligned(index)?.broadcast_as([&[count], &self.graph.nodes[node.inputs[index]].shape[..]].concat())
                };
                Tensor::cat(&(0..inputs.len()).map(whole).collect::<Result<Vec<_>>>()?, axis + 1)
            }
            Op::LeakyRelu(slope) => {
                kernels::finish(first.clone(), &Finish::RELU)?.affine(f64::from(1.0 - slope), 0.0)?
                    + first.affine(f64::from(*slope), 0.0)?
            }
            Op::Sigmoid => sigmoid(first),
            Op::Tanh => first.tanh(),
            Op::Softmax | Op::LogSoftmax => {
                let below = first.broadcast_sub(&first.detach().max_keepdim(D::Minus1)?)?;
                let logarithms = below.broadcast_sub(&below.exp()?.sum_keepdim(D::Minus1)?.log()?)?;
                if node.op == Op::Softmax { logarithms.exp() } else { Ok(logarithms) }
            }
            _ => Ok(first.clone()),
        }
    }
}

/// A dense layer is a convolution with a window of one over an image of all the rows. The results are flat.
pub(crate) fn dense(inputs: [&Tensor; 3], finish: &Finish, packed: Option<Arc<Packed>>) -> Result<Tensor> {
    let width = inputs[1].dim(0)?;
    kernels::layer(
        LayerKind::Convolution,
        Sliding::new(Window::SINGLE, [inputs[0].elem_count() / width, 1], width),
        finish,
        inputs,
        packed,
    )
}

/// Through `tanh`, whose gradient does not overflow.
pub(crate) fn sigmoid(scores: &Tensor) -> Result<Tensor> {
    scores.affine(0.5, 0.0)?.tanh()?.affine(0.5, 0.5)
}
