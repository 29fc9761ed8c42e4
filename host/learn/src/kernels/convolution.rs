//! The gradients of a convolution. It unfolds a few images at a time, which stay in cache.

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};
use weightspill_model::graph::Window;

use super::{Layer, Sliding};

/// Small images are unfolded together until they have this many windows.
const LEAST_PIXELS: usize = 256;

/// The convolution of the slopes that gives the gradient in the images, with its weights, where that is the faster way.
pub(super) fn reversed(layer: &Layer, weights: &[f32]) -> Option<(Layer, Vec<f32>)> {
    let (Sliding { window, image, channels, .. }, outputs) = (&layer.sliding, layer.outputs);
    (!layer.is_depthwise && window.stride == [1, 1] && *channels >= 8).then_some(())?;
    let side = |axis: usize, end: usize| (window.span(axis) - 1).checked_sub(window.padding[axis][end]);
    let padding = [[side(0, 0)?, side(0, 1)?], [side(1, 0)?, side(1, 1)?]];
    let mut turned = vec![0.0; weights.len()];
    for (turned, tap) in turned.chunks_exact_mut(channels * outputs).zip(weights.rchunks_exact(channels * outputs)) {
        MatMut::from_row_major_slice_mut(turned, outputs, *channels)
            .copy_from(MatRef::from_column_major_slice(tap, outputs, *channels));
    }
    let sliding = Sliding::new(Window { padding, ..*window }, window.output(*image), outputs);
    Some((Layer { sliding, is_depthwise: false, outputs: *channels }, turned))
}

// Row-major matrices are read as their column-major transposes.
fn columns(values: &[f32], height: usize) -> MatRef<'_, f32> {
    MatRef::from_column_major_slice(values, height, values.len() / height)
}

pub(super) fn weight_gradient(sliding: &Sliding, images: &[f32], slopes: &[f32], sums: &mut [f32]) {
    let (depth, pixels, mut canvas, mut patches) =
        (sliding.patch_len(), sliding.starts.len(), sliding.canvas(0.0), Vec::new());
    let (outputs, each) = (sums.len() / depth, LEAST_PIXELS.div_ceil(pixels));
    for (images, slopes) in images.chunks(each * sliding.image_len()).zip(slopes.chunks(each * pixels * outputs)) {
        patches.clear();
        images
            .chunks_exact(sliding.image_len())
            .for_each(|image| sliding.unfold(sliding.pad(image, &mut canvas), &mut patches));
        let sums = MatMut::from_column_major_slice_mut(sums, outputs, depth);
        matmul(sums, Accum::Add, columns(slopes, outputs), columns(&patches, depth).transpose(), 1.0, Par::Seq);
    }
}

pub(super) fn image_gradient(sliding: &Sliding, weights: &[f32], slopes: &[f32], found: &mut [f32]) {
    let (depth, pixels, mut pulled, mut patches) =
        (sliding.patch_len(), sliding.starts.len(), sliding.canvas(0.0), Vec::new());
    let (outputs, each) = (weights.len() / depth, LEAST_PIXELS.div_ceil(pixels));
    for (found, slopes) in found.chunks_mut(each * sliding.image_len()).zip(slopes.chunks(each * pixels * outputs)) {
        patches.resize(slopes.len() / outputs * depth, 0.0);
        let out = MatMut::from_column_major_slice_mut(&mut patches, depth, slopes.len() / outputs);
        matmul(out, Accum::Replace, columns(weights, outputs).transpose(), columns(slopes, outputs), 1.0, Par::Seq);
        for (image, patches) in found.chunks_exact_mut(sliding.image_len()).zip(patches.chunks_exact(pixels * depth)) {
            for (start, run) in sliding.patch_runs().zip(patches.chunks_exact(sliding.run)) {
                pulled[start..].iter_mut().zip(run).for_each(|(sum, slope)| *sum += slope);
            }
            sliding.drain(&mut pulled, image);
        }
    }
}
