//! One descent of the objective, under one choice of the paper's four settings.

use candle_core::{Result, Tensor};
use schemars::JsonSchema;
use serde::Serialize;
use weightspill_core::Random;

use super::Problem;
use crate::backend::fuse;
use crate::operators::log_softmax;
use crate::train::Rule;

/// The rates of the multipliers, and of the scores that mix each candidate's rival classes.
const RATES: [f32; 2] = [0.03, 0.05];

/// In units that suit any network: a sample's usual length, a hidden sum's usual size, and an even share of the weights.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
#[schemars(rename = "TrialSettings")]
pub struct Settings {
    /// How far a step moves a candidate.
    pub rate: f32,
    /// The candidates' first length.
    pub sigma: f32,
    /// How sharp the surrogate of ReLU's step is.
    pub alpha: f32,
    pub lambda_min: f32,
}

impl Settings {
    pub(super) fn draw(random: &mut Random) -> Self {
        let mut between = |low: f32, high: f32| low * (high / low).powf(0.5 + 0.5 * random.signed::<f32>());
        Self {
            rate: between(0.05, 1.0),
            sigma: between(1e-3, 0.5),
            alpha: between(2.0, 30.0),
            lambda_min: between(0.05, 0.6),
        }
    }
}

pub(super) struct Trial {
    pub settings: Settings,
    pub steps: u64,
    /// One row a candidate: ones at its class or, with one score, its sign.
    classes: Tensor,
    /// The candidates, their multipliers and their rivals' scores, each with its moments.
    pub states: [Vec<Tensor>; 3],
}

impl Trial {
    pub fn new(problem: &Problem, settings: Settings, candidates: Tensor, classes: &[usize]) -> Result<Self> {
        let (backend, outputs, count) = (&problem.objective.backend, problem.outputs, classes.len());
        let entry = |class: usize, output: usize| {
            if outputs == 1 { 2.0 * class as f32 - 1.0 } else { f32::from(class == output) }
        };
        let marks = classes.iter().flat_map(|&class| (0..outputs).map(move |output| entry(class, output)));
        let classes = backend.tensor(marks.collect(), (count, outputs))?;
        let [candidates, multipliers, rivals] = [candidates, (backend.zeros((count, 1))? + 1.0)?, (&classes * -1e4)?]
            .map(|values| Rule::ADAM.begin(&values));
        Ok(Self { settings, steps: 0, classes, states: [candidates?, multipliers?, rivals?] })
    }

    /// From noise, with the classes in turn.
    pub fn of_noise(problem: &Problem, count: usize, random: &mut Random) -> Result<Self> {
        let (settings, width) = (Settings::draw(random), problem.width());
        let deviation = settings.sigma * problem.length / (width as f32).sqrt();
        let noise = (0..count * width).map(|_| deviation * random.normal::<f32>()).collect();
        let classes: Vec<usize> = (0..count).map(|candidate| candidate % problem.outputs.max(2)).collect();
        Self::new(problem, settings, problem.objective.backend.tensor(noise, (count, width))?, &classes)
    }

    pub fn candidates(&self) -> &Tensor {
        &self.states[0][0]
    }

    /// Each candidate's margin's gradient in the scores; that times its multiplier; and the mix of rivals in the margin.
    fn margins(&self, problem: &Problem) -> Result<[Tensor; 3]> {
        let mix =
            if problem.outputs == 1 { self.classes.zeros_like()? } else { log_softmax(&self.states[2][0])?.exp()? };
        let margins = ((&self.classes - &mix)? * f64::from(problem.multipliers / self.classes.dim(0)? as f32))?;
        Ok([margins.broadcast_mul(&self.states[1][0])?, margins, mix])
    }

    /// `share` is of the rates, which fall to zero.
    pub fn step(&mut self, problem: &Problem, share: f32) -> Result<()> {
        let (backend, Settings { rate, alpha, lambda_min, .. }) = (&problem.objective.backend, self.settings);
        let [slopes, margins, mix] = self.margins(problem)?;
        let [mut in_candidates, in_slopes] =
            problem.objective.gradient(self.candidates(), &slopes, &problem.alphas(alpha))?;
        if let Some([directions, lows, highs]) = &problem.limits {
            let weight = 3.0 * problem.square / problem.length.powi(2) / self.classes.dim(0)? as f32;
            let [beyond] = fuse!(backend, [value = &backend.multiply(self.candidates(), directions)?, low = lows, high = highs] => {
                [((value - high).clamp(0.0, f32::INFINITY) - (low - value).clamp(0.0, f32::INFINITY)) * weight]
            })?;
            in_candidates = (in_candidates + backend.multiply(&beyond, &directions.t()?)?)?;
        }
        let in_multipliers = (&in_slopes * margins)?.sum_keepdim(1)?;
        let in_rivals = || (in_slopes.broadcast_sub(&(&in_slopes * &mix)?.sum_keepdim(1)?)? * &mix)?.neg();
        let gradients =
            [in_candidates, in_multipliers].into_iter().chain((problem.outputs > 1).then(in_rivals).transpose()?);
        let rates = [rate * problem.length / (problem.width() as f32).sqrt(), RATES[0], RATES[1]];
        for ((state, gradient), rate) in self.states.iter_mut().zip(gradients).zip(rates) {
            *state = Rule::ADAM.advance(backend, state, &gradient, rate * share, self.steps)?;
        }
        [self.states[1][0]] = fuse!(backend, [own = &self.states[1][0]] => [own.clamp(lambda_min, f32::INFINITY)])?;
        self.steps += 1;
        Ok(())
    }

    /// The share of the first layer that the candidates leave unexplained, with each direction weighed so.
    pub fn misfit(&self, problem: &Problem, weights: Option<&Tensor>) -> Result<f64> {
        let [slopes, ..] = self.margins(problem)?;
        let errors =
            problem.objective.first_errors(self.candidates(), &slopes, &problem.alphas(self.settings.alpha))?;
        let size = |matrix: &Tensor| {
            let rows = matrix.sqr()?.sum(1)?;
            weights.map_or(Ok(rows.clone()), |weights| &rows * weights)?.sum_all()?.to_scalar::<f32>()
        };
        Ok((size(&errors)? / size(&problem.objective.layers[0].weights)?).into())
    }
}
