//! Generalised least squares where one part of the noise is known and the other is known up to a level.

use crate::algebra::{Algebra, Factored};
use crate::hyper::{LeastSquares, Solution};
use crate::search::minimise;
use crate::{Real, Result};

/// What, beyond the rounding of the weights, keeps the equations from balancing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Noise {
    /// The solver stopped with some gradient left, alike in every direction that the rows span.
    Solver,
    /// A small gradient is left where the loss curves most: a few rows differ, or the solver was stochastic.
    Curved,
    /// As much is left as if a tenth or more of the rows were not those that trained the model.
    OtherRows,
}

/// The equations `b + Aλ = noise`, where the noise has covariance `known + level · shape`.
pub(super) struct NoisySystem<'a, A> {
    pub algebra: A,
    pub terms: [bool; 2],
    /// The two columns of `A`, then `b`.
    pub columns: &'a [f64],
    /// Nonzero for the equations that count. The others have a unit variance of their own and no effect.
    pub counted: &'a [f64],
    pub known: &'a [f64],
    pub shape: &'a [f64],
    pub lower: &'a mut [f64],
    pub scales: &'a mut [f64],
    /// After [`Self::solve`]: the columns of `A`, then the residual, each times the inverse covariance.
    pub solved: &'a mut [f64],
}

/// A [`NoisySystem`] solved at one level.
#[derive(Clone, Copy)]
pub(super) struct Weighted {
    pub level: f64,
    pub solution: Solution<f64>,
    /// Minus twice the log density of the residual, less a constant for each equation.
    pub deviance: f64,
}

impl Weighted {
    fn chi_square_per_equation(&self) -> f64 {
        self.solution.residual * self.solution.residual / self.solution.spare.max(1) as f64
    }

    /// The deviance with `λ` integrated out, which is what the level is chosen by.
    fn cost(&self) -> f64 {
        let [[first, cross], [_, second]] = self.solution.inverse;
        let volume = if first * second > 0.0 { first * second - cross * cross } else { first + second };
        self.deviance - Real::ln(volume.max(f64::MIN_POSITIVE))
    }
}

impl<A: Algebra<f64>> NoisySystem<'_, A> {
    pub fn solve(&mut self, level: f64) -> Result<Weighted> {
        let size = self.scales.len();
        let (known, shape) = (self.known, self.shape);
        let entry = |row: usize, column: usize| known[row * size + column] + level * shape[row * size + column];
        let covariance = Factored::new(self.algebra, entry, self.lower, self.scales)?;
        self.solved.copy_from_slice(self.columns);
        covariance.whiten(self.algebra, self.solved);
        let (columns, residual) = self.solved.split_at_mut(2 * size);
        let mut equations = LeastSquares::new(self.terms);
        for index in (0..size).filter(|&index| self.counted[index] != 0.0) {
            equations.add([columns[index], columns[size + index]], residual[index]);
        }
        if self.terms == [true; 2] {
            equations.damp(1e-7);
        }
        let solution = equations.solve()?;
        for (index, residual) in residual.iter_mut().enumerate() {
            *residual += columns[index] * solution.value[0] + columns[size + index] * solution.value[1];
        }
        self.solved.chunks_exact_mut(size).for_each(|row| covariance.finish_solve(row));
        Ok(Weighted { level, solution, deviance: solution.residual * solution.residual + covariance.ln_determinant() })
    }

    /// The most likely level, given the solution at level zero. [`Self::solved`] is left at some other level.
    pub fn likeliest(&mut self, noiseless: Weighted) -> Result<Weighted> {
        const STRIDE: f64 = 2.0;
        if noiseless.chi_square_per_equation() <= 1.0 {
            return Ok(noiseless);
        }
        // Come down from above: below the known noise the likelihood is flat, and shows no way up.
        let size = self.scales.len();
        let spread: f64 = self.shape.iter().step_by(size + 1).sum();
        let first = self.solve(self.columns[2 * size..].iter().map(|b| b * b).sum::<f64>() / spread.max(1e-280))?;
        let mut best = self.solve(first.level * first.chi_square_per_equation().max(1e-12))?;
        if (best.chi_square_per_equation() - 1.0).abs() < 1e-3 {
            // The known noise is negligible, and the jump has landed on the maximum.
            return Ok(best);
        }
        for _ in 0..8 {
            if best.chi_square_per_equation() <= 1.0 {
                break;
            }
            best = self.solve(best.level * best.chi_square_per_equation() * 2.0)?;
        }
        for _ in 0..40 {
            let next = self.solve(best.level * Real::exp(-STRIDE))?;
            if next.cost() > best.cost() - 0.01 {
                break;
            }
            best = next;
        }
        let centre = Real::ln(best.level.max(f64::MIN_POSITIVE));
        let cost = |ln_level: f64| {
            let tried = self.solve(Real::exp(ln_level))?;
            best = if tried.cost() < best.cost() { tried } else { best };
            Ok(tried.cost())
        };
        minimise(cost, (centre - STRIDE, centre + STRIDE), 0.4)?;
        Ok(if best.cost() < noiseless.cost() { best } else { noiseless })
    }
}
