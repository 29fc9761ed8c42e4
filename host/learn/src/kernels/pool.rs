//! Max and average pooling, with any window, stride and padding.

use rayon::prelude::*;

use super::Sliding;
use crate::backend::{vectorised, zeros};

/// The least values that are worth a thread.
const LEAST_VALUES: usize = 1 << 16;

pub(crate) struct Pool {
    pub sliding: Sliding,
    /// For an average, one over the pixels that each window counts.
    pub shares: Option<Vec<f32>>,
}

impl Pool {
    /// `average` says whether padding counts; without it the pool takes the maximum.
    pub fn new(sliding: Sliding, average: Option<bool>) -> Self {
        let shares = average.map(|counts_padding| {
            let (ones, taps, mut canvas) =
                (vec![1.0; sliding.image_len()], sliding.taps(), sliding.canvas(f32::from(counts_padding)));
            let counted = sliding.pad(&ones, &mut canvas);
            sliding
                .starts
                .iter()
                .map(|start| taps.iter().map(|tap| counted[start + tap]).sum::<f32>().recip())
                .collect()
        });
        Self { sliding, shares }
    }

    /// What stands around the images.
    pub fn fill(&self) -> f32 {
        if self.shares.is_some() { 0.0 } else { f32::NEG_INFINITY }
    }

    fn lengths(&self) -> [usize; 3] {
        let image = self.sliding.image_len();
        [image, self.sliding.starts.len() * self.sliding.channels, LEAST_VALUES.div_ceil(image)]
    }

    pub fn forward(&self, images: &[f32]) -> Vec<f32> {
        let (sliding, taps, [image_len, result_len, least]) = (&self.sliding, self.sliding.taps(), self.lengths());
        let mut results = vec![self.fill(); images.len() / image_len * result_len];
        images.par_chunks(image_len).zip(results.par_chunks_mut(result_len)).with_min_len(least).for_each_init(
            || sliding.canvas(self.fill()),
            |canvas, (image, results)| {
                let image = sliding.pad(image, canvas);
                vectorised(
                    #[inline(always)]
                    || self.pool_image(image, &taps, results),
                );
            },
        );
        results
    }

    #[inline(always)]
    fn pool_image(&self, image: &[f32], taps: &[usize], results: &mut [f32]) {
        for (pixel, (start, results)) in
            self.sliding.starts.iter().zip(results.chunks_exact_mut(self.sliding.channels)).enumerate()
        {
            for tap in taps {
                for (result, &value) in results.iter_mut().zip(&image[start + tap..]) {
                    *result = if self.shares.is_some() {
                        *result + value
                    } else if value > *result {
                        value
                    } else {
                        *result
                    };
                }
            }
            self.shares.iter().for_each(|shares| results.iter_mut().for_each(|result| *result *= shares[pixel]));
        }
    }

    pub fn image_gradient(&self, images: &[f32], results: &[f32], slopes: &[f32]) -> Vec<f32> {
        let (sliding, taps, [image_len, result_len, least]) = (&self.sliding, self.sliding.taps(), self.lengths());
        let mut found = zeros(images.len());
        found.par_chunks_mut(image_len).enumerate().with_min_len(least).for_each_init(
            || [sliding.canvas(self.fill()), sliding.canvas(0.0), vec![0.0; result_len]],
            |[canvas, pulled, left], (index, found)| {
                let image = sliding.pad(&images[index * image_len..][..image_len], canvas);
                left.copy_from_slice(&slopes[index * result_len..][..result_len]);
                vectorised(
                    #[inline(always)]
                    || self.pull_image(image, &taps, &results[index * result_len..], left, pulled),
                );
                sliding.drain(pulled, found);
            },
        );
        found
    }

    #[inline(always)]
    fn pull_image(&self, image: &[f32], taps: &[usize], results: &[f32], slopes: &mut [f32], pulled: &mut [f32]) {
        let (starts, channels) = (&self.sliding.starts, self.sliding.channels);
        for tap in taps {
            for (pixel, (start, slopes)) in starts.iter().zip(slopes.chunks_exact_mut(channels)).enumerate() {
                let each = pulled[start + tap..].iter_mut().zip(slopes);
                if let Some(shares) = &self.shares {
                    each.for_each(|(sum, slope)| *sum += *slope * shares[pixel]);
                    continue;
                }
                // Of equal maxima the first takes it all, as in PyTorch and TensorFlow.
                for ((sum, slope), (value, result)) in
                    each.zip(image[start + tap..].iter().zip(&results[pixel * channels..]))
                {
                    let taken = if value == result { *slope } else { 0.0 };
                    (*sum, *slope) = (*sum + taken, *slope - taken);
                }
            }
        }
    }
}
