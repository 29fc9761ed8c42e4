use super::{LeastSquares, Penalty, Role, Solution};
use crate::error::require_shape;
use crate::{Real, Result};

/// The published estimate `λ = -(A'A)⁻¹A'b`, from a loss's `gradient` at the `penalised` values.
///
/// Those are the parameters, except under the paper's kernel L1 penalty, where they are the scores `Kα`.
/// Values that an L1 term has set to zero give no equation. The equations of free intercepts do not move the
/// estimate, but count in its residual.
pub fn closed_form<T: Real>(
    penalty: Penalty,
    roles: impl IntoIterator<Item = Role>,
    penalised: &[T],
    gradient: &[T],
) -> Result<Solution<T>> {
    require_shape(penalised.len() == gradient.len())?;
    let mut equations = LeastSquares::new(penalty.terms());
    for ((role, &value), &slope) in roles.into_iter().zip(penalised).zip(gradient) {
        if has_equation(penalty, role, value) {
            equations.add(role.penalty_slopes(value), slope);
        }
    }
    equations.solve()
}

pub(super) fn has_equation<T: Real>(penalty: Penalty, role: Role, value: T) -> bool {
    match role {
        Role::Penalised(_) => penalty == Penalty::L2 || value != T::zero(),
        Role::Free => true,
        Role::Silent => false,
    }
}
