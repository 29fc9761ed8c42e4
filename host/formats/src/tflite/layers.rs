//! TFLite's operators that hold weights or slide a window.

use weightspill_model::graph::{Finish, NodeId, Op, Window};

use super::lowering::{HALVES_AWAY, Lowered, Lowering};
use super::schema::Operator;
use crate::error::{Result, damaged, unsupported};

pub(super) fn fully_connected(lowering: &mut Lowering, operator: &Operator) -> Result<Lowered> {
    if operator.options.byte(1)? != 0 {
        return unsupported("a FULLY_CONNECTED with shuffled weights is not supported");
    }
    let (rows, weights) = (lowering.input(operator, 0)?, lowering.input(operator, 1)?);
    let weights = lowering.builder.transpose(weights, &[1, 0])?;
    let width = lowering.builder.shape(weights)[0];
    let rows = lowering.builder.reshape(rows, vec![lowering.builder.node(rows).size() / width.max(1), width])?;
    let lowered = layer(lowering, operator, Op::Dense, [rows, weights], 0)?;
    // The reference kernel scales this one in floating point, and so rounds once.
    Ok(Lowered { nudges: vec![0.0], ..lowered })
}

pub(super) fn convolution(lowering: &mut Lowering, operator: &Operator) -> Result<Lowered> {
    let (images, weights) = (lowering.input(operator, 0)?, lowering.input(operator, 1)?);
    let &[_, height, width, channels] = lowering.builder.shape(weights) else {
        return damaged("a convolution's weights do not have four axes");
    };
    // A depthwise convolution has one more option before its activation.
    let depthwise = operator.name != "CONV_2D";
    let activation_field = 3 + usize::from(depthwise);
    let dilation = pair(operator, activation_field + 1, 1)?;
    let window = window(lowering, operator, images, [height, width], dilation)?;
    let (op, weights) = match depthwise {
        true => (Op::Depthwise(window), lowering.builder.reshape(weights, vec![height, width, channels])?),
        false => (Op::Convolution(window), lowering.builder.transpose(weights, &[1, 2, 3, 0])?),
    };
    layer(lowering, operator, op, [images, weights], activation_field)
}

pub(super) fn pool(lowering: &mut Lowering, operator: &Operator) -> Result<Lowered> {
    let images = lowering.input(operator, 0)?;
    let window = window(lowering, operator, images, pair(operator, 3, 0)?, [1, 1])?;
    let node = lowering.builder.pool(images, window, (operator.name == "AVERAGE_POOL_2D").then_some(false))?;
    Ok(Lowered { activation: operator.options.byte(5)?, ..node.into() })
}

/// Height and width, from options that give the width first.
fn pair(operator: &Operator, first_field: usize, default: i32) -> Result<[usize; 2]> {
    Ok([
        operator.options.int_or(first_field + 1, default)? as usize,
        operator.options.int_or(first_field, default)? as usize,
    ])
}

fn window(
    lowering: &Lowering,
    operator: &Operator,
    images: NodeId,
    size: [usize; 2],
    dilation: [usize; 2],
) -> Result<Window> {
    let Some(window) = Window::new(size, pair(operator, 1, 0)?, dilation) else {
        return damaged(format!("its {} has a window, stride or dilation that is out of range", operator.name));
    };
    Ok(if operator.options.byte(0)? == 0 { window.padded_same(lowering.builder.image_size(images)?) } else { window })
}

fn layer(
    lowering: &mut Lowering,
    operator: &Operator,
    op: Op,
    [rows, weights]: [NodeId; 2],
    activation_field: usize,
) -> Result<Lowered> {
    let biases = lowering.optional(operator, 2).map(|index| lowering.node(index)).transpose()?;
    let node = lowering.builder.layer(op, rows, weights, biases)?;
    let scales = [
        lowering.input_tensor(operator, 0)?,
        lowering.input_tensor(operator, 1)?,
        lowering.tensor(operator.outputs[0])?,
    ]
    .map(|tensor| &tensor.scales[..]);
    // The sum is multiplied by a number from 0.5 to 1 and rounded, then divided by a power of two and rounded again.
    let nudge = |multiplier: f32| if multiplier < 0.5 { multiplier.log2().floor().exp2() } else { HALVES_AWAY };
    let nudges = match scales {
        [&[input], weights @ [_, ..], &[output]] => {
            weights.iter().map(|weight| nudge(input * weight / output)).collect()
        }
        _ => vec![HALVES_AWAY],
    };
    Ok(Lowered { node, activation: operator.options.byte(activation_field)?, nudges })
}

pub(super) fn lstm(lowering: &mut Lowering, operator: &Operator) -> Result<Lowered> {
    const TANH: u8 = 4;
    let has_extras =
        [9, 10, 11, 16, 17, 20, 21, 22, 23].iter().any(|&place| lowering.optional(operator, place).is_some());
    if has_extras
        || lowering.optional(operator, 1).is_none()
        || operator.options.byte(0)? != TANH
        || operator.options.byte(3)? != 0
    {
        return unsupported(
            "an LSTM with peepholes, a projection, layer normalisation, coupled gates or time first is not supported",
        );
    }
    let mut gates = |first: usize, order: &[usize]| {
        let each = (first..first + 4).map(|place| lowering.input(operator, place)).collect::<Result<Vec<_>>>()?;
        let stacked = lowering.builder.concatenate(&each, 0)?;
        Ok::<_, crate::Problem>(lowering.builder.transpose(stacked, order)?)
    };
    let (weights, recurrent, biases) = (gates(1, &[1, 0])?, gates(5, &[1, 0])?, gates(12, &[0])?);
    let clip = Some(operator.options.float(1)?).filter(|&clip| clip > 0.0).unwrap_or(f32::INFINITY);
    // In integers the cell has 16 bits.
    let cell_limit = lowering.input_tensor(operator, 19)?.scales.first().map_or(clip, |step| clip.min(32767.0 * step));
    let quantise = lowering.rounding(lowering.tensor(operator.outputs[0])?, vec![HALVES_AWAY])?;
    let sequences = lowering.input(operator, 0)?;
    Ok(lowering
        .builder
        .lstm([sequences, weights, recurrent, biases], cell_limit, Finish { quantise, ..Finish::NONE })?
        .into())
}
