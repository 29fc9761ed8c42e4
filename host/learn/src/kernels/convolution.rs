//! The gradients of a convolution. It unfolds one image at a time, which stays in cache.

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};

use super::Sliding;
use super::layer::Gradients;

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
