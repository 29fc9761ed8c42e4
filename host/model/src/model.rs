use rayon::prelude::*;
use weightspill_core::algebra::{Algebra, first_largest};
use weightspill_core::hyper::merge;
use weightspill_core::model::{Activation, Dense, Kernel, Link};
use weightspill_core::{Error, Matrix, Result};

use crate::formulas::Formulas;
use crate::graph::Graph;
use crate::{Dataset, Layer};

/// A trained model: **inputs → `features` → `body` → scores → `outputs`**.
#[derive(Clone, Debug)]
pub struct Model {
    pub inputs: Vec<Input>,
    /// The axes of one row, for a model that takes more than a list.
    pub input_shape: Vec<usize>,
    pub features: Formulas,
    pub body: Body,
    /// What the model's own runtime returns, from the body's scores.
    pub outputs: Formulas,
    pub link: Link,
    pub task: Task,
    /// Whether the user named its classes, and not its file.
    pub are_classes_given: bool,
    /// The constant feature whose weight is the intercept, where the file has one.
    pub intercept_feature: Option<f64>,
    /// How `outputs` differ from the runtime's, if they do.
    pub output_note: Option<&'static str>,
}

/// One column that the model takes.
#[derive(Clone, Debug, Default)]
pub struct Input {
    /// Present where the file names each column; they are then bound by name.
    pub name: Option<String>,
    pub kind: InputKind,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum InputKind {
    #[default]
    Number,
    /// A number that the model fills in where it is missing.
    OptionalNumber,
    /// Text, which the formulas see as its place in `categories`, or as -1 if `open` lets others in.
    Text { categories: Vec<String>, open: bool },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Task {
    Regression,
    /// With two classes and one score, a positive score means the second.
    Classes(Vec<String>),
    /// Bare weights: the labels settle it.
    Unknown,
}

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
    pub fn supports(&self) -> Matrix<'_, f64> {
        Matrix::new(&self.supports, self.supports.len() / self.layer.inputs())
    }

    /// The scores for some rows, from as many support vectors at a time as keep their kernel values in cache.
    fn scores(&self, algebra: impl Algebra<f64>, rows: Matrix<f64>) -> Result<Vec<f64>> {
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

impl Model {
    /// A model that takes plain numbers and returns its scores as they are.
    pub fn bare(body: Body, task: Task) -> Self {
        let width = match &body {
            Body::Kernel(machine) => machine.supports().columns(),
            Body::Graph(graph) => graph.nodes[0].size(),
            other => other.layers()[0].inputs(),
        };
        Self {
            inputs: vec![Input::default(); width],
            input_shape: Vec::new(),
            features: Formulas::identity(width),
            outputs: Formulas::identity(body.outputs()),
            body,
            link: Link::None,
            task,
            are_classes_given: false,
            intercept_feature: None,
            output_note: None,
        }
    }

    /// A model of these sizes that holds nothing, to bind data to.
    pub fn stand_in(inputs: usize, outputs: usize, input_shape: Vec<usize>) -> Self {
        let blank = Layer::new(&vec![0.0; inputs * outputs], &vec![0.0; outputs]).expect("it has inputs and outputs");
        Self { input_shape, ..Self::bare(Body::Linear(blank), Task::Unknown) }
    }

    /// A network that takes plain numbers.
    pub fn of_graph(graph: Graph) -> Self {
        let (link, input_shape) = (graph.link().0, graph.nodes[0].shape.iter().copied().skip(1).collect());
        Self { input_shape, ..Self::bare(Body::Graph(graph), Task::Unknown) }.with_link(link)
    }

    /// A link makes it a classifier, whose classes are numbered from zero.
    pub fn with_link(self, link: Link) -> Self {
        let task = if link == Link::None { self.task.clone() } else { Task::Classes(self.numbered_classes()) };
        Self { link, task, ..self }
    }

    /// Those of one row; a list has one.
    pub fn axes(&self) -> Vec<usize> {
        if self.input_shape.is_empty() { vec![self.inputs.len()] } else { self.input_shape.clone() }
    }

    /// Whether its file has words for its classes.
    pub fn names_its_classes(&self) -> bool {
        let has_words = |classes: &[String]| classes.iter().any(|class| class.parse::<f64>().is_err());
        !self.are_classes_given && matches!(&self.task, Task::Classes(classes) if has_words(classes))
    }

    pub fn numbered_classes(&self) -> Vec<String> {
        (0..self.class_count()).map(|class| class.to_string()).collect()
    }

    /// How many classes it tells apart, if it is a classifier.
    pub fn class_count(&self) -> usize {
        match &self.body {
            Body::Kernel(machine) if machine.pairwise => (2 * machine.layer.outputs()).isqrt() + 1,
            body => body.outputs().max(2),
        }
    }

    /// False where the file leaves out a kernel's `gamma`.
    pub fn can_run(&self) -> bool {
        !matches!(&self.body, Body::Kernel(machine) if !machine.gamma_known)
    }

    /// Lets a model from a sparse file take `width` features, if that is more than the file showed.
    pub fn widen(&mut self, width: usize) {
        if let Body::Kernel(machine) = &mut self.body
            && machine.sparse
            && width > self.inputs.len()
        {
            let padded =
                |support: &[f64]| support.iter().copied().chain(std::iter::repeat(0.0)).take(width).collect::<Vec<_>>();
            machine.supports = machine.supports().each_row().flat_map(padded).collect();
            (self.inputs, self.features) = (vec![Input::default(); width], Formulas::identity(width));
        }
    }

    /// The features of every row.
    pub fn all_features(&self, data: &Dataset) -> Vec<f64> {
        (0..data.block_count()).into_par_iter().map(|block| self.features_of(data, block)).collect::<Vec<_>>().concat()
    }

    /// The features of a block of rows.
    pub fn features_of(&self, data: &Dataset, block: usize) -> Vec<f64> {
        let mut features = Vec::with_capacity(data.block_len(block) * self.features.width());
        self.features.evaluate(data.block(block), &mut features);
        features
    }

    /// The scores for every row, of any body but a graph.
    pub fn scores(&self, algebra: impl Algebra<f64>, data: &Dataset) -> Result<Vec<f64>> {
        let block = |block| self.body.scores(algebra, self.features_of(data, block), self.features.width());
        Ok((0..data.block_count()).into_par_iter().map(block).collect::<Result<Vec<_>>>()?.concat())
    }

    /// What the model's runtime returns for every row.
    pub fn predict(&self, algebra: impl Algebra<f64>, data: &Dataset) -> Result<Vec<f64>> {
        let mut outputs = Vec::new();
        self.outputs.evaluate(self.scores(algebra, data)?.chunks_exact(self.body.outputs()), &mut outputs);
        Ok(outputs)
    }
}
