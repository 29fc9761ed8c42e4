//! Weighted least squares: the estimate that allows for how the weights were stored and how training stopped.
//!
//! Storage moves the weights by `δ`, so `b + Aλ = Hδ + (gradient that training left)`, with `H` the objective's
//! Hessian. The first term's covariance is known from the grid. The second's level is fitted, once for each
//! [`Noise`]. Each round then undoes the likeliest `δ` and expands the loss there again.

mod evidence;
mod expansion;
mod noise;

use super::{Equations, Estimate, Penalty, Role, closed_form};
use crate::algebra::Algebra;
use crate::error::require_shape;
use crate::scratch::carve;
use crate::{Real, Result};
use expansion::Expansion;
pub use noise::Noise;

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
    /// Whether the rounds came to rest. If not, the spread takes in the last one's move.
    pub settled: bool,
}

/// The values that [`fit`] needs for this many parameters, on top of [`Equations::memory`].
pub const fn memory(parameters: usize) -> usize {
    5 * parameters * parameters + 13 * parameters
}

/// How many accounts of the noise [`fit`] tries.
pub const FITS: usize = 3;

/// Enough rounds for [`fit`] to settle wherever it will.
pub const ROUNDS: usize = 10;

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
) -> Result<[Option<Fit>; FITS]> {
    let size = problem.stored.len();
    require_shape(size > 0 && [problem.steps.len(), problem.roles.len(), centre.len()] == [size; 3])?;
    let ([curvature, hessian, known, shape, lower], scratch) = carve(scratch, [size * size; 5])?;
    let ([columns, solved], scratch) = carve(scratch, [3 * size; 2])?;
    let ([gradient, counted, signs, variances, scales, moves, pulls], scratch) = carve(scratch, [size; 7])?;
    centre.copy_from_slice(problem.stored);
    let dispersion = equations.evaluate(centre, gradient, Some(curvature), scratch)?;
    let mut state = Expansion {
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
                    (fit.noise_share, fit.settled) = (1.0, false);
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
