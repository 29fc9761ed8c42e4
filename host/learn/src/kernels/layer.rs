//! A dense or convolutional layer over many images, which threads share.

use rayon::prelude::*;
use weightspill_core::hyper::merge;
use weightspill_model::graph::Finish;

use super::tiles::Forward;
use super::{Finisher, LEAST_WORK, Packed, Sliding, convolution, depthwise, winograd};
use crate::backend::zeros;

/// A gradient in the weights is summed in at most this many parts, which together hold at most this many values.
const MOST_PARTS: [usize; 2] = [16, 1 << 22];

pub(crate) struct Layer {
    pub sliding: Sliding,
    /// It then has as many outputs as inputs.
    pub is_depthwise: bool,
    pub outputs: usize,
}

impl Layer {
    fn result_len(&self) -> usize {
        self.sliding.starts.len() * self.outputs
    }

    /// How many images are worth a thread.
    fn least_images(&self) -> usize {
        let depth = self.sliding.patch_len() / if self.is_depthwise { self.outputs } else { 1 };
        // Small images share the reading of large weights.
        let windows = if winograd::applies(self) { 384 } else { 1 };
        LEAST_WORK.div_ceil(self.result_len() * depth).max(windows / self.sliding.starts.len())
    }

    pub fn forward(&self, packed: &Packed, finish: &Finish, images: &[f32]) -> Vec<f32> {
        let (&Self { ref sliding, is_depthwise, outputs }, finisher) = (self, &Finisher::new(finish));
        let (mut results, each) = (zeros(images.len() / sliding.image_len() * self.result_len()), self.least_images());
        let parts = images.par_chunks(each * sliding.image_len()).zip(results.par_chunks_mut(each * self.result_len()));
        parts.for_each(|(images, results)| {
            if !packed.places.is_empty() {
                return winograd::forward(self, &packed.places, finisher, images, results);
            }
            let weights = &packed.values;
            packed.run(Forward {
                sliding,
                is_depthwise,
                outputs,
                packed: weights,
                finisher,
                images,
                padding: 0.0,
                results,
            });
        });
        results
    }

    pub fn image_gradient(&self, weights: &[f32], slopes: &[f32]) -> Vec<f32> {
        if let Some((reversed, weights)) = convolution::reversed(self, weights) {
            return reversed.forward(
                &Packed::of(&reversed, &weights, &vec![0.0; reversed.outputs], &Finish::NONE),
                &Finish::NONE,
                slopes,
            );
        }
        let (sliding, each) = (&self.sliding, self.least_images());
        let mut found = zeros(slopes.len() / self.result_len() * sliding.image_len());
        let kernel = if self.is_depthwise { depthwise::image_gradient } else { convolution::image_gradient };
        let parts = found.par_chunks_mut(each * sliding.image_len()).zip(slopes.par_chunks(each * self.result_len()));
        parts.for_each(|(found, slopes)| kernel(sliding, weights, slopes, found));
        found
    }

    /// The parts depend on the shapes alone, and so does the sum.
    pub fn weight_gradient(&self, count: usize, images: &[f32], slopes: &[f32]) -> Vec<f32> {
        let (sliding, parts) = (&self.sliding, (MOST_PARTS[1] / count).clamp(2, MOST_PARTS[0]));
        let each = self.least_images().max((images.len() / sliding.image_len()).div_ceil(parts));
        let of_part = |(images, slopes)| {
            let mut sums = vec![0.0; count];
            match self.is_depthwise {
                true => depthwise::weight_gradient(sliding, images, slopes, &mut sums),
                false if winograd::applies(self) => winograd::weight_gradient(self, images, slopes, &mut sums),
                false => convolution::weight_gradient(sliding, images, slopes, &mut sums),
            }
            sums
        };
        let parts = images.par_chunks(each * sliding.image_len()).zip(slopes.par_chunks(each * self.result_len()));
        let mut parts = parts.map(of_part).collect::<Vec<_>>().into_iter();
        let mut sums = parts.next().unwrap_or_default();
        parts.for_each(|part| merge(&mut sums, &part));
        sums
    }
}
