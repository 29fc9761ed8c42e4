//! Operators that only move a row's values about, or turn them into a label.

use std::rc::Rc;

use super::call::{Call, Row, Value};
use super::trace::Trace;
use crate::array::require_finite;
use crate::error::Result;

pub(super) fn identity(_: &mut Trace, call: &Call) -> Result<Vec<Value>> {
    Ok(vec![call.input(0)?.clone()])
}

pub(super) fn constant(_: &mut Trace, call: &Call) -> Result<Vec<Value>> {
    let array = call.any_attribute(&["value", "value_float", "value_floats", "value_int", "value_ints"])?;
    require_finite("Constant", &array.numbers)?;
    if array.len() == 0 { call.refuse("with this kind of value") } else { Ok(vec![Value::Constant(Rc::new(array))]) }
}

pub(super) fn shape(_: &mut Trace, call: &Call) -> Result<Vec<Value>> {
    Ok(vec![Value::ShapeOf(call.row(0)?.clone())])
}

pub(super) fn constant_of_shape(trace: &mut Trace, call: &Call) -> Result<Vec<Value>> {
    let Value::ShapeOf(row) = call.input(0)? else { return call.refuse("with a fixed shape") };
    let value = call.number_or("value", 0.0)?;
    Ok(trace.map(row, |trace, _, _| trace.constant(value))?.into())
}

/// Any change of axes that keeps each row's values together.
pub(super) fn reshape(_: &mut Trace, call: &Call) -> Result<Vec<Value>> {
    let row = match call.input(0)? {
        Value::Row(row) => row,
        label @ Value::Label(_) => return Ok(vec![label.clone()]),
        _ => return call.refuse("on a constant"),
    };
    let width = row.nodes.len();
    let shape = match call.operator() {
        "Reshape" => {
            let sizes: Vec<f64> = call.parameter("shape", 1)?.into_iter().skip(1).collect();
            let stated: f64 = sizes.iter().filter(|&&size| size > 0.0).product();
            sizes.iter().map(|&size| if size < 0.0 { width as f64 / stated } else { size } as usize).collect()
        }
        "Flatten" if call.number_or("axis", 1.0)? != 1.0 => Vec::new(),
        _ => vec![width],
    };
    match shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size)) == Some(width) {
        true => Ok(Row { nodes: row.nodes.clone(), shape }.into()),
        false => call.refuse("where it mixes rows"),
    }
}

pub(super) fn concat(trace: &mut Trace, call: &Call) -> Result<Vec<Value>> {
    let (axis, mut nodes) = (call.number_or("axis", -1.0)?, Vec::new());
    for index in 0..call.inputs().count() {
        let row = call.along(call.row(index)?, axis)?;
        trace.spend(row.nodes.len())?;
        nodes.extend(row.nodes.iter());
    }
    Ok(call.row(0)?.along_last_axis(nodes).into())
}

pub(super) fn gather(trace: &mut Trace, call: &Call) -> Result<Vec<Value>> {
    if let (Value::Constant(classes), label @ Value::Label(_)) = (call.input(0)?, call.input(1)?) {
        trace.spend(classes.len())?;
        trace.classes = Some(classes.labels());
        return Ok(vec![label.clone()]);
    }
    let axis = if call.operator() == "Gather" { call.number_or("axis", 0.0)? } else { -1.0 };
    pick(trace, call, call.along(call.row(0)?, axis)?, call.parameter("indices", 1)?)
}

pub(super) fn slice(trace: &mut Trace, call: &Call) -> Result<Vec<Value>> {
    let (starts, ends, axes) = (call.parameter("starts", 1)?, call.parameter("ends", 2)?, call.parameter("axes", 3)?);
    let (&[start], &[end], &[axis], [] | [1.0]) = (&starts[..], &ends[..], &axes[..], &call.parameter("steps", 4)?[..])
    else {
        return call.refuse("over several axes or in steps");
    };
    let row = call.along(call.row(0)?, axis)?;
    let place =
        |index: f64| (if index < 0.0 { index + row.nodes.len() as f64 } else { index } as usize).min(row.nodes.len());
    pick(trace, call, row, (place(start)..place(end)).map(|index| index as f64).collect())
}

fn pick(trace: &mut Trace, call: &Call, row: &Row, indices: Vec<f64>) -> Result<Vec<Value>> {
    trace.spend(indices.len())?;
    let from_start = |index: f64| if index < 0.0 { index + row.nodes.len() as f64 } else { index };
    let node = |&index: &f64| row.nodes.get(from_start(index) as usize).copied().filter(|_| from_start(index) >= 0.0);
    match indices.iter().map(node).collect::<Option<Vec<_>>>() {
        Some(nodes) if !nodes.is_empty() => Ok(row.along_last_axis(nodes).into()),
        _ => call.malformed("an index is out of range"),
    }
}

pub(super) fn arg_max(trace: &mut Trace, call: &Call) -> Result<Vec<Value>> {
    let row = call.along(call.row(0)?, call.number_or("axis", 0.0)?)?;
    trace.spend(row.nodes.len())?;
    trace.classes = Some((0..row.nodes.len()).map(|class| class.to_string()).collect());
    Ok(vec![Value::Label(row.clone())])
}

pub(super) fn zip_map(trace: &mut Trace, call: &Call) -> Result<Vec<Value>> {
    trace.classes = Some(call.class_labels()?);
    Ok(call.row(0)?.clone().into())
}
