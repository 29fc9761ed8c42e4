//! The C that emlearn generates for linear and dense models: arrays of floats, and a table of layers that names them.

use std::collections::HashMap;

use weightspill_core::model::Activation;
use weightspill_model::formulas::Formulas;
use weightspill_model::{Body, Link, Model, Network, Task};

use crate::array::{require_finite, transposed};
use crate::c_source::{self, List, lists};
use crate::error::{Result, damaged, unsupported};
use crate::layers;
use crate::limits::MODEL_VALUES;
use crate::rewrite::Editor;

const ACTIVATION: &str = "EmlNetActivation";

pub(crate) fn recognises(code: &str) -> bool {
    code.contains("EmlNetLayer") || code.contains("EmlTrees")
}

pub(crate) fn read(code: &str) -> Result<Model> {
    if !code.contains("EmlNetLayer") {
        return unsupported("it is an emlearn tree ensemble, and trees have no penalised weights to solve for");
    }
    let arrays: HashMap<&str, List> = lists(code).map(|list| (list.name, list)).collect();
    let array = |name: &str| {
        let Some(values) = arrays.get(name).map(List::floats).transpose()?.flatten() else {
            return damaged(format!("it has no array of floats {name:?}"));
        };
        require_finite(name, &values).map(|()| values)
    };
    let (mut stack, mut names, mut total) = (Vec::new(), Vec::new(), 0);
    for list in lists(code) {
        let [outputs, inputs, weights, biases, activation] = list.items().take(6).collect::<Vec<_>>()[..] else {
            continue;
        };
        let Some(activation) = activation.strip_prefix(ACTIVATION) else { continue };
        let (weights, biases) = (array(weights)?, array(biases)?);
        total = MODEL_VALUES.check(&[total + weights.len()])?;
        let layer = layers::layer(&transposed(&weights, biases.len()), &biases)?;
        let follows = stack.last().is_none_or(|last: &weightspill_model::Layer| last.outputs() == layer.inputs());
        if !follows
            || weights.len() != layer.inputs() * layer.outputs()
            || (inputs.parse(), outputs.parse()) != (Ok(layer.inputs()), Ok(layer.outputs()))
        {
            return damaged(format!("layer {}'s arrays do not fit its stated sizes", stack.len() + 1));
        }
        stack.push(layer);
        names.push(activation);
    }
    let stated =
        code.split_once("EmlNetLayer").and_then(|(_, after)| after.split(['[', ']']).nth(1)?.trim().parse().ok());
    if stack.is_empty() || stated.is_some_and(|count: usize| count != stack.len()) {
        return damaged("its table of layers is not whole, or the file holds several networks");
    }
    let link = match names.pop() {
        Some("Identity") => Link::None,
        Some("Logistic") => Link::Sigmoid,
        Some("Softmax") => Link::Softmax,
        other => {
            return unsupported(format!(
                "a last layer with the activation {} is not supported",
                other.unwrap_or_default()
            ));
        }
    };
    let hidden = names.iter().map(|&name| match name {
        "Relu" => Ok(Activation::Relu),
        "Logistic" => Ok(Activation::Sigmoid),
        "Tanh" => Ok(Activation::Tanh),
        other => unsupported(format!("a hidden layer with the activation {other} is not supported")),
    });
    let hidden = hidden.collect::<Result<Vec<_>>>()?;
    let body =
        if stack.len() == 1 { Body::Linear(stack.remove(0)) } else { Body::Network(Network::new(stack, hidden)) };
    Ok(Model { outputs: Formulas::of_link(link, body.outputs()), ..Model::bare(body, Task::Unknown) }.with_link(link))
}

pub(crate) fn rewrite(source: &str, editor: &Editor) -> Result<String> {
    let (code, mut parts) = (c_source::code(source), Vec::new());
    for list in lists(&code) {
        let values = list.floats()?.and_then(|values| editor.edited(&values)).unwrap_or_default();
        parts.extend(list.items().zip(values).map(|(item, value)| (item, format!("{:?}f", value as f32))));
    }
    Ok(c_source::replaced(source, &code, parts))
}
