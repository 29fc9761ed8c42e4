//! ONNX neural networks, as a [`weightspill_model::graph::Graph`].

mod elementwise;
mod layers;
mod reshaping;

use std::collections::HashMap;

use weightspill_model::Model;
use weightspill_model::graph::{Constant, GraphBuilder, NodeId};

use super::constants::{element, from_attribute, from_tensor};
use super::proto::{GraphProto, NodeProto};
use crate::array::{Array, Element};
use crate::error::{Result, damaged, unsupported};

/// One operator being lowered.
struct Step<'a> {
    builder: &'a mut GraphBuilder,
    node: &'a NodeProto,
    /// `None` for an optional input that is left out.
    inputs: Vec<Option<NodeId>>,
    /// The type that each initialiser was stored in.
    types: &'a HashMap<&'a str, Option<Element>>,
    /// The rows that the model was exported for; zero if any number.
    batch: usize,
}

type Rule = fn(&mut Step) -> Result<Vec<NodeId>>;

fn rule(node: &NodeProto) -> Result<Rule> {
    Ok(match node.op_type.as_str() {
        name if !["", "ai.onnx"].contains(&node.domain.as_str()) => {
            return unsupported(format!("the operator {name:?} of {:?} is not supported", node.domain));
        }
        "Gemm" | "MatMul" => layers::dense,
        "Conv" => layers::convolution,
        "MaxPool" | "AveragePool" | "GlobalMaxPool" | "GlobalAveragePool" => layers::pool,
        "BatchNormalization" => layers::batch_norm,
        "LSTM" => layers::lstm,
        "Add" | "Sub" | "Mul" | "Div" | "Sum" => elementwise::arithmetic,
        "Relu" | "Clip" | "LeakyRelu" | "Sigmoid" | "Tanh" | "Softmax" | "LogSoftmax" => elementwise::activation,
        "QuantizeLinear" | "DequantizeLinear" => elementwise::quantisation,
        "Identity" | "Dropout" | "Cast" => elementwise::identity,
        "ReduceMean" => reshaping::mean,
        "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze" => reshaping::reshape,
        "Transpose" => reshaping::transpose,
        "Slice" | "Gather" => reshaping::slice,
        "Concat" => reshaping::concatenate,
        "Pad" => reshaping::pad,
        "Constant" | "Shape" | "ConstantOfShape" | "Expand" => reshaping::constant,
        name => return unsupported(format!("the ONNX operator {name:?} is not supported")),
    })
}

pub(super) fn lower(graph: &GraphProto) -> Result<Model> {
    let rules = graph.node.iter().map(rule).collect::<Result<Vec<_>>>()?;
    let types: HashMap<_, _> =
        graph.initializer.iter().map(|tensor| (tensor.name.as_str(), element(tensor.data_type))).collect();
    let inputs: Vec<_> = graph.input.iter().filter(|input| !types.contains_key(input.name.as_str())).collect();
    let (&[input], [output]) = (&inputs[..], &graph.output[..]) else {
        return unsupported(format!(
            "it has {} inputs and {} outputs, and one of each is supported",
            inputs.len(),
            graph.output.len()
        ));
    };
    let mut shape = input.sizes();
    let batch = if let [batch, _, ..] = &mut shape[..] { std::mem::replace(batch, 1) } else { 0 };
    if shape.is_empty() || shape.contains(&0) {
        return unsupported(format!("its input {:?} has no fixed shape; export it with one", input.name));
    }
    let (mut builder, mut nodes) = (GraphBuilder::new(shape)?, HashMap::from([(input.name.as_str(), 0)]));
    for tensor in &graph.initializer {
        let Array { shape, numbers, .. } = from_tensor(tensor)?;
        nodes.insert(&tensor.name, builder.constant(Constant::new(&tensor.name, shape, numbers))?);
    }
    let find = |nodes: &HashMap<&str, NodeId>, name: &str| {
        nodes.get(name).copied().map_or_else(|| damaged(format!("nothing computes {name:?}")), Ok)
    };
    for (node, rule) in graph.node.iter().zip(rules) {
        let inputs = node
            .input
            .iter()
            .map(|name| (!name.is_empty()).then(|| find(&nodes, name)).transpose())
            .collect::<Result<_>>()?;
        let results = rule(&mut Step { builder: &mut builder, node, inputs, types: &types, batch })?;
        if node
            .output
            .iter()
            .skip(results.len())
            .any(|name| !name.is_empty() && graph.node.iter().any(|other| other.input.contains(name)))
        {
            return unsupported(format!("a further output of the ONNX operator {:?} is not supported", node.op_type));
        }
        nodes.extend(node.output.iter().map(String::as_str).zip(results));
    }
    Ok(Model::of_graph(builder.build(find(&nodes, &output.name)?)?))
}

impl Step<'_> {
    fn is(&self, operator: &str) -> bool {
        self.node.op_type == operator
    }

    fn refuse<T>(&self, how: &str) -> Result<T> {
        self.node.refuse(how)
    }

    fn optional(&self, place: usize) -> Option<NodeId> {
        self.inputs.get(place).copied().flatten()
    }

    fn input(&self, place: usize) -> Result<NodeId> {
        self.optional(place).map_or_else(|| self.node.malformed("an input is missing"), Ok)
    }

    /// An input that must be a constant; empty if it is left out.
    fn values(&self, place: usize) -> Result<Vec<f32>> {
        match self.optional(place).map(|node| self.builder.as_constant(node)) {
            None => Ok(Vec::new()),
            Some(Some(constant)) => Ok(constant.values.to_vec()),
            Some(None) => self.refuse("with a parameter that depends on the input"),
        }
    }

    fn attribute(&self, name: &str) -> Result<Array> {
        self.node.attribute.iter().find(|attribute| attribute.name == name).map_or(Ok(Array::default()), from_attribute)
    }

    fn number_or(&self, name: &str, default: f64) -> Result<f64> {
        Ok(self.attribute(name)?.numbers.pop().unwrap_or(default))
    }

    fn integers(&self, name: &str) -> Result<Vec<i64>> {
        Ok(self.attribute(name)?.numbers.into_iter().map(|value| value as i64).collect())
    }

    /// Integers that older operator sets give as an attribute, and newer ones as an input.
    fn parameter(&self, name: &str, place: usize) -> Result<Vec<i64>> {
        Ok([self.integers(name)?, self.values(place)?.into_iter().map(|value| value as i64).collect()].concat())
    }
}
