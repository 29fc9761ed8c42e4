use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::matmul::matmul;
use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::linalg::triangular_solve::solve_lower_triangular_in_place;
use faer::traits::RealField;
use faer::{Accum, MatMut, MatRef, Par};
use rayon::prelude::*;
use weightspill_core::algebra::Algebra;
use weightspill_core::{Error, Matrix, Real, Result};
use weightspill_model::vectorised;

/// The core's algebra on `faer`, which picks vector instructions at run time.
///
/// No result depends on the number of threads.
#[derive(Clone, Copy, Debug)]
pub struct Faer;

pub(crate) fn view<T>(matrix: Matrix<'_, T>) -> MatRef<'_, T> {
    let (values, stride) = matrix.layout();
    MatRef::from_column_major_slice_with_stride(values, matrix.columns(), matrix.rows(), stride).transpose()
}

fn view_mut<T>(values: &mut [T], rows: usize, columns: usize, stride: usize) -> MatMut<'_, T> {
    MatMut::from_column_major_slice_with_stride_mut(values, columns, rows, stride).transpose_mut()
}

impl<T: Real + RealField> Algebra<T> for Faer {
    fn dot_rows(self, out: &mut [T], left: Matrix<T>, right: Matrix<T>) {
        let out = view_mut(out, left.rows(), right.rows(), right.rows());
        matmul(out, Accum::Replace, view(left), view(right).transpose(), T::one(), Par::Seq);
    }

    fn multiply(self, out: &mut [T], left: Matrix<T>, right: Matrix<T>) {
        let out = view_mut(out, left.rows(), right.columns(), right.columns());
        matmul(out, Accum::Replace, view(left), view(right), T::one(), Par::Seq);
    }

    fn add_outer(self, out: &mut [T], stride: usize, left: Matrix<T>, right: Matrix<T>) {
        let out = view_mut(out, left.columns(), right.columns(), stride);
        matmul(out, Accum::Add, view(left).transpose(), view(right), T::one(), Par::Seq);
    }

    fn add_symmetric(self, out: &mut [T], left: Matrix<T>, right: Matrix<T>) {
        let (size, whole) = (right.columns(), BlockStructure::Rectangular);
        let (out, lower) = (view_mut(out, size, size, size), BlockStructure::TriangularLower);
        triangular::matmul(
            out,
            lower,
            Accum::Add,
            view(left).transpose(),
            whole,
            view(right),
            whole,
            T::one(),
            Par::Seq,
        );
    }

    fn cholesky(self, matrix: &mut [T], size: usize) -> Result<()> {
        // faer factors columns several times faster than rows, which pays for mirroring the triangle twice.
        let mut columns = MatMut::from_column_major_slice_mut(matrix, size, size);
        mirror(columns.as_mut().transpose_mut());
        factor_columns(columns.as_mut())?;
        mirror(columns);
        Ok(())
    }

    fn solve_lower_rows(self, factor: Matrix<T>, rows: &mut [T]) {
        let size = factor.columns();
        let count = rows.len() / size;
        solve_lower_triangular_in_place(view(factor), view_mut(rows, count, size, size).transpose_mut(), Par::Seq);
    }

    fn exponentiate(self, factor: T, values: &mut [T]) {
        vectorised(
            #[inline(always)]
            || {
                for value in &mut *values {
                    *value = T::of(exp((factor * *value).widen()));
                }
            },
        );
    }
}

/// `exp` with no branch or table, so that a loop over it runs on vectors. It is within 2 units in the last place from
/// -708 to 709, and zero or infinite beyond.
#[inline(always)]
fn exp(x: f64) -> f64 {
    /// Adding this leaves a small number rounded in the float's lowest bits.
    const ROUNDER: f64 = 6_755_399_441_055_744.0;
    /// `ln 2` in two parts, the first short enough that its product with a power is exact.
    const LN_2: [f64; 2] = [0.693_147_180_369_123_8, 1.908_214_929_270_587_7e-10];
    let rounded = x * std::f64::consts::LOG2_E + ROUNDER;
    let rest = (x - (rounded - ROUNDER) * LN_2[0]) - (rounded - ROUNDER) * LN_2[1];
    let (square, term) =
        (rest * rest, |factorial: f64, next: f64| factorial.recip() + rest * (factorial * next).recip());
    let fourth = square * square;
    let low = term(2.0, 3.0) + square * term(24.0, 5.0);
    let middle = term(720.0, 7.0) + square * term(40_320.0, 9.0);
    let high = term(3_628_800.0, 11.0) + square * term(479_001_600.0, 13.0);
    let series = 1.0 + (rest + square * (low + fourth * (middle + fourth * high)));
    let value = series * f64::from_bits(rounded.to_bits().wrapping_add(1023) << 52);
    let value = if x < -708.0 { 0.0 } else { value };
    if x > 709.0 { f64::INFINITY } else { value }
}

/// The upper triangle of the inner products of some rows.
pub(crate) fn gram(out: &mut [f64], rows: MatRef<'_, f64>) {
    let (size, whole) = (rows.nrows(), BlockStructure::Rectangular);
    let (out, lower) = (MatMut::from_column_major_slice_mut(out, size, size), BlockStructure::TriangularLower);
    triangular::matmul(out, lower, Accum::Replace, rows, whole, rows.transpose(), whole, 1.0, Par::Seq);
}

/// Replaces a lower triangle with its Cholesky factor. Threads share a large one by panels, whose width is fixed.
pub(crate) fn factor_columns<T: RealField + Real>(mut rest: MatMut<'_, T>) -> Result<()> {
    const PANEL: usize = 128;
    let (whole, lower, less) = (BlockStructure::Rectangular, BlockStructure::TriangularLower, -T::one());
    while rest.nrows() > 4 * PANEL {
        let (mut corner, _, mut below, mut later) = rest.split_at_mut(PANEL, PANEL);
        factor_whole(corner.as_mut())?;
        let parts: Vec<_> = chunks(below.as_mut().transpose_mut(), PANEL).collect();
        parts.into_par_iter().for_each(|part| solve_lower_triangular_in_place(corner.as_ref(), part, Par::Seq));
        let (below, panels): (_, Vec<_>) = (below.as_ref(), chunks(later.as_mut(), PANEL).collect());
        panels.into_par_iter().enumerate().with_max_len(1).for_each(|(index, panel)| {
            let (first, width) = (index * PANEL, panel.ncols());
            let ((top, under), (own, others)) = (
                panel.split_at_row_mut(first).1.split_at_row_mut(width),
                below.split_at_row(first).1.split_at_row(width),
            );
            triangular::matmul(top, lower, Accum::Add, own, whole, own.transpose(), whole, less, Par::Seq);
            matmul(under, Accum::Add, others, own.transpose(), less, Par::Seq);
        });
        rest = later;
    }
    factor_whole(rest)
}

/// So many columns at a time.
fn chunks<T>(matrix: MatMut<'_, T>, width: usize) -> impl Iterator<Item = MatMut<'_, T>> {
    let mut rest = Some(matrix);
    std::iter::from_fn(move || {
        let own = rest.take().filter(|own| own.ncols() > 0)?;
        let count = width.min(own.ncols());
        let (first, later) = own.split_at_col_mut(count);
        rest = Some(later);
        Some(first)
    })
}

fn factor_whole<T: RealField>(columns: MatMut<'_, T>) -> Result<()> {
    let mut memory = MemBuffer::new(cholesky_in_place_scratch::<T>(columns.nrows(), Par::Seq, Default::default()));
    let stack = MemStack::new(&mut memory);
    cholesky_in_place(columns, Default::default(), Par::Seq, stack, Default::default())
        .map(drop)
        .or(Err(Error::Singular))
}

/// Copies the lower triangle onto the upper, by halves so that it stays in cache.
pub(crate) fn mirror<T: RealField>(matrix: MatMut<'_, T>) {
    let size = matrix.nrows();
    if size > 1 {
        let (top, mut right, left, bottom) = matrix.split_at_mut(size / 2, size / 2);
        for start in (0..left.nrows()).step_by(16) {
            let count = 16.min(left.nrows() - start);
            right.as_mut().subcols_mut(start, count).copy_from(left.as_ref().subrows(start, count).transpose());
        }
        mirror(top);
        mirror(bottom);
    }
}
