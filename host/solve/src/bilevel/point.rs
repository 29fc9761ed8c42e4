//! A linear model's objective at one set of parameters, with its first and second derivatives.

use weightspill_core::Real;
use weightspill_core::algebra::{add_scaled, dot};
use weightspill_core::hyper::{Loss, Role};
use weightspill_core::model::Linear;

use super::Hypergradient;
use crate::problem::Problem;
use crate::{Faer, Result};

pub(super) struct Point<'a> {
    pub problem: Problem<'a>,
    pub parameters: Vec<f64>,
    pub scores: Vec<f64>,
    /// The loss's derivatives in each row's scores.
    pub slopes: Vec<f64>,
    /// One for each score. Under softmax they are `weight · p`, and a row's Hessian is `weight · (diag p - p pᵀ)`.
    curvatures: Vec<f64>,
}

impl<'a> Point<'a> {
    pub fn new(problem: Problem<'a>, parameters: Vec<f64>) -> Result<Self> {
        let scores = problem.scores(&parameters)?;
        Self::with_scores(problem, parameters, scores)
    }

    pub fn with_scores(problem: Problem<'a>, parameters: Vec<f64>, scores: Vec<f64>) -> Result<Self> {
        let [slopes, mut curvatures] = problem.derivatives(scores.clone())?;
        if problem.loss.loss == Loss::Softmax {
            curvatures.clone_from(&slopes);
            for (row, own) in curvatures.chunks_exact_mut(problem.outputs).enumerate() {
                let class = problem.rows.targets.row(row)[0] as usize;
                own[class] +=
                    problem.rows.weight(row) * problem.loss.class_weights.get(class * problem.outputs).unwrap_or(&1.0);
            }
        }
        Ok(Self { problem, parameters, scores, slopes, curvatures })
    }

    /// `λ a · b`, over the parameters that are penalised.
    pub fn penalised_dot(&self, left: &[f64], right: &[f64]) -> f64 {
        self.problem.penalties().zip(left.iter().zip(right)).map(|([_, l2], (left, right))| l2 * left * right).sum()
    }

    pub fn value(&self) -> Result<f64> {
        let Problem { rows, loss, outputs, .. } = self.problem;
        let own = |(row, scores)| loss.value(Faer, scores, rows.targets.row(row), rows.weight(row));
        let losses = self.scores.chunks_exact(outputs).enumerate().map(own).sum::<weightspill_core::Result<f64>>()?;
        Ok(losses + 0.5 * self.penalised_dot(&self.parameters, &self.parameters))
    }

    fn model(&self) -> Linear<'_, f64> {
        Linear::new(&self.parameters, self.problem.inputs()).expect("it has scored the rows")
    }

    /// Adds the penalty's gradient at `penalised` to the loss's.
    fn with_penalty(&self, mut found: Vec<f64>, penalised: &[f64]) -> Vec<f64> {
        for ((own, value), (role, [_, l2])) in
            found.iter_mut().zip(penalised).zip(self.problem.roles().zip(self.problem.penalties()))
        {
            *own = if role == Role::Silent { 0.0 } else { *own + l2 * value };
        }
        found
    }

    /// The gradient in the parameters, from that in the scores.
    fn pull_back(&self, slopes: &[f64]) -> Vec<f64> {
        let mut found = vec![0.0; self.parameters.len()];
        self.model().add_gradient(Faer, self.problem.rows.features, slopes, &mut found);
        self.with_penalty(found, &self.parameters)
    }

    pub fn gradient(&self) -> Vec<f64> {
        self.pull_back(&self.slopes)
    }

    /// [`super::Goal::Error`] as a sum over the rows, and its gradient.
    pub fn smooth_error(&self) -> (f64, Vec<f64>) {
        let outputs = self.problem.outputs;
        // A margin is the first score less the second. A single score stands against zero.
        let contest = |(scores, targets): (&[f64], &[f64])| match targets[0] as usize {
            class if outputs == 1 => {
                if class == 1 {
                    [Some(0), None]
                } else {
                    [None, Some(0)]
                }
            }
            class => {
                [Some(class), (0..outputs).filter(|&own| own != class).max_by(|&a, &b| scores[a].total_cmp(&scores[b]))]
            }
        };
        let rows = || self.scores.chunks_exact(outputs);
        let contests: Vec<_> = rows().zip(self.problem.rows.targets.each_row()).map(contest).collect();
        let margin = |(scores, sides): (&[f64], &[Option<usize>; 2])| {
            let [own, rival] = sides.map(|side| side.map_or(0.0, |output| scores[output]));
            own - rival
        };
        let margins: Vec<f64> = rows().zip(&contests).map(margin).collect();
        let squares = dot(&margins, &margins).max(1e-200);
        let steepness = 2.0 * (margins.len() as f64 / squares).sqrt();
        let errors: Vec<f64> = margins.iter().map(|margin| Real::sigmoid(-steepness * margin)).collect();
        let pulls: Vec<f64> = errors.iter().map(|error| steepness * error * (1.0 - error)).collect();
        let (through_scale, mut slopes) = (dot(&pulls, &margins) / squares, vec![0.0; self.scores.len()]);
        for (row, sides) in contests.iter().enumerate() {
            for (output, sign) in sides.iter().zip([1.0, -1.0]).filter_map(|(side, sign)| Some(((*side)?, sign))) {
                slopes[row * outputs + output] = sign * (through_scale * margins[row] - pulls[row]);
            }
        }
        (errors.iter().sum(), self.pull_back(&slopes))
    }

    /// A row's curvatures and, under softmax, one over their sum; otherwise zero.
    fn curvatures(&self, row: usize) -> (&[f64], f64) {
        let own = &self.curvatures[row * self.problem.outputs..][..self.problem.outputs];
        (own, if self.problem.loss.loss == Loss::Softmax { own.iter().sum::<f64>().max(1e-300).recip() } else { 0.0 })
    }

    /// A row's second derivative, as a mean over its scores.
    pub fn mean_curvature(&self, row: usize) -> f64 {
        let (own, coupling) = self.curvatures(row);
        own.iter().map(|one| one * (1.0 - coupling * one).max(0.0)).sum::<f64>() / own.len() as f64
    }

    /// Replaces a change in a row's scores with the change in its slopes.
    fn bend_row(&self, row: usize, change: &mut [f64]) {
        let (own, coupling) = self.curvatures(row);
        let shared = coupling * dot(own, change);
        change.iter_mut().zip(own).for_each(|(change, one)| *change = one * (*change - shared));
    }

    /// The Hessian times a direction.
    pub fn bend(&self, direction: &[f64]) -> Result<Vec<f64>> {
        let (rows, outputs) = (self.problem.rows.features, self.problem.outputs);
        let (along, mut found, mut changes) =
            (Linear::new(direction, rows.columns())?, vec![0.0; direction.len()], Vec::new());
        // A part stays in cache between its two products.
        let size = ((1 << 15) / rows.columns().max(outputs)).max(16 * outputs.min(8));
        for first in (0..rows.rows()).step_by(size) {
            let part = rows.take_rows(first..first + size);
            changes.resize(part.rows() * outputs, 0.0);
            along.scores(Faer, part, &mut changes)?;
            (first..).zip(changes.chunks_exact_mut(outputs)).for_each(|(row, change)| self.bend_row(row, change));
            along.add_gradient(Faer, part, &changes, &mut found);
        }
        Ok(self.with_penalty(found, direction))
    }

    /// Adds `factor` times the gradients of `direction · ∇J`.
    pub fn add_mixed(&self, found: &mut Hypergradient, direction: &[f64], factor: f64) {
        let (rows, inputs, outputs) = (self.problem.rows.features, self.problem.inputs(), self.problem.outputs);
        let first = rows.rows() - found.rows.len() / inputs;
        for (row, out) in (first..).zip(found.rows.chunks_exact_mut(inputs)) {
            let along = |own: &[f64]| dot(&own[..inputs], rows.row(row)) + own[inputs];
            let mut bent = Vec::from_iter(direction.chunks_exact(inputs + 1).map(along));
            self.bend_row(row, &mut bent);
            for (output, bent) in bent.iter().enumerate() {
                let own = output * (inputs + 1)..output * (inputs + 1) + inputs;
                add_scaled(out, factor * bent, &self.parameters[own.clone()]);
                add_scaled(out, factor * self.slopes[row * outputs + output], &direction[own]);
            }
        }
        found.ln_strength += factor * self.penalised_dot(direction, &self.parameters);
    }
}
