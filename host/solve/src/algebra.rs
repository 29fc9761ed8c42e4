use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::matmul::matmul;
use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::linalg::triangular_solve::solve_lower_triangular_in_place;
use faer::{Accum, MatMut, MatRef, Par};
use weightspill_core::algebra::Algebra;
use weightspill_core::{Error, Matrix, Result};

/// The core's algebra on `faer`, which picks vector instructions at run time.
///
/// Each call keeps to one thread, so that results do not depend on how many there are.
#[derive(Clone, Copy, Debug)]
pub struct Faer;

fn view(matrix: Matrix<'_, f64>) -> MatRef<'_, f64> {
    let (values, stride) = matrix.layout();
    MatRef::from_column_major_slice_with_stride(values, matrix.columns(), matrix.rows(), stride).transpose()
}

fn view_mut(values: &mut [f64], rows: usize, columns: usize, stride: usize) -> MatMut<'_, f64> {
    MatMut::from_column_major_slice_with_stride_mut(values, columns, rows, stride).transpose_mut()
}

impl Algebra<f64> for Faer {
    fn dot_rows(self, out: &mut [f64], left: Matrix<f64>, right: Matrix<f64>) {
        let out = view_mut(out, left.rows(), right.rows(), right.rows());
        matmul(out, Accum::Replace, view(left), view(right).transpose(), 1.0, Par::Seq);
    }

    fn multiply(self, out: &mut [f64], left: Matrix<f64>, right: Matrix<f64>) {
        let out = view_mut(out, left.rows(), right.columns(), right.columns());
        matmul(out, Accum::Replace, view(left), view(right), 1.0, Par::Seq);
    }

    fn add_outer(self, out: &mut [f64], stride: usize, left: Matrix<f64>, right: Matrix<f64>) {
        let out = view_mut(out, left.columns(), right.columns(), stride);
        matmul(out, Accum::Add, view(left).transpose(), view(right), 1.0, Par::Seq);
    }

    fn add_symmetric(self, out: &mut [f64], left: Matrix<f64>, right: Matrix<f64>) {
        let (size, whole) = (right.columns(), BlockStructure::Rectangular);
        let (out, lower) = (view_mut(out, size, size, size), BlockStructure::TriangularLower);
        triangular::matmul(out, lower, Accum::Add, view(left).transpose(), whole, view(right), whole, 1.0, Par::Seq);
    }

    fn cholesky(self, matrix: &mut [f64], size: usize) -> Result<()> {
        // faer factors columns several times faster than rows, which pays for mirroring the triangle twice.
        let mut columns = MatMut::from_column_major_slice_mut(matrix, size, size);
        mirror(columns.as_mut().transpose_mut());
        let mut memory = MemBuffer::new(cholesky_in_place_scratch::<f64>(size, Par::Seq, Default::default()));
        let stack = MemStack::new(&mut memory);
        cholesky_in_place(columns.as_mut(), Default::default(), Par::Seq, stack, Default::default())
            .map_err(|_| Error::Singular)?;
        mirror(columns);
        Ok(())
    }

    fn solve_lower_rows(self, factor: Matrix<f64>, rows: &mut [f64]) {
        let size = factor.columns();
        let count = rows.len() / size;
        solve_lower_triangular_in_place(view(factor), view_mut(rows, count, size, size).transpose_mut(), Par::Seq);
    }
}

/// Copies the lower triangle onto the upper, by halves so that it stays in cache.
fn mirror(matrix: MatMut<'_, f64>) {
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
