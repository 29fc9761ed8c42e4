//! Training a convex objective to convergence, and choosing its strength.

use rayon::prelude::*;
use weightspill_core::Matrix;
use weightspill_core::hyper::{Intercept, Loss, Role, RowLoss};
use weightspill_core::model::Kernel;
use weightspill_model::{Body, KernelMachine, Labels, Layer};

use crate::problem::{Cholesky, Problem};
use crate::{Faer, Result, Sample, hinge, kernel, lasso, smooth};

pub const FOLDS: usize = 5;

/// All of an objective but its strengths, which are `[λ1, λ2]` in the core's form.
#[derive(Clone, Debug)]
pub struct Trainer {
    pub loss: Loss,
    /// As [`RowLoss::class_weights`]. Where the scores are of pairs, one for each class.
    pub class_weights: Vec<f64>,
    pub outputs: usize,
    pub intercept: Intercept,
    pub kernel: Option<Kernel>,
    /// Whether a kernel SVM has a score for each pair of classes.
    pub pairwise: bool,
    /// The largest entry of the gradient that may be left, as a share of that at zero.
    pub tolerance: f64,
}

impl Trainer {
    /// For a linear model with equal class weights.
    pub fn new(loss: Loss, outputs: usize, intercept: Intercept) -> Self {
        Self { loss, class_weights: Vec::new(), outputs, intercept, kernel: None, pairwise: false, tolerance: 1e-10 }
    }

    /// The same with equal class weights, as other rows are scored.
    pub(crate) fn unweighted(&self) -> Self {
        Self { class_weights: Vec::new(), ..self.clone() }
    }

    pub(crate) fn problem<'a>(&'a self, sample: &'a Sample, strengths: [f64; 2], tilt: &'a [f64]) -> Problem<'a> {
        let classifies = matches!(sample.labels, Labels::Classes(_));
        let loss = RowLoss { loss: self.loss, classifies, class_weights: &self.class_weights, scale: 1.0 };
        Problem {
            rows: sample.block(),
            loss,
            outputs: self.outputs,
            intercept: self.intercept,
            strengths,
            tilt,
            tolerance: self.tolerance,
        }
    }

    pub fn fit(&self, sample: &Sample, strengths: [f64; 2]) -> Result<Body> {
        self.fit_tilted(sample, strengths, &[])
    }

    /// With `tilt · w` added to the objective.
    pub fn fit_tilted(&self, sample: &Sample, strengths: [f64; 2], tilt: &[f64]) -> Result<Body> {
        let problem = self.problem(sample, strengths, tilt);
        let Some(kernel) = self.kernel else {
            let solve = match self.loss {
                Loss::Hinge => hinge::solve,
                _ if strengths[0] > 0.0 => lasso::solve,
                _ => smooth::solve,
            };
            return Ok(Body::Linear(Layer::of_parameters(&solve(&problem)?, sample.width)));
        };
        let (all, count) =
            (kernel::solve(kernel, &problem, self.pairwise.then_some((2 * self.outputs).isqrt() + 1))?, sample.rows());
        let by_output = Matrix::new(&all, count + 1);
        let mut kept: Vec<usize> = (0..count).filter(|&row| by_output.each_row().any(|own| own[row] != 0.0)).collect();
        kept.resize(kept.len().max(1), 0);
        if self.loss == Loss::Hinge {
            // As LIBSVM's layout needs them.
            kept.sort_by_key(|&row| sample.targets[row] as usize);
        }
        let parameters: Vec<f64> =
            by_output.each_row().flat_map(|own| kept.iter().chain([&count]).map(|&row| own[row])).collect();
        let (supports, layer) = (sample.pick(&kept).features, Layer::of_parameters(&parameters, kept.len()));
        Ok(Body::Kernel(KernelMachine { pairwise: self.pairwise, ..KernelMachine::new(kernel, supports, layer) }))
    }

    /// The loss's gradient in a linear model's parameters.
    pub fn loss_gradient(&self, sample: &Sample, layer: &Layer) -> Result<Vec<f64>> {
        self.problem(sample, [0.0; 2], &[]).loss_gradient(layer.parameters(), None)
    }

    /// Gives the log determinant of a linear model's Hessian under any `λ2`, less a constant.
    pub fn ln_curvature(&self, sample: &Sample, layer: &Layer) -> Result<impl Fn(f64) -> Result<f64> + use<>> {
        let (problem, size) = (self.problem(sample, [0.0, 1.0], &[]), layer.parameters().len());
        problem.require_factorable(size, "parameters")?;
        let (mut hessian, shares) = (vec![0.0; size * size], problem.penalties().map(|[_, l2]| l2).collect::<Vec<_>>());
        problem.loss_gradient(layer.parameters(), Some(&mut hessian))?;
        // Softmax's intercepts can all shift at no cost, so one is left out.
        let is_kept = |&(place, role): &(usize, Role)| {
            role != Role::Silent && !(role == Role::Free && self.loss == Loss::Softmax && place + 1 == size)
        };
        let kept: Vec<usize> = problem.roles().enumerate().filter(is_kept).map(|(place, _)| place).collect();
        Ok(move |strength: f64| {
            Ok(Cholesky::of_part(Matrix::new(&hessian, size), &kept, |place| strength * shares[place])?
                .ln_determinant())
        })
    }

    /// A fitted model's mean loss on other rows, without class weights. For pairs of classes, its error rate.
    pub fn mean_loss(&self, body: &Body, sample: &Sample) -> Result<f64> {
        let (scores, rows) = (body.scores(Faer, sample.features.clone(), sample.width)?, sample.block());
        let (loss, class_of) =
            (RowLoss { class_weights: &[], ..self.problem(sample, [0.0; 2], &[]).loss }, body.classifier());
        let own = |(row, scores)| match self.pairwise {
            true => Ok(f64::from(class_of(scores) != sample.targets[row] as usize)),
            false => loss.value(Faer, scores, rows.targets.row(row), rows.weight(row)),
        };
        Ok(scores.chunks_exact(self.outputs).enumerate().map(own).sum::<weightspill_core::Result<f64>>()?
            / sample.rows() as f64)
    }

    /// The strengths with the least mean loss over [`FOLDS`] folds; of equals, the first.
    pub fn cross_validate(&self, sample: &Sample, grid: &[[f64; 2]], seed: u64) -> Result<[f64; 2]> {
        let mut losses = vec![0.0; grid.len()];
        for fold in 0..FOLDS.min(sample.rows()) {
            let [train, test] = sample.fold(fold, FOLDS, seed);
            let own: Vec<f64> = grid
                .par_iter()
                .map(|&strengths| self.mean_loss(&self.fit(&train, strengths)?, &test))
                .collect::<Result<_>>()?;
            losses.iter_mut().zip(own).for_each(|(total, own)| *total -= own);
        }
        Ok(grid[weightspill_core::algebra::first_largest(&losses)])
    }
}
