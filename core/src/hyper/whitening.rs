//! Evening out the noise in one network layer's equations.
//!
//! Stochastic training and rounding both leave most gradient along the directions in which the layer's inputs are
//! large. Dividing by the inputs' second moments turns those down, so that the rest can be heard.

use crate::algebra::{Algebra, Factored, dot};
use crate::error::require_shape;
use crate::scratch::carve;
use crate::{Matrix, Real, Result};

/// The values that [`whiten`] needs for a layer with this many inputs, the intercept's among them.
pub const fn memory(width: usize) -> usize {
    width * width + width
}

/// Directions much weaker than those that the weights lie in hold only what initialisation left, and are not turned up.
const DAMPING: f64 = 0.3;

/// Transforms the penalty's gradient `slopes`, and any number of the loss's `gradients`, keeping the former's length.
///
/// Each has one row an output. `moments` is the mean of `x x'` over the layer's inputs.
pub fn whiten(
    algebra: impl Algebra<f64>,
    moments: Matrix<f64>,
    slopes: &mut [f64],
    gradients: &mut [f64],
    scratch: &mut [f64],
) -> Result<()> {
    let width = moments.columns();
    require_shape(
        width > 0
            && moments.rows() == width
            && slopes.len().is_multiple_of(width)
            && gradients.len().is_multiple_of(width),
    )?;
    let ([lower, scales], _) = carve(scratch, [width * width, width])?;
    let mut along_weights = 0.0;
    for row in slopes.chunks_exact(width) {
        algebra.dot_rows(scales, moments, Matrix::new(row, width));
        along_weights += dot(scales, row);
    }
    let size = dot(slopes, slopes);
    if size == 0.0 || along_weights <= 0.0 {
        return Ok(());
    }
    let entry = |row: usize, column: usize| {
        moments.row(row)[column] + if row == column { DAMPING * along_weights / size } else { 0.0 }
    };
    let factored = Factored::new(algebra, entry, lower, scales)?;
    factored.whiten(algebra, slopes);
    factored.whiten(algebra, gradients);
    let restore = Real::sqrt(size / dot(slopes, slopes));
    slopes.iter_mut().chain(gradients).for_each(|value| *value *= restore);
    Ok(())
}
