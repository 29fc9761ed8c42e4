//! The builder's operators that only move values.

use std::sync::Arc;

use super::builder::{MOST_VALUES, Result, count};
use super::constant::strides;
use super::{Constant, Finish, GraphBuilder, GraphError, NodeId, Op};

impl GraphBuilder {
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
            Op::Constant(constant) => self.constant(constant.transposed(order)),
            // Formats with channels first transpose around every layer, and those cancel.
            Op::Transpose(earlier) => {
                let joined = self.transpose(own.inputs[0], &permuted(earlier))?;
                self.finish(joined, own.finish)
            }
            _ => self.push(Op::Transpose(order.to_vec()), vec![node], shape),
        }
    }

    /// The order by which each of these that is no constant was transposed, if there is one. Work on each value is done
    /// before such a transpose, so that it meets the next layer's and cancels.
    pub(super) fn shared_order(&self, nodes: [NodeId; 2]) -> Option<Vec<usize>> {
        let order_of =
            |&node: &NodeId| if let Op::Transpose(order) = &self.nodes[node].op { Some(order) } else { None };
        let order = nodes.iter().find_map(order_of)?;
        let follows = |node: &NodeId| match self.as_constant(*node) {
            Some(constant) => constant.shape.len() <= order.len(),
            None => order_of(node) == Some(order) && self.nodes[*node].finish == Finish::NONE,
        };
        nodes.iter().all(follows).then(|| order.clone())
    }

    /// What this order would transpose into `node`, which may lack leading axes.
    pub(super) fn untransposed(&mut self, node: NodeId, order: &[usize]) -> Result<NodeId> {
        let shape = [&vec![1; order.len() - self.shape(node).len()], self.shape(node)].concat();
        let (whole, mut back) = (self.reshape(node, shape)?, vec![0; order.len()]);
        order.iter().enumerate().for_each(|(place, &axis)| back[axis] = place);
        self.transpose(whole, &back)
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
}
