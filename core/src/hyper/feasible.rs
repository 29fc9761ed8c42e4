//! The feasible set: every `λ` whose exact optimum rounds to the stored weights.
//!
//! Rounding errors are bounded, so this set shrinks as 1/d where least squares gains 1/√d. It assumes that training
//! converged exactly, so its middle is a good estimate and its ends are no interval.

use super::weighted::Problem;
use super::{Equations, Penalty, Role};
use crate::algebra::{Algebra, Factored, dot};
use crate::error::require_shape;
use crate::scratch::carve;
use crate::search::{boundary, minimise};
use crate::{Real, Result};

/// The values that [`range`] needs for this many parameters, on top of [`Equations::memory`].
pub const fn memory(parameters: usize) -> usize {
    2 * parameters * parameters + 6 * parameters
}

/// Half steps are stretched by this much, for the rounding of features and of arithmetic.
const SLACK: f64 = 1.01;
/// How often a loss that is not quadratic is expanded again at each of the three points sought.
const EXPANSIONS: usize = 3;

/// The set's ends, if it is not empty and lies strictly inside `within`.
///
/// The penalty has one term and the equations are primal. Only penalised parameters are held to their grid.
/// `start` is near the optimum, as from [`super::weighted::fit`].
pub fn range(
    algebra: impl Algebra<f64>,
    equations: &dyn Equations<f64>,
    problem: Problem,
    start: &[f64],
    within: (f64, f64),
    scratch: &mut [f64],
) -> Result<Option<(f64, f64)>> {
    let size = problem.stored.len();
    require_shape(problem.penalty != Penalty::ElasticNet && start.len() == size)?;
    require_shape(0.0 < within.0 && within.0 < within.1 && within.1.is_finite())?;
    let ([curvature, lower], scratch) = carve(scratch, [size * size; 2])?;
    let ([centre, gradient, optimum, signs, target, scales], scratch) = carve(scratch, [size; 6])?;
    optimum.copy_from_slice(start);
    let mut path = Path { algebra, problem, centre, gradient, curvature, optimum, signs, target, lower, scales };
    let within = (Real::ln(within.0), Real::ln(within.1));
    let tolerance = ((within.1 - within.0) * 1e-4).max(1e-12);
    let expansions = if equations.is_linear() { 1 } else { EXPANSIONS };

    let mut closest = (0.0, f64::INFINITY);
    for _ in 0..expansions {
        path.expand(equations, scratch)?;
        closest = minimise(|at| path.miss(at), within, tolerance)?;
    }
    let mut ends = [within.0, within.1];
    for end in &mut ends {
        let outside = *end;
        for expansion in 0..expansions {
            if expansion > 0 {
                path.expand(equations, scratch)?;
            }
            if path.miss(closest.0)? > 1.0 || path.miss(outside)? <= 1.0 {
                return Ok(None);
            }
            *end = boundary(|at| Ok(path.miss(at)? <= 1.0), closest.0, outside, tolerance)?;
        }
    }
    Ok(Some((Real::exp(ends[0]), Real::exp(ends[1]))))
}

/// The optimum as a function of `λ`, with the loss expanded to second order at `centre`.
struct Path<'a, A> {
    algebra: A,
    problem: Problem<'a>,
    centre: &'a mut [f64],
    /// The expanded loss's gradient at zero.
    gradient: &'a mut [f64],
    curvature: &'a mut [f64],
    optimum: &'a mut [f64],
    /// Under L1, the side of zero that each parameter is held to; zero pins it there.
    signs: &'a mut [f64],
    target: &'a mut [f64],
    lower: &'a mut [f64],
    scales: &'a mut [f64],
}

impl<A: Algebra<f64>> Path<'_, A> {
    /// Expands the loss at the optimum last found.
    fn expand(&mut self, equations: &dyn Equations<f64>, scratch: &mut [f64]) -> Result<()> {
        self.centre.copy_from_slice(self.optimum);
        equations.evaluate(self.centre, self.gradient, Some(self.curvature), scratch)?;
        let size = self.centre.len();
        for (index, row) in self.curvature.chunks_exact_mut(size).enumerate() {
            // Ties flat directions to the centre.
            row[index] *= 1.0 + 1e-10;
            self.gradient[index] -= dot(row, self.centre);
        }
        Ok(())
    }

    /// The optimum's greatest distance from the stored weights, in half steps.
    fn miss(&mut self, ln_strength: f64) -> Result<f64> {
        let strength = Real::exp(ln_strength);
        if self.problem.penalty == Penalty::L2 {
            self.solve_with_signs([0.0, strength])?;
            self.optimum.copy_from_slice(self.target);
        } else {
            self.solve_lasso(strength)?;
        }
        let penalised = (0..self.centre.len()).filter(|&index| self.is_penalised(index));
        let distance =
            |index: usize| (self.optimum[index] - self.problem.stored[index]).abs() / self.problem.steps[index];
        Ok(penalised.map(distance).fold(0.0, f64::max) * 2.0 / SLACK)
    }

    fn is_penalised(&self, index: usize) -> bool {
        matches!(self.problem.roles[index], Role::Penalised(_))
    }

    /// Writes to `target` the optimum among parameters with the present signs.
    fn solve_with_signs(&mut self, [l1, l2]: [f64; 2]) -> Result<()> {
        let (size, roles, signs, curvature) = (self.centre.len(), self.problem.roles, &*self.signs, &*self.curvature);
        let moves = |index: usize| match roles[index] {
            Role::Penalised(_) => l1 == 0.0 || signs[index] != 0.0,
            Role::Free => true,
            Role::Silent => false,
        };
        for index in 0..size {
            self.scales[index] = if moves(index) { 0.0 } else { self.optimum[index] };
        }
        for (index, target) in self.target.iter_mut().enumerate() {
            let pull = self.gradient[index] + dot(&curvature[index * size..][..size], self.scales);
            let penalty = l1 * roles[index].penalty_slopes(signs[index])[0];
            *target = if moves(index) { -pull - penalty } else { self.optimum[index] };
        }
        let entry = |row: usize, column: usize| match (moves(row) && moves(column), row == column) {
            (true, true) => curvature[row * size + column] + l2 * roles[row].penalty_slopes(1.0)[1],
            (true, false) => curvature[row * size + column],
            (false, diagonal) => f64::from(u8::from(diagonal)),
        };
        let factored = Factored::new(self.algebra, entry, self.lower, self.scales)?;
        factored.whiten(self.algebra, self.target);
        factored.finish_solve(self.target);
        Ok(())
    }

    /// An active-set method, from the optimum last found.
    fn solve_lasso(&mut self, strength: f64) -> Result<()> {
        let size = self.centre.len();
        self.signs.iter_mut().zip(&*self.optimum).for_each(|(sign, value)| *sign = value.sign());
        for _ in 0..4 * size {
            self.solve_with_signs([strength, 0.0])?;
            let crossing = (0..size)
                .filter(|&index| self.is_penalised(index) && self.target[index] * self.signs[index] < 0.0)
                .map(|index| (index, self.optimum[index] / (self.optimum[index] - self.target[index])))
                .min_by(|a, b| a.1.total_cmp(&b.1));
            let reach = crossing.map_or(1.0, |(_, reach)| reach);
            self.optimum.iter_mut().zip(&*self.target).for_each(|(value, target)| *value += reach * (target - *value));
            if let Some((index, _)) = crossing {
                (self.optimum[index], self.signs[index]) = (0.0, 0.0);
                continue;
            }
            let strongest = (0..size)
                .filter(|&index| self.is_penalised(index) && self.signs[index] == 0.0)
                .map(|index| {
                    let pull = self.gradient[index] + dot(&self.curvature[index * size..][..size], self.optimum);
                    (index, pull / self.problem.roles[index].penalty_slopes(1.0)[0])
                })
                .max_by(|a, b| a.1.abs().total_cmp(&b.1.abs()));
            match strongest {
                Some((index, pull)) if pull.abs() > strength * (1.0 + 1e-9) => self.signs[index] = -pull.sign(),
                _ => break,
            }
        }
        Ok(())
    }
}
