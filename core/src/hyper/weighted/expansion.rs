//! One round's equations, and the covariance of their noise.

use super::Problem;
use super::noise::NoisySystem;
use crate::algebra::{Algebra, Factored, add_scaled, dot};
use crate::hyper::closed_form::has_equation;
use crate::hyper::{Form, Penalty, Role};
use crate::{Matrix, Real, Result};

/// The loss expanded at `centre`, and the equations built from that. Matrices are square, one row a parameter.
pub(super) struct Expansion<'a, A> {
    pub algebra: A,
    pub problem: Problem<'a>,
    pub form: Form,
    /// Whether the loss vanishes on rows that are far on the right side.
    pub saturates: bool,
    pub strength: [f64; 2],
    pub dispersion: f64,
    pub centre: &'a mut [f64],
    pub gradient: &'a mut [f64],
    pub curvature: &'a mut [f64],
    /// One where the parameter gives an equation, else zero.
    pub counted: &'a mut [f64],
    /// The sign that each parameter had before rounding.
    pub signs: &'a mut [f64],
    /// The variance of each parameter's rounding error.
    pub variances: &'a mut [f64],
    /// The counted rows of the objective's Hessian, each column times its rounding error's deviation.
    pub hessian: &'a mut [f64],
    pub known: &'a mut [f64],
    pub shape: &'a mut [f64],
    pub columns: &'a mut [f64],
    pub lower: &'a mut [f64],
    pub scales: &'a mut [f64],
    pub solved: &'a mut [f64],
}

impl<A: Algebra<f64>> Expansion<'_, A> {
    pub fn size(&self) -> usize {
        self.centre.len()
    }

    pub fn own_curvature(&self, index: usize) -> f64 {
        self.curvature[index * (self.size() + 1)]
    }

    /// The L2 term's share of the Hessian's diagonal.
    pub fn ridge(&self, index: usize) -> f64 {
        self.strength[1] * self.problem.roles[index].penalty_slopes(1.0)[1]
    }

    /// The most gradient that the L1 term can hold at zero.
    pub fn threshold(&self, index: usize) -> f64 {
        self.strength[0] * self.problem.roles[index].penalty_slopes(1.0)[0]
    }

    pub fn is_sparse_zero(&self, index: usize) -> bool {
        let role = self.problem.roles[index];
        role != Role::Silent && !has_equation(self.problem.penalty, role, self.problem.stored[index])
    }

    /// Under L1 a stored zero is a true one, or a small weight that rounding hid; its gradient tells which.
    pub fn choose_equations(&mut self, first_round: bool) {
        for index in 0..self.size() {
            let (stored, step) = (self.problem.stored[index], self.problem.steps[index]);
            let unused_feature = stored == 0.0 && self.own_curvature(index) == 0.0 && self.gradient[index] == 0.0;
            let mut counted = !unused_feature && has_equation(self.problem.penalty, self.problem.roles[index], stored);
            self.signs[index] = stored.sign();
            self.variances[index] = step * step / 12.0;
            if self.is_sparse_zero(index) && !first_round {
                let pull = (self.own_curvature(index) + self.ridge(index)) * self.centre[index] - self.gradient[index];
                counted = !unused_feature && pull.abs() > self.threshold(index);
                self.signs[index] = pull.sign();
                if pull.abs() < 0.7 * self.threshold(index) {
                    self.variances[index] = 0.0;
                }
            }
            self.counted[index] = f64::from(u8::from(counted));
        }
    }

    /// Builds the equations and the covariance that is known in advance.
    pub fn assemble(&mut self, offsets: &mut [f64]) {
        let size = self.size();
        for (index, offset) in offsets.iter_mut().enumerate() {
            *offset = self.problem.stored[index] - self.centre[index];
            self.scales[index] = Real::sqrt(self.variances[index]);
        }
        for index in 0..size {
            let (counted, role, ridge) = (self.counted[index], self.problem.roles[index], self.ridge(index));
            let curvature = &self.curvature[index * size..][..size];
            self.columns[index] = counted * role.penalty_slopes(self.signs[index])[0];
            // Taking the stored weights here would put their rounding error on both sides, and bias λ2 down.
            self.columns[size + index] = counted * role.penalty_slopes(self.centre[index])[1];
            self.columns[2 * size + index] =
                counted * (self.gradient[index] + dot(curvature, offsets) + ridge * offsets[index]);
            let row = &mut self.hessian[index * size..][..size];
            for ((entry, curvature), deviation) in row.iter_mut().zip(curvature).zip(&*self.scales) {
                *entry = counted * curvature * deviation;
            }
            row[index] += counted * ridge * self.scales[index];
        }
        let hessian = Matrix::new(self.hessian, size);
        self.algebra.dot_rows(self.known, hessian, hessian);
        if self.problem.missing_share > 0.0 && self.form == Form::Primal {
            self.shape_as_rows();
            add_scaled(self.known, self.problem.missing_share, self.shape);
        }
        (0..size).for_each(|index| self.known[index * (size + 1)] += 1.0 - self.counted[index]);
    }

    /// The gradient's covariance over fresh draws of the rows.
    pub fn shape_as_rows(&mut self) {
        self.shape.iter_mut().zip(&*self.curvature).for_each(|(shape, curvature)| *shape = self.dispersion * curvature);
        self.clear_uncounted_shape();
    }

    /// The identity, less the directions along which the loss is flat where a solver never moves along them.
    pub fn shape_as_solver(&mut self) -> Result<()> {
        let size = self.size();
        self.shape.fill(0.0);
        if self.form == Form::Primal && self.problem.penalty != Penalty::ElasticNet {
            self.project_on_flat_directions()?;
            // Along these the penalty's gradient is zero at any strength, so they are kept from voting on it.
            let term = usize::from(self.problem.penalty == Penalty::L2);
            let (slopes, constants) = self.columns.split_at_mut(2 * size);
            let slopes = &mut slopes[term * size..][..size];
            self.algebra.dot_rows(self.scales, Matrix::new(self.shape, size), Matrix::new(slopes, size));
            add_scaled(slopes, -1.0, self.scales);
            if self.problem.penalty == Penalty::L2 {
                add_scaled(constants, self.strength[1], self.scales);
                self.allow_drift_with_intercepts();
            } else {
                // An L1 solver does move along them, and so slowly that it seldom arrives.
                add_scaled(self.known, self.strength[0] * self.strength[0], self.shape);
                self.shape.fill(0.0);
            }
        }
        self.shape.iter_mut().for_each(|entry| *entry = -*entry);
        self.shape.iter_mut().step_by(size + 1).for_each(|entry| *entry += 1.0 + 1e-9);
        self.clear_uncounted_shape();
        Ok(())
    }

    /// A flat direction that takes in a free intercept, as a one-hot group's does, is one that a solver drifts along.
    /// `shape` holds the projection on flat directions, and `scales` the penalty's gradient there.
    fn allow_drift_with_intercepts(&mut self) {
        let size = self.size();
        for index in (0..size).filter(|&index| self.problem.roles[index] == Role::Free) {
            let direction = &self.shape[index * size..][..size];
            if direction[index] > 1e-6 {
                let drift = self.strength[1] * self.scales[index] / direction[index];
                for (row, along) in self.known.chunks_exact_mut(size).zip(direction) {
                    add_scaled(row, drift * drift * along, direction);
                }
            }
        }
    }

    /// Fills `shape`, from zero, with `(ε (G + ε I)⁻¹)²` over the counted parameters, where `G` is the loss's Hessian.
    fn project_on_flat_directions(&mut self) -> Result<()> {
        let (size, curvature, counted) = (self.size(), &*self.curvature, &*self.counted);
        let penalty_curvature = self.strength[1] + self.strength[0] / self.reach();
        let largest = (0..size).map(|index| self.own_curvature(index)).fold(0.0, f64::max);
        let flat = (penalty_curvature * 1e-6).max(largest * 1e-14).max(1e-200);
        let entry = |row: usize, column: usize| {
            curvature[row * size + column] * counted[row] * counted[column] + if row == column { flat } else { 0.0 }
        };
        let factored = Factored::new(self.algebra, entry, self.lower, self.scales)?;
        if (0..size).all(|index| counted[index] == 0.0 || factored.pivot(index) > 1e5 * flat) {
            return Ok(());
        }
        self.shape
            .iter_mut()
            .step_by(size + 1)
            .zip(counted)
            .for_each(|(entry, counted)| *entry = counted * Real::sqrt(flat));
        factored.whiten(self.algebra, self.shape);
        let whitened = Matrix::new(self.shape, size);
        self.algebra.dot_rows(self.lower, whitened, whitened);
        let unsquared = Matrix::new(self.lower, size);
        self.algebra.dot_rows(self.shape, unsquared, unsquared);
        Ok(())
    }

    /// The largest parameter's size.
    pub fn reach(&self) -> f64 {
        self.problem.stored.iter().fold(f64::MIN_POSITIVE, |reach, value| reach.max(value.abs()))
    }

    fn clear_uncounted_shape(&mut self) {
        for (row, counted) in self.shape.chunks_exact_mut(self.counted.len()).zip(&*self.counted) {
            row.iter_mut().zip(&*self.counted).for_each(|(entry, other)| *entry *= counted * other);
        }
    }

    pub fn system(&mut self) -> NoisySystem<'_, A> {
        NoisySystem {
            algebra: self.algebra,
            terms: self.problem.penalty.terms(),
            columns: self.columns,
            counted: self.counted,
            known: self.known,
            shape: self.shape,
            lower: self.lower,
            scales: self.scales,
            solved: self.solved,
        }
    }

    /// Writes the moves that undo the likeliest rounding and their effect on the gradient, and returns about how
    /// far they shift a row's score.
    pub fn plan_moves(&self, moves: &mut [f64], pulls: &mut [f64]) -> f64 {
        let size = self.size();
        let weighted_residual = Matrix::new(&self.solved[2 * size..], size);
        self.algebra.multiply(moves, weighted_residual, Matrix::new(self.hessian, size));
        for (index, shift) in moves.iter_mut().enumerate() {
            // Twice the true limit: clipping one weight upsets the balance that the others have struck with it.
            let step = self.problem.steps[index];
            let error = (*shift * Real::sqrt(self.variances[index])).max(-step).min(step);
            *shift = self.problem.stored[index] - error - self.centre[index];
        }
        self.algebra.dot_rows(pulls, Matrix::new(self.curvature, size), Matrix::new(moves, size));
        // The last parameter is an intercept, whose curvature is the rows' total.
        Real::sqrt(dot(moves, pulls).abs() / self.own_curvature(size - 1).max(f64::MIN_POSITIVE))
    }
}
