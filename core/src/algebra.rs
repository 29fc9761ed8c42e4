//! Matrix products and factorisations, behind a trait so that a host can supply faster ones.

use nalgebra::DVectorView;

use crate::{Error, Matrix, Real, Result};

/// The dense operations that the estimators spend their time in. Outputs are row-major and contiguous.
///
/// The provided methods are portable: they give the same bits on every target.
pub trait Algebra<T: Real>: Copy + Sync {
    /// `out = left · right'`
    fn dot_rows(self, out: &mut [T], left: Matrix<T>, right: Matrix<T>) {
        for (out, left) in out.chunks_exact_mut(right.rows()).zip(left.each_row()) {
            for (out, right) in out.iter_mut().zip(right.each_row()) {
                *out = dot(left, right);
            }
        }
    }

    /// `out = left · right`
    fn multiply(self, out: &mut [T], left: Matrix<T>, right: Matrix<T>) {
        for (out, left) in out.chunks_exact_mut(right.columns()).zip(left.each_row()) {
            out.fill(T::zero());
            for (&factor, right) in left.iter().zip(right.each_row()) {
                add_scaled(out, factor, right);
            }
        }
    }

    /// `out += left' · right`, where the rows of `out` are `stride` apart.
    fn add_outer(self, out: &mut [T], stride: usize, left: Matrix<T>, right: Matrix<T>) {
        for (left, right) in left.each_row().zip(right.each_row()) {
            for (out, &factor) in out.chunks_mut(stride).zip(left) {
                add_scaled(&mut out[..right.len()], factor, right);
            }
        }
    }

    /// [`Self::add_outer`] for a product known to be symmetric. Only the lower triangle need be written.
    fn add_symmetric(self, out: &mut [T], left: Matrix<T>, right: Matrix<T>) {
        for (left, right) in left.each_row().zip(right.each_row()) {
            for (index, (out, &factor)) in out.chunks_mut(right.len()).zip(left).enumerate() {
                add_scaled(&mut out[..=index], factor, &right[..=index]);
            }
        }
    }

    /// Replaces the lower triangle of a symmetric matrix with its Cholesky factor.
    fn cholesky(self, matrix: &mut [T], size: usize) -> Result<()> {
        for index in 0..size {
            let (above, rest) = matrix.split_at_mut(index * size);
            let (left, diagonal) = rest.split_at_mut(index);
            solve_lower(Matrix::new(above, size), left);
            let pivot = diagonal[0] - dot(left, left);
            if pivot.is_nan() || pivot <= T::zero() {
                return Err(Error::Singular);
            }
            diagonal[0] = pivot.sqrt();
        }
        Ok(())
    }

    /// Replaces each row `b` of `rows` with the `x` for which `factor · x = b`.
    fn solve_lower_rows(self, factor: Matrix<T>, rows: &mut [T]) {
        for row in rows.chunks_exact_mut(factor.columns()) {
            solve_lower(factor, row);
        }
    }

    /// Replaces each value `x` with `exp(factor · x)`.
    #[inline]
    fn exponentiate(self, factor: T, values: &mut [T]) {
        values.iter_mut().for_each(|value| *value = (factor * *value).exp());
    }
}

/// The provided methods of [`Algebra`], as a chip runs them.
#[derive(Clone, Copy, Debug)]
pub struct Portable;

impl<T: Real> Algebra<T> for Portable {}

/// The inner product of two slices of one length.
#[inline]
pub fn dot<T: Real>(left: &[T], right: &[T]) -> T {
    DVectorView::from_slice(left, left.len()).dot(&DVectorView::from_slice(right, right.len()))
}

/// `out += factor · values`
#[inline]
pub fn add_scaled<T: Real>(out: &mut [T], factor: T, values: &[T]) {
    assert_eq!(out.len(), values.len());
    // In blocks, since a chip's build is for size and unrolls no loop itself.
    let ((out_blocks, out_rest), (blocks, rest)) = (out.as_chunks_mut::<4>(), values.as_chunks::<4>());
    for (out, values) in out_blocks.iter_mut().zip(blocks) {
        let add = |lane: usize| out[lane] + factor * values[lane];
        *out = [add(0), add(1), add(2), add(3)];
    }
    out_rest.iter_mut().zip(rest).for_each(|(out, &value)| *out += factor * value);
}

/// `values *= factor`
#[inline]
pub fn scale<T: Real>(values: &mut [T], factor: T) {
    values.iter_mut().for_each(|value| *value *= factor);
}

/// Moves `values` this share of the way to `other`.
#[inline]
pub fn blend<T: Real>(values: &mut [T], share: T, other: &[T]) {
    values.iter_mut().zip(other).for_each(|(value, &other)| *value += share * (other - *value));
}

/// The length of a vector.
#[inline]
pub fn norm<T: Real>(values: &[T]) -> T {
    dot(values, values).sqrt()
}

/// The length of a difference.
pub fn distance<T: Real>(left: &[T], right: &[T]) -> T {
    fold_lanes(left, right, |sum, left, right| sum + (left - right) * (left - right), |sum, lane| sum + lane).sqrt()
}

/// The largest absolute value; zero if there are none.
pub fn largest_size<T: Real>(values: &[T]) -> T {
    let larger = |largest: T, value: T| if value.abs() > largest { value.abs() } else { largest };
    fold_lanes(values, values, |largest, value, _| larger(largest, value), larger)
}

/// A fold from zero in independent lanes, which the compiler turns into vector instructions.
#[inline]
fn fold_lanes<T: Real>(left: &[T], right: &[T], step: impl Fn(T, T, T) -> T, join: impl Fn(T, T) -> T) -> T {
    let mut lanes = [T::zero(); 8];
    let ((left_blocks, left_rest), (right_blocks, right_rest)) = (left.as_chunks::<8>(), right.as_chunks::<8>());
    for (left, right) in left_blocks.iter().zip(right_blocks) {
        lanes = core::array::from_fn(|lane| step(lanes[lane], left[lane], right[lane]));
    }
    let joined = lanes.into_iter().fold(T::zero(), join);
    left_rest.iter().zip(right_rest).fold(joined, |total, (&left, &right)| step(total, left, right))
}

/// The place of the first largest value.
pub fn first_largest<T: Real>(values: &[T]) -> usize {
    (0..values.len()).reduce(|best, next| if values[next] > values[best] { next } else { best }).unwrap_or(0)
}

/// The class that a row of scores stands for. A single score stands for the second class above `middle`.
pub fn class_of<T: Real>(row: &[T], middle: T) -> usize {
    if let [only] = row { usize::from(*only > middle) } else { first_largest(row) }
}

/// Solves `factor · x = values` in place, for a lower triangle.
pub fn solve_lower<T: Real>(factor: Matrix<T>, values: &mut [T]) {
    for index in 0..values.len() {
        let row = factor.row(index);
        values[index] = (values[index] - dot(&row[..index], &values[..index])) / row[index];
    }
}

/// Solves `factor' · x = values` in place, for a lower triangle.
pub fn solve_upper<T: Real>(factor: Matrix<T>, values: &mut [T]) {
    for index in (0..values.len()).rev() {
        let row = factor.row(index);
        values[index] /= row[index];
        let solved = values[index];
        add_scaled(&mut values[..index], -solved, &row[..index]);
    }
}

/// A symmetric positive semi-definite matrix, factored after scaling to a unit diagonal.
pub(crate) struct Factored<'a> {
    lower: Matrix<'a, f64>,
    scales: &'a [f64],
}

impl<'a> Factored<'a> {
    /// Factors the matrix whose lower triangle is `entry`. It has as many rows as `scales` has room for.
    pub(crate) fn new(
        algebra: impl Algebra<f64>,
        entry: impl Fn(usize, usize) -> f64,
        lower: &'a mut [f64],
        scales: &'a mut [f64],
    ) -> Result<Self> {
        let size = scales.len();
        let lower = &mut lower[..size * size];
        for (index, scale) in scales.iter_mut().enumerate() {
            *scale = 1.0 / Real::sqrt(entry(index, index) + 1e-280);
        }
        // Collinear features make these matrices singular; the smallest ridge that factors costs least.
        for ridge in [1e-13, 1e-10, 1e-7] {
            for (row, values) in lower.chunks_exact_mut(size.max(1)).enumerate() {
                for (column, (value, scale)) in values[..row].iter_mut().zip(&*scales).enumerate() {
                    *value = entry(row, column) * scales[row] * scale;
                }
                values[row] = 1.0 + ridge;
            }
            if algebra.cholesky(lower, size).is_ok() {
                return Ok(Self { lower: Matrix::new(lower, size), scales });
            }
        }
        Err(Error::Singular)
    }

    /// What is left of a diagonal entry once the rows before it are accounted for.
    pub(crate) fn pivot(&self, index: usize) -> f64 {
        let root = self.lower.row(index)[index] / self.scales[index];
        root * root
    }

    pub(crate) fn ln_determinant(&self) -> f64 {
        (0..self.scales.len()).map(|index| Real::ln(self.pivot(index))).sum()
    }

    /// The first half of a solve: rows with this covariance come out uncorrelated.
    pub(crate) fn whiten(&self, algebra: impl Algebra<f64>, rows: &mut [f64]) {
        for row in rows.chunks_exact_mut(self.scales.len()) {
            self.scale(row);
        }
        algebra.solve_lower_rows(self.lower, rows);
    }

    /// The second half of a solve, for one whitened row.
    pub(crate) fn finish_solve(&self, row: &mut [f64]) {
        solve_upper(self.lower, row);
        self.scale(row);
    }

    fn scale(&self, row: &mut [f64]) {
        row.iter_mut().zip(self.scales).for_each(|(value, scale)| *value *= scale);
    }
}
