//! A model as the firmware takes it. [`weightspill_core::wire::Image`] has the layout.

use weightspill_core::algebra::{distance, largest_size};
use weightspill_core::defend::{Guard, NoiseKey, Rounding};
use weightspill_core::extract::Access;
use weightspill_core::model::Activation;
use weightspill_core::wire::{Header, Stage};
use weightspill_model::graph::Quantise;
use weightspill_model::{Body, Layer, Link, Model};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weights {
    F32,
    Int8,
}

/// The step of the int8 grid that one output's weights are on, if they are on one.
fn own_step(layer: &Layer, output: usize) -> Option<f64> {
    let Rounding::Multiples(step) = layer.storage().grid(output) else { return None };
    (largest_size(layer.linear().weights().row(output)) < 127.5 * step).then_some(step)
}

fn push_layer(numbers: &mut Vec<f32>, layer: &Layer, is_in_bytes: bool) {
    if !is_in_bytes {
        return numbers.extend(layer.parameters().iter().map(|&value| value as f32));
    }
    let weights = layer.linear().weights();
    let step = |output| own_step(layer, output).unwrap_or(largest_size(weights.row(output)) / 127.0).max(1e-30);
    let steps: Vec<f64> = (0..layer.outputs()).map(step).collect();
    numbers.extend(steps.iter().copied().chain(layer.intercepts()).map(|value| value as f32));
    let mut bytes: Vec<i8> = weights
        .each_row()
        .zip(&steps)
        .flat_map(|(row, step)| row.iter().map(move |weight| (weight / step).round() as i8))
        .collect();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    numbers.extend(bytemuck::pod_collect_to_vec::<i8, f32>(&bytes));
}

/// The link that gives the model's own outputs. Where those are of a score and its negative, `last` is given both.
fn match_outputs(model: &Model, last: &mut Layer) -> Option<Link> {
    let is_mirrored = (last.outputs(), model.outputs.width()) == (1, 2);
    let orders: &[&[f64]] = if is_mirrored { &[&[-1.0, 1.0], &[1.0, -1.0]] } else { &[&[1.0]] };
    let signed = |signs: &[f64], values: &[f64]| {
        signs.iter().flat_map(|sign| values.iter().map(move |value| sign * value)).collect::<Vec<_>>()
    };
    let gives_outputs = |&(link, signs): &(Link, &[f64])| {
        [-1.3, 0.4].into_iter().all(|start| {
            let scores: Vec<f64> = (0..last.outputs()).map(|index| start + (index as f64).sin()).collect();
            let (mut served, mut outputs) = (signed(signs, &scores), Vec::new());
            model.outputs.evaluate([&scores[..]].into_iter(), &mut outputs);
            link.apply(&mut served);
            served.len() == outputs.len() && distance(&served, &outputs) < 1e-9
        })
    };
    let links = [Link::None, Link::Sigmoid, Link::Softmax].into_iter();
    let (link, signs) = links.flat_map(|link| orders.iter().map(move |&signs| (link, signs))).find(gives_outputs)?;
    if is_mirrored {
        let (weights, intercept) = last.parameters().split_at(last.inputs());
        *last = Layer::new(&signed(signs, weights), &signed(signs, intercept))?;
    }
    Some(link)
}

/// Without `weights`, each layer keeps its own kind. An error says why the firmware cannot serve the model.
pub fn pack(model: &Model, weights: Option<Weights>, guard: Guard, key: NoiseKey) -> Result<Vec<u8>, String> {
    let size = |count: usize| {
        u16::try_from(count).map_err(|_| format!("the firmware takes layers of at most 65,535 values, not {count}"))
    };
    let (offsets, factors) = model
        .features
        .as_rescaling()
        .filter(|_| model.features.width() == model.inputs.len())
        .ok_or("the firmware does no preprocessing but moving and scaling each input")?;
    let is_scaled = !model.features.is_identity();
    let mut numbers: Vec<f32> =
        offsets.iter().chain(factors).filter(|_| is_scaled).map(|&value| value as f32).collect();
    let (mut kernel, mut activations): (_, Vec<Option<Activation>>) = (None, Vec::new());
    let (mut layers, mut grids) = (model.body.layers().to_vec(), Vec::new());
    match &model.body {
        Body::Linear(_) => {}
        Body::Kernel(machine) if !machine.gamma_known => return Err("its kernel has no gamma".to_owned()),
        Body::Kernel(machine) if machine.pairwise && machine.layer.outputs() > 1 && guard.access == Access::Label => {
            return Err(
                "the firmware does not count the votes of pairs of classes, so it cannot give this model's labels"
                    .to_owned(),
            );
        }
        Body::Kernel(machine) => {
            kernel = Some((machine.kernel, size(machine.layer.inputs())?));
            numbers.extend(machine.supports.iter().map(|&value| value as f32));
        }
        Body::Network(network) => activations.extend(network.activations.iter().copied().map(Some)),
        Body::Graph(graph) => {
            let stack = graph
                .dense_stack()
                .ok_or("the firmware serves linear, kernel and dense models, and this has other operators")?;
            (layers, activations) = stack.layers.into_iter().unzip();
            grids = stack.grids;
        }
    }
    let link = match (&model.body, layers.last_mut()) {
        (Body::Graph(_), _) | (_, None) => model.link,
        (_, Some(last)) => match_outputs(model, last).ok_or(
            "the firmware gives scores, their sigmoids or their softmax, and this model's outputs are none of those",
        )?,
    };
    let mut stages = heapless::Vec::new();
    for (index, layer) in layers.iter().enumerate() {
        let is_on_grid = || (0..layer.outputs()).all(|output| own_step(layer, output).is_some());
        let is_in_bytes = weights.map_or_else(is_on_grid, |weights| weights == Weights::Int8);
        push_layer(&mut numbers, layer, is_in_bytes);
        let stage = Stage {
            outputs: size(layer.outputs())?,
            is_in_bytes,
            activation: activations.get(index).copied().flatten(),
        };
        stages.push(stage).map_err(|_| format!("the firmware takes at most {} layers", stages.capacity()))?;
    }
    let is_quantised = grids.iter().any(Option::is_some);
    let figures =
        |grid: &Option<Quantise>| grid.as_ref().map_or([0.0; 3], |grid| [grid.step, grid.range[0], grid.range[1]]);
    numbers.extend(grids.iter().filter(|_| is_quantised).flat_map(figures));
    let header =
        Header { guard, key, inputs: size(model.inputs.len())?, is_scaled, is_quantised, kernel, stages, link };
    let mut image = postcard::to_vec(&header).expect("a header always serialises");
    image.resize(image.len().next_multiple_of(4), 0);
    image.extend(bytemuck::cast_slice(&numbers));
    Ok(image)
}
