//! The gradients of a depthwise convolution.

use super::layer::Gradients;
use super::{Sliding, vectorised};

pub(super) fn backward(sliding: &Sliding, images: &[f32], weights: &[f32], slopes: &[f32], _: [bool; 2]) -> Gradients {
    let (taps, channels) = (sliding.taps(), sliding.channels);
    let mut found = Gradients { images: Vec::with_capacity(images.len()), weights: vec![0.0; weights.len()] };
    let (mut canvas, mut pulled) = (sliding.canvas(0.0), sliding.canvas(0.0));
    for (image, slopes) in
        images.chunks_exact(sliding.image_len()).zip(slopes.chunks_exact(sliding.starts.len() * channels))
    {
        let image = sliding.pad(image, &mut canvas);
        vectorised(
            #[inline(always)]
            || {
                for (start, slopes) in sliding.starts.iter().zip(slopes.chunks_exact(channels)) {
                    for ((tap, weights), sums) in
                        taps.iter().zip(weights.chunks_exact(channels)).zip(found.weights.chunks_exact_mut(channels))
                    {
                        add_products(sums, slopes, &image[start + tap..]);
                        add_products(&mut pulled[start + tap..], slopes, weights);
                    }
                }
            },
        );
        sliding.drain(&mut pulled, &mut found.images);
    }
    found
}

#[inline(always)]
fn add_products(sums: &mut [f32], left: &[f32], right: &[f32]) {
    for ((sum, left), right) in sums.iter_mut().zip(left).zip(right) {
        *sum += left * right;
    }
}
