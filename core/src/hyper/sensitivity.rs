//! How far the closed form moves when the weights are not quite the optimum (the paper's Theorem 2).
//!
//! The gradients are derived from `λ = -a'b / a'a` afresh. The paper's appendix F drops terms that matter.

use super::closed_form::has_equation;
use super::{Penalty, Role, closed_form};
use crate::algebra::add_scaled;
use crate::error::require_shape;
use crate::{Matrix, Real, Result};

/// Writes the gradient of [`closed_form`]'s estimate in the parameters, for a penalty with one term.
///
/// The first four arguments are those of [`closed_form`]; `jacobian` is the derivative of `gradient`.
pub fn gradient<T: Real>(
    penalty: Penalty,
    roles: &[Role],
    penalised: &[T],
    gradient: &[T],
    jacobian: Matrix<T>,
    out: &mut [T],
) -> Result<()> {
    let sizes = [roles.len(), jacobian.rows(), jacobian.columns(), out.len()];
    require_shape(penalty != Penalty::ElasticNet && sizes == [penalised.len(); 4])?;
    let term = usize::from(penalty == Penalty::L2);
    let solution = closed_form(penalty, roles.iter().copied(), penalised, gradient)?;
    let (strength, gain) = (solution.value[term], -solution.inverse[term][term]);
    out.fill(T::zero());
    for (index, (&role, &value)) in roles.iter().zip(penalised).enumerate() {
        if !has_equation(penalty, role, value) {
            continue;
        }
        let slope = role.penalty_slopes(value)[term];
        add_scaled(out, gain * slope, jacobian.row(index));
        if penalty == Penalty::L2 {
            let curvature = role.penalty_slopes(T::one())[term];
            out[index] += gain * curvature * (gradient[index] + (strength + strength) * slope);
        }
    }
    Ok(())
}

/// The most that rounding each parameter by half its step moves the estimate, to first order.
pub fn error_bound<T: Real>(gradient: &[T], steps: &[T]) -> T {
    gradient.iter().zip(steps).fold(T::zero(), |sum, (&slope, &step)| sum + slope.abs() * step) * T::of(0.5)
}
