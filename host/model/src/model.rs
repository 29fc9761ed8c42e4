use std::convert::Infallible;

use rayon::prelude::*;
use weightspill_core::Result;
use weightspill_core::algebra::Algebra;
use weightspill_core::model::Link;

use crate::formulas::Formulas;
use crate::graph::Graph;
use crate::{BLOCK_ROWS, Body, Dataset, Layer};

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
        let Ok(features) =
            by_block(data, self.features.width(), |block| Ok::<_, Infallible>(self.features_of(data, block)));
        features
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
        by_block(data, self.body.outputs(), block)
    }

    /// What the model's runtime returns for every row.
    pub fn predict(&self, algebra: impl Algebra<f64>, data: &Dataset) -> Result<Vec<f64>> {
        by_block(data, self.outputs.width(), |block| {
            let (scores, mut outputs) =
                (self.body.scores(algebra, self.features_of(data, block), self.features.width())?, Vec::new());
            self.outputs.evaluate(scores.chunks_exact(self.body.outputs()), &mut outputs);
            Ok(outputs)
        })
    }
}

/// `width` values for each row, from each block's on any thread.
fn by_block<E: Send>(
    data: &Dataset,
    width: usize,
    of_block: impl Fn(usize) -> std::result::Result<Vec<f64>, E> + Sync,
) -> std::result::Result<Vec<f64>, E> {
    let mut all = vec![0.0; data.rows() * width];
    let blocks = all.par_chunks_mut(BLOCK_ROWS * width.max(1)).enumerate();
    blocks.try_for_each(|(block, own)| of_block(block).map(|values| own.copy_from_slice(&values))).map(|()| all)
}
