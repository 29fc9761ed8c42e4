//! The arguments that name what is audited: a model file, a command, a device, or a file on a device.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use clap::Args;
use schemars::JsonSchema;
use serde::Serialize;
use weightspill_core::defend::Guard;
use weightspill_core::extract::{Interface, Oracle};
use weightspill_device::boards::Build;
use weightspill_device::{ChildOracle, Device, DeviceError, Logs, Loopback};
use weightspill_formats::FoundModel;
use weightspill_model::{Model, Task, Written};

use crate::board::DeviceFlags;
use crate::guard::GuardFlags;
use crate::model::{ModelChoice, Source};
use crate::victim::{Target, Victim, unaskable};

#[derive(Args)]
#[command(mut_arg("model", |model| model.required(false).required_unless_present_any(["oracle_command", "device"])))]
pub struct Subject {
    #[command(flatten)]
    file: Option<ModelChoice>,
    /// In place of a file: a command that answers queries in JSON lines. It runs without a shell
    #[arg(long, value_name = "CMD", conflicts_with_all = ["model", "pick"])]
    oracle_command: Option<String>,
    #[command(flatten)]
    pub device: DeviceFlags,
    #[command(flatten)]
    guard: GuardFlags,
}

/// What a result is about.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Origin {
    File(Source),
    Command {
        command: String,
        format: &'static str,
    },
    Device {
        device: String,
        board: String,
        format: &'static str,
    },
    /// The data holds a model's outputs.
    Scores {
        format: &'static str,
    },
}

pub struct Opened {
    pub origin: Origin,
    /// Where there is no file, a stand-in of the same sizes, to bind data to.
    pub model: Result<Model, String>,
    pub written: Vec<Written>,
    pub remote: Option<Target<'static>>,
}

impl Opened {
    /// For rows that hold this many outputs of some classifier.
    pub fn of_scores(outputs: usize) -> Self {
        let model = Model::stand_in(outputs, outputs, Vec::new());
        let model = Ok(Model { task: Task::Classes(model.numbered_classes()), ..model });
        Self { origin: Origin::Scores { format: "scores" }, model, written: Vec::new(), remote: None }
    }

    pub fn of_file(source: Source, FoundModel { model, written, .. }: FoundModel) -> Self {
        Self { origin: Origin::File(source), model, written, remote: None }
    }
}

impl Origin {
    pub fn name(&self) -> String {
        match self {
            Self::File(source) => source.path.clone(),
            Self::Command { command, .. } => format!("--oracle-command {command:?}"),
            Self::Device { device, .. } => device.clone(),
            Self::Scores { .. } => "--scores".to_owned(),
        }
    }
}

pub fn stand_in(interface: Interface<f64>, input_shape: Vec<usize>) -> Model {
    Model::stand_in(interface.inputs, interface.outputs, input_shape)
}

/// Stands for the owner's own copy of a model.
struct Twin;

impl weightspill_core::wire::Board for Twin {
    const NAME: &str = "twin";
}

impl Subject {
    pub fn file(&self) -> Option<&ModelChoice> {
        self.file.as_ref()
    }

    /// Whether its answers come from anything but a file, run as it is.
    pub fn is_asked(&self) -> bool {
        self.oracle_command.is_some() || self.device.device.is_some() || self.guard.given().is_some()
    }

    pub fn open(&self, seed: u64) -> Result<Opened> {
        if let Some(file) = &self.file {
            return file.read().map(|(source, found)| Opened::of_file(source, found));
        }
        let (origin, model, remote) = match self.oracle_command.clone() {
            Some(_) if self.guard.given().is_some() => {
                bail!("the guard's flags apply to a model file or a device, and not to --oracle-command")
            }
            Some(command) => {
                let child = ChildOracle::start(&command, self.device.oracle_timeout);
                let origin = Origin::Command { command, format: "oracle-command" };
                let child = child.map_err(|error| anyhow!("{}: {error}", origin.name()))?;
                (origin, stand_in(child.interface(), child.shape()), Target::Child(child))
            }
            None => {
                let mut device = self.device.connect(Build::default(), &Logs::default())?;
                self.device.prepare(&mut device, None, self.guard.given(), seed)?;
                device
                    .description()
                    .model
                    .ok_or_else(|| self.device.named(DeviceError::Refused(weightspill_core::wire::Fault::NoModel)))?;
                let origin = Origin::Device {
                    device: self.device.spec()?.to_string(),
                    board: device.board().to_owned(),
                    format: "device",
                };
                (origin, stand_in(device.interface(), Vec::new()), Target::Device { device, loaded: None })
            }
        };
        Ok(Opened { origin, model: Ok(model), written: Vec::new(), remote: Some(remote) })
    }

    /// The files that it is made of, which no output may replace.
    pub fn paths(&self, opened: &Opened) -> Vec<PathBuf> {
        let words = if let Some(Target::Child(child)) = &opened.remote { child.words() } else { &[] };
        let files = self.file.iter().map(|file| &file.model).chain(&self.device.firmware).chain(self.guard.path());
        files.map(PathBuf::as_path).chain(words.iter().map(Path::new)).map(Path::to_owned).collect()
    }

    /// The inner error is why the model cannot be asked. With `on_device`, any device is given the file to serve.
    pub fn victim<'a>(
        &self,
        (name, model): (&str, &'a Model),
        remote: Option<Target<'static>>,
        on_device: bool,
        seed: u64,
    ) -> Result<Result<Victim<'a>, String>> {
        if let (None, Some(reason)) = (&remote, unaskable(model)) {
            return Ok(Err(reason.to_owned()));
        }
        let guard = self.guard.given().unwrap_or(Guard::OPEN);
        let target = match remote {
            Some(Target::Child(_)) if on_device && self.device.device.is_some() => {
                bail!("give --oracle-command or --device, and not both")
            }
            Some(remote) => remote,
            None if on_device && self.device.device.is_some() => {
                let key = self.device.noise_key(seed)?;
                let open = self.device.pack(name, model, Guard { bounds: guard.bounds, ..Guard::OPEN }, key)?;
                let mut device = self.device.connect(Build::default(), &Logs::default())?;
                self.device.prepare(&mut device, Some((name, model)), Some(guard), seed)?;
                let mut twin = Device::connect(
                    Box::new(Loopback::serve(Twin, 1 << 15, 2 * open.len() + (1 << 22))),
                    self.device.oracle_timeout,
                )?;
                twin.load(&open)?;
                Target::Device { device, loaded: Some((Box::new(twin), guard, key)) }
            }
            None => Victim::of_file(model, guard, seed).map_err(|error| anyhow!("{name}: {error}"))?.target,
        };
        Ok(Ok(Victim::new(target)))
    }
}
