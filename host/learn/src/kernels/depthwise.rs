//! Depthwise convolution, with the channels along the vectors.

use pulp::Simd;

use super::Sliding;
use super::layer::{Forward, Gradients, load, store};

#[inline(always)]
pub(super) fn forward<S: Simd>(simd: S, Forward { layer, images, weights, biases, results }: Forward) {
    const PIXELS: usize = 5;
    let (sliding, channels) = (&layer.sliding, biases.len());
    let (taps, mut canvas) = (sliding.taps(), sliding.canvas(0.0));
    for (image, results) in
        images.chunks_exact(sliding.image_len()).zip(results.chunks_exact_mut(sliding.starts.len() * channels))
    {
        let image = sliding.pad(image, &mut canvas);
        for (starts, results) in sliding.starts.chunks(PIXELS).zip(results.chunks_mut(PIXELS * channels)) {
            let starts: [usize; PIXELS] = std::array::from_fn(|pixel| starts[pixel.min(starts.len() - 1)]);
            for first in (0..channels).step_by(S::F32_LANES) {
                let mut sums = [load(simd, &biases[first..]); PIXELS];
                for (tap, weights) in taps.iter().zip(weights.chunks_exact(channels)) {
                    let weights = load(simd, &weights[first..]);
                    for pixel in 0..PIXELS {
                        // Lanes past the last channel read the next pixel, and are not stored.
                        sums[pixel] = simd.mul_add_e_f32s(
                            load(simd, &image[starts[pixel] + tap + first..]),
                            weights,
                            sums[pixel],
                        );
                    }
                }
                for (&sum, pixel) in sums.iter().zip(results.chunks_exact_mut(channels)) {
                    store(simd, &mut pixel[first..], sum);
                }
            }
        }
        layer.finisher.apply(results);
    }
}

pub(super) fn backward(sliding: &Sliding, images: &[f32], weights: &[f32], slopes: &[f32], _: [bool; 2]) -> Gradients {
    let (taps, channels) = (sliding.taps(), sliding.channels);
    let mut found = Gradients { images: Vec::with_capacity(images.len()), weights: vec![0.0; weights.len()] };
    let (mut canvas, mut pulled) = (sliding.canvas(0.0), sliding.canvas(0.0));
    for (image, slopes) in
        images.chunks_exact(sliding.image_len()).zip(slopes.chunks_exact(sliding.starts.len() * channels))
    {
        let image = sliding.pad(image, &mut canvas);
        pulp::Arch::new().dispatch(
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
