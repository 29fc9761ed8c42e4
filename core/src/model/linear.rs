use crate::algebra::Algebra;
use crate::error::require_shape;
use crate::{Matrix, Real, Result};

/// An affine map. Its parameters are one row an output: the weights, then the intercept.
#[derive(Clone, Copy, Debug)]
pub struct Linear<'a, T> {
    parameters: Matrix<'a, T>,
}

impl<'a, T: Real> Linear<'a, T> {
    /// Reads `parameters` as rows of `inputs + 1` values.
    pub fn new(parameters: &'a [T], inputs: usize) -> Result<Self> {
        require_shape(inputs > 0 && !parameters.is_empty() && parameters.len().is_multiple_of(inputs + 1))?;
        Ok(Self { parameters: Matrix::new(parameters, inputs + 1) })
    }

    /// The number of features.
    pub fn inputs(&self) -> usize {
        self.parameters.columns() - 1
    }

    /// The number of scores.
    pub fn outputs(&self) -> usize {
        self.parameters.rows()
    }

    /// The weights, without the intercepts.
    pub fn weights(&self) -> Matrix<'a, T> {
        self.parameters.take_columns(0..self.inputs())
    }

    /// Writes one row of scores for each row of features.
    pub fn scores(&self, algebra: impl Algebra<T>, features: Matrix<T>, scores: &mut [T]) -> Result<()> {
        require_shape(features.columns() == self.inputs() && scores.len() == features.rows() * self.outputs())?;
        algebra.dot_rows(scores, features, self.weights());
        for row in scores.chunks_exact_mut(self.outputs()) {
            for (score, parameters) in row.iter_mut().zip(self.parameters.each_row()) {
                *score += parameters[self.inputs()];
            }
        }
        Ok(())
    }

    /// Writes each row's gradient in its features, from the derivatives in its scores.
    pub fn pull_back(&self, algebra: impl Algebra<T>, slopes: &[T], gradient: &mut [T]) {
        algebra.multiply(gradient, Matrix::new(slopes, self.outputs()), self.weights());
    }

    /// Adds to `gradient`, laid out as the parameters, what rows with these derivatives in the scores give.
    pub fn add_gradient(&self, algebra: impl Algebra<T>, features: Matrix<T>, slopes: &[T], gradient: &mut [T]) {
        let (slopes, width) = (Matrix::new(slopes, self.outputs()), self.inputs() + 1);
        algebra.add_outer(gradient, width, slopes, features);
        for row in slopes.each_row() {
            for (gradient, &slope) in gradient.chunks_exact_mut(width).zip(row) {
                gradient[width - 1] += slope;
            }
        }
    }
}
