//! ONNX and ONNX-ML.

mod constants;
pub(crate) mod export;
mod external;
mod network;
mod proto;
mod rewrite;
mod tabular;
pub(crate) mod writer;

use std::collections::HashSet;
use std::path::Path;

use prost::Message;
use weightspill_model::{Model, Written, WrittenKind};

use crate::error::{Result, damaged};
use crate::model_file::Parsed;
use crate::written;
use proto::{GraphProto, ModelProto};
pub(crate) use rewrite::rewrite;

/// A model starts with its first field, the format's version.
pub(crate) fn recognises(bytes: &[u8]) -> bool {
    matches!(bytes, [0x08, 1..=40] | [0x08, 1..=40, 0x12 | 0x1a | 0x22 | 0x28 | 0x32 | 0x3a | 0x42, ..])
}

/// `folder` is where any external data lies.
pub(crate) fn read(bytes: &[u8], folder: &Path) -> Result<Parsed> {
    let mut file =
        ModelProto::decode(bytes).or_else(|error| damaged(format!("it is no valid ONNX model ({error})")))?;
    let Some(mut graph) = file.graph.take().filter(|_| !file.opset_import.is_empty()) else {
        return damaged("the ONNX model ends before its graph and operator sets do");
    };
    external::load(&mut graph, folder)?;
    let operators = graph.node.iter().map(|node| node.op_type.clone()).collect();
    Ok(Parsed { operators, written: list_written(&file, &graph), model: lower(&graph) })
}

fn lower(graph: &GraphProto) -> Result<Model> {
    let is_pipeline = graph.node.iter().any(|node| node.domain == "ai.onnx.ml");
    match tabular::lower(graph) {
        table if is_pipeline => table,
        // Layers that are no plain stack would be taken for preprocessing.
        Ok(model) if model.features.has_sums() => network::lower(graph).or(Ok(model)),
        Ok(model) => Ok(model),
        Err(_) => network::lower(graph),
    }
}

fn list_written(file: &ModelProto, graph: &GraphProto) -> Vec<Written> {
    let own = [
        ("producer", &file.producer_name),
        ("description", &file.doc_string),
        ("graph", &graph.name),
        ("description", &graph.doc_string),
    ];
    let entries = own.into_iter().chain(file.metadata_props.iter().map(|entry| (entry.key.as_str(), &entry.value)));
    let mut found: Vec<_> = entries.filter_map(|(key, value)| written::entry(key, value)).collect();
    let names = graph.input.iter().map(|input| &input.name).chain(graph.initializer.iter().map(|tensor| &tensor.name));
    found.extend(written::names("inputs and tensors", names.map(String::as_str)));
    if graph.node.iter().flat_map(|node| &node.metadata_props).any(|entry| entry.key.ends_with("stack_trace")) {
        found.push(
            WrittenKind::Metadata.says("stack traces, with the paths and lines of the source that built the model"),
        );
    }
    if !file.training_info.is_empty() {
        found.push(WrittenKind::OptimiserState.says("a training graph with its state"));
    }
    let used: HashSet<_> = graph.node.iter().flat_map(|node| &node.input).collect();
    found.extend(
        graph
            .initializer
            .iter()
            .filter(|tensor| !used.contains(&tensor.name))
            .take(100)
            .map(|tensor| written::spare_array(&tensor.name, None)),
    );
    found
}
