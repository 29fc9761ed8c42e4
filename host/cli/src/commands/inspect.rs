use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde::Serialize;
use weightspill_formats::read_model;
use weightspill_model::{Body, InputKind, Model, Task};

use super::describe;
use crate::output::{self, Format, Page, Report};

#[derive(Args)]
#[command(after_help = "Example: weightspill inspect model.onnx")]
pub struct Arguments {
    /// An ONNX, LIBSVM, LIBLINEAR, .npz or safetensors file
    model: PathBuf,
}

#[derive(Serialize)]
struct Inspection {
    path: String,
    models: Vec<Found>,
}

#[derive(Serialize)]
struct Found {
    format: &'static str,
    offset: usize,
    bytes: usize,
    sha256: String,
    operators: Vec<String>,
    /// Why the model cannot be run, if it cannot.
    unsupported: Option<String>,
    #[serde(flatten)]
    structure: Option<Structure>,
}

#[derive(Serialize)]
struct Structure {
    description: String,
    inputs: usize,
    /// Empty where the file names no columns.
    named_inputs: Vec<NamedInput>,
    features: usize,
    scaled_features: usize,
    kernel: Option<serde_json::Value>,
    layers: Vec<LayerSummary>,
    classes: Option<Vec<String>>,
    outputs: usize,
}

#[derive(Serialize)]
struct NamedInput {
    name: String,
    /// How many categories it has, if it is text.
    categories: Option<usize>,
}

#[derive(Serialize)]
struct LayerSummary {
    inputs: usize,
    outputs: usize,
    activation: Option<String>,
    storage: String,
    zeros: usize,
}

pub fn run(arguments: &Arguments, format: Format) -> Result<bool> {
    let file = read_model(&arguments.model)?;
    let found = Found {
        format: file.format.name(),
        offset: 0,
        bytes: file.bytes,
        sha256: file.sha256,
        operators: file.operators,
        structure: file.model.as_ref().ok().map(structure),
        unsupported: file.model.err(),
    };
    output::print(&Inspection { path: arguments.model.display().to_string(), models: vec![found] }, format)?;
    Ok(true)
}

fn structure(model: &Model) -> Structure {
    let activations = if let Body::Network(network) = &model.body { &network.activations[..] } else { &[] };
    let layers = model.body.layers().iter().enumerate().map(|(index, layer)| LayerSummary {
        inputs: layer.inputs(),
        outputs: layer.outputs(),
        activation: activations.get(index).map(|activation| format!("{activation:?}").to_lowercase()),
        storage: layer.storage().to_string(),
        zeros: layer.linear().weights().each_row().flatten().filter(|&&weight| weight == 0.0).count(),
    });
    let named_inputs = model.inputs.iter().filter_map(|input| {
        let categories =
            if let InputKind::Text { categories, .. } = &input.kind { Some(categories.len()) } else { None };
        Some(NamedInput { name: input.name.clone()?, categories })
    });
    let kernel = match &model.body {
        Body::Kernel(machine) if machine.gamma_known => Some(serde_json::json!(machine.kernel)),
        Body::Kernel(machine) => Some(serde_json::json!({ "name": machine.kernel.name(), "gamma": null })),
        _ => None,
    };
    Structure {
        description: describe(model),
        inputs: model.inputs.len(),
        named_inputs: named_inputs.collect(),
        features: model.features.width(),
        scaled_features: model.features.scaled().len(),
        kernel,
        layers: layers.collect(),
        classes: if let Task::Classes(classes) = &model.task { Some(classes.clone()) } else { None },
        outputs: model.outputs.width(),
    }
}

impl Report for Inspection {
    fn write_text(&self, page: &mut Page) {
        for found in &self.models {
            page.line("file", format!("{} ({}, {} bytes)", self.path, found.format, found.bytes));
            page.line("sha256", &found.sha256);
            if !found.operators.is_empty() {
                page.line("operators", counted(&found.operators));
            }
            found.unsupported.iter().for_each(|reason| page.line("unsupported", reason));
            found.structure.iter().for_each(|structure| structure.write_text(page));
        }
    }
}

impl Structure {
    fn write_text(&self, page: &mut Page) {
        page.line("model", &self.description);
        if !self.named_inputs.is_empty() {
            let each = self.named_inputs.iter().map(|input| match input.categories {
                Some(count) => format!("{} ({count} categories)", input.name),
                None => input.name.clone(),
            });
            page.line("inputs", each.collect::<Vec<_>>().join(", "));
        }
        page.line("features", format!("{}, of which the model scales {}", self.features, self.scaled_features));
        if let Some(serde_json::Value::Object(fields)) = &self.kernel {
            let each = fields.iter().map(|(name, value)| match value {
                serde_json::Value::String(kernel) => kernel.clone(),
                serde_json::Value::Null => format!("{name} not in the file"),
                _ => format!("{name} = {value}"),
            });
            page.line("kernel", each.collect::<Vec<_>>().join(", "));
        }
        for (number, layer) in (1..).zip(&self.layers) {
            let activation = layer.activation.as_ref().map_or(String::new(), |activation| format!(", {activation}"));
            let LayerSummary { inputs, outputs, storage, zeros, .. } = layer;
            page.line(
                &format!("layer {number}"),
                format!(
                    "{inputs} -> {outputs}{activation}; {} weights in {storage}, {zeros} of them zero",
                    inputs * outputs
                ),
            );
        }
        self.classes.iter().for_each(|classes| page.line("classes", classes.join(", ")));
    }
}

/// Each name once, in order of first use, with its count.
fn counted(names: &[String]) -> String {
    let mut counts = serde_json::Map::new();
    for name in names {
        let count = counts.get(name).and_then(serde_json::Value::as_u64).unwrap_or(0);
        counts.insert(name.clone(), (count + 1).into());
    }
    let each = counts.iter().map(|(name, count)| if *count == 1 { name.clone() } else { format!("{name} x{count}") });
    each.collect::<Vec<_>>().join(", ")
}
