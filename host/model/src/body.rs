//! The trained part of a model, from its features to its scores.

use weightspill_core::algebra::{Algebra, first_largest};
use weightspill_core::hyper::merge;
use weightspill_core::model::{Activation, Dense, Kernel};
use weightspill_core::{Error, Matrix, Result};

use crate::Layer;
use crate::graph::Graph;

#[derive(Clone, Debug)]
pub enum Body {
    Linear(Layer),
    Kernel(KernelMachine),
    Network(Network),
    /// Any other network. `weightspill-learn` runs it, and its outputs include the link.
    Graph(Graph),
}

#[derive(Clone, Debug)]
pub struct KernelMachine {
    pub kernel: Kernel,
    /// False where the file leaves `gamma` out, and the kernel holds a placeholder.
    pub gamma_known: bool,
    /// The support vectors, one after another.
    pub supports: Vec<f64>,
    /// The dual coefficients, with one input for each support vector.
    pub layer: Layer,
    /// Whether there is a score for each pair of classes, in the order (0, 1), (0, 2), …, positive for the first.
    pub pairwise: bool,
    /// Whether the file leaves out trailing features that are zero in every support vector.
    pub sparse: bool,
}

/// Two or more layers, with an activation between each two.
#[derive(Clone, Debug)]
pub struct Network {
    pub layers: Vec<Layer>,
    pub activations: Vec<Activation>,
    /// Every layer's parameters, end to end.
    pub parameters: Vec<f64>,
    /// The inputs, each hidden layer's units and the outputs.
    pub widths: Vec<usize>,
}

impl Network {
    pub fn new(layers: Vec<Layer>, activations: Vec<Activation>) -> Self {
        let parameters = layers.iter().flat_map(Layer::parameters).copied().collect();
        let widths = layers.iter().take(1).map(Layer::inputs).chain(layers.iter().map(Layer::outputs)).collect();
        Self { layers, activations, parameters, widths }
    }
}

impl KernelMachine {
    pub fn new(kernel: Kernel, supports: Vec<f64>, layer: Layer) -> Self {
        Self { kernel, gamma_known: true, supports, layer, pairwise: false, sparse: false }
    }

    pub fn supports(&self) -> Matrix<'_, f64> {
        Matrix::new(&self.supports, self.supports.len() / self.layer.inputs())
    }

    /// The scores for some rows, from as many support vectors at a time as keep their kernel values in cache.
    pub fn scores(&self, algebra: impl Algebra<f64>, rows: Matrix<f64>) -> Result<Vec<f64>> {
        let (supports, tile) = (self.supports(), ((1 << 14) / rows.rows().max(1)).max(64));
        let mut scores = Vec::from_iter(self.layer.intercepts()).repeat(rows.rows());
        let (mut values, mut part) = (Vec::new(), scores.clone());
        for first in (0..supports.rows()).step_by(tile) {
            let own = first..supports.rows().min(first + tile);
            values.resize(rows.rows() * own.len(), 0.0);
            self.kernel.values(algebra, rows, supports.take_rows(own.clone()), &mut values)?;
            algebra.dot_rows(
                &mut part,
                Matrix::new(&values, own.len()),
                self.layer.linear().weights().take_columns(own),
            );
            merge(&mut scores, &part);
        }
        Ok(scores)
    }

    /// For each score, the classes that a positive and a negative one stand for; the latter if it is just one.
    pub fn sides(&self) -> Vec<(usize, Option<usize>)> {
        let outputs = self.layer.outputs();
        if self.pairwise {
            let classes = (2 * outputs).isqrt() + 1;
            return (0..classes)
                .flat_map(|first| (first + 1..classes).map(move |second| (first, Some(second))))
                .collect();
        }
        if outputs == 1 { vec![(1, Some(0))] } else { (0..outputs).map(|class| (class, None)).collect() }
    }
}

impl Body {
    pub fn layers(&self) -> &[Layer] {
        match self {
            Self::Linear(layer) | Self::Kernel(KernelMachine { layer, .. }) => std::slice::from_ref(layer),
            Self::Network(network) => &network.layers,
            Self::Graph(_) => &[],
        }
    }

    /// The same function as a graph, which only a graph's own link ends. A kernel model has none.
    pub fn graph(&self) -> Option<Graph> {
        match self {
            Self::Graph(graph) => Some(graph.clone()),
            Self::Network(network) => Graph::of_network(network).ok(),
            Self::Linear(layer) => Graph::of_network(&Network::new(vec![layer.clone()], Vec::new())).ok(),
            Self::Kernel(_) => None,
        }
    }

    /// The layer that gives the scores; an error for a graph.
    pub fn last_layer(&self) -> Result<&Layer> {
        self.layers().last().ok_or(Error::Shape)
    }

    /// How many scores it gives.
    pub fn outputs(&self) -> usize {
        match self {
            Self::Graph(graph) => graph.nodes[graph.output()].size(),
            other => other.last_layer().map_or(0, Layer::outputs),
        }
    }

    /// Gives the class that one row's scores stand for.
    pub fn classifier(&self) -> impl Fn(&[f64]) -> usize + use<> {
        let sides = if let Self::Kernel(machine) = self { machine.sides() } else { Vec::new() };
        move |scores| match (scores, &sides[..]) {
            ([score], _) => usize::from(*score > 0.0),
            (_, [.., (_, Some(last))]) => {
                let mut votes = vec![0.0; last + 1];
                for (score, &(first, second)) in scores.iter().zip(&sides) {
                    votes[second.filter(|_| *score <= 0.0).unwrap_or(first)] += 1.0;
                }
                first_largest(&votes)
            }
            _ => first_largest(scores),
        }
    }

    /// Whether its weights are on a grid coarser than `f32`.
    pub fn is_rounded(&self) -> bool {
        match self {
            Self::Graph(graph) => graph.trained().any(|(_, weights)| weights.steps.is_some()),
            other => other.last_layer().is_ok_and(|layer| layer.storage().is_rounded()),
        }
    }

    /// That grid, in words.
    pub fn storage(&self) -> String {
        let of_graph = if self.is_rounded() { "integers" } else { "floats" };
        self.last_layer().map_or(of_graph.to_owned(), |layer| layer.storage().to_string())
    }

    /// What the last layer sees for rows of features.
    pub fn last_inputs(&self, algebra: impl Algebra<f64>, features: Vec<f64>, width: usize) -> Result<Vec<f64>> {
        let rows = Matrix::new(&features, width);
        let length = rows.rows() * self.last_layer()?.inputs();
        match self {
            Self::Linear(_) | Self::Graph(_) => Ok(features),
            Self::Kernel(machine) => {
                let mut values = vec![0.0; length];
                machine.kernel.values(algebra, rows, machine.supports(), &mut values)?;
                Ok(values)
            }
            Self::Network(Network { parameters, widths, activations, .. }) => {
                let mut units = vec![0.0; rows.rows() * Dense::<f64>::units(widths)];
                let scores = Dense::new(parameters, widths, activations)?.forward(algebra, rows, &mut units)?.len();
                Ok(units[units.len() - scores - length..][..length].to_vec())
            }
        }
    }

    /// The scores for rows of `width` features.
    pub fn scores(&self, algebra: impl Algebra<f64>, features: Vec<f64>, width: usize) -> Result<Vec<f64>> {
        if let Self::Kernel(machine) = self {
            return machine.scores(algebra, Matrix::new(&features, width));
        }
        let (layer, inputs) = (self.last_layer()?, self.last_inputs(algebra, features, width)?);
        let inputs = Matrix::new(&inputs, layer.inputs());
        let mut scores = vec![0.0; inputs.rows() * layer.outputs()];
        layer.linear().scores(algebra, inputs, &mut scores)?;
        Ok(scores)
    }
}
