//! ONNX's operators that hold weights or slide a window. Their images have channels first, and ours last.

use weightspill_model::graph::{Arithmetic, Finish, NodeId, Op, Window};

use super::Step;
use crate::error::Result;

pub(super) fn dense(step: &mut Step) -> Result<Vec<NodeId>> {
    if step.number_or("transA", 0.0)? != 0.0
        || step.number_or("alpha", 1.0)? != 1.0
        || step.number_or("beta", 1.0)? != 1.0
    {
        return step.refuse("with transA, alpha or beta");
    }
    let (mut rows, mut weights, mut turned) = (step.input(0)?, step.input(1)?, step.number_or("transB", 0.0)? != 0.0);
    // A matrix times a vector.
    if step.builder.as_constant(rows).is_some() && step.builder.shape(weights).len() == 1 {
        (rows, weights, turned) = (weights, rows, true);
    }
    if turned {
        weights = step.builder.transpose(weights, &[1, 0])?;
    }
    let product = step.builder.layer(Op::Dense, rows, weights, None)?;
    Ok(vec![step.optional(2).map_or(Ok(product), |biases| step.builder.arithmetic(Arithmetic::Add, product, biases))?])
}

/// Runs `operate` on the first input with its channels last, and one line high if it is a signal.
fn on_images(step: &mut Step, operate: impl FnOnce(&mut Step, NodeId) -> Result<NodeId>) -> Result<Vec<NodeId>> {
    let input = step.input(0)?;
    let (there, back): (&[usize], &[usize]) = match step.builder.shape(input).len() {
        3 => (&[0, 2, 1], &[0, 2, 1]),
        4 => (&[0, 2, 3, 1], &[0, 3, 1, 2]),
        _ => return step.refuse("in more than two dimensions"),
    };
    let turned = step.builder.transpose(input, there)?;
    let images = step.builder.as_images(turned)?;
    let results = operate(step, images)?;
    let results = step.builder.like(results, turned)?;
    Ok(vec![step.builder.transpose(results, back)?])
}

fn window(step: &Step, size: &[i64], images: NodeId) -> Result<Window> {
    let Some(mut window) = Window::of_lists(size, &step.integers("strides")?, &step.integers("dilations")?) else {
        return step.node.malformed("the window, stride or dilation is out of range");
    };
    let image = step.builder.image_size(images)?;
    let pads: Vec<usize> =
        step.integers("pads")?.into_iter().map(|count| count.try_into().unwrap_or(usize::MAX).min(1 << 20)).collect();
    window.padding = match (step.attribute("auto_pad")?.texts.pop().as_deref(), &pads[..]) {
        (Some("SAME_UPPER"), _) => window.padded_same(image).padding,
        (Some("SAME_LOWER"), _) => window.padded_same(image).padding.map(|[before, after]| [after, before]),
        (_, &[before, after]) => [[0, 0], [before, after]],
        (_, &[top, left, bottom, right]) => [[top, bottom], [left, right]],
        _ => window.padding,
    };
    Ok(window)
}

pub(super) fn convolution(step: &mut Step) -> Result<Vec<NodeId>> {
    on_images(step, |step, images| {
        let weights = step.input(1)?;
        let rank = step.builder.shape(weights).len();
        let size: Vec<i64> = step.builder.shape(weights).iter().skip(2).map(|&size| size as i64).collect();
        let window = window(step, &size, images)?;
        let weights = step.builder.transpose(weights, &(2..rank).chain([1, 0]).collect::<Vec<_>>())?;
        let (groups, channels) = (step.number_or("group", 1.0)? as usize, step.builder.shape(images)[3]);
        let (op, weights) = match groups {
            1 => (Op::Convolution(window), step.builder.as_images_of_weights(weights)?),
            _ if groups == channels && step.builder.shape(weights)[rank - 2] == 1 => (
                Op::Depthwise(window),
                step.builder.reshape_with_unknown(weights, &[window.size[0] as i64, window.size[1] as i64, -1])?,
            ),
            _ => return step.refuse("with groups of several channels"),
        };
        Ok(step.builder.layer(op, images, weights, step.optional(2))?)
    })
}

pub(super) fn pool(step: &mut Step) -> Result<Vec<NodeId>> {
    on_images(step, |step, images| {
        let image = step.builder.image_size(images)?;
        let size = if step.node.op_type.starts_with("Global") {
            image.map(|size| size as i64).to_vec()
        } else {
            step.integers("kernel_shape")?
        };
        let (mut window, counts_padding) =
            (window(step, &size, images)?, step.number_or("count_include_pad", 0.0)? != 0.0);
        let (stated, average) = (window.padding, step.node.op_type.contains("Average"));
        // Rounding the size up is padding at the end, for a window that still starts on the image.
        for axis in (0..2).filter(|_| step.number_or("ceil_mode", 0.0).is_ok_and(|mode| mode != 0.0)) {
            let next = window.output(image)[axis] * window.stride[axis];
            let short = (next + window.span(axis)).saturating_sub(window.padded(image)[axis]);
            if short < window.stride[axis] && next < image[axis] + window.padding[axis][0] {
                window.padding[axis][1] += short;
            }
        }
        if average && counts_padding && window.padding != stated && stated != [[0; 2]; 2] {
            return step.refuse("with padding that counts and ceil_mode together");
        }
        Ok(step.builder.pool(images, window, average.then_some(counts_padding && window.padding == stated))?)
    })
}

pub(super) fn batch_norm(step: &mut Step) -> Result<Vec<NodeId>> {
    let [scale, shift, mean, variance] = [step.values(1)?, step.values(2)?, step.values(3)?, step.values(4)?];
    Ok(vec![step.builder.batch_norm(
        step.input(0)?,
        1,
        [&mean, &variance, &scale, &shift],
        step.number_or("epsilon", 1e-5)?,
    )?])
}

/// Every step's output, and the last.
pub(super) fn lstm(step: &mut Step) -> Result<Vec<NodeId>> {
    let is_set = |name: &str| step.attribute(name).is_ok_and(|value| value.numbers.iter().any(|&number| number != 0.0));
    let backwards = step.attribute("direction")?.texts.iter().any(|direction| direction != "forward");
    let usual =
        step.attribute("activations")?.texts.iter().zip(["Sigmoid", "Tanh", "Tanh"]).all(|(own, usual)| own == usual);
    let from_zero =
        [5, 6, 7].iter().all(|&place| step.values(place).is_ok_and(|values| values.iter().all(|&value| value == 0.0)));
    if backwards
        || !usual
        || !from_zero
        || step.optional(3).is_none()
        || ["clip", "input_forget", "layout"].into_iter().any(is_set)
    {
        return step.refuse("unless it runs forwards from zero, with biases and the usual activations");
    }
    let [sequences, weights, recurrent, biases] = [step.input(0)?, step.input(1)?, step.input(2)?, step.input(3)?];
    let builder = &mut *step.builder;
    let halves = builder.reshape_with_unknown(biases, &[2, -1])?;
    let (first, second) = (builder.pick(halves, 0, 0)?, builder.pick(halves, 0, 1)?);
    let biases = builder.arithmetic(Arithmetic::Add, first, second)?;
    let units = builder.node(biases).size() as i64 / 4;
    // ONNX has the gates as input, output, forget and cell.
    let mut regrouped = |node| {
        let gates = builder.reshape_with_unknown(node, &[4, units, -1])?;
        let each = [0, 2, 3, 1]
            .map(|gate| builder.pick(gates, 0, gate))
            .into_iter()
            .collect::<std::result::Result<Vec<_>, _>>()?;
        let stacked = builder.concatenate(&each, 0)?;
        builder.transpose(stacked, &[1, 0])
    };
    let (weights, recurrent, biases) = (regrouped(weights)?, regrouped(recurrent)?, regrouped(biases)?);
    let (biases, sequences) = (builder.reshape_with_unknown(biases, &[-1])?, builder.transpose(sequences, &[1, 0, 2])?);
    let steps = builder.lstm([sequences, weights, recurrent, biases], f32::INFINITY, Finish::NONE)?;
    let steps = builder.transpose(steps, &[1, 0, 2])?;
    let steps = builder.insert_axis(steps, 1)?;
    Ok(vec![steps, builder.pick(steps, 0, -1)?])
}
