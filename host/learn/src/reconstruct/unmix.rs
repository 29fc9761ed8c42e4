//! Separating images from their mixtures. The edges of one image say little of another's, so within a span of images
//! the independent components of the edges are the images themselves (FastICA: Hyvärinen, 1999).

use faer::{Mat, MatRef};
use weightspill_core::Random;
use weightspill_core::algebra::{dot, scale};
use weightspill_model::ImageShape;

use super::Mlp;
use super::span::{Span, eigen, narrowed, row_major, widened};
use crate::backend::{fuse, sum_rows};
use crate::{Backend, Result, flat};

const MOST_ROUNDS: usize = 100;
/// Edges are scored by `sqrt(edge² + this)`.
const SOFTNESS: f32 = 0.5;
/// A figure's background is what lies within this share of its brightness from its median.
const BACKGROUND: f32 = 0.15;
const POLISHING_ROUNDS: usize = 10;

pub(super) struct Unmixed {
    /// In the model's own inputs, each up to a factor.
    pub images: Vec<f32>,
    /// Whether they are figures on a flat background, as digits are.
    pub are_figures: bool,
    /// Whether their signs are known.
    pub are_upright: bool,
}

/// The combinations of some rows that are orthonormal, from their products with each other.
fn whitening(products: MatRef<f32>) -> Mat<f32> {
    let (squares, vectors) = eigen(widened(products).as_ref());
    let kept = squares.iter().filter(|&&square| square > 1e-6 * squares[0]).count();
    Mat::from_fn(kept, squares.len(), |row, column| (vectors[(column, row)] / squares[row].sqrt()) as f32)
}

/// The nearest rotation.
fn rotation(matrix: MatRef<f32>) -> Mat<f32> {
    let wide = widened(matrix);
    let (squares, vectors) = eigen((wide.transpose() * &wide).as_ref());
    let shrunk = Mat::from_fn(squares.len(), squares.len(), |row, column| {
        vectors[(row, column)] / squares[column].max(1e-30).sqrt()
    });
    narrowed((wide * shrunk * vectors.transpose()).as_ref())
}

fn unit_rows(rows: &mut [f32], width: usize) -> MatRef<'_, f32> {
    rows.chunks_exact_mut(width).for_each(|row| scale(row, dot(row, row).max(1e-30).sqrt().recip()));
    MatRef::from_row_major_slice(rows, rows.len() / width, width)
}

pub(super) fn unmix(
    mlp: &Mlp,
    span: &Span,
    shape: ImageShape,
    random: &mut Random,
    backend: &Backend,
) -> Result<Unmixed> {
    let (width, centres) = (mlp.width(), &mlp.scaling.centres);
    let mut basis = row_major(span.directions.subrows(0, span.rank));
    basis.iter_mut().zip(mlp.scaling.factors.iter().cycle()).for_each(|(value, factor)| *value /= factor);
    // With the mean image that the model takes off, the span holds the images as they were.
    let has_mean =
        shape.neighbours().any(|[own, next]| (centres[own] - centres[next]).abs() > 1e-3 * centres[own].abs());
    basis.extend(centres.iter().filter(|_| has_mean));
    let mixtures = unit_rows(&mut basis, width);
    let edges = shape.neighbours().flat_map(|[own, next]| mixtures.row_iter().map(move |row| row[next] - row[own]));
    let edges: Vec<f32> = edges.collect();
    let edges = MatRef::from_row_major_slice(&edges, edges.len() / mixtures.nrows(), mixtures.nrows());
    let white = whitening((edges.transpose() * edges * faer::Scale((edges.nrows() as f32).recip())).as_ref());
    if white.nrows() == 0 {
        return Ok(Unmixed { images: Vec::new(), are_figures: false, are_upright: false });
    }
    let turn = independent((edges * white.transpose()).as_ref(), random, backend)?;
    let mut images = row_major((turn.transpose() * white * mixtures).as_ref());

    let are_figures =
        2 * images.chunks_exact(width).filter(|image| background_share(image) > 0.55).count() > images.len() / width;
    for image in images.chunks_exact_mut(width) {
        let middle = quantile(image, 0.5);
        let upright =
            if are_figures { image.iter().map(|value| (value - middle).powi(3)).sum() } else { dot(image, centres) };
        scale(image, if upright < 0.0 { -1.0 } else { 1.0 });
    }
    if are_figures {
        // Figures overlap too much to be independent. Each is moved to the nearest in the span with a clear background.
        basis.extend(vec![1.0; width]);
        let rows = unit_rows(&mut basis, width);
        let frame = whitening((rows * rows.transpose()).as_ref()) * rows;
        for _ in 0..POLISHING_ROUNDS {
            images.chunks_exact_mut(width).for_each(clear_background);
            images = row_major(
                (MatRef::from_row_major_slice(&images, images.len() / width, width) * frame.transpose() * &frame)
                    .as_ref(),
            );
        }
        images.chunks_exact_mut(width).for_each(clear_background);
    }
    Ok(Unmixed { images, are_figures, are_upright: are_figures || has_mean })
}

/// The rotation of white columns that makes them independent.
fn independent(white: MatRef<f32>, random: &mut Random, backend: &Backend) -> Result<Mat<f32>> {
    let (count, white) = (white.ncols(), backend.tensor(row_major(white), white.shape())?);
    let mut turn = rotation(Mat::from_fn(count, count, |_, _| random.normal()).as_ref());
    for _ in 0..MOST_ROUNDS {
        let sources = backend.multiply(&white, &backend.tensor(row_major(turn.as_ref()), (count, count))?)?;
        let [slopes, lengths] = fuse!(backend, [source = &sources] => {
            let length = (source * source + SOFTNESS).sqrt();
            [source / length, length]
        })?;
        let [bends] =
            sum_rows!(backend, [length = &lengths] => [length / (length * length * length * length) * SOFTNESS])?;
        let (pulls, bends) = (flat(&backend.multiply(&white.t()?, &slopes)?)?, flat(&bends)?);
        let next = rotation(
            Mat::from_fn(count, count, |row, column| pulls[row * count + column] - bends[column] * turn[(row, column)])
                .as_ref(),
        );
        let moved =
            next.col_iter().zip(turn.col_iter()).map(|(new, old)| 1.0 - (new.transpose() * old).abs()).sum::<f32>();
        turn = next;
        if moved < 1e-4 * count as f32 {
            break;
        }
    }
    Ok(turn)
}

fn quantile(values: &[f32], share: f32) -> f32 {
    *values.to_vec().select_nth_unstable_by((share * (values.len() - 1) as f32) as usize, f32::total_cmp).1
}

fn background_share(image: &[f32]) -> f32 {
    let middle = quantile(image, 0.5);
    let distances: Vec<f32> = image.iter().map(|value| (value - middle).abs()).collect();
    let limit = BACKGROUND * quantile(&distances, 0.96);
    distances.iter().filter(|&&distance| distance < limit).count() as f32 / image.len() as f32
}

/// Leaves a bright figure from 0 to 1, on a background of zeros.
pub(super) fn clear_background(image: &mut [f32]) {
    let (middle, top) = (quantile(image, 0.5), quantile(image, 0.96));
    let share = |value: f32| ((value - middle) / (top - middle).max(1e-30) - BACKGROUND) / (1.0 - BACKGROUND);
    image.iter_mut().for_each(|value| *value = share(*value).clamp(0.0, 1.0));
}
