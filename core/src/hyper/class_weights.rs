//! Tables for [`super::RowLoss::class_weights`].

use super::closed_form::has_equation;
use super::{LeastSquares, Penalty, Role, Solution};
use crate::error::require_shape;
use crate::{Real, Result};

/// How a class's weight enters a model with one score a class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reach {
    /// It weighs the class's rows in every score's loss.
    EveryScore,
    /// It weighs them in the class's own score alone, as in LIBLINEAR.
    OwnScore,
}

/// scikit-learn's `balanced` weight for a class of this total weight, among `classes` that total `all`.
pub fn balanced<T: Real>(own: T, all: T, classes: usize) -> T {
    if own > T::zero() { all / (own * T::of(classes as f64)) } else { T::one() }
}

/// Fills `table` from one weight a class.
pub fn spread<T: Real>(weights: &[T], reach: Reach, table: &mut [T]) -> Result<()> {
    require_shape(!weights.is_empty() && !table.is_empty() && table.len().is_multiple_of(weights.len()))?;
    let outputs = table.len() / weights.len();
    for (class, (row, &weight)) in table.chunks_exact_mut(outputs).zip(weights).enumerate() {
        for (output, entry) in row.iter_mut().enumerate() {
            let applies = reach == Reach::EveryScore || outputs == 1 || output == class;
            *entry = if applies { weight } else { T::one() };
        }
    }
    Ok(())
}

/// Class 1's weight over class 0's, from the gradient that each class's rows give under a one-term penalty.
///
/// The solution's first unknown is that ratio.
pub fn ratio<T: Real>(penalty: Penalty, roles: &[Role], stored: &[T], gradients: [&[T]; 2]) -> Result<Solution<T>> {
    require_shape([stored.len(), gradients[0].len(), gradients[1].len()] == [roles.len(); 3])?;
    let mut equations = LeastSquares::new([true; 2]);
    for (index, &role) in roles.iter().enumerate().filter(|&(index, &role)| has_equation(penalty, role, stored[index]))
    {
        let slope = role.penalty_slopes(stored[index])[usize::from(penalty == Penalty::L2)];
        equations.add([gradients[1][index], slope], gradients[0][index]);
    }
    equations.solve()
}
