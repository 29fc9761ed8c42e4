//! Convolution. Forwards it is direct, since with as few channels as these networks have, unfolding an image costs as
//! much as multiplying it. Backwards it unfolds one image at a time, which stays in cache.

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};
use pulp::Simd;

use super::Sliding;
use super::layer::{Forward, Gradients, load, store};

/// Computes `PIXELS` output pixels by `VECTORS` vectors of channels at a time.
#[inline(always)]
pub(super) fn forward<S: Simd, const PIXELS: usize, const VECTORS: usize>(simd: S, task: Forward) {
    let Forward { layer, images, weights, biases, results } = task;
    let (sliding, outputs, tile) = (&layer.sliding, biases.len(), VECTORS * S::F32_LANES);
    // For each tile of channels: its biases, then its weights for each value of a window.
    let mut packed = Vec::with_capacity(outputs.div_ceil(tile) * (1 + sliding.patch_len()));
    for first in (0..outputs).step_by(tile) {
        for row in [biases].into_iter().chain(weights.chunks_exact(outputs)) {
            let mut vectors = [simd.splat_f32s(0.0); VECTORS];
            for (index, vector) in vectors.iter_mut().enumerate() {
                *vector = load(simd, &row[outputs.min(first + index * S::F32_LANES)..]);
            }
            packed.push(vectors);
        }
    }
    let mut canvas = sliding.canvas(0.0);
    for (image, results) in
        images.chunks_exact(sliding.image_len()).zip(results.chunks_exact_mut(sliding.starts.len() * outputs))
    {
        let image = sliding.pad(image, &mut canvas);
        for (first, packed) in (0..outputs).step_by(tile).zip(packed.chunks_exact(1 + sliding.patch_len())) {
            for (starts, results) in sliding.starts.chunks(PIXELS).zip(results.chunks_mut(PIXELS * outputs)) {
                let sums = sum_windows::<S, PIXELS, VECTORS>(simd, sliding, image, starts, packed);
                for (sums, pixel) in sums.iter().zip(results.chunks_exact_mut(outputs)) {
                    for (index, &sum) in sums.iter().enumerate() {
                        store(simd, &mut pixel[outputs.min(first + index * S::F32_LANES)..], sum);
                    }
                }
            }
        }
        layer.finisher.apply(results);
    }
}

#[inline(always)]
fn sum_windows<S: Simd, const PIXELS: usize, const VECTORS: usize>(
    simd: S,
    sliding: &Sliding,
    image: &[f32],
    starts: &[usize],
    packed: &[[S::f32s; VECTORS]],
) -> [[S::f32s; VECTORS]; PIXELS] {
    let mut sums = [packed[0]; PIXELS];
    // A short last group repeats its last pixel.
    let starts: [usize; PIXELS] = std::array::from_fn(|pixel| starts[pixel.min(starts.len() - 1)]);
    for (run, weights) in sliding.runs.iter().zip(packed[1..].chunks_exact(sliding.run)) {
        let mut inputs = [&image[..0]; PIXELS];
        for pixel in 0..PIXELS {
            inputs[pixel] = &image[starts[pixel] + run..][..weights.len()];
        }
        for (index, weights) in weights.iter().enumerate() {
            for pixel in 0..PIXELS {
                let input = simd.splat_f32s(inputs[pixel][index]);
                for vector in 0..VECTORS {
                    sums[pixel][vector] = simd.mul_add_e_f32s(input, weights[vector], sums[pixel][vector]);
                }
            }
        }
    }
    sums
}

pub(super) fn backward(
    sliding: &Sliding,
    images: &[f32],
    weights: &[f32],
    slopes: &[f32],
    [for_images, for_weights]: [bool; 2],
) -> Gradients {
    let (depth, pixels) = (sliding.patch_len(), sliding.starts.len());
    let outputs = weights.len() / depth;
    let mut found = Gradients {
        images: Vec::with_capacity(images.len()),
        weights: vec![0.0; if for_weights { weights.len() } else { 0 }],
    };
    let (mut canvas, mut pulled, mut patches) = (sliding.canvas(0.0), sliding.canvas(0.0), Vec::new());
    // Row-major matrices are read as their column-major transposes.
    let weights = MatRef::from_column_major_slice(weights, outputs, depth);
    for (image, slopes) in images.chunks_exact(sliding.image_len()).zip(slopes.chunks_exact(pixels * outputs)) {
        let slopes = MatRef::from_column_major_slice(slopes, outputs, pixels);
        if for_weights {
            patches.clear();
            sliding.unfold(sliding.pad(image, &mut canvas), &mut patches);
            let sums = MatMut::from_column_major_slice_mut(&mut found.weights, outputs, depth);
            matmul(
                sums,
                Accum::Add,
                slopes,
                MatRef::from_column_major_slice(&patches, depth, pixels).transpose(),
                1.0,
                Par::Seq,
            );
        }
        if for_images {
            patches.resize(depth * pixels, 0.0);
            matmul(
                MatMut::from_column_major_slice_mut(&mut patches, depth, pixels),
                Accum::Replace,
                weights.transpose(),
                slopes,
                1.0,
                Par::Seq,
            );
            for (start, run) in sliding.patch_runs().zip(patches.chunks_exact(sliding.run)) {
                pulled[start..].iter_mut().zip(run).for_each(|(sum, slope)| *sum += slope);
            }
            sliding.drain(&mut pulled, &mut found.images);
        }
    }
    found
}
