//! Weighted least squares: the estimate that allows for how the weights were stored and how training stopped.
//!
//! Storage moves the weights by `δ`, so `b + Aλ = Hδ + (gradient that training left)`, with `H` the objective's
//! Hessian. The first term's covariance is known from the grid. The second's level is fitted, once for each
//! [`Noise`]. Each round then undoes the likeliest `δ` and expands the loss there again.

use super::closed_form::has_equation;
use super::estimate::{UNBOUNDED, leftover_inflation};
use super::noise::{NoisySystem, Weighted};
use super::{Equations, Estimate, Form, Noise, Penalty, Role, closed_form};
use crate::algebra::{Algebra, Factored, add_scaled, dot};
use crate::error::require_shape;
use crate::scratch::carve;
use crate::{Matrix, Real, Result};

/// Stored parameters, and a guess at the penalty behind them.
#[derive(Clone, Copy, Debug)]
pub struct Problem<'a> {
    /// The parameters as the file has them.
    pub stored: &'a [f64],
    /// The spacing of the grid on which each was stored.
    pub steps: &'a [f64],
    /// What each contributes.
    pub roles: &'a [Role],
    /// The penalty.
    pub penalty: Penalty,
    /// `|1 - m/n|` where `m` rows stand for the `n` that trained the model; otherwise zero.
    pub missing_share: f64,
}

/// The answer under one account of the noise.
#[derive(Clone, Copy, Debug)]
pub struct Fit {
    /// The account.
    pub noise: Noise,
    /// The penalty's strength.
    pub estimate: Estimate,
    /// The log probability of the stored parameters, which is comparable between objectives.
    pub evidence: f64,
    /// The share of the estimate's variance that is due to this noise and not to rounding.
    pub noise_share: f64,
}

/// The values that [`fit`] needs for this many parameters, on top of [`Equations::memory`].
pub const fn memory(parameters: usize) -> usize {
    5 * parameters * parameters + 13 * parameters
}

/// Enough rounds for [`fit`] to settle wherever it will.
pub const ROUNDS: usize = 10;
/// The share of differing rows from which [`Noise::Curved`] becomes [`Noise::OtherRows`].
const OTHER_ROWS_SHARE: f64 = 0.1;
/// What fitting a noise level costs in log probability.
const LEVEL_COST: f64 = 2.0;
/// The width of the prior on `ln λ`: eight decades.
const LN_STRENGTH_RANGE: f64 = 18.0;

/// Fits the penalty's strength in at most `rounds` rounds, and writes the likeliest parameters before rounding to `centre`.
///
/// A kernel model's equations each belong to one row, so it gets [`Noise::Solver`] alone.
pub fn fit(
    algebra: impl Algebra<f64>,
    equations: &dyn Equations<f64>,
    problem: Problem,
    rounds: usize,
    centre: &mut [f64],
    scratch: &mut [f64],
) -> Result<[Option<Fit>; 3]> {
    let size = problem.stored.len();
    require_shape(size > 0 && [problem.steps.len(), problem.roles.len(), centre.len()] == [size; 3])?;
    let ([curvature, hessian, known, shape, lower], scratch) = carve(scratch, [size * size; 5])?;
    let ([columns, solved], scratch) = carve(scratch, [3 * size; 2])?;
    let ([gradient, counted, signs, variances, scales, moves, pulls], scratch) = carve(scratch, [size; 7])?;
    centre.copy_from_slice(problem.stored);
    let dispersion = equations.evaluate(centre, gradient, Some(curvature), scratch)?;
    let mut state = State {
        algebra,
        problem,
        form: equations.form(),
        saturates: !equations.is_linear(),
        strength: first_strength(problem, gradient)?,
        dispersion,
        centre,
        gradient,
        curvature,
        counted,
        signs,
        variances,
        hessian,
        known,
        shape,
        columns,
        lower,
        scales,
        solved,
    };
    for round in 0.. {
        state.choose_equations(round == 0);
        state.assemble(moves);
        state.shape_as_solver()?;
        let mut system = state.system();
        let noiseless = system.solve(0.0)?;
        let likeliest = system.likeliest(noiseless)?;
        system.solve(likeliest.level)?;
        let score_shift = state.plan_moves(moves, pulls);
        let strength = likeliest.solution.value;
        let drift = [0, 1].map(|term| (strength[term].abs() - state.strength[term]).abs());
        let slack =
            |term: usize| 0.01 * strength[term].abs() + 0.1 * Real::sqrt(likeliest.solution.inverse[term][term]);
        let settled = (0..2).all(|term| drift[term] <= slack(term));
        // Zeros are first held to their bound in the second round.
        let zeros_checked = round > 0 || problem.penalty == Penalty::L2;
        let second_order_matters = score_shift > 1e-5;
        if round + 1 >= rounds || (settled && zeros_checked && !second_order_matters) {
            // Rounding that could not be undone is not what the model of it describes.
            let unsettled = |mut fit: Fit| {
                for term in (0..2).filter(|_| !settled) {
                    fit.estimate.spread[term][term] += 9.0 * drift[term] * drift[term];
                    fit.noise_share = 1.0;
                }
                fit
            };
            return Ok(state.conclude(noiseless, likeliest)?.map(|fit| fit.map(unsettled)));
        }
        state.strength = strength.map(f64::abs);
        for index in 0..size {
            state.centre[index] += moves[index];
            state.gradient[index] += pulls[index];
        }
        // A linear gradient is already up to date, and its dispersion changes little after the first move.
        if second_order_matters && (state.saturates || round == 0) {
            let jacobian = (!equations.is_linear()).then_some(&mut *state.curvature);
            state.dispersion = equations.evaluate(state.centre, state.gradient, jacobian, scratch)?;
        }
    }
    unreachable!("the last round returns")
}

fn first_strength(problem: Problem, gradient: &[f64]) -> Result<[f64; 2]> {
    let plain = |penalty| closed_form(penalty, problem.roles.iter().copied(), problem.stored, gradient);
    // An elastic net with one distinct weight has no closed form, but still has a likelihood.
    let solution = plain(problem.penalty).or_else(|error| match problem.penalty {
        Penalty::ElasticNet => plain(Penalty::L1),
        _ => Err(error),
    });
    Ok(solution?.value.map(f64::abs))
}

/// The loss expanded at `centre`, and the equations built from that. Matrices are square, one row a parameter.
struct State<'a, A> {
    algebra: A,
    problem: Problem<'a>,
    form: Form,
    /// Whether the loss vanishes on rows that are far on the right side.
    saturates: bool,
    strength: [f64; 2],
    dispersion: f64,
    centre: &'a mut [f64],
    gradient: &'a mut [f64],
    curvature: &'a mut [f64],
    /// One where the parameter gives an equation, else zero.
    counted: &'a mut [f64],
    /// The sign that each parameter had before rounding.
    signs: &'a mut [f64],
    /// The variance of each parameter's rounding error.
    variances: &'a mut [f64],
    /// The counted rows of the objective's Hessian, each column times its rounding error's deviation.
    hessian: &'a mut [f64],
    known: &'a mut [f64],
    shape: &'a mut [f64],
    columns: &'a mut [f64],
    lower: &'a mut [f64],
    scales: &'a mut [f64],
    solved: &'a mut [f64],
}

impl<A: Algebra<f64>> State<'_, A> {
    fn size(&self) -> usize {
        self.centre.len()
    }

    fn own_curvature(&self, index: usize) -> f64 {
        self.curvature[index * (self.size() + 1)]
    }

    /// The L2 term's share of the Hessian's diagonal.
    fn ridge(&self, index: usize) -> f64 {
        self.strength[1] * self.problem.roles[index].penalty_slopes(1.0)[1]
    }

    /// The most gradient that the L1 term can hold at zero.
    fn threshold(&self, index: usize) -> f64 {
        self.strength[0] * self.problem.roles[index].penalty_slopes(1.0)[0]
    }

    fn is_sparse_zero(&self, index: usize) -> bool {
        let role = self.problem.roles[index];
        role != Role::Silent && !has_equation(self.problem.penalty, role, self.problem.stored[index])
    }

    /// Under L1 a stored zero is a true one, or a small weight that rounding hid; its gradient tells which.
    fn choose_equations(&mut self, first_round: bool) {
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
    fn assemble(&mut self, offsets: &mut [f64]) {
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
    fn shape_as_rows(&mut self) {
        self.shape.iter_mut().zip(&*self.curvature).for_each(|(shape, curvature)| *shape = self.dispersion * curvature);
        self.clear_uncounted_shape();
    }

    /// The identity, less the directions along which the loss is flat where a solver never moves along them.
    fn shape_as_solver(&mut self) -> Result<()> {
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
    fn reach(&self) -> f64 {
        self.problem.stored.iter().fold(f64::MIN_POSITIVE, |reach, value| reach.max(value.abs()))
    }

    fn clear_uncounted_shape(&mut self) {
        for (row, counted) in self.shape.chunks_exact_mut(self.counted.len()).zip(&*self.counted) {
            row.iter_mut().zip(&*self.counted).for_each(|(entry, other)| *entry *= counted * other);
        }
    }

    fn system(&mut self) -> NoisySystem<'_, A> {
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
    fn plan_moves(&self, moves: &mut [f64], pulls: &mut [f64]) -> f64 {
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

    /// The fits under each noise. The system was last solved at `solver`'s level.
    fn conclude(&mut self, noiseless: Weighted, solver: Weighted) -> Result<[Option<Fit>; 3]> {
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
            noise_share: if unbounded { 1.0 } else { trace(from_noise) / trace(solution.inverse) },
        }
    }
}

fn product(left: [[f64; 2]; 2], right: [[f64; 2]; 2]) -> [[f64; 2]; 2] {
    left.map(|row| [0, 1].map(|column| row[0] * right[0][column] + row[1] * right[1][column]))
}

/// The logarithm of a probability that its formula may put above one.
fn ln_share(share: f64) -> f64 {
    Real::ln(share.min(1.0).max(f64::MIN_POSITIVE))
}

/// The log probability that a normal variable `deviations` above zero is positive.
fn ln_normal_tail(deviations: f64) -> f64 {
    if deviations < -30.0 {
        return -0.5 * deviations * deviations;
    }
    Real::ln(0.5 * libm::erfc(-deviations * core::f64::consts::FRAC_1_SQRT_2))
}
