//! Matrix products.

use candle_core::{Result, Tensor};
use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};

use super::{Backend, Values};

/// A block of a product has at least this many multiplications and rows, so that a thread's start and the packing of
/// the other matrix are small beside it.
const LEAST_WORK: usize = 1 << 21;
const LEAST_ROWS: usize = 96;

impl Backend {
    /// Either may be transposed. On the CPU the blocks depend on the shapes alone, and so do the sums.
    pub fn multiply(&self, left: &Tensor, right: &Tensor) -> Result<Tensor> {
        if !self.has_kernels || left.track_op() || right.track_op() {
            return left.matmul(right);
        }
        let stored = |matrix: &Tensor| match matrix.t()? {
            turned if turned.is_contiguous() && !matrix.is_contiguous() => Ok::<_, candle_core::Error>((turned, true)),
            _ => Ok((matrix.contiguous()?, false)),
        };
        let (rows, columns, stored) = (left.dim(0)?, right.dim(1)?, [stored(left)?, stored(right)?]);
        let values = stored.each_ref().map(|(tensor, _)| Values::of(tensor));
        let [left, right] = [0, 1].map(|side| {
            let (tensor, is_turned) = &stored[side];
            let matrix = MatRef::from_row_major_slice(&values[side], tensor.dims()[0], tensor.dims()[1]);
            if *is_turned { matrix.transpose() } else { matrix }
        });
        // faer is fastest into columns, so this is the transposed product.
        let mut results = vec![0.0; rows * columns];
        multiply_by_halves(
            MatMut::from_column_major_slice_mut(&mut results, columns, rows),
            right.transpose(),
            left.transpose(),
        );
        self.tensor(results, (rows, columns))
    }
}

fn multiply_by_halves(out: MatMut<f32>, left: MatRef<f32>, right: MatRef<f32>) {
    let (rows, columns) = out.shape();
    let half = (rows.max(columns) / 2).next_multiple_of(8);
    if half < LEAST_ROWS || rows * columns * left.ncols() < 2 * LEAST_WORK {
        matmul(out, Accum::Replace, left, right, 1.0, Par::Seq);
    } else if rows > columns {
        let ((top, bottom), (upper, lower)) = (out.split_at_row_mut(half), left.split_at_row(half));
        rayon::join(|| multiply_by_halves(top, upper, right), || multiply_by_halves(bottom, lower, right));
    } else {
        let ((first, second), (early, late)) = (out.split_at_col_mut(half), right.split_at_col(half));
        rayon::join(|| multiply_by_halves(first, left, early), || multiply_by_halves(second, left, late));
    }
}
