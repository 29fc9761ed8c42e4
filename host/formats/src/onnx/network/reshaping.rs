//! ONNX's operators that move values about or make constants.

use weightspill_model::graph::{Constant, NodeId};

use super::Step;
use crate::error::Result;
use crate::limits::TABLE_COLUMNS;

pub(super) fn mean(step: &mut Step) -> Result<Vec<NodeId>> {
    let (input, mut axes) = (step.input(0)?, step.parameter("axes", 1)?);
    if axes.is_empty() {
        axes.extend(0..step.builder.shape(input).len() as i64);
    }
    Ok(vec![step.builder.mean(input, &axes, step.number_or("keepdims", 1.0)? != 0.0)?])
}

pub(super) fn reshape(step: &mut Step) -> Result<Vec<NodeId>> {
    let input = step.input(0)?;
    let own: Vec<i64> = step.builder.shape(input).iter().map(|&size| size as i64).collect();
    let sizes = match step.node.op_type.as_str() {
        "Reshape" => {
            let stated = step.parameter("shape", 1)?.into_iter().enumerate();
            let mut sizes: Vec<i64> =
                stated.map(|(axis, size)| if size == 0 { own.get(axis).copied().unwrap_or(0) } else { size }).collect();
            // A model that was exported for a fixed batch is run one row at a time.
            if let ([first, rest @ ..], None) = (&mut sizes[..], step.builder.as_constant(input)) {
                if rest.iter().fold(1i64, |count, &size| count.saturating_mul(size)) == own.iter().product::<i64>() {
                    *first = -1;
                } else if *first > 1 && *first as usize == step.batch && rest.contains(&-1) {
                    *first = 1;
                }
            }
            sizes
        }
        "Flatten" => {
            let axis = step.number_or("axis", 1.0)? as i64;
            vec![own.iter().take(if axis < 0 { axis + own.len() as i64 } else { axis } as usize).product(), -1]
        }
        "Squeeze" => {
            let axes = step
                .parameter("axes", 1)?
                .into_iter()
                .map(|axis| step.builder.axis(input, axis))
                .collect::<std::result::Result<Vec<_>, _>>()?;
            (0..own.len())
                .filter(|axis| own[*axis] != 1 || !(axes.is_empty() || axes.contains(axis)))
                .map(|axis| own[axis])
                .collect()
        }
        _ => {
            let mut axes = step.parameter("axes", 1)?;
            let rank = (own.len() + axes.len()) as i64;
            axes.iter_mut().for_each(|axis| *axis = axis.rem_euclid(rank));
            axes.sort_unstable();
            return Ok(vec![axes.into_iter().try_fold(input, |node, axis| step.builder.insert_axis(node, axis))?]);
        }
    };
    Ok(vec![step.builder.reshape_with_unknown(input, &sizes)?])
}

pub(super) fn transpose(step: &mut Step) -> Result<Vec<NodeId>> {
    let (input, mut order) =
        (step.input(0)?, step.integers("perm")?.into_iter().map(|axis| axis as usize).collect::<Vec<_>>());
    if order.is_empty() {
        order.extend((0..step.builder.shape(input).len()).rev());
    }
    Ok(vec![step.builder.transpose(input, &order)?])
}

pub(super) fn slice(step: &mut Step) -> Result<Vec<NodeId>> {
    let input = step.input(0)?;
    if step.is("Gather") {
        let (axis, indices) = (step.builder.axis(input, step.number_or("axis", 0.0)? as i64)?, step.values(1)?);
        return match (step.builder.shape(step.input(1)?).len(), &indices[..]) {
            (0, &[index]) => Ok(vec![step.builder.pick(input, axis, index as i64)?]),
            (1, [_, ..]) => {
                let mut parts = Vec::new();
                for &index in &indices {
                    let part = step.builder.pick(input, axis, index as i64)?;
                    parts.push(step.builder.insert_axis(part, axis as i64)?);
                }
                Ok(vec![step.builder.concatenate(&parts, axis as i64)?])
            }
            _ => step.refuse("with a matrix of indices, or none"),
        };
    }
    let (starts, ends, axes, steps) = (
        step.parameter("starts", 1)?,
        step.parameter("ends", 2)?,
        step.parameter("axes", 3)?,
        step.parameter("steps", 4)?,
    );
    let mut ranges = vec![[0, i64::MAX, 1]; step.builder.shape(input).len()];
    for (index, (&start, &end)) in starts.iter().zip(&ends).enumerate() {
        ranges[step.builder.axis(input, axes.get(index).copied().unwrap_or(index as i64))?] =
            [start, end, steps.get(index).copied().unwrap_or(1)];
    }
    Ok(vec![step.builder.slice(input, &ranges)?])
}

pub(super) fn concatenate(step: &mut Step) -> Result<Vec<NodeId>> {
    let parts: Vec<_> = step.inputs.iter().flatten().copied().collect();
    Ok(vec![step.builder.concatenate(&parts, step.number_or("axis", 1.0)? as i64)?])
}

pub(super) fn pad(step: &mut Step) -> Result<Vec<NodeId>> {
    let pads = step.parameter("pads", 1)?;
    let with_zeros =
        step.attribute("mode")?.texts.iter().all(|mode| mode == "constant") && step.number_or("value", 0.0)? == 0.0;
    if !with_zeros
        || step.values(2)?.iter().any(|&value| value != 0.0)
        || step.optional(3).is_some()
        || pads.iter().any(|&count| count < 0)
    {
        return step.refuse("unless it adds zeros, and gives every axis");
    }
    let (before, after) = pads.split_at(pads.len() / 2);
    Ok(vec![step.builder.pad(
        step.input(0)?,
        before.iter().zip(after).map(|(&before, &after)| [before as usize, after as usize]).collect(),
    )?])
}

pub(super) fn constant(step: &mut Step) -> Result<Vec<NodeId>> {
    let (shape, values) = match step.node.op_type.as_str() {
        "Constant" => {
            let Some(attribute) = step.node.attribute.first() else { return step.node.malformed("there is no value") };
            let array = super::from_attribute(attribute)?;
            let is_scalar = ["value_int", "value_float"].contains(&attribute.name.as_str());
            (if is_scalar { Vec::new() } else { array.shape }, array.numbers)
        }
        "Shape" => {
            let sizes: Vec<f64> = step.builder.shape(step.input(0)?).iter().map(|&size| size as f64).collect();
            let whole = step.builder.constant(Constant::new("", vec![sizes.len()], sizes))?;
            return Ok(vec![step.builder.slice(
                whole,
                &[[step.number_or("start", 0.0)? as i64, step.number_or("end", f64::MAX)? as i64, 1]],
            )?]);
        }
        // These make an LSTM's first state.
        _ => {
            let (fill, place) =
                if step.is("Expand") { (step.values(0)?, 1) } else { (vec![step.number_or("value", 0.0)? as f32], 0) };
            let shape: Vec<usize> = step.values(place)?.into_iter().map(|size| size as usize).collect();
            if fill.is_empty() || fill.iter().any(|&value| value != fill[0]) {
                return step.refuse("on anything but one repeated value");
            }
            let values = vec![fill[0].into(); TABLE_COLUMNS.check(&shape)?];
            (shape, values)
        }
    };
    Ok(vec![step.builder.constant(Constant::new(&step.node.name, shape, values))?])
}
