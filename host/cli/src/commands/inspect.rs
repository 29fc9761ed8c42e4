use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use schemars::JsonSchema;
use serde::Serialize;
use weightspill_formats::{FoundModel, read_models};
use weightspill_model::graph::Graph;
use weightspill_model::{Body, InputKind, Model, Task};

use crate::model::{NO_MODEL, describe, place};
use crate::output::{self, Format, Page, Report};

#[derive(Args)]
#[command(after_help = "Example: weightspill inspect model.onnx")]
pub struct Arguments {
    /// A model, C source that holds one, or a firmware image
    model: PathBuf,
}

#[derive(Serialize, JsonSchema)]
pub struct Inspection {
    path: String,
    container: Option<&'static str>,
    models: Vec<Found>,
}

#[derive(Serialize, JsonSchema)]
struct Found {
    format: &'static str,
    offset: u64,
    #[serde(skip)]
    place: String,
    bytes: usize,
    sha256: String,
    operators: Vec<String>,
    /// Why the model cannot be run, if it cannot.
    unsupported: Option<String>,
    #[serde(flatten)]
    structure: Option<Structure>,
}

#[derive(Serialize, JsonSchema)]
struct Structure {
    description: String,
    inputs: usize,
    input_shape: Vec<usize>,
    /// Empty where the file names no columns.
    named_inputs: Vec<NamedInput>,
    features: usize,
    scaled_features: usize,
    kernel: Option<serde_json::Value>,
    layers: Vec<LayerSummary>,
    classes: Option<Vec<String>>,
    outputs: usize,
}

#[derive(Serialize, JsonSchema)]
struct NamedInput {
    name: String,
    /// How many categories it has, if it is text.
    categories: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
struct LayerSummary {
    kind: &'static str,
    /// The weights' axes, the outputs last.
    shape: Vec<usize>,
    inputs: usize,
    outputs: usize,
    activation: Option<String>,
    storage: String,
    zeros: usize,
}

pub fn run(arguments: &Arguments, format: Format) -> Result<bool> {
    let file = read_models(&arguments.model)?;
    let found = |found: FoundModel| Found {
        format: found.format.name(),
        offset: found.offset,
        place: place(file.container, &found),
        bytes: found.bytes,
        sha256: found.sha256,
        operators: found.operators,
        structure: found.model.as_ref().ok().map(structure),
        unsupported: found.model.err(),
    };
    let (path, models) = (arguments.model.display().to_string(), file.models.into_iter().map(found).collect());
    output::print(&Inspection { path, container: file.container, models }, format)?;
    Ok(true)
}

fn graph_layers(graph: &Graph) -> Vec<LayerSummary> {
    let layers = graph.trained().map(|(node, weights)| {
        let node = &graph.nodes[node];
        let storage = match &weights.steps {
            None => "floats".to_owned(),
            Some(steps) if steps.iter().all(|step| *step == steps[0]) => format!("integers of step {:.3e}", steps[0]),
            Some(_) => "integers with a step for each channel".to_owned(),
        };
        let activation = match node.finish.unquantised().clamp {
            [0.0, 6.0] => Some("relu6"),
            [0.0, _] => Some("relu"),
            _ => None,
        };
        LayerSummary {
            kind: node.op.name(),
            shape: weights.shape.clone(),
            inputs: graph.nodes[node.inputs[0]].size(),
            outputs: node.size(),
            activation: activation.map(str::to_owned),
            storage: storage + if node.finish.quantise.is_some() { ", with results rounded" } else { "" },
            zeros: weights.values.iter().filter(|&&weight| weight == 0.0).count(),
        }
    });
    layers.collect()
}

fn structure(model: &Model) -> Structure {
    let activations = if let Body::Network(network) = &model.body { &network.activations[..] } else { &[] };
    let layers = model.body.layers().iter().enumerate().map(|(index, layer)| LayerSummary {
        kind: "dense",
        shape: vec![layer.inputs(), layer.outputs()],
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
        input_shape: if model.input_shape.is_empty() { vec![model.inputs.len()] } else { model.input_shape.clone() },
        named_inputs: named_inputs.collect(),
        features: model.features.width(),
        scaled_features: model.features.scaled().len(),
        kernel,
        layers: if let Body::Graph(graph) = &model.body { graph_layers(graph) } else { layers.collect() },
        classes: if let Task::Classes(classes) = &model.task { Some(classes.clone()) } else { None },
        outputs: model.outputs.width(),
    }
}

impl Report for Inspection {
    fn write_text(&self, page: &mut Page) {
        page.line(
            "file",
            if self.models.is_empty() { format!("{}: {NO_MODEL}", self.path) } else { self.path.clone() },
        );
        for (number, found) in (1..).zip(&self.models) {
            if self.models.len() > 1 {
                page.heading(&format!("--pick {number}"));
            }
            page.line("format", format!("{}, {} bytes", found.place, found.bytes));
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
        page.line(
            "input",
            format!(
                "{:?}, giving {} features, of which the model scales {}",
                self.input_shape, self.features, self.scaled_features
            ),
        );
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
            let LayerSummary { kind, shape, inputs, outputs, storage, zeros, .. } = layer;
            page.line(
                &format!("layer {number}"),
                format!("{kind} {inputs} -> {outputs}{activation}; weights {shape:?} in {storage}; {zeros} are zero"),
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
