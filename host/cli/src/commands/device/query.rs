use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::Args;
use schemars::JsonSchema;
use serde::Serialize;
use weightspill_core::algebra::first_largest;
use weightspill_core::defend::Rounding;
use weightspill_core::extract::{Access, Interface, Oracle};
use weightspill_core::wire::Fault;
use weightspill_device::boards::Build;
use weightspill_device::{DeviceError, Logs};
use weightspill_formats::{check_output, write_npy};
use weightspill_model::bind_inputs;

use super::{Served, borrowed};
use crate::data::Columns;
use crate::output::{self, Format, Page, Report};
use crate::subject::stand_in;

#[derive(Args)]
#[command(
    after_help = "Example: weightspill device query model.onnx --device qemu:microbit --data rows.csv --out scores.npy"
)]
pub struct Arguments {
    /// The rows, with or without labels; repeat it to join files
    #[arg(long, value_name = "DATA", required = true)]
    data: Vec<PathBuf>,
    /// Where to write one row for each: its outputs, its class under label access, or its gradient
    #[arg(long, value_name = "FILE.npy")]
    out: PathBuf,
    /// Ask for the gradient of this output, from 0
    #[arg(long, value_name = "OUTPUT")]
    gradient: Option<usize>,
    /// First have the device round its weights to this many decimals
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(..=9))]
    round_weights: Option<u8>,
    #[command(flatten)]
    served: Served,
    #[command(flatten)]
    columns: Columns,
}

#[derive(Serialize, JsonSchema)]
pub struct Answered {
    board: String,
    out: String,
    shape: [usize; 2],
    queries_left: Option<u32>,
}

pub fn run(arguments: &Arguments, format: Format, seed: u64) -> Result<()> {
    let (Served { flags, guard, .. }, file) = (&arguments.served, arguments.served.model()?);
    let paths: Vec<&Path> = arguments.served.paths().chain(arguments.data.iter().map(PathBuf::as_path)).collect();
    check_output(&arguments.out, &paths)?;
    let mut device = flags.connect(Build::default(), &Logs::default())?;
    flags.prepare(&mut device, borrowed(&file), guard.given(), seed)?;
    if let Some(decimals) = arguments.round_weights {
        device.round_weights(Rounding::Decimals(decimals)).map_err(|error| flags.named(error))?;
    }
    let served = device.description().model.ok_or_else(|| flags.named(DeviceError::Refused(Fault::NoModel)))?;
    let Interface { inputs, outputs, access, .. } = served;
    if arguments.gradient.is_some_and(|output| output >= outputs) {
        bail!("--gradient: the model has {outputs} output(s), numbered from 0");
    }
    let mut model = file.map_or_else(|| stand_in(served.cast(), Vec::new()), |(_, model)| model);
    let [tables] = arguments.columns.read(&mut model, [&arguments.data])?;
    let data = bind_inputs(&model, tables, &arguments.columns.binding())?;
    let points: Vec<f64> = data.rows_from(0).flat_map(|row| &row[..inputs]).copied().collect();

    let (mut values, mut gradients) =
        (vec![0.0; data.rows() * outputs], vec![0.0; arguments.gradient.map_or(0, |_| points.len())]);
    device.set_access(access);
    if device.ask(&points, &mut values, arguments.gradient.map(|output| (output, &mut gradients[..]))).is_err() {
        return Err(flags.named(device.take_failure().unwrap_or(DeviceError::Unexpected)));
    }
    let answers = match arguments.gradient {
        Some(_) => gradients,
        None if access == Access::Label && outputs > 1 => {
            values.chunks_exact(outputs).map(|row| first_largest(row) as f64).collect()
        }
        None => values,
    };
    let shape = [data.rows(), answers.len() / data.rows()];
    write_npy(&arguments.out, &paths, &shape, &answers)?;
    device.describe().map_err(|error| flags.named(error))?;
    let (board, out) = (device.board().to_owned(), arguments.out.display().to_string());
    output::print(&Answered { board, out, shape, queries_left: device.description().queries_left }, format)
}

impl Report for Answered {
    fn write_text(&self, page: &mut Page) {
        page.line("wrote", format!("{}, of shape {:?}, from {}", self.out, self.shape, self.board));
        self.queries_left.iter().for_each(|left| page.line("queries left", left.to_string()));
    }
}
