//! A neural network as a graph of a few operators, which every format is lowered to.
//!
//! A node's shape is that of one row, with the batch axis of 1 that the file gave it. Whatever runs the graph adds
//! its own batch axis in front. Images have their channels last.

mod builder;
mod constant;
mod dense;
mod editing;
mod layers;
mod rearranging;
mod shorthand;
mod window;

pub use builder::{GraphBuilder, GraphError, MOST_ROW_VALUES};
pub use constant::Constant;
pub use dense::{DenseStack, by_output};
pub use window::Window;

use crate::Link;

/// The index of a [`Node`], which always precedes the nodes that use it. The input is node 0.
pub type NodeId = usize;

#[derive(Clone, Debug)]
pub struct Graph {
    /// The last is the output.
    pub nodes: Vec<Node>,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub op: Op,
    pub inputs: Vec<NodeId>,
    pub shape: Vec<usize>,
    pub finish: Finish,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    Input,
    Constant(Constant),
    /// Rows, weights `[in, out]` and biases. It acts on the last axis.
    Dense,
    /// Images, weights `[height, width, in, out]` and biases.
    Convolution(Window),
    /// Images, weights `[height, width, out]` and biases. Output `c` reads input `c / (out / in)`.
    Depthwise(Window),
    MaxPool(Window),
    AveragePool {
        window: Window,
        counts_padding: bool,
    },
    /// The axes stay, with size 1.
    Mean(Vec<usize>),
    Arithmetic(Arithmetic),
    /// Inputs, scales and shifts, as batch normalisation is at inference.
    BatchNorm,
    /// Zeros before and after, on each axis.
    Pad(Vec<[usize; 2]>),
    /// To the node's shape.
    Reshape,
    Transpose(Vec<usize>),
    /// The start and step on each axis; the node's shape has the counts.
    Slice(Vec<[usize; 2]>),
    Concatenate(usize),
    LeakyRelu(f32),
    Sigmoid,
    Tanh,
    /// On the last axis.
    Softmax,
    LogSoftmax,
    /// Sequences `[.., time, in]`, weights `[in, 4 units]` and `[units, 4 units]`, and biases. The gates are input,
    /// forget, cell and output. The node's finish applies at every step.
    Lstm {
        cell_limit: f32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
}

/// What is done to each of a node's results: ReLU and its kin, and then rounding to a device's integers.
#[derive(Clone, Debug, PartialEq)]
pub struct Finish {
    pub clamp: [f32; 2],
    pub quantise: Option<Quantise>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Quantise {
    pub step: f32,
    /// The least and greatest number of steps from zero.
    pub range: [f32; 2],
    /// How far short of a half a value already rounds away from zero: one for all, or one for each channel.
    /// Integer runtimes round twice, which comes to that.
    pub nudges: Vec<f32>,
}

impl Finish {
    pub const NONE: Self = Self::clamp(f32::NEG_INFINITY, f32::INFINITY);
    pub const RELU: Self = Self::clamp(0.0, f32::INFINITY);

    pub const fn clamp(low: f32, high: f32) -> Self {
        Self { clamp: [low, high], quantise: None }
    }

    /// What the network did before it was quantised. A range that starts at zero stands for a ReLU.
    pub fn unquantised(&self) -> Self {
        let rectifies = self.quantise.as_ref().is_some_and(|quantise| quantise.range[0] == 0.0);
        Self::clamp(if rectifies { self.clamp[0].max(0.0) } else { self.clamp[0] }, self.clamp[1])
    }
}

impl Op {
    /// Whether it is a layer with one tensor of weights and one of biases.
    pub fn is_layer(&self) -> bool {
        matches!(self, Self::Dense | Self::Convolution(_) | Self::Depthwise(_))
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Dense => "dense",
            Self::Convolution(_) => "convolution",
            Self::Depthwise(_) => "depthwise convolution",
            Self::Lstm { .. } => "LSTM",
            _ => "operator",
        }
    }
}

impl Node {
    pub fn size(&self) -> usize {
        self.shape.iter().product()
    }
}

impl Graph {
    pub fn output(&self) -> NodeId {
        self.nodes.len() - 1
    }

    pub fn constant(&self, node: NodeId) -> Option<&Constant> {
        if let Op::Constant(constant) = &self.nodes[node].op { Some(constant) } else { None }
    }

    /// The node that `node` only reshapes or rounds.
    pub fn source(&self, mut node: NodeId) -> NodeId {
        while self.nodes[node].op == Op::Reshape && self.nodes[node].finish.clamp == Finish::NONE.clamp {
            node = self.nodes[node].inputs[0];
        }
        node
    }

    /// The final softmax or sigmoid if there is one, and the node that holds the scores before it.
    pub fn link(&self) -> (Link, NodeId) {
        let last = &self.nodes[self.source(self.output())];
        match last.op {
            Op::Softmax | Op::LogSoftmax if last.shape.last() == Some(&last.size()) => (Link::Softmax, last.inputs[0]),
            Op::Sigmoid => (Link::Sigmoid, last.inputs[0]),
            _ => (Link::None, self.output()),
        }
    }

    /// The nodes that hold trained weights, each with those weights.
    pub fn trained(&self) -> impl Iterator<Item = (NodeId, &Constant)> {
        let has_weights = |node: &Node| node.op.is_layer() || matches!(node.op, Op::Lstm { .. });
        let nodes = self.nodes.iter().enumerate().filter(move |(_, node)| has_weights(node));
        nodes.filter_map(|(id, node)| Some((id, self.constant(node.inputs[1])?)))
    }

    /// About how many multiplications one row takes.
    pub fn work(&self) -> usize {
        self.nodes.iter().map(|node| work(&self.nodes, node)).sum()
    }
}

fn work(nodes: &[Node], node: &Node) -> usize {
    let per_result = match &node.op {
        Op::Dense | Op::Convolution(_) | Op::Depthwise(_) => {
            nodes[node.inputs[1]].size() / nodes[node.inputs[2]].size()
        }
        Op::Lstm { .. } => 4 * (nodes[node.inputs[1]].shape[0] + nodes[node.inputs[2]].shape[0]),
        Op::MaxPool(window) | Op::AveragePool { window, .. } => window.size[0] * window.size[1],
        Op::Constant(_) => 0,
        _ => 1,
    };
    per_result.saturating_mul(node.size())
}
