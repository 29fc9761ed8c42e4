//! Which of a network's constants are trained, and where they start.

use serde::Deserialize;
use weightspill_core::Random;
use weightspill_model::graph::{Constant, Graph, NodeId, Op};

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Init {
    /// Weights and biases uniform within `1 / sqrt(fan-in)`.
    #[default]
    Pytorch,
    /// Weights uniform within `sqrt(6 / fan-in)`, and biases at zero.
    He,
}

/// The layers that have biases.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Biases {
    #[default]
    All,
    First,
    None,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Start {
    pub init: Init,
    pub biases: Biases,
    /// In place of `init`, the first layer is normal with this deviation.
    pub first_deviation: Option<f32>,
}

impl Start {
    /// For a shipped network, which has no batch normalisation left and is too deep to start as PyTorch's do.
    pub const LIKE: Self = Self { init: Init::He, biases: Biases::All, first_deviation: None };

    /// The constants that are trained. With batch normalisation, a convolution that has no biases gains none.
    pub fn variables(&self, graph: &Graph) -> Vec<NodeId> {
        let first = graph.trained().next().map(|(node, _)| node);
        let norms: Vec<_> = graph.nodes.iter().filter(|node| node.op == Op::BatchNorm).collect();
        let mut variables: Vec<NodeId> = norms.iter().flat_map(|norm| &norm.inputs[1..]).copied().collect();
        let is_bare = |layer: NodeId| {
            let (node, is_zero) = (&graph.nodes[layer], |own: &Constant| own.values.iter().all(|&bias| bias == 0.0));
            !norms.is_empty()
                && matches!(node.op, Op::Convolution(_) | Op::Depthwise(_))
                && graph.constant(node.inputs[2]).is_some_and(is_zero)
        };
        for (layer, _) in graph.trained() {
            let has_biases =
                (self.biases == Biases::All || self.biases == Biases::First && Some(layer) == first) && !is_bare(layer);
            let inputs = &graph.nodes[layer].inputs;
            variables.extend(&inputs[1..inputs.len() - usize::from(!has_biases)]);
        }
        variables.sort_unstable();
        variables.dedup();
        variables
    }

    /// The same architecture in floats, untrained.
    pub fn draw(&self, graph: &Graph, seed: u64) -> Graph {
        let (mut fresh, variables, mut random) = (graph.clone(), self.variables(graph), Random::new(seed).fork());
        for node in &mut fresh.nodes {
            node.finish = node.finish.unquantised();
            if let Op::Lstm { cell_limit } = &mut node.op {
                *cell_limit = f32::INFINITY;
            }
        }
        for norm in graph.nodes.iter().filter(|node| node.op == Op::BatchNorm) {
            for (&node, value) in norm.inputs[1..].iter().zip([1.0, 0.0]) {
                fresh.set_values(node, vec![value; graph.nodes[node].size()]);
            }
        }
        for (index, (layer, _)) in graph.trained().enumerate() {
            let (&biases, weights) = graph.nodes[layer].inputs[1..].split_last().expect("a layer has biases");
            let fan_in = (graph.nodes[weights[weights.len() - 1]].size() / graph.nodes[biases].size()) as f32;
            for &node in weights.iter().chain([&biases]) {
                let draw = |_| match (self.first_deviation.filter(|_| index == 0), self.init) {
                    _ if !variables.contains(&node) && node == biases => 0.0,
                    (Some(deviation), _) => deviation * random.normal::<f32>(),
                    (_, Init::He) if node == biases => 0.0,
                    (_, Init::He) if weights.len() == 1 => random.signed::<f32>() * (6.0 / fan_in).sqrt(),
                    _ => random.signed::<f32>() / fan_in.sqrt(),
                };
                fresh.set_values(node, (0..graph.nodes[node].size()).map(draw).collect());
            }
        }
        fresh
    }
}
