//! What a defence does to a model's weights, whatever file holds them.

use std::fmt;

use weightspill_core::defend::Rounding;

use crate::graph::Graph;
use crate::{Body, Layer};

#[derive(Clone, Debug)]
pub enum Change {
    None,
    Round(Grid),
    /// Another kernel machine, or another [`Body::head`] as a linear model.
    Refit(Body),
    /// [`Body::graph`], with other values in its layers.
    Retrain(Graph),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Grid {
    Decimals(u8),
    /// Integers of this many bits, times a power of two for each tensor. A step taken from the largest weight would
    /// give that weight away unrounded. Intercepts are left as they are.
    Bits(u8),
    F16,
}

/// One trained tensor's values, in any order.
pub struct Trained {
    pub values: Vec<f64>,
    pub is_intercept: bool,
    /// The coarsest step, where the file holds integers.
    pub step: f64,
}

impl Grid {
    pub fn of(self, tensor: &Trained) -> Rounding {
        match self {
            Self::Decimals(places) => Rounding::Decimals(places),
            Self::F16 => Rounding::F16,
            Self::Bits(_) if tensor.is_intercept => Rounding::F64,
            Self::Bits(bits) => Rounding::Multiples(
                Rounding::integer_grid(&tensor.values, bits).step(1.0).log2().ceil().max(-120.0).exp2(),
            ),
        }
    }

    pub fn round(self, layer: &Layer) -> Layer {
        let [weights, intercepts] = layer
            .tensors()
            .map(|tensor| (self.of(&tensor), tensor.values))
            .map(|(grid, values)| values.into_iter().map(|value| grid.round(value)).collect::<Vec<_>>());
        Layer::new(&weights, &intercepts).expect("the sizes are the same")
    }
}

impl fmt::Display for Grid {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Decimals(1) => write!(out, "1 decimal"),
            Self::Decimals(places) => write!(out, "{places} decimals"),
            Self::Bits(bits) => write!(out, "{bits} bits"),
            Self::F16 => write!(out, "f16"),
        }
    }
}

impl Layer {
    /// Its weights, one row an output, and its intercepts.
    pub fn tensors(&self) -> [Trained; 2] {
        let weights = self.linear().weights().each_row().flatten().copied().collect();
        [(weights, false), (self.intercepts().collect(), true)].map(|(values, is_intercept)| Trained {
            values,
            is_intercept,
            step: 0.0,
        })
    }
}

impl Body {
    pub fn tensors(&self) -> Vec<Trained> {
        let Self::Graph(graph) = self else { return self.layers().iter().flat_map(Layer::tensors).collect() };
        let of_node = |node: usize| {
            let inputs = &graph.nodes[node].inputs;
            inputs[1..].iter().filter_map(move |&input| {
                let constant = graph.constant(input)?;
                let step = constant
                    .steps
                    .iter()
                    .flat_map(|steps| steps.iter())
                    .fold(0.0, |most, &step| f64::from(step).max(most));
                Some(Trained {
                    values: constant.values.iter().map(|&value| value.into()).collect(),
                    is_intercept: constant.shape.len() == 1,
                    step,
                })
            })
        };
        graph.trained().flat_map(|(node, _)| of_node(node)).collect()
    }

    /// The layer that gives the scores, if it is a dense one.
    pub fn head(&self) -> Option<Layer> {
        let Self::Graph(graph) = self else { return self.layers().last().cloned() };
        graph.head().map(|head| graph.layer(head))
    }
}
