//! A model as the attack needs it: dense layers with ReLU, behind a scaling of each input.

use weightspill_core::model::Activation;
use weightspill_model::graph::Op;
use weightspill_model::{Body, Layer, Model};

use crate::train::Scaling;
use crate::{Backend, Precision, Runner, flat};

const NO_MLP: &str = "the attack is for networks of dense layers with ReLU between them";
/// The most units in the first layer, whose weights are decomposed.
const MOST_UNITS: usize = 4096;

pub struct Mlp {
    /// Each layer's weights `[in, out]` and biases. The first's rows are in the order of the model's own inputs.
    pub(super) layers: Vec<[Vec<f32>; 2]>,
    pub scaling: Scaling,
}

impl Mlp {
    /// The error is why the attack does not apply.
    pub fn of(model: &Model) -> Result<Self, &'static str> {
        let width = model.inputs.len();
        // Three rows show what any scaling and reordering of the inputs does.
        let probes: Vec<f64> = [0.0, width as f64]
            .iter()
            .flat_map(|&value| vec![value; width])
            .chain((0..width).map(|place| place as f64))
            .collect();
        let mut seen = Vec::new();
        model.features.evaluate(probes.chunks_exact(width), &mut seen);
        let layers: Vec<(Layer, Option<Activation>)> = match &model.body {
            Body::Network(network) => network
                .layers
                .iter()
                .cloned()
                .zip(network.activations.iter().copied().map(Some).chain([None]))
                .collect(),
            Body::Graph(graph) => {
                let first =
                    graph.trained().next().map(|(node, _)| &graph.nodes[node]).filter(|node| node.op == Op::Dense);
                let start = first.ok_or(NO_MLP)?.inputs[0];
                let run = || {
                    let rows = Backend::CPU.tensor(seen.iter().map(|&value| value as f32).collect(), (3, ()))?;
                    flat(&Runner::new(graph, Precision::Float, &Backend::CPU)?.run(&rows, start, None)?)
                };
                seen = run().or(Err(NO_MLP))?.into_iter().map(f64::from).collect();
                graph.after(start).and_then(|rest| rest.dense_stack()).ok_or(NO_MLP)?.layers
            }
            _ => return Err(NO_MLP),
        };
        if layers.len() < 2 || layers[..layers.len() - 1].iter().any(|(_, own)| *own != Some(Activation::Relu)) {
            return Err(NO_MLP);
        }
        if width.min(layers[0].0.outputs()) > MOST_UNITS {
            return Err("its first layer has over 4,096 inputs and units");
        }
        let (sources, scaling) =
            scaling_of(&seen, width).ok_or("its inputs are more than scaled before its first layer")?;
        let narrowed = |(index, (layer, _)): (usize, &(Layer, _))| {
            let weights = layer.linear().weights();
            let of_input = |input: usize| weights.each_row().map(move |row| row[input] as f32);
            let rows = (0..layer.inputs()).flat_map(|input| of_input(if index == 0 { sources[input] } else { input }));
            [rows.collect(), layer.intercepts().map(|bias| bias as f32).collect()]
        };
        Ok(Self { layers: layers.iter().enumerate().map(narrowed).collect(), scaling })
    }

    pub fn width(&self) -> usize {
        self.scaling.centres.len()
    }

    pub fn outputs(&self) -> usize {
        self.layers[self.layers.len() - 1][1].len()
    }

    /// Turns rows as the first layer sees them into the model's own inputs.
    pub(super) fn unscale(&self, rows: &mut [f32]) {
        let Scaling { centres, factors } = &self.scaling;
        rows.iter_mut()
            .zip(centres.iter().zip(factors).cycle())
            .for_each(|(value, (centre, factor))| *value = *value / factor + centre);
    }
}

/// For each input, its place among the features; and its scaling.
fn scaling_of(seen: &[f64], width: usize) -> Option<(Vec<usize>, Scaling)> {
    (seen.len() == 3 * width).then_some(())?;
    let (mut sources, mut scaling) =
        (vec![usize::MAX; width], Scaling { centres: vec![0.0; width], factors: vec![0.0; width] });
    for feature in 0..width {
        let [zero, whole, own] = [0, 1, 2].map(|row| seen[row * width + feature]);
        let factor = (whole - zero) / width as f64;
        let input = Some((own - zero) / factor).filter(|input| (input - input.round()).abs() < 0.05)?.round() as usize;
        *sources.get_mut(input)? = feature;
        (scaling.centres[input], scaling.factors[input]) = ((-zero / factor) as f32, factor as f32);
    }
    (!sources.contains(&usize::MAX)).then_some((sources, scaling))
}
