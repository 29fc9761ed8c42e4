use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use clap::Args;
use schemars::JsonSchema;
use serde::Serialize;
use weightspill_formats::write_npy;
use weightspill_learn::{Outputs, evaluate};
use weightspill_model::{Body, bind_inputs};
use weightspill_solve::Faer;

use crate::data::Columns;
use crate::model::{ModelChoice, Source};
use crate::output::{self, Format, Page, Report};

#[derive(Args)]
#[command(after_help = "Example: weightspill predict model.onnx --data rows.csv --out scores.npy")]
pub struct Arguments {
    #[command(flatten)]
    model: ModelChoice,
    /// The rows, with or without labels; repeat it to join files
    #[arg(long, value_name = "DATA", required = true)]
    data: Vec<PathBuf>,
    /// Where to write one row of outputs for each
    #[arg(long, value_name = "FILE.npy")]
    out: PathBuf,
    /// Write the scores before any final softmax or sigmoid
    #[arg(long)]
    logits: bool,
    #[command(flatten)]
    columns: Columns,
}

#[derive(Serialize, JsonSchema)]
pub struct Prediction {
    model: Source,
    out: String,
    shape: Vec<usize>,
    /// How the outputs differ from the runtime's, if they do.
    note: Option<&'static str>,
}

pub fn run(arguments: &Arguments, format: Format) -> Result<bool> {
    let (source, file) = arguments.model.read()?;
    let path = &source.path;
    let mut model = file.model.map_err(|reason| anyhow!("{path}: it cannot be run: {reason}"))?;
    if !model.can_run() {
        bail!("{path}: its kernel has no gamma; save that in the file (`audit` with --train can find it)");
    }
    let [mut tables] = arguments.columns.read(&mut model, [&arguments.data])?;
    let batch_axes: Vec<_> = tables.iter_mut().map(|table| table.split_rows(model.inputs.len())).collect();
    let data = bind_inputs(&model, tables, &arguments.columns.binding())?;
    let mut shape = if let [Some(axes)] = &batch_axes[..] { axes.clone() } else { vec![data.rows()] };
    let outputs = if arguments.logits { Outputs::Scores } else { Outputs::Final };
    match &model.body {
        Body::Graph(graph) => shape.extend(
            graph.nodes[graph.output()]
                .shape
                .iter()
                .enumerate()
                .filter(|&axis| axis != (0, &1) || graph.nodes[graph.output()].shape.len() == 1)
                .map(|(_, size)| size),
        ),
        body => shape.push(if arguments.logits { body.outputs() } else { model.outputs.width() }),
    }
    let inputs: Vec<&Path> = arguments.data.iter().chain([&arguments.model.model]).map(PathBuf::as_path).collect();
    write_npy(&arguments.out, &inputs, &shape, &evaluate(Faer, &model, &data, outputs)?)?;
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
