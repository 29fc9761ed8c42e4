//! Steps that several formats need, in terms of the builder's own.

use super::builder::Result;
use super::{GraphBuilder, GraphError, NodeId};

impl GraphBuilder {
    /// A reshape in which one size may be -1, for whatever is left.
    pub fn reshape_with_unknown(&mut self, node: NodeId, sizes: &[i64]) -> Result<NodeId> {
        let stated =
            sizes.iter().filter(|&&size| size != -1).fold(1usize, |count, &size| count.saturating_mul(size as usize));
        let left = self.node(node).size().checked_div(stated).unwrap_or(0);
        self.reshape(node, sizes.iter().map(|&size| if size == -1 { left } else { size as usize }).collect())
    }

    pub fn insert_axis(&mut self, node: NodeId, axis: i64) -> Result<NodeId> {
        let mut shape = self.shape(node).to_vec();
        shape.insert(axis.rem_euclid(shape.len() as i64 + 1) as usize, 1);
        self.reshape(node, shape)
    }

    /// One place on an axis, which then goes.
    pub fn pick(&mut self, node: NodeId, axis: usize, index: i64) -> Result<NodeId> {
        let mut ranges = vec![[0, i64::MAX, 1]; axis];
        ranges.push([index, if index == -1 { i64::MAX } else { index.saturating_add(1) }, 1]);
        let sliced = self.slice(node, &ranges)?;
        let mut shape = self.shape(sliced).to_vec();
        shape.remove(axis);
        self.reshape(sliced, shape)
    }

    /// Signals `[batch, time, channels]` as images one line high; images as they are.
    pub fn as_images(&mut self, node: NodeId) -> Result<NodeId> {
        if self.shape(node).len() == 3 { self.insert_axis(node, 1) } else { Ok(node) }
    }

    /// The same for a convolution's weights `[time, in, out]`.
    pub fn as_images_of_weights(&mut self, weights: NodeId) -> Result<NodeId> {
        if self.shape(weights).len() == 3 { self.insert_axis(weights, 0) } else { Ok(weights) }
    }

    /// Undoes [`Self::as_images`] on the results for `original`.
    pub fn like(&mut self, images: NodeId, original: NodeId) -> Result<NodeId> {
        match (self.shape(original).len(), self.shape(images)) {
            (3, &[batch, 1, time, channels]) => self.reshape(images, vec![batch, time, channels]),
            (3, shape) => Err(GraphError::Shape(format!("a signal came out as {shape:?}"))),
            _ => Ok(images),
        }
    }
}
