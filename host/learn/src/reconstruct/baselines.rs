//! What simpler attacks get from the same weights.

use super::span::row_major;
use super::{Mlp, Problem};
use crate::train::random_for;
use crate::{Backend, Result, flat};

const INVERSION_STEPS: u64 = 100;

/// The first layer's units as images, with either sign, at a sample's `length`.
pub fn first_weights(mlp: &Mlp, length: f32) -> Vec<f32> {
    let [weights, biases] = &mlp.layers[0];
    let mut rows = row_major(faer::MatRef::from_row_major_slice(weights, mlp.width(), biases.len()).transpose());
    super::set_lengths(&mut rows, mlp.width(), length);
    rows.extend(rows.clone().iter().map(|value| -value));
    mlp.unscale(&mut rows);
    rows
}

/// Model inversion: inputs of a sample's `length` that each class scores most highly, from starts of several sizes.
pub fn inversion(mlp: &Mlp, length: f32, count: usize, seed: u64, backend: &Backend) -> Result<Vec<f32>> {
    let (width, outputs, mut random) = (mlp.width(), mlp.outputs(), random_for(seed, 5, 0));
    let each = length / (width as f32).sqrt();
    let noise =
        (0..count * width).map(|place| each * 0.1f32.powi((place / width % 3) as i32 + 1) * random.normal::<f32>());
    let start = backend.tensor(noise.collect(), (count, width))?;
    let mark = |place: usize| {
        if outputs == 1 { [1.0, -1.0][place % 2] } else { -f32::from(place / outputs % outputs == place % outputs) }
    };
    let (problem, slopes) = (
        Problem::new(mlp, None, &start, backend)?,
        backend.tensor((0..count * outputs).map(mark).collect(), (count, outputs))?,
    );
    let (objective, mut rows) = (&problem.objective, start);
    for _ in 0..INVERSION_STEPS {
        let (_, deltas) = objective.backward(&objective.forward(&rows)?, &slopes, &problem.alphas(1e3))?;
        let gradient = backend.multiply(&deltas[0], &objective.layers[0].weights.t()?)?;
        let unit = gradient.broadcast_div(&(gradient.sqr()?.sum_keepdim(1)? + 1e-30)?.sqrt()?)?;
        rows = (rows - (unit * (f64::from(length) / INVERSION_STEPS as f64))?)?;
    }
    let mut rows = flat(&rows)?;
    super::set_lengths(&mut rows, width, length);
    mlp.unscale(&mut rows);
    Ok(rows)
}
