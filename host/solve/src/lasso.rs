//! Smooth losses with an L1 term: proximal Newton. Each quadratic model is solved by coordinate descent, which finds
//! the support, and by exact solves on that support, which collinear features do not slow.

use weightspill_core::algebra::{add_scaled, dot};
use weightspill_core::hyper::Loss;
use weightspill_core::{Matrix, Real};

use crate::descent::search_line;
use crate::problem::{Cholesky, Problem};
use crate::smooth::STALLED;
use crate::{Error, Result};

const MOST_STEPS: usize = 200;
const MOST_SUPPORTS: usize = 300;
const SWEEPS: usize = 8;

/// The largest entry of the least subgradient.
fn violation(point: &[f64], gradient: &[f64], strengths: &[f64]) -> f64 {
    let own = |((&value, slope), strength): ((&f64, &f64), &f64)| {
        if value == 0.0 { slope.abs() - strength } else { (slope + strength * value.sign()).abs() }
    };
    point.iter().zip(gradient).zip(strengths).map(own).fold(0.0, f64::max)
}

#[derive(Clone)]
struct Quadratic<'a> {
    hessian: Matrix<'a, f64>,
    strengths: &'a [f64],
    point: Vec<f64>,
    gradient: Vec<f64>,
}

impl Quadratic<'_> {
    /// Returns the change in the objective.
    fn set(&mut self, index: usize, value: f64) -> f64 {
        let (old, row) = (std::mem::replace(&mut self.point[index], value), self.hessian.row(index));
        if old == value {
            return 0.0;
        }
        let change = (value - old) * (self.gradient[index] + 0.5 * row[index] * (value - old));
        add_scaled(&mut self.gradient, value - old, row);
        change + self.strengths[index] * (value.abs() - old.abs())
    }

    fn sweep(&mut self) {
        for index in 0..self.point.len() {
            let curvature = self.hessian.row(index)[index] + 1e-200;
            let free = self.point[index] - self.gradient[index] / curvature;
            self.set(index, free.sign() * (free.abs() - self.strengths[index] / curvature).max(0.0));
        }
    }

    /// Moves towards the optimum for the present signs. A weight that would change its sign stops at zero.
    fn solve_on_support(&mut self) -> Result<()> {
        let support: Vec<usize> = (0..self.point.len()).filter(|&index| self.point[index] != 0.0).collect();
        let mut step: Vec<f64> = support
            .iter()
            .map(|&index| -self.gradient[index] - self.strengths[index] * self.point[index].sign())
            .collect();
        Cholesky::of_part(self.hessian, &support, |_| 0.0)?.solve(&mut step);
        let crossings = support
            .iter()
            .zip(&step)
            .filter(|&(&index, _)| self.strengths[index] > 0.0)
            .map(|(&index, step)| -self.point[index] / step);
        let first_crossing = crossings.filter(|&share| share > 0.0).fold(1.0, f64::min);
        for share in [1.0, 0.25, 0.05, first_crossing.sqrt() * 0.1]
            .into_iter()
            .filter(|&share| share > first_crossing)
            .chain([first_crossing])
        {
            let mut moved = self.clone();
            let change = support.iter().zip(&step).map(|(&index, step)| {
                let (old, new) = (self.point[index], self.point[index] + share * step);
                moved.set(index, if self.strengths[index] > 0.0 && new / old < 1e-12 { 0.0 } else { new })
            });
            if change.sum::<f64>() <= 0.0 {
                *self = moved;
                break;
            }
        }
        Ok(())
    }

    fn minimise(mut self, tolerance: f64) -> Result<Vec<f64>> {
        for _ in 0..MOST_SUPPORTS {
            (0..SWEEPS).for_each(|_| self.sweep());
            if violation(&self.point, &self.gradient, self.strengths) <= tolerance {
                break;
            }
            self.solve_on_support()?;
        }
        Ok(self.point)
    }
}

pub(crate) fn solve(problem: &Problem) -> Result<Vec<f64>> {
    let (size, strengths): (_, Vec<f64>) = (problem.size(), problem.penalties().map(|[l1, _]| l1).collect());
    problem.require_factorable(size, "parameters")?;
    let (mut point, mut hessian, is_quadratic) =
        (vec![0.0; size], vec![0.0; size * size], problem.loss.loss == Loss::Squared);
    let mut gradient = problem.gradient(&point, Some(&mut hessian))?;
    let (first, mut least) = (weightspill_core::algebra::largest_size(&gradient), f64::INFINITY);
    for step in 0..MOST_STEPS {
        let left = violation(&point, &gradient, &strengths);
        if left <= problem.tolerance * first || (left > 0.9 * least && left <= STALLED * first) {
            return Ok(point);
        }
        least = least.min(left);
        if step > 0 && !is_quadratic {
            problem.gradient(&point, Some(&mut hessian))?;
        }
        let model = Quadratic {
            hessian: Matrix::new(&hessian, size),
            strengths: &strengths,
            point: point.clone(),
            gradient: gradient.clone(),
        };
        let target =
            model.minimise(if is_quadratic { 0.0 } else { 0.01 * left }.max(0.3 * problem.tolerance * first))?;
        let direction: Vec<f64> = target.iter().zip(&point).map(|(new, old)| new - old).collect();
        // Of the L1 term's two slopes at a kink, the one on the side that was travelled.
        let slope = |at: &[f64], gradient: &[f64], side: f64| {
            let own = |((value, step), strength): ((&f64, &f64), &f64)| {
                strength * if *value == 0.0 { side * step.abs() } else { value.sign() * step }
            };
            dot(gradient, &direction) + at.iter().zip(&direction).zip(&strengths).map(own).sum::<f64>()
        };
        (point, gradient) = search_line(slope(&point, &gradient, 1.0), 1.0, |share| {
            let at: Vec<f64> = point.iter().zip(&target).map(|(old, new)| (1.0 - share) * old + share * new).collect();
            let gradient = problem.gradient(&at, None)?;
            Ok((slope(&at, &gradient, -1.0), (at, gradient)))
        })?;
    }
    Err(Error::NoConvergence)
}
