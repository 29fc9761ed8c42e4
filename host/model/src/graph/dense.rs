//! Between a graph and a plain stack of dense layers.

use weightspill_core::model::Activation;

use super::{Constant, Finish, Graph, GraphBuilder, GraphError, NodeId, Op, Quantise};
use crate::{Layer, Network};

/// Weights `[.., outputs]` and biases, as one row an output.
pub fn by_output(weights: &[f32], biases: &[f32]) -> Vec<f64> {
    let row = |(output, bias)| weights[output..].iter().step_by(biases.len()).chain([bias]);
    biases.iter().enumerate().flat_map(row).map(|&value| value.into()).collect()
}

pub struct DenseStack {
    /// Each with any activation after it.
    pub layers: Vec<(Layer, Option<Activation>)>,
    /// Those of the inputs, of each layer's results and of the link's.
    pub grids: Vec<Option<Quantise>>,
}

impl Graph {
    /// The same function as a dense network, in `f32`.
    pub fn of_network(network: &Network) -> Result<Self, GraphError> {
        let (mut builder, mut last) = (GraphBuilder::new(vec![1, network.widths[0]])?, 0);
        for (index, layer) in network.layers.iter().enumerate() {
            let weights = layer.linear().weights();
            let by_input = (0..layer.inputs()).flat_map(|input| weights.each_row().map(move |row| row[input]));
            let weights = builder.constant(Constant::new(
                &format!("layer {}", index + 1),
                vec![layer.inputs(), layer.outputs()],
                by_input,
            ))?;
            let biases = builder.constant(Constant::new("", vec![layer.outputs()], layer.intercepts()))?;
            last = builder.layer(Op::Dense, last, weights, Some(biases))?;
            last = match network.activations.get(index) {
                Some(Activation::Relu) => builder.finish(last, Finish::RELU)?,
                Some(Activation::Sigmoid) => builder.map(Op::Sigmoid, last)?,
                Some(Activation::Tanh) => builder.map(Op::Tanh, last)?,
                None => last,
            };
        }
        builder.build(last)
    }

    /// The dense layer whose results are the scores, if it sees each row once.
    pub fn head(&self) -> Option<NodeId> {
        let head = self.source(self.link().1);
        let node = &self.nodes[head];
        (node.op == Op::Dense && node.finish.clamp == Finish::NONE.clamp && node.shape.last() == Some(&node.size()))
            .then_some(head)
    }

    /// A dense or convolutional layer's, laid out [`by_output`].
    pub fn parameters(&self, layer: NodeId) -> Vec<f64> {
        let [weights, biases] = [1, 2].map(|place| {
            &self.constant(self.nodes[layer].inputs[place]).expect("a layer's weights are constants").values
        });
        by_output(weights, biases)
    }

    pub fn layer(&self, node: NodeId) -> Layer {
        let parameters = self.parameters(node);
        Layer::of_parameters(&parameters, parameters.len() / self.nodes[self.nodes[node].inputs[2]].size() - 1)
    }

    /// `None` unless the graph is no more than dense layers, their activations and a link.
    pub fn dense_stack(&self) -> Option<DenseStack> {
        let mut grids = vec![self.nodes[0].finish.quantise.clone()];
        let (mut stack, mut last): (Vec<(Layer, Option<Activation>)>, _) = (Vec::new(), 0);
        for (id, node) in
            self.nodes[..=self.link().1].iter().enumerate().skip(1).filter(|&(id, _)| self.constant(id).is_none())
        {
            if node.inputs[0] != std::mem::replace(&mut last, id) {
                return None;
            }
            let own = match node.op {
                Op::Dense if node.shape.last() == Some(&node.size()) => {
                    stack.push((self.layer(id), None));
                    None
                }
                Op::Reshape => None,
                Op::Sigmoid => Some(Activation::Sigmoid),
                Op::Tanh => Some(Activation::Tanh),
                _ => return None,
            };
            // The inputs' own range may start at zero too.
            let rectified = match if stack.is_empty() {
                Finish { quantise: None, ..node.finish }
            } else {
                node.finish.unquantised()
            } {
                finish if finish == Finish::NONE => None,
                // A sigmoid's range starts at zero with no ReLU.
                finish if finish == Finish::RELU => (own != Some(Activation::Sigmoid)).then_some(Activation::Relu),
                _ => return None,
            };
            grids.resize(stack.len() + 1, None);
            grids[stack.len()] = node.finish.quantise.clone().or(grids[stack.len()].take());
            for activation in own.into_iter().chain(rectified) {
                let before = stack.last_mut()?.1.replace(activation);
                before.is_none_or(|before| [before, activation] == [Activation::Relu; 2]).then_some(())?;
            }
        }
        grids.push(self.nodes[self.link().1 + 1..].iter().rev().find_map(|node| node.finish.quantise.clone()));
        // The last layer gives the scores.
        let is_logarithm = self.nodes[self.source(self.output())].op == Op::LogSoftmax;
        stack
            .last()
            .is_some_and(|(_, activation)| activation.is_none() && !is_logarithm)
            .then_some(DenseStack { layers: stack, grids })
    }
}
