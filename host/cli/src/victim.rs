//! The arguments that name a model to be asked, and that model behind an oracle.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use clap::Args;
use serde::Serialize;
use weightspill_audit::extraction::{self, Failure};
use weightspill_core::extract::{Access, Interface, Oracle};
use weightspill_device::{ChildError, ChildOracle};
use weightspill_formats::FoundModel;
use weightspill_learn::ModelOracle;
use weightspill_model::{Body, Dataset, InputKind, Layer, Model, Task};
use weightspill_solve::Faer;

use crate::model::{ModelChoice, Source};
use crate::values;

/// The most real rows that are asked about, and the most numbers in them.
const MOST_ROWS: usize = 10_000;
const MOST_NUMBERS: usize = 1 << 23;

#[derive(Args)]
#[command(mut_arg("model", |model| model.required(false).required_unless_present("oracle_command")))]
pub struct VictimChoice {
    #[command(flatten)]
    file: Option<ModelChoice>,
    /// In place of a file: a command that answers queries in JSON lines. It runs without a shell
    #[arg(long, value_name = "CMD", conflicts_with_all = ["model", "pick"])]
    oracle_command: Option<String>,
    /// How long that command may take over any one line
    #[arg(long, value_name = "SECONDS", default_value = "20", value_parser = values::seconds)]
    oracle_timeout: Duration,
    /// The least and greatest input that a model file's device accepts [default: any]
    #[arg(long, value_name = "LOW,HIGH", value_parser = values::range, allow_hyphen_values = true, conflicts_with = "oracle_command")]
    input_range: Option<[f64; 2]>,
}

/// What a result is about.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Origin {
    File(Source),
    Command { command: String, format: &'static str },
}

pub struct Opened {
    pub origin: Origin,
    /// For a command, a stand-in of the same sizes, to bind data to.
    pub model: Result<Model, String>,
    pub written: Vec<weightspill_model::Written>,
    pub child: Option<ChildOracle>,
}

impl Origin {
    pub fn name(&self) -> String {
        match self {
            Self::File(source) => source.path.clone(),
            Self::Command { command, .. } => format!("--oracle-command {command:?}"),
        }
    }
}

impl VictimChoice {
    pub fn open(&self) -> Result<Opened> {
        if let Some(file) = &self.file {
            let (source, FoundModel { model, written, .. }) = file.read()?;
            return Ok(Opened { origin: Origin::File(source), model, written, child: None });
        }
        let command = self.oracle_command.clone().unwrap_or_default();
        let child = ChildOracle::start(&command, self.oracle_timeout);
        let origin = Origin::Command { command, format: "oracle-command" };
        let child = child.map_err(|error| anyhow!("{}: {error}", origin.name()))?;
        let Interface { inputs, outputs, .. } = child.interface();
        let blank = Layer::new(&vec![0.0; inputs * outputs], &vec![0.0; outputs]).expect("its sizes were checked");
        let model = Model { input_shape: child.shape(), ..Model::bare(Body::Linear(blank), Task::Unknown) };
        Ok(Opened { origin, model: Ok(model), written: Vec::new(), child: Some(child) })
    }

    /// The files that the victim is made of, which no output may replace.
    pub fn paths(&self, opened: &Opened) -> Vec<PathBuf> {
        let words = opened.child.iter().flat_map(ChildOracle::words).map(Path::new);
        self.file.iter().map(|file| file.model.as_path()).chain(words).map(Path::to_owned).collect()
    }

    /// The reason, where the model cannot be asked.
    pub fn victim<'a>(&self, model: &'a Model, child: Option<ChildOracle>) -> Result<Victim<'a>, String> {
        match child {
            Some(child) if child.gives_labels() => Err(LABELS_ALONE.to_owned()),
            Some(child) => Ok(Victim::Child(child)),
            None if !model.can_run() => Err("its kernel has no gamma".to_owned()),
            None if model.inputs.iter().any(|input| matches!(input.kind, InputKind::Text { .. })) => {
                Err("some of its inputs are text, and the attack varies numbers".to_owned())
            }
            None => {
                let bounds = self.input_range.unwrap_or([f64::NEG_INFINITY, f64::INFINITY]);
                ModelOracle::new(Faer, model, bounds).map(Victim::File).map_err(|error| error.to_string())
            }
        }
    }
}

pub const LABELS_ALONE: &str = "labels alone allow no exact copy, and this release does not train inexact ones";

pub enum Victim<'a> {
    File(ModelOracle<'a, Faer>),
    Child(ChildOracle),
}

impl Victim<'_> {
    /// Whether its outputs stand for classes, even if they are no probabilities.
    pub fn classifies(&self, model: &Model, data: Option<&Dataset>) -> bool {
        matches!(self, Self::Child(child) if child.classifies())
            || matches!(model.task, Task::Classes(_))
            || data.is_some_and(|data| matches!(data.labels, weightspill_model::Labels::Classes(_)))
    }

    /// The inputs of an even sample of the rows, end to end. Rows with a missing value are left out.
    pub fn real_rows(&mut self, data: Option<&Dataset>) -> Result<Vec<f64>> {
        let Interface { inputs, bounds: [low, high], .. } = extraction::Victim::oracle(self, Access::Value).interface();
        let Some(sample) = data.map(|data| data.sample(MOST_ROWS.min(MOST_NUMBERS.div_ceil(inputs)))) else {
            return Ok(Vec::new());
        };
        let rows =
            sample.rows_from(0).map(|row| &row[..inputs]).filter(|row| row.iter().all(|value| value.is_finite()));
        let slack = |bound: f64| 1e-6 * bound.abs().max(1.0);
        rows.flatten()
            .map(|&value| match value {
                _ if (low - slack(low)..=high + slack(high)).contains(&value) => Ok(value.clamp(low, high)),
                _ => bail!("the data holds {value}, and the model takes inputs from {low} to {high}; rescale it with --input-scale and --input-offset"),
            })
            .collect()
    }
}

impl extraction::Victim for Victim<'_> {
    fn oracle(&mut self, access: Access) -> &mut dyn Oracle<f64> {
        match self {
            Self::File(oracle) => {
                oracle.set_access(access);
                oracle
            }
            Self::Child(oracle) => {
                oracle.set_access(access);
                oracle
            }
        }
    }

    fn shows_values(&self) -> bool {
        !matches!(self, Self::Child(child) if !child.gives_values())
    }

    fn take_failure(&mut self) -> Option<Failure> {
        match self {
            Self::File(oracle) => {
                oracle.take_failure().map(|error| Failure { message: error.to_string(), is_unoffered: false })
            }
            Self::Child(oracle) => oracle.take_failure().map(|error| Failure {
                message: error.to_string(),
                is_unoffered: matches!(error, ChildError::NotOffered(..)),
            }),
        }
    }
}
