//! The last round's intervals, and how probable each account of the noise makes the stored weights.

use super::expansion::Expansion;
use super::noise::Weighted;
use super::{Fit, Noise};
use crate::algebra::{Algebra, Factored, dot};
use crate::hyper::estimate::{UNBOUNDED, leftover_inflation};
use crate::hyper::{Estimate, Form, Penalty};
use crate::{Matrix, Real, Result};

/// The share of differing rows from which [`Noise::Curved`] becomes [`Noise::OtherRows`].
const OTHER_ROWS_SHARE: f64 = 0.1;
/// What fitting a noise level costs in log probability.
const LEVEL_COST: f64 = 2.0;
/// The width of the prior on `ln λ`: eight decades.
const LN_STRENGTH_RANGE: f64 = 18.0;

impl<A: Algebra<f64>> Expansion<'_, A> {
    /// The fits under each noise. The system was last solved at `solver`'s level.
    pub fn conclude(&mut self, noiseless: Weighted, solver: Weighted) -> Result<[Option<Fit>; 3]> {
        let ln_cell = self.ln_cell(solver.level)?;
        let mut plain = self.describe(Noise::Solver, solver, ln_cell);
        plain.evidence = (plain.evidence - LEVEL_COST).max(self.evidence(noiseless, ln_cell));
        if self.form == Form::Dual {
            return Ok([Some(plain), None, None]);
        }
        self.shape_as_rows();
        let share = self.system().likeliest(noiseless)?.level;
        let mut shaped = |noise, share: f64, ln_prior: f64| {
            let weighted = self.system().solve(share)?;
            let fit = self.describe(noise, weighted, ln_cell);
            Ok(Some(Fit { evidence: fit.evidence - LEVEL_COST + ln_prior, ..fit }))
        };
        // A solver's leftover lies between the two shapes, and the plain one then estimates better.
        let reluctance = 1.0 + 0.15 * solver.solution.spare as f64;
        let curved = shaped(Noise::Curved, share.min(OTHER_ROWS_SHARE), -reluctance)?;
        Ok([Some(plain), curved, shaped(Noise::OtherRows, share.max(OTHER_ROWS_SHARE), 0.0)?])
    }

    /// The log volume, in the equations' units, of the parameters that round to the stored ones.
    fn ln_cell(&mut self, solver_level: f64) -> Result<f64> {
        let (size, noise) = (self.size(), Real::sqrt(solver_level));
        let least_curvature = (noise + self.strength[0]) / self.reach();
        // Along a direction with no curvature the weights still stay within their own size.
        let diagonal = |state: &Self, index| state.own_curvature(index) + state.ridge(index) + least_curvature;
        let mut ln_volume = 0.0;
        for index in 0..size {
            self.scales[index] = self.counted[index] / Real::sqrt(diagonal(self, index).max(1e-280));
            if self.counted[index] == 0.0 {
                continue;
            }
            let stiffness = diagonal(self, index);
            if self.is_sparse_zero(index) {
                // Any gradient short of this one would have given the same zero.
                ln_volume += Real::ln(self.problem.steps[index] * stiffness + noise);
            } else {
                ln_volume += Real::ln(self.problem.steps[index] * stiffness);
            }
            ln_volume -= 0.5 * Real::ln(core::f64::consts::TAU);
        }
        for (index, row) in self.hessian.chunks_exact_mut(size).enumerate() {
            for (column, entry) in row.iter_mut().enumerate() {
                *entry = self.curvature[index * size + column] * self.scales[index] * self.scales[column];
            }
            row[index] = 1.0;
        }
        // Squaring lets one factorisation serve the dual form, whose Jacobian is not symmetric.
        let (matrix, power) = if self.form == Form::Dual {
            let scaled = Matrix::new(self.hessian, size);
            self.algebra.dot_rows(self.lower, scaled, scaled);
            self.hessian.copy_from_slice(self.lower);
            (&*self.hessian, 0.5)
        } else {
            (&*self.hessian, 1.0)
        };
        let factored = Factored::new(self.algebra, |row, column| matrix[row * size + column], self.lower, self.scales)?;
        Ok(ln_volume + power * factored.ln_determinant() + self.ln_zeros_hold(noise))
    }

    /// The log probability that noise of this size left the L1 term's zeros at zero.
    fn ln_zeros_hold(&self, noise: f64) -> f64 {
        let zeros = (0..self.size()).filter(|&index| self.is_sparse_zero(index) && self.counted[index] == 0.0);
        let window = |index| 2.0 * self.threshold(index) + self.own_curvature(index) * self.problem.steps[index];
        zeros
            .filter(|&index| self.own_curvature(index) > 0.0)
            .map(|index| ln_share(window(index) / (2.5 * noise)))
            .sum()
    }

    /// The likelihood, with `λ` integrated out under a prior that is flat in `ln λ` and in `λ1 / (λ1 + λ2)`.
    fn evidence(&self, weighted: Weighted, ln_cell: f64) -> f64 {
        let (value, [[first, cross], [_, second]]) = (weighted.solution.value, weighted.solution.inverse);
        let deviations = [first, second].map(Real::sqrt);
        let positive =
            (0..2).filter(|&term| deviations[term] > 0.0).map(|term| ln_normal_tail(value[term] / deviations[term]));
        let mut ln_prior: f64 = positive.sum();
        let mut total_deviation = deviations[0] + deviations[1];
        let total = (value[0].max(0.0) + value[1].max(0.0)).max(f64::MIN_POSITIVE);
        if self.problem.penalty == Penalty::ElasticNet {
            let share = value[0].max(0.0) / total;
            let across =
                (1.0 - share) * (1.0 - share) * first - 2.0 * share * (1.0 - share) * cross + share * share * second;
            let across = Real::sqrt(across.max(f64::MIN_POSITIVE));
            ln_prior += ln_share(2.5 * across / total);
            total_deviation = Real::sqrt((first * second - cross * cross).max(f64::MIN_POSITIVE)) / across;
        }
        ln_prior += ln_share(2.5 * total_deviation / (LN_STRENGTH_RANGE * total.max(total_deviation)));
        ln_cell - 0.5 * weighted.deviance + ln_prior
    }

    /// Turns the system as last solved into a fit.
    fn describe(&mut self, noise: Noise, weighted: Weighted, ln_cell: f64) -> Fit {
        let (size, solution) = (self.size(), weighted.solution);
        let mut shaped = [[0.0; 2]; 2];
        for (term, row) in shaped.iter_mut().enumerate() {
            let pulled = Matrix::new(&self.solved[term * size..][..size], size);
            self.algebra.dot_rows(self.scales, Matrix::new(self.shape, size), pulled);
            *row = [0, 1].map(|other| weighted.level * dot(self.scales, &self.solved[other * size..][..size]));
        }
        let from_noise = product(solution.inverse, product(shaped, solution.inverse));
        let trace = |matrix: [[f64; 2]; 2]| matrix[0][0] + matrix[1][1];
        let size_squared = dot(&solution.value, &solution.value);
        // A solver can stop far along a flat valley and leave little to see: allow 30 deviations, up to 1%.
        let valley = (1e-4 * size_squared / trace(from_noise)).min(900.0);
        let (inflation, row_share) = match noise {
            Noise::Solver => (leftover_inflation(solution.spare).max(valley), 0.0),
            Noise::Curved => (leftover_inflation(solution.spare).max(valley), weighted.level),
            Noise::OtherRows => (0.0, weighted.level),
        };
        // Other rows scale the whole gradient, and a scaler stored in f32 scales it a little.
        let relative = 2.0 * row_share + 1e-6;
        // Where the rows are separated, the weights follow ln λ, and an expansion at λ near zero bounds nothing.
        let squared_slopes = self.dispersion * self.own_curvature(size - 1);
        let near_zero = size_squared < 9.0 * trace(solution.inverse) || solution.value[0] + solution.value[1] <= 0.0;
        let explains_nothing = size_squared * self.reach() * self.reach() < 1e-18 * dot(self.gradient, self.gradient);
        let unbounded =
            self.saturates && (explains_nothing || squared_slopes < 1e-12 || (near_zero && squared_slopes < 1.0));
        let spread = [0, 1].map(|row| {
            [0, 1].map(|column| {
                let scaling = relative * relative * solution.value[row] * solution.value[column];
                let floor =
                    if unbounded && row == column && self.problem.penalty.terms()[row] { UNBOUNDED } else { 0.0 };
                floor + 9.0 * solution.inverse[row][column] + inflation * from_noise[row][column] + scaling
            })
        });
        Fit {
            noise,
            estimate: Estimate { value: solution.value, spread },
            evidence: self.evidence(weighted, ln_cell),
            settled: true,
            noise_share: if unbounded { 1.0 } else { trace(from_noise) / trace(solution.inverse) },
        }
    }
}

fn product(left: [[f64; 2]; 2], right: [[f64; 2]; 2]) -> [[f64; 2]; 2] {
    left.map(|row| [0, 1].map(|column| row[0] * right[0][column] + row[1] * right[1][column]))
}

/// The logarithm of a probability that its formula may put above one.
fn ln_share(share: f64) -> f64 {
    if share < 1.0 { Real::ln(share.max(f64::MIN_POSITIVE)) } else { 0.0 }
}

/// The log probability that a normal variable `deviations` above zero is positive.
fn ln_normal_tail(deviations: f64) -> f64 {
    if deviations < -30.0 {
        return -0.5 * deviations * deviations;
    }
    Real::ln(0.5 * libm::erfc(-deviations * core::f64::consts::FRAC_1_SQRT_2))
}
