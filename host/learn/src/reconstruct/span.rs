//! Training adds only multiples of its samples to a first layer, so they lie in the span of its leading directions.

use faer::{Mat, MatRef, Side};

use super::Mlp;

/// A first layer's singular directions among its inputs, from the strongest.
pub(super) struct Span {
    /// One unit row for each of the leading ones.
    pub directions: Mat<f32>,
    pub strengths: Vec<f32>,
    /// How many stand above what its random start leaves.
    pub rank: usize,
}

/// A symmetric matrix's eigenvalues and its eigenvectors as columns, from the largest.
pub(super) fn eigen(matrix: MatRef<f64>) -> (Vec<f64>, Mat<f64>) {
    match matrix.self_adjoint_eigen(Side::Lower) {
        Ok(found) => (found.S().column_vector().iter().rev().copied().collect(), found.U().reverse_cols().to_owned()),
        Err(_) => (vec![0.0; matrix.nrows()], Mat::identity(matrix.nrows(), matrix.nrows())),
    }
}

pub(super) fn widened(matrix: MatRef<f32>) -> Mat<f64> {
    Mat::from_fn(matrix.nrows(), matrix.ncols(), |row, column| matrix[(row, column)].into())
}

pub(super) fn narrowed(matrix: MatRef<f64>) -> Mat<f32> {
    Mat::from_fn(matrix.nrows(), matrix.ncols(), |row, column| matrix[(row, column)] as f32)
}

pub(super) fn row_major(matrix: MatRef<f32>) -> Vec<f32> {
    matrix.row_iter().flat_map(|row| row.iter().copied()).collect()
}

impl Span {
    /// `wanted` says how many directions to keep, given the rank.
    pub fn of(mlp: &Mlp, wanted: impl Fn(usize) -> usize) -> Self {
        let [weights, biases] = &mlp.layers[0];
        let weights = widened(MatRef::from_row_major_slice(weights, mlp.width(), biases.len()));
        let is_tall = weights.nrows() > weights.ncols();
        let (squares, vectors) =
            eigen(if is_tall { weights.transpose() * &weights } else { &weights * weights.transpose() }.as_ref());
        let strengths: Vec<f32> = squares.iter().map(|square| square.max(0.0).sqrt() as f32).collect();
        // Below this, single precision leaves nothing.
        let sound = strengths.iter().filter(|&&own| own > 1e-5 * strengths[0]).count();
        let ceiling = noise_ceiling(&strengths, strengths.len() as f32 / weights.nrows().max(weights.ncols()) as f32);
        let rank = strengths[..sound].iter().filter(|&&own| own > ceiling).count();
        let kept = wanted(rank).max(rank).min(sound);
        let columns = if is_tall { &weights * vectors.subcols(0, kept) } else { vectors.subcols(0, kept).to_owned() };
        let length = |row: usize| if is_tall { f64::from(strengths[row]) } else { 1.0 };
        let directions = Mat::from_fn(kept, mlp.width(), |row, input| (columns[(input, row)] / length(row)) as f32);
        Self { directions, strengths: strengths[..kept].to_vec(), rank }
    }
}

/// The largest singular value of a random matrix with sides in this ratio, by the Marchenko-Pastur law, if the weaker
/// half of `strengths` is such a matrix's, or the weakest tenth.
fn noise_ceiling(strengths: &[f32], ratio: f32) -> f32 {
    let from_middle = strengths[strengths.len() / 2] / (1.0 - ratio / 3.0).sqrt();
    let from_weakest = strengths[strengths.len() * 9 / 10] / (1.0 - 0.85 * ratio.sqrt());
    from_middle.min(from_weakest) * (1.0 + ratio.sqrt()) * 1.02
}
