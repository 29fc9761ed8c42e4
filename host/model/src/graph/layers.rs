//! The builder's layers and pools.

use super::builder::{MOST_ROW_VALUES, Result, count};
use super::{Constant, Finish, GraphBuilder, GraphError, NodeId, Op, Window};

impl GraphBuilder {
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
}
