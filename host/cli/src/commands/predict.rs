use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use clap::Args;
use serde::Serialize;
use weightspill_formats::{read_model, write_npy};
use weightspill_model::bind_inputs;
use weightspill_solve::Faer;

use super::Source;
use crate::data::Columns;
use crate::output::{self, Format, Page, Report};

#[derive(Args)]
#[command(after_help = "Example: weightspill predict model.onnx --data rows.csv --out scores.npy")]
pub struct Arguments {
    /// An ONNX, LIBSVM, LIBLINEAR, .npz or safetensors file
    model: PathBuf,
    /// The rows, with or without labels; repeat it to join files
    #[arg(long, value_name = "DATA", required = true)]
    data: Vec<PathBuf>,
    /// Where to write one row of outputs for each
    #[arg(long, value_name = "FILE.npy")]
    out: PathBuf,
    #[command(flatten)]
    columns: Columns,
}

#[derive(Serialize)]
struct Prediction {
    model: Source,
    out: String,
    shape: Vec<usize>,
    /// How the outputs differ from the runtime's, if they do.
    note: Option<&'static str>,
}

pub fn run(arguments: &Arguments, format: Format) -> Result<bool> {
    let (path, file) = (arguments.model.display(), read_model(&arguments.model)?);
    let source = Source::new(&arguments.model, &file);
    let mut model = file.model.map_err(|reason| anyhow!("{path}: it cannot be run: {reason}"))?;
    if !model.can_run() {
        bail!("{path}: its kernel has no gamma; save that in the file (`audit` with --train can find it)");
    }
    let mut tables = arguments.columns.read(&mut model, &arguments.data)?;
    let batch_axes: Vec<_> = tables.iter_mut().map(|table| table.split_rows(model.inputs.len())).collect();
    let data = bind_inputs(&model, tables, &arguments.columns.binding())?;
    let mut shape = if let [Some(axes)] = &batch_axes[..] { axes.clone() } else { vec![data.rows()] };
    shape.push(model.outputs.width());
    let inputs: Vec<&Path> = arguments.data.iter().chain([&arguments.model]).map(PathBuf::as_path).collect();
    write_npy(&arguments.out, &inputs, &shape, &model.predict(Faer, &data)?)?;
    output::print(
        &Prediction { model: source, out: arguments.out.display().to_string(), shape, note: model.output_note },
        format,
    )?;
    Ok(true)
}

impl Report for Prediction {
    fn write_text(&self, page: &mut Page) {
        page.line("wrote", format!("{}, of shape {:?}", self.out, self.shape));
        self.note.iter().for_each(|note| page.line("outputs", note));
    }
}
