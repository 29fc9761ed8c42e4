//! ONNX-ML's preprocessing operators.

use weightspill_model::InputKind;
use weightspill_model::formulas::{Binary, Node, NodeId};

use super::call::{Call, Row, Value};
use super::trace::{Origin, Trace};
use crate::array::Array;
use crate::error::Result;

pub(super) fn scaler(trace: &mut Trace, call: &Call) -> Result<Vec<Value>> {
    let row = call.along(call.row(0)?, -1.0)?;
    let offsets = call.spread(call.numbers("offset")?, row.nodes.len(), 0.0)?;
    let scales = call.spread(call.numbers("scale")?, row.nodes.len(), 1.0)?;
    Ok(trace.map(row, |trace, index, node| trace.affine(node, offsets[index], scales[index]))?.into())
}

pub(super) fn imputer(trace: &mut Trace, call: &Call) -> Result<Vec<Value>> {
    let row = call.along(call.row(0)?, -1.0)?;
    let fills = call.any_attribute(&["imputed_value_floats", "imputed_value_int64s"])?.numbers;
    let fills = call.spread(fills, row.nodes.len(), 0.0)?;
    let replaced = call.any_attribute(&["replaced_value_float", "replaced_value_int64"])?.numbers.pop().unwrap_or(0.0);
    let fill = |trace: &mut Trace, index: usize, node| {
        if !replaced.is_nan() {
            let marker = trace.constant(replaced)?;
            let is_marker = trace.binary(Binary::Equal, node, marker)?;
            return trace.add(Node::Sum(0.0, vec![(node, 1.0), (is_marker, fills[index] - replaced)]));
        }
        if let Some(Origin::Column(column)) = trace.origin(node)
            && trace.inputs[column].kind == InputKind::Number
        {
            trace.inputs[column].kind = InputKind::OptionalNumber;
        }
        let fill = trace.constant(fills[index])?;
        trace.binary(Binary::OrElse, node, fill)
    };
    Ok(trace.map(row, fill)?.into())
}

pub(super) fn one_hot(trace: &mut Trace, call: &Call) -> Result<Vec<Value>> {
    let (row, categories) = (call.row(0)?, call.any_attribute(&["cats_strings", "cats_int64s"])?);
    let (strict, mut nodes) = (call.number_or("zeros", 1.0)? == 0.0, Vec::new());
    for &node in row.nodes.iter() {
        nodes.extend(indicators(trace, call, node, &categories, strict)?);
    }
    Ok(Row { nodes: nodes.into(), shape: [&row.shape[..], &[categories.len()]].concat() }.into())
}

pub(super) fn label_encoder(trace: &mut Trace, call: &Call) -> Result<Vec<Value>> {
    let keys = call.any_attribute(&["keys_strings", "keys_int64s", "keys_floats"])?;
    let values = call.any_attribute(&["values_int64s", "values_floats"])?.numbers;
    let default = call.any_attribute(&["default_int64", "default_float"])?.numbers.pop().unwrap_or(-1.0);
    if values.len() != keys.len() || !default.is_finite() {
        return call.refuse("unless it gives finite numbers");
    }
    let encode = |trace: &mut Trace, _, node| {
        let terms =
            indicators(trace, call, node, &keys, false)?.into_iter().zip(values.iter().map(|value| value - default));
        trace.add(Node::Sum(default, terms.collect()))
    };
    Ok(trace.map(call.row(0)?, encode)?.into())
}

/// One where `node` is each category. Text is compared by its place in its input's list of categories.
fn indicators(trace: &mut Trace, call: &Call, node: NodeId, categories: &Array, strict: bool) -> Result<Vec<NodeId>> {
    let column =
        if let Some(Origin::Column(column)) = trace.origin(node) { Some(&mut trace.inputs[column].kind) } else { None };
    let codes = match column {
        _ if categories.len() == 0 => return call.malformed("there are no categories"),
        Some(InputKind::Text { categories: known, open }) if categories.numbers.is_empty() => {
            *open &= !strict;
            if known.is_empty() {
                known.clone_from(&categories.texts);
            } else if *known != categories.texts {
                return call.refuse("where one column has two lists of categories");
            }
            (0..known.len()).map(|place| place as f64).collect()
        }
        Some(InputKind::Text { .. }) => return call.malformed("text is compared with numbers"),
        _ if !categories.texts.is_empty() => return call.refuse("on text that has been changed"),
        _ => categories.numbers.clone(),
    };
    let mut indicator = |&code: &f64| {
        let code = trace.constant(code)?;
        trace.binary(Binary::Equal, node, code)
    };
    codes.iter().map(&mut indicator).collect()
}
