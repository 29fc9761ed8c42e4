//! The gradients of a depthwise convolution.

use super::Sliding;
use crate::backend::vectorised;

pub(super) fn weight_gradient(sliding: &Sliding, images: &[f32], slopes: &[f32], sums: &mut [f32]) {
    let (taps, channels, mut canvas) = (sliding.taps(), sliding.channels, sliding.canvas(0.0));
    for (image, slopes) in
        images.chunks_exact(sliding.image_len()).zip(slopes.chunks_exact(sliding.starts.len() * channels))
    {
        let image = sliding.pad(image, &mut canvas);
        vectorised(
            #[inline(always)]
            || {
                for (start, slopes) in sliding.starts.iter().zip(slopes.chunks_exact(channels)) {
                    for (tap, sums) in taps.iter().zip(sums.chunks_exact_mut(channels)) {
                        add_products(sums, slopes, &image[start + tap..]);
                    }
                }
            },
        );
    }
}

pub(super) fn image_gradient(sliding: &Sliding, weights: &[f32], slopes: &[f32], found: &mut [f32]) {
    let (taps, channels, mut pulled) = (sliding.taps(), sliding.channels, sliding.canvas(0.0));
    for (image, slopes) in
        found.chunks_exact_mut(sliding.image_len()).zip(slopes.chunks_exact(sliding.starts.len() * channels))
    {
        vectorised(
            #[inline(always)]
            || {
                for (start, slopes) in sliding.starts.iter().zip(slopes.chunks_exact(channels)) {
                    for (tap, weights) in taps.iter().zip(weights.chunks_exact(channels)) {
                        add_products(&mut pulled[start + tap..], slopes, weights);
                    }
                }
            },
        );
        sliding.drain(&mut pulled, image);
    }
}

#[inline(always)]
fn add_products(sums: &mut [f32], left: &[f32], right: &[f32]) {
    for ((sum, left), right) in sums.iter_mut().zip(left).zip(right) {
        *sum += left * right;
    }
}
