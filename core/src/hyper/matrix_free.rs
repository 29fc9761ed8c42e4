//! Weighted least squares for rounded models too large for a matrix of one row a parameter.
//!
//! Rounding enters the equations as `Hδ`, so multiplying them by `H⁻¹` leaves noise of one size everywhere.
//! Conjugate gradients do that with a pass over the rows for each product, in O(d) memory.

use super::{Equations, LeastSquares, Penalty, Role, Solution, closed_form};
use crate::algebra::{add_scaled, dot};
use crate::error::require_shape;
use crate::scratch::carve;
use crate::{Real, Result};

/// The values that [`fit`] needs for this many parameters, on top of [`Equations::memory`] without a Jacobian.
pub const fn memory(parameters: usize) -> usize {
    8 * parameters
}

const MOST_ROUNDS: usize = 4;
const MOST_PRODUCTS: usize = 40;

/// Estimates an L2 penalty from primal equations. The solution's residual is in the parameters' units.
pub fn fit(
    equations: &dyn Equations<f64>,
    stored: &[f64],
    steps: &[f64],
    roles: &[Role],
    scratch: &mut [f64],
) -> Result<Solution<f64>> {
    let size = stored.len();
    require_shape([steps.len(), roles.len()] == [size; 2])?;
    let ([centre, gradient, slopes, errors], scratch) = carve(scratch, [size; 4])?;
    centre.copy_from_slice(stored);
    equations.evaluate(centre, gradient, None, scratch)?;
    let mut solution = closed_form(Penalty::L2, roles.iter().copied(), stored, gradient)?;
    for round in 1..=MOST_ROUNDS {
        let strength = solution.value[1].abs();
        for index in 0..size {
            slopes[index] = roles[index].penalty_slopes(centre[index])[1];
            errors[index] = gradient[index] + strength * slopes[index];
        }
        let hessian = Hessian { equations, centre, gradient, roles, strength };
        hessian.solve(slopes, scratch)?;
        hessian.solve(errors, scratch)?;
        let mut weighted = LeastSquares::new(Penalty::L2.terms());
        for index in 0..size {
            // The distance from the stored weight to the optimum at λ is this, plus λ times the slope.
            errors[index] += stored[index] - centre[index] - strength * slopes[index];
            if matches!(roles[index], Role::Penalised(_)) {
                weighted.add([0.0, slopes[index]], errors[index]);
            }
        }
        solution = weighted.solve()?;
        if round == MOST_ROUNDS || (round > 1 && (solution.value[1] - strength).abs() < 0.02 * strength) {
            break;
        }
        for index in 0..size {
            let error = errors[index] + solution.value[1] * slopes[index];
            centre[index] = stored[index] - error.max(-steps[index]).min(steps[index]);
        }
        equations.evaluate(centre, gradient, None, scratch)?;
    }
    Ok(solution)
}

/// The objective's Hessian at `centre`, known by differences of its gradient.
struct Hessian<'a> {
    equations: &'a dyn Equations<f64>,
    centre: &'a [f64],
    gradient: &'a [f64],
    roles: &'a [Role],
    strength: f64,
}

impl Hessian<'_> {
    /// Replaces `values` with about the inverse Hessian times them.
    fn solve(&self, values: &mut [f64], scratch: &mut [f64]) -> Result<()> {
        let ([residual, direction, product, nudged], scratch) = carve(scratch, [values.len(); 4])?;
        residual.copy_from_slice(values);
        self.silence(residual);
        direction.copy_from_slice(residual);
        values.fill(0.0);
        let mut remaining = dot(residual, residual);
        let enough = 1e-6 * remaining;
        for _ in 0..MOST_PRODUCTS {
            if remaining <= enough {
                break;
            }
            let nudge = 1e-7 * Real::sqrt(dot(self.centre, self.centre) / dot(direction, direction));
            nudged.copy_from_slice(self.centre);
            add_scaled(nudged, nudge, direction);
            self.equations.evaluate(nudged, product, None, scratch)?;
            for (index, product) in product.iter_mut().enumerate() {
                let ridge = self.strength * self.roles[index].penalty_slopes(direction[index])[1];
                *product = (*product - self.gradient[index]) / nudge + ridge;
            }
            self.silence(product);
            let curvature = dot(direction, product);
            if curvature <= 0.0 {
                break;
            }
            add_scaled(values, remaining / curvature, direction);
            add_scaled(residual, -remaining / curvature, product);
            let before = core::mem::replace(&mut remaining, dot(residual, residual));
            direction
                .iter_mut()
                .zip(&*residual)
                .for_each(|(along, residual)| *along = residual + remaining / before * *along);
        }
        Ok(())
    }

    fn silence(&self, values: &mut [f64]) {
        values
            .iter_mut()
            .zip(self.roles)
            .filter(|(_, role)| **role == Role::Silent)
            .for_each(|(value, _)| *value = 0.0);
    }
}
