//! The operators that candle's own serve well.

use candle_core::{Result, Tensor};
use weightspill_model::graph::Op;

use super::{Call, log_softmax, sigmoid};
use crate::backend::arithmetic;

impl Call<'_> {
    /// Axes move up by one for the batch.
    pub(super) fn plain(&self, inputs: &[Tensor]) -> Result<Tensor> {
        let (&Self { graph, node, count, .. }, first) = (self, &inputs[0]);
        // An operand with the node's number of axes, after a batch axis that is 1 for a constant.
        let aligned = |index: usize| {
            let own = &graph.nodes[node.inputs[index]];
            let batch = if graph.constant(node.inputs[index]).is_some() { 1 } else { count };
            inputs[index].reshape([&[batch], &vec![1; node.shape.len() - own.shape.len()][..], &own.shape].concat())
        };
        match &node.op {
            Op::Mean(axes) => axes.iter().try_fold(first.clone(), |tensor, axis| tensor.mean_keepdim(axis + 1)),
            &Op::Arithmetic(kind) => arithmetic(&aligned(0)?, kind, &aligned(1)?),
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
                    aligned(index)?.broadcast_as([&[count], &graph.nodes[node.inputs[index]].shape[..]].concat())
                };
                Tensor::cat(&(0..inputs.len()).map(whole).collect::<Result<Vec<_>>>()?, axis + 1)
            }
            Op::LeakyRelu(slope) => {
                let rising = first.detach().gt(0.0)?.to_dtype(first.dtype())?;
                first * rising.affine(f64::from(1.0 - slope), f64::from(*slope))?
            }
            Op::Sigmoid => sigmoid(first),
            Op::Tanh => first.tanh(),
            Op::Softmax => log_softmax(first)?.exp(),
            Op::LogSoftmax => log_softmax(first),
            other => candle_core::bail!("{other:?} has a rule of its own"),
        }
    }
}
