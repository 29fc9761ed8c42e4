//! TFLite's operators that move values about. Each result then takes the shape that its tensor states.

use super::lowering::{Lowered, Lowering};
use super::schema::Operator;
use crate::error::{Result, damaged, unsupported};

pub(super) fn reshape(lowering: &mut Lowering, operator: &Operator) -> Result<Lowered> {
    Ok(lowering.input(operator, 0)?.into())
}

pub(super) fn mean(lowering: &mut Lowering, operator: &Operator) -> Result<Lowered> {
    let (node, axes) = (lowering.input(operator, 0)?, lowering.integers(operator, 1)?);
    Ok(lowering.builder.mean(node, &axes, true)?.into())
}

pub(super) fn pad(lowering: &mut Lowering, operator: &Operator) -> Result<Lowered> {
    let (node, zeros) = (lowering.input(operator, 0)?, lowering.integers(operator, 1)?);
    Ok(lowering
        .builder
        .pad(node, zeros.as_chunks().0.iter().map(|pair: &[i64; 2]| pair.map(|count| count as usize)).collect())?
        .into())
}

pub(super) fn transpose(lowering: &mut Lowering, operator: &Operator) -> Result<Lowered> {
    let (node, order) = (lowering.input(operator, 0)?, lowering.integers(operator, 1)?);
    let order =
        order.iter().map(|&axis| lowering.builder.axis(node, axis)).collect::<std::result::Result<Vec<_>, _>>()?;
    Ok(lowering.builder.transpose(node, &order)?.into())
}

pub(super) fn slice(lowering: &mut Lowering, operator: &Operator) -> Result<Lowered> {
    let (node, starts, ends) =
        (lowering.input(operator, 0)?, lowering.integers(operator, 1)?, lowering.integers(operator, 2)?);
    let strided = operator.name == "STRIDED_SLICE";
    let steps = if strided { lowering.integers(operator, 3)? } else { vec![1; starts.len()] };
    if ends.len() != starts.len() || steps.len() != starts.len() || starts.len() > 8 {
        return damaged("a slice's starts, ends and steps differ in number");
    }
    let mask = |field| if strided { operator.options.int_or(field, 0) } else { Ok(0) };
    let [open_starts, open_ends, ellipses, new_axes, single] = [mask(0)?, mask(1)?, mask(2)?, mask(3)?, mask(4)?];
    if ellipses | new_axes != 0 || (strided && operator.options.byte(5)? != 0) {
        return unsupported("a STRIDED_SLICE with an ellipsis, a new axis or an offset is not supported");
    }
    let range = |axis: usize| {
        let has = |mask: i32| mask >> axis & 1 == 1;
        let start = if has(open_starts) { 0 } else { starts[axis] };
        let end = match ends[axis] {
            _ if has(single) && start != -1 => start.saturating_add(1),
            _ if has(single) || has(open_ends) => i64::MAX,
            // A plain slice gives sizes.
            -1 if !strided => i64::MAX,
            size if !strided => start.saturating_add(size),
            end => end,
        };
        [start, end, steps[axis]]
    };
    Ok(lowering.builder.slice(node, &(0..starts.len()).map(range).collect::<Vec<_>>())?.into())
}

pub(super) fn concatenate(lowering: &mut Lowering, operator: &Operator) -> Result<Lowered> {
    let mut parts =
        (0..operator.inputs.len()).map(|place| lowering.input(operator, place)).collect::<Result<Vec<_>>>()?;
    if operator.name == "CONCATENATION" {
        let node = lowering.builder.concatenate(&parts, operator.options.int_or(0, 0)?.into())?;
        return Ok(Lowered { activation: operator.options.byte(1)?, ..node.into() });
    }
    let axis = operator.options.int_or(1, 0)?.into();
    for part in &mut parts {
        *part = lowering.builder.insert_axis(*part, axis)?;
    }
    Ok(lowering.builder.concatenate(&parts, axis)?.into())
}
