//! Operators that compute on a row's values.

use weightspill_core::model::Activation;
use weightspill_model::formulas::{Binary, Unary};

use super::call::{Call, Row, Value};
use super::trace::{Head, Trace};
use crate::array::Element;
use crate::error::Result;
use crate::onnx::constants::element;

pub(super) fn elementwise(trace: &mut Trace, call: &Call) -> Result<Vec<Value>> {
    let operator = match call.operator() {
        "Sub" => Binary::Subtract,
        "Mul" => Binary::Multiply,
        "Div" => Binary::Divide,
        "Max" => Binary::Max,
        "Less" => Binary::Less,
        "Equal" => Binary::Equal,
        _ => Binary::Add,
    };
    if let Some(scores) = with_intercepts(trace, call)? {
        return Ok(scores.into());
    }
    let mut operands = Vec::new();
    for input in call.inputs() {
        operands.push(match input {
            Value::Row(row) => row.clone(),
            Value::Constant(array)
                if array.shape.last().is_none_or(|&last| last == array.numbers.len() && last > 0)
                    && array.texts.is_empty() =>
            {
                Row::flat(array.numbers.iter().map(|&value| trace.constant(value)).collect::<Result<_>>()?)
            }
            _ => return call.refuse("on these operands"),
        });
    }
    let Some(mut total) = operands.first().cloned() else { return call.malformed("there are no inputs") };
    for operand in &operands[1..] {
        let (wider, narrower) =
            if operand.nodes.len() > total.nodes.len() { (operand, &total) } else { (&total, operand) };
        let alike = narrower.nodes.len() == wider.nodes.len() && narrower.shape.last() == wider.shape.last();
        if narrower.nodes.len() != 1 && !alike {
            return call.refuse("with this broadcast");
        }
        let at = |row: &Row, index: usize| row.nodes[index % row.nodes.len()];
        total = trace.map(wider, |trace, index, _| trace.binary(operator, at(&total, index), at(operand, index)))?;
    }
    Ok(total.into())
}

/// A constant added to a bare matrix product is that layer's intercepts.
fn with_intercepts(trace: &mut Trace, call: &Call) -> Result<Option<Row>> {
    let inputs: Vec<_> = call.inputs().collect();
    let ([Value::Row(row), Value::Constant(array)] | [Value::Constant(array), Value::Row(row)]) = inputs[..] else {
        return Ok(None);
    };
    let head = trace.head_of(&row.nodes).map(|head| &trace.heads[head]);
    let Some(head) = head.filter(|head| call.operator() == "Add" && head.intercepts.is_none()) else { return Ok(None) };
    let head = Head { intercepts: Some(call.spread(array.numbers.clone(), head.outputs, 0.0)?), ..head.clone() };
    Ok(Some(row.along_last_axis(trace.add_head(head)?)))
}

pub(super) fn unary(trace: &mut Trace, call: &Call) -> Result<Vec<Value>> {
    let operator = match call.operator() {
        "Neg" => return Ok(trace.map(call.row(0)?, |trace, _, node| trace.affine(node, 0.0, -1.0))?.into()),
        "Abs" => Unary::Abs,
        "Exp" => Unary::Exp,
        "Sqrt" => Unary::Sqrt,
        "Sigmoid" => Unary::Activation(Activation::Sigmoid),
        "Tanh" => Unary::Activation(Activation::Tanh),
        _ => Unary::Activation(Activation::Relu),
    };
    Ok(trace.map(call.row(0)?, |trace, _, node| trace.unary(operator, node))?.into())
}

pub(super) fn reduce(trace: &mut Trace, call: &Call) -> Result<Vec<Value>> {
    let [axis] = call.parameter("axes", 1)?[..] else { return call.refuse("over several axes") };
    let operator = match call.operator() {
        "ReduceProd" => Binary::Multiply,
        "ReduceMax" => Binary::Max,
        _ => Binary::Add,
    };
    let row = call.along(call.row(0)?, axis)?;
    let mut reduced = row.along_last_axis(vec![trace.reduce(operator, row)?]);
    if call.number_or("keepdims", 1.0)? == 0.0 {
        reduced.shape.pop();
    }
    Ok(reduced.into())
}

pub(super) fn softmax(trace: &mut Trace, call: &Call) -> Result<Vec<Value>> {
    Ok(trace.softmax(call.along(call.row(0)?, call.number_or("axis", -1.0)?)?)?.into())
}

pub(super) fn normalizer(trace: &mut Trace, call: &Call) -> Result<Vec<Value>> {
    let row = call.along(call.row(0)?, call.number_or("axis", -1.0)?)?;
    let by_power = format!("L{}", call.number_or("p", 2.0)?);
    let norm = match call.text_or("norm", if call.operator() == "Normalizer" { "MAX" } else { &by_power })?.as_str() {
        "L1" => {
            let sizes = trace.map(row, |trace, _, node| trace.unary(Unary::Abs, node))?;
            trace.reduce(Binary::Add, &sizes)?
        }
        "L2" => {
            let squares = trace.map(row, |trace, _, node| trace.binary(Binary::Multiply, node, node))?;
            let total = trace.reduce(Binary::Add, &squares)?;
            trace.unary(Unary::Sqrt, total)?
        }
        _ => trace.reduce(Binary::Max, row)?,
    };
    // A row whose norm is zero passes unchanged.
    let zero = trace.constant(0.0)?;
    let is_zero = trace.binary(Binary::Equal, norm, zero)?;
    let divisor = trace.binary(Binary::Add, norm, is_zero)?;
    Ok(trace.map(row, |trace, _, node| trace.binary(Binary::Divide, node, divisor))?.into())
}

/// Everything is computed in `f64`, so only a cast to an integer changes a value.
pub(super) fn cast(trace: &mut Trace, call: &Call) -> Result<Vec<Value>> {
    match (call.input(0)?, element(call.number_or("to", 0.0)? as i32)) {
        (Value::Row(row), Some(Element::Signed(_))) => {
            Ok(trace.map(row, |trace, _, node| trace.unary(Unary::Truncate, node))?.into())
        }
        (Value::Row(_), None | Some(Element::Unsigned(_))) => call.refuse("to text, booleans or unsigned integers"),
        (value, _) => Ok(vec![value.clone()]),
    }
}
