//! ONNX's operators that act on each value.

use weightspill_model::graph::{Arithmetic, Constant, Finish, NodeId, Op, Quantise};

use super::Step;
use crate::array::Element;
use crate::error::Result;
use crate::onnx::constants::element;

pub(super) fn arithmetic(step: &mut Step) -> Result<Vec<NodeId>> {
    let operator = match step.node.op_type.as_str() {
        "Sub" => Arithmetic::Subtract,
        "Mul" => Arithmetic::Multiply,
        "Div" => Arithmetic::Divide,
        _ => Arithmetic::Add,
    };
    let mut total = step.input(0)?;
    for place in 1..step.inputs.len() {
        total = step.builder.arithmetic(operator, total, step.input(place)?)?;
    }
    Ok(vec![total])
}

pub(super) fn activation(step: &mut Step) -> Result<Vec<NodeId>> {
    let input = step.input(0)?;
    let op = match step.node.op_type.as_str() {
        "Relu" => return Ok(vec![step.builder.finish(input, Finish::RELU)?]),
        "Clip" => {
            let limit = |name, place, default| {
                Ok::<_, crate::Problem>(step.values(place)?.pop().unwrap_or(step.number_or(name, default)? as f32))
            };
            let finish = Finish::clamp(limit("min", 1, f64::NEG_INFINITY)?, limit("max", 2, f64::INFINITY)?);
            return Ok(vec![step.builder.finish(input, finish)?]);
        }
        "LeakyRelu" => Op::LeakyRelu(step.number_or("alpha", 0.01)? as f32),
        "Sigmoid" => Op::Sigmoid,
        "Tanh" => Op::Tanh,
        name => {
            let (axis, shape) =
                (step.builder.axis(input, step.number_or("axis", -1.0)? as i64)?, step.builder.shape(input).to_vec());
            if shape[axis + 1..].iter().any(|&size| size != 1) {
                return step.refuse("along any axis but the last");
            }
            let rows = step.builder.reshape(input, shape[..=axis].to_vec())?;
            let shares = step.builder.map(if name == "Softmax" { Op::Softmax } else { Op::LogSoftmax }, rows)?;
            return Ok(vec![step.builder.reshape(shares, shape)?]);
        }
    };
    Ok(vec![step.builder.map(op, input)?])
}

pub(super) fn identity(step: &mut Step) -> Result<Vec<NodeId>> {
    let input = step.input(0)?;
    let keeps_values = matches!(element(step.number_or("to", 1.0)? as i32), Some(Element::Float(_)))
        || step.builder.as_constant(input).is_some();
    if keeps_values { Ok(vec![input]) } else { step.refuse("to integers") }
}

/// Values that depend on the input stay real, so quantising rounds them and dequantising has nothing left to do.
pub(super) fn quantisation(step: &mut Step) -> Result<Vec<NodeId>> {
    let (input, scales, zeros) = (step.input(0)?, step.values(1)?, step.values(2)?);
    let stored_as = step.node.input.get(2).and_then(|name| step.types.get(name.as_str()).copied().flatten());
    let (least, most) = match stored_as {
        Some(Element::Signed(1)) => (-128.0, 127.0),
        Some(Element::Signed(2)) => (-32768.0, 32767.0),
        Some(Element::Unsigned(2)) => (0.0, 65535.0),
        None if !zeros.is_empty() && step.is("QuantizeLinear") => {
            return step.refuse("with a zero point that is no initialiser");
        }
        _ => (0.0, 255.0),
    };
    if let Some(constant) = step.builder.as_constant(input) {
        let axis = if scales.len() > 1 { step.builder.axis(input, step.number_or("axis", 1.0)? as i64)? } else { 0 };
        // A tensor of ones gives each value's step, and one of zeros its zero point.
        let filled = |value: f32| Constant { values: vec![value; constant.values.len()].into(), ..constant.clone() };
        let converted = match step.is("DequantizeLinear") {
            true => constant.dequantised(&scales, &zeros, axis),
            false => filled(1.0)
                .dequantised(&scales, &[], axis)
                .zip(filled(0.0).dequantised(&[-1.0], &zeros, axis))
                .map(|(steps, zeros)| {
                    let each = constant.values.iter().zip(steps.values.iter().zip(zeros.values.iter()));
                    Constant {
                        values: each
                            .map(|(value, (step, zero))| ((value / step).round_ties_even() + zero).clamp(least, most))
                            .collect(),
                        ..constant.clone()
                    }
                }),
        };
        let Some(converted) = converted else { return step.refuse("with scales for blocks") };
        return Ok(vec![step.builder.constant(converted)?]);
    }
    let &[scale] = &scales[..] else { return step.refuse("with a scale for each channel of an activation") };
    let zero = zeros.first().copied().unwrap_or(0.0);
    let quantise = step.is("QuantizeLinear").then(|| Quantise {
        step: scale,
        range: [least - zero, most - zero],
        nudges: vec![0.0],
    });
    Ok(vec![step.builder.finish(input, Finish { quantise, ..Finish::NONE })?])
}
