//! The objective for one network, in the coordinates of its first layer's span and in units of its own.

use candle_core::{Result, Tensor};
use weightspill_core::Random;

use super::Mlp;
use super::kkt::{Dense, Objective};
use crate::{Backend, flat};

/// About what the logistic loss leaves between a training sample's score and its rival's. It sets the scale alone.
const MARGIN: f32 = 8.0;

pub(super) struct Problem {
    pub objective: Objective,
    pub outputs: usize,
    /// A sample's usual length.
    pub length: f32,
    /// The weights' squared length, and about what the multipliers sum to.
    pub square: f32,
    pub multipliers: f32,
    /// Each hidden layer's usual sum.
    sizes: Vec<f32>,
    /// The span's directions, and the least and greatest that the first layer can be given.
    pub limits: Option<[Tensor; 3]>,
}

impl Problem {
    /// `likely` are rows that point as samples do. Those, and all candidates, are in the coordinates of `directions`.
    pub fn new(mlp: &Mlp, directions: Option<&Tensor>, likely: &Tensor, backend: &Backend) -> Result<Self> {
        let dense = |[weights, biases]: &[Vec<f32>; 2]| {
            let has_biases = biases.iter().any(|&bias| bias != 0.0);
            let own = has_biases.then(|| backend.tensor(biases.clone(), biases.len())).transpose()?;
            Ok(Dense { weights: backend.tensor(weights.clone(), ((), biases.len()))?, biases: own })
        };
        let mut layers = mlp.layers.iter().map(dense).collect::<Result<Vec<_>>>()?;
        if let Some(directions) = directions {
            layers[0].weights = backend.multiply(directions, &layers[0].weights)?;
        }
        let square_of = |tensor: &Tensor| tensor.sqr()?.sum_all()?.to_scalar::<f32>();
        let square = layers.iter().map(|layer| square_of(&layer.weights)).sum::<Result<f32>>()?;
        let multipliers = square_of(&layers[0].weights)? / MARGIN;
        let (objective, outputs) = (Objective { backend: backend.clone(), layers }, mlp.outputs());
        let mut problem =
            Self { objective, outputs, length: 1.0, square, multipliers, sizes: Vec::new(), limits: None };

        let units = likely.broadcast_div(&(likely.sqr()?.sum_keepdim(1)? + 1e-30)?.sqrt()?)?;
        // Biases bend the scores, so the length takes a few turns to settle.
        for _ in 0..4 {
            let mut margins = problem.margins(&(&units * f64::from(problem.length))?)?;
            margins.sort_by(f32::total_cmp);
            problem.length *= (MARGIN / margins[margins.len() / 2]).clamp(1e-2, 1e2).max(1e-2);
        }
        let (mut random, width) = (Random::new(0), problem.width());
        let noise = (0..64 * width).map(|_| random.normal::<f32>() * problem.length / (width as f32).sqrt()).collect();
        let passes = problem.objective.forward(&backend.tensor(noise, (64, width))?)?;
        let size =
            |pass: &super::kkt::Pass| Ok((square_of(&pass.sums)? / pass.sums.elem_count() as f32).sqrt().max(1e-20));
        problem.sizes = passes.iter().map(size).collect::<Result<_>>()?;
        Ok(problem)
    }

    pub fn width(&self) -> usize {
        self.objective.layers[0].weights.dims()[0]
    }

    pub fn alphas(&self, alpha: f32) -> Vec<f32> {
        self.sizes.iter().map(|size| alpha / size).collect()
    }

    pub fn scores(&self, rows: &Tensor) -> Result<Vec<f32>> {
        flat(&self.objective.forward(rows)?.pop().expect("there are layers").sums)
    }

    /// How far each row's best score is ahead.
    pub fn margins(&self, rows: &Tensor) -> Result<Vec<f32>> {
        let lead = |scores: &mut [f32]| {
            scores.sort_by(|a, b| b.total_cmp(a));
            scores.get(1).map_or(scores[0].abs(), |second| scores[0] - second)
        };
        Ok(self.scores(rows)?.chunks_exact_mut(self.outputs).map(lead).collect())
    }
}
