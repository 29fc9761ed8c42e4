//! Hypergradients: how the loss on trusted rows moves with some training rows and with the L2 strength.
//!
//! Training minimises `J(θ) = Σ loss + (λ / 2) |w|²`, and `A(θ)` is a [`Goal`] on the trusted rows. Both methods
//! rest on the gradient of `v · ∇J` in a row `x`, which is `Wᵀ C (V x + c) + Vᵀ g` for that row's slopes `g` and
//! curvatures `C`, with `θ = (W, b)` and `v = (V, c)`.

mod newton;
mod point;
mod products;

use weightspill_core::algebra::{add_scaled, norm, scale};
use weightspill_model::Layer;

use crate::{Error, Result, Sample, Trainer};
use newton::Newton;
use point::Point;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    /// At the optimum, where `dθ = -H⁻¹ d∇J`. The tolerance is relative.
    Implicit { tolerance: f64 },
    /// Backwards through this many steps of gradient descent from zero, on `J` over the rows' total weight. Without a
    /// rate, it takes the largest at which every step falls.
    Reverse { steps: usize, rate: Option<f64> },
}

/// What is measured on the trusted rows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Goal {
    /// Their mean loss.
    Loss,
    /// A smooth error rate, for classes: the mean of `s(-2 m / rms(m))` over their margins `m`. The loss can also be
    /// raised by making a few wrong rows more wrong, and this cannot.
    Error,
}

pub struct Hypergradient {
    /// The trained model.
    pub layer: Layer,
    /// `A`
    pub goal: f64,
    /// `dA/dx`, for each row that moves.
    pub rows: Vec<f64>,
    /// `dA/d ln λ`
    pub ln_strength: f64,
}

/// It remembers its last optimum, so that a nearby problem is quick.
pub struct Bilevel<'a> {
    trainer: &'a Trainer,
    trusted: &'a Sample,
    method: Method,
    goal: Goal,
    newton: Newton,
}

impl<'a> Bilevel<'a> {
    /// The trainer is a linear model's, with a smooth loss.
    pub fn new(trainer: &'a Trainer, trusted: &'a Sample, method: Method, goal: Goal) -> Self {
        Self { trainer, trusted, method, goal, newton: Newton::new(trainer.outputs * (trusted.width + 1)) }
    }

    /// The last `moving` of the rows are those that move.
    pub fn hypergradient(&mut self, sample: &Sample, moving: usize, strength: f64) -> Result<Hypergradient> {
        let (problem, unweighted) = (self.trainer.problem(sample, [0.0, strength], &[]), self.trainer.unweighted());
        let outer = |parameters: &[f64]| {
            let point = Point::new(unweighted.problem(self.trusted, [0.0; 2], &[]), parameters.to_vec())?;
            let (total, mut gradient) = match self.goal {
                Goal::Error if point.problem.loss.classifies => point.smooth_error(),
                _ => (point.value()?, point.gradient()),
            };
            let count = self.trusted.rows() as f64;
            scale(&mut gradient, count.recip());
            let (layer, rows) = (Layer::of_parameters(parameters, sample.width), vec![0.0; moving * sample.width]);
            Ok::<_, Error>((Hypergradient { layer, goal: total / count, rows, ln_strength: 0.0 }, gradient))
        };
        match self.method {
            Method::Implicit { tolerance } => {
                let point = self.newton.optimum(problem, tolerance)?;
                let (mut found, gradient) = outer(&point.parameters)?;
                point.add_mixed(&mut found, &self.newton.solve(&point, &gradient, tolerance)?, -1.0);
                Ok(found)
            }
            Method::Reverse { steps, rate } => {
                let total: f64 = (0..sample.rows()).map(|row| problem.rows.weight(row)).sum();
                let mut path = vec![Point::new(problem, vec![0.0; problem.size()])?];
                let stride =
                    rate.map_or_else(|| largest_curvature(&path[0]).map(f64::recip), |rate| Ok(rate / total))?;
                for step in 0..steps {
                    let mut next = path[step].parameters.clone();
                    add_scaled(&mut next, -stride, &path[step].gradient());
                    path.push(Point::new(problem, next)?);
                }
                let (mut found, mut back) = outer(&path[steps].parameters)?;
                for point in path[..steps].iter().rev() {
                    point.add_mixed(&mut found, &back, -stride);
                    let bent = point.bend(&back)?;
                    add_scaled(&mut back, -stride, &bent);
                }
                if found.goal.is_finite() { Ok(found) } else { Err(Error::NoConvergence) }
            }
        }
    }
}

/// The Hessian's largest eigenvalue, by the power method. Each of our losses is most curved at zero, or nearly.
fn largest_curvature(point: &Point) -> Result<f64> {
    let mut direction = point.gradient();
    for _ in 0..12 {
        let length = norm(&direction).max(1e-150);
        scale(&mut direction, length.recip());
        direction = point.bend(&direction)?;
    }
    Ok(norm(&direction))
}
