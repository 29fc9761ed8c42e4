//! Which layer feeds which, in sequential, functional and nested models.

use std::collections::HashMap;

use serde_json::Value;
use weightspill_model::Model;
use weightspill_model::graph::{GraphBuilder, NodeId};

use super::layers::Layer;
use super::weights::{Place, Weights};
use crate::error::{Result, damaged, unsupported};

pub(super) fn class(layer: &Value) -> &str {
    layer["class_name"].as_str().unwrap_or_default()
}

/// Empty for a layer that is no model.
fn inner_layers(model: &Value) -> &[Value] {
    model["config"]["layers"].as_array().or(model["config"].as_array()).map_or(&[], Vec::as_slice)
}

/// Every layer, with those of nested models in their place.
pub(super) fn all_layers(model: &Value) -> Vec<&Value> {
    inner_layers(model)
        .iter()
        .flat_map(|layer| if inner_layers(layer).is_empty() { vec![layer] } else { all_layers(layer) })
        .collect()
}

pub(super) fn lower(config: &Value, weights: &Weights) -> Result<Model> {
    let Some(first) = all_layers(config).first().map(|layer| &layer["config"]) else {
        return unsupported(format!(
            "a subclassed model ({}) keeps its architecture in Python; export it to TFLite or ONNX",
            class(config)
        ));
    };
    let stated = [&first["batch_shape"], &first["batch_input_shape"], &config["config"]["build_input_shape"]]
        .into_iter()
        .find_map(Value::as_array);
    let sizes: Option<Vec<usize>> =
        stated.and_then(|shape| shape.iter().skip(1).map(|size| Some(size.as_u64()? as usize)).collect());
    let Some(sizes) = sizes else { return unsupported("its input has no fixed shape; build the model with one") };
    let mut builder = GraphBuilder::new([&[1], &sizes[..]].concat())?;
    let output = lower_model(&mut builder, config, weights, &[], 0)?;
    Ok(Model::of_graph(builder.build(output)?))
}

fn lower_model(
    builder: &mut GraphBuilder,
    model: &Value,
    weights: &Weights,
    outer: &[Place],
    input: NodeId,
) -> Result<NodeId> {
    let sequential = class(model) == "Sequential";
    let (mut nodes, mut class_counts, mut last) = (HashMap::new(), HashMap::new(), input);
    let [inputs, outputs] = ["input_layers", "output_layers"].map(|key| sources(&model["config"][key]));
    if !sequential && (inputs.len(), outputs.len()) != (1, 1) {
        return unsupported(format!(
            "it has {} inputs and {} outputs, and one of each is supported",
            inputs.len(),
            outputs.len()
        ));
    }
    for layer in inner_layers(model) {
        let name = layer["config"]["name"].as_str().unwrap_or_default();
        let count = class_counts.entry(class(layer)).and_modify(|count| *count += 1).or_insert(0);
        let numbered_class = snake_case(class(layer)) + &if *count > 0 { format!("_{count}") } else { String::new() };
        let path = [outer, &[Place { name: name.to_owned(), numbered_class }]].concat();
        if layer["inbound_nodes"].as_array().is_some_and(|calls| calls.len() > 1) {
            return unsupported(format!("layer {name:?} is called more than once, which is not supported"));
        }
        let find = |source: &&str| {
            nodes
                .get(source)
                .copied()
                .map_or_else(|| damaged(format!("layer {name:?} takes {source:?}, which is not before it")), Ok)
        };
        let fed = if sequential {
            vec![last]
        } else {
            sources(&layer["inbound_nodes"]).iter().map(find).collect::<Result<_>>()?
        };
        last = match &fed[..] {
            _ if class(layer) == "InputLayer" => input,
            [] => return damaged(format!("nothing feeds layer {name:?}")),
            &[only] if !inner_layers(layer).is_empty() => lower_model(builder, layer, weights, &path, only)?,
            _ => Layer { builder, class: class(layer), config: &layer["config"], weights: &|| weights.of(&path) }
                .lower(&fed)?,
        };
        nodes.insert(name, last);
    }
    Ok(outputs.first().and_then(|name| nodes.get(name)).copied().unwrap_or(last))
}

/// The layers named by each `[name, call, output, …]` within a value, however a version of Keras nests them.
fn sources(value: &Value) -> Vec<&str> {
    match value {
        Value::Array(items) => match &items[..] {
            [Value::String(name), Value::Number(_), Value::Number(_), ..] => vec![name],
            _ => items.iter().flat_map(sources).collect(),
        },
        Value::Object(fields) => fields.values().flat_map(sources).collect(),
        _ => Vec::new(),
    }
}

/// As Keras does it: `DepthwiseConv2D` is `depthwise_conv2d`.
fn snake_case(class: &str) -> String {
    let letters: Vec<char> = class.chars().collect();
    let starts_word = |index: usize| {
        index > 0
            && letters[index].is_uppercase()
            && (letters[index - 1].is_lowercase() || letters.get(index + 1).is_some_and(|next| next.is_lowercase()))
    };
    (0..letters.len())
        .flat_map(|index| starts_word(index).then_some('_').into_iter().chain([letters[index].to_ascii_lowercase()]))
        .collect()
}
