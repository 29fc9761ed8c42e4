mod build;
mod estimate;
mod list;
mod measure;
mod query;
mod run;

use anyhow::{Result, anyhow};
use clap::{Args, Subcommand};
use weightspill_model::Model;

use super::setup::{Shape, shape};
use crate::board::DeviceFlags;
use crate::guard::GuardFlags;
use crate::model::ModelChoice;
use crate::output::Format;

pub const SHAPES: &[Shape] = &[
    shape::<list::Devices>,
    shape::<build::Built>,
    shape::<build::Flashed>,
    shape::<run::Running>,
    shape::<query::Answered>,
    shape::<estimate::Estimated>,
    shape::<measure::Measures>,
];

#[derive(Subcommand)]
pub enum Action {
    /// Show the boards, serial ports and debug probes
    #[command(after_help = "Example: weightspill device list")]
    List,
    /// Build the firmware for a board, with any model in its flash
    Build(build::BuildArguments),
    /// Build it likewise, and write it to a chip through a debug probe
    Flash(build::FlashArguments),
    /// Serve a model and show the device's log, until interrupted. Under QEMU, the UART is a pseudo-terminal
    #[command(after_help = "Example: weightspill device run model.onnx --device qemu:microbit")]
    Run(Served),
    /// Ask the device for outputs or gradients
    Query(query::Arguments),
    /// Stream training rows to the device, which estimates a linear model's penalty
    Estimate(estimate::Arguments),
    /// Measure flash, RAM, stack and instructions on each emulated board
    Measure(measure::Arguments),
}

/// A device, and any model for it to serve.
#[derive(Args)]
#[command(mut_arg("model", |model| model.required(false)), mut_arg("device", |device| device.required(true)))]
pub struct Served {
    #[command(flatten)]
    file: Option<ModelChoice>,
    #[command(flatten)]
    flags: DeviceFlags,
    #[command(flatten)]
    guard: GuardFlags,
}

impl Served {
    /// With its name.
    fn model(&self) -> Result<Option<(String, Model)>> {
        let read = |file: &ModelChoice| {
            let (source, found) = file.read()?;
            let model = found.model.map_err(|reason| anyhow!("{}: it cannot be run: {reason}", source.path))?;
            Ok((source.path, model))
        };
        self.file.as_ref().map(read).transpose()
    }

    /// The files that no output may replace.
    fn paths(&self) -> impl Iterator<Item = &std::path::Path> {
        self.file
            .iter()
            .map(|file| &file.model)
            .chain(&self.flags.firmware)
            .chain(self.guard.path())
            .map(|path| path.as_path())
    }
}

fn borrowed(model: &Option<(String, Model)>) -> Option<(&str, &Model)> {
    model.as_ref().map(|(name, model)| (name.as_str(), model))
}

pub fn run(action: &Action, format: Format, seed: u64) -> Result<bool> {
    match action {
        Action::List => list::run(format),
        Action::Build(arguments) => build::build(arguments, format),
        Action::Flash(arguments) => build::flash(arguments, format),
        Action::Run(served) => run::run(served, format, seed),
        Action::Query(arguments) => query::run(arguments, format, seed),
        Action::Estimate(arguments) => estimate::run(arguments, format),
        Action::Measure(arguments) => measure::run(arguments, format),
    }?;
    Ok(true)
}
