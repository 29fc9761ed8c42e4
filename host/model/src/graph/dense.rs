//! Between a graph and a plain stack of dense layers.

use weightspill_core::model::Activation;

use super::{Constant, Finish, Graph, GraphBuilder, GraphError, Op, Quantise};
use crate::{Layer, Network};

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
                    let [weights, biases] = [self.constant(node.inputs[1])?, self.constant(node.inputs[2])?];
                    let column = |output: usize| {
                        weights.values[output..].iter().step_by(node.size()).map(|&value| f64::from(value))
                    };
                    let biases: Vec<f64> = biases.values.iter().map(|&value| value.into()).collect();
                    stack.push((Layer::new(&(0..node.size()).flat_map(column).collect::<Vec<_>>(), &biases)?, None));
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
                finish if finish == Finish::RELU => Some(Activation::Relu).filter(|_| own != Some(Activation::Sigmoid)),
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
