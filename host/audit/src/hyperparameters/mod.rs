//! The `hyperparameters` check: can the regularisation be read from the weights?
//!
//! An estimator for the model's kind gives an `Outcome`; `verdict` words it and holds it to the lines.

mod candidates;
mod conclusion;
mod conventions;
mod design;
mod evidence;
mod hinge;
mod kernel;
mod linear;
mod network;
mod outcome;
mod paper;
mod recovered;
mod remembered;
mod smooth;
mod target;
mod verdict;
mod weighting;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;
use weightspill_core::hyper::Penalty;
use weightspill_model::graph::Graph;
use weightspill_model::{Body, Dataset, Model};

use crate::Finding;
use crate::data_fit::DataFit;
pub use conventions::{Interval, LayerDecay, l2_in_frameworks};
use outcome::Outcome;
pub use recovered::Recovered;
pub use verdict::Lines;
pub use weighting::{ClassWeights, UnknownClass};

/// The losses, as reports and flags name them.
pub const LOSSES: [&str; 5] = ["squared", "logistic", "hinge", "squared-hinge", conventions::INSENSITIVE];

/// What the user states, and the attacker is taken to know.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// One of [`LOSSES`].
    pub loss: Option<&'static str>,
    pub penalty: Option<Penalty>,
    pub estimator: Estimator,
    pub class_weights: Option<ClassWeights>,
    pub intercept_scaling: Option<f64>,
    /// How many rows trained the model, where the data holds only some of them.
    pub trained_rows: Option<usize>,
    /// The rows in each step of a network's training.
    pub batch_size: Option<usize>,
    /// The owner's values. They score the estimate, and no estimator sees them.
    pub true_values: Vec<(String, f64)>,
    /// Likewise, as `λ1 + λ2`.
    pub true_strength: Option<f64>,
    pub lines: Lines,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Estimator {
    #[default]
    Best,
    /// The published closed form alone.
    Paper,
}

impl Estimator {
    pub fn name(self) -> &'static str {
        match self {
            Self::Best => "best",
            Self::Paper => "paper",
        }
    }
}

#[derive(Debug, Default, Serialize, JsonSchema)]
#[schemars(rename = "HyperparametersDetails")]
pub struct Details {
    pub loss: Option<&'static str>,
    pub penalty: Option<&'static str>,
    pub kernel: Option<&'static str>,
    pub intercept: Option<&'static str>,
    pub class_weights: Option<&'static str>,
    /// The grid that the weights are stored on.
    pub storage: Option<String>,
    pub method: Option<&'static str>,
    /// By convention, then by that framework's own name.
    pub parameters: BTreeMap<&'static str, BTreeMap<&'static str, Interval>>,
    /// For a network, each layer's own estimate.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<LayerDecay>,
}

/// The training rows, and how well they fit the model.
#[derive(Clone, Copy)]
pub struct Training<'a> {
    pub data: &'a Dataset,
    pub fit: &'a DataFit,
}

/// A model and its training rows, as an attacker has them.
#[derive(Clone, Copy)]
struct Subject<'a> {
    model: &'a Model,
    data: &'a Dataset,
    options: &'a Options,
}

/// Runs the check. `model` is the reason where the file holds none that can be run.
pub fn check(
    model: Result<&Model, &str>,
    training: Option<Training>,
    options: &Options,
) -> Result<Finding, UnknownClass> {
    model.map_or_else(
        |reason| Ok(verdict::unsupported(reason, options.lines)),
        |model| Ok(recover(model, training, options)?.0),
    )
}

/// The same, with the estimator's own answer wherever it names one objective, whatever the verdict.
pub fn recover(
    model: &Model,
    training: Option<Training>,
    options: &Options,
) -> Result<(Finding, Option<Recovered>), UnknownClass> {
    if let Some(weights) = &options.class_weights {
        weights.check_names(model, training.map(|training| training.data))?;
    }
    let hints = Options { true_values: Vec::new(), true_strength: None, ..options.clone() };
    let subject = training.map(|training| Subject { model, data: training.data, options: &hints });
    let outcome = match (&model.body, subject) {
        (_, Some(subject)) if options.estimator == Estimator::Paper => paper::recover(subject),
        (Body::Kernel(machine), _) if options.estimator == Estimator::Best => {
            kernel::recover(model, machine, subject, &hints)
        }
        (Body::Linear(layer), Some(subject)) => linear::recover(subject, layer),
        (Body::Network(dense), Some(subject)) => Ok(match Graph::of_network(dense) {
            Ok(graph) => network::recover(subject, &graph).unwrap_or_else(Outcome::from),
            Err(error) => Outcome::NotApplicable(error.to_string()),
        }),
        (Body::Graph(graph), Some(subject)) => Ok(network::recover(subject, graph).unwrap_or_else(Outcome::from)),
        _ => Ok(Outcome::NeedsData),
    };
    let outcome = outcome.unwrap_or_else(Outcome::from);
    let recovered = match &outcome {
        Outcome::Found(found) if found.rivals.is_empty() => Some(Recovered::new(found, subject)),
        _ => None,
    };
    Ok((verdict::judge(outcome, model, training, options), recovered))
}
