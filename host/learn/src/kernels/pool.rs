//! Max and average pooling, with any window, stride and padding.

use candle_core::{CpuStorage, CustomOp1, Layout, Result, Shape, Tensor};

use super::{Sliding, flat, shaped_like, values, vectorised};

struct Pool {
    sliding: Sliding,
    /// For an average, one over the pixels that each window counts.
    shares: Option<Vec<f32>>,
}

/// The results, flat. `average` says whether padding counts; without it the pool takes the maximum.
pub(crate) fn pool(sliding: Sliding, average: Option<bool>, images: &Tensor) -> Result<Tensor> {
    let shares = average.map(|counts_padding| {
        let (ones, taps, mut canvas) =
            (vec![1.0; sliding.image_len()], sliding.taps(), sliding.canvas(f32::from(counts_padding)));
        let counted = sliding.pad(&ones, &mut canvas);
        sliding.starts.iter().map(|start| taps.iter().map(|tap| counted[start + tap]).sum::<f32>().recip()).collect()
    });
    images.contiguous()?.apply_op1(Pool { sliding, shares })
}

impl Pool {
    fn fill(&self) -> f32 {
        if self.shares.is_some() { 0.0 } else { f32::NEG_INFINITY }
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
}

impl CustomOp1 for Pool {
    fn name(&self) -> &'static str {
        "pool"
    }

    fn cpu_fwd(&self, storage: &CpuStorage, layout: &Layout) -> Result<(CpuStorage, Shape)> {
        let (sliding, images) = (&self.sliding, values(storage, layout)?.chunks_exact(self.sliding.image_len()));
        let (taps, mut canvas, each) =
            (sliding.taps(), sliding.canvas(self.fill()), sliding.starts.len() * sliding.channels);
        let mut results = vec![self.fill(); images.len() * each];
        for (image, results) in images.zip(results.chunks_exact_mut(each)) {
            let image = sliding.pad(image, &mut canvas);
            vectorised(
                #[inline(always)]
                || self.pool_image(image, &taps, results),
            );
        }
        let length = results.len();
        Ok((CpuStorage::F32(results), length.into()))
    }

    fn bwd(&self, input: &Tensor, results: &Tensor, gradient: &Tensor) -> Result<Option<Tensor>> {
        let (sliding, images, results, slopes) = (&self.sliding, flat(input)?, flat(results)?, flat(gradient)?);
        let (taps, mut canvas, mut pulled) = (sliding.taps(), sliding.canvas(self.fill()), sliding.canvas(0.0));
        let (mut found, mut outputs) = (Vec::with_capacity(images.len()), results.iter().zip(&slopes));
        for image in images.chunks_exact(sliding.image_len()) {
            let image = sliding.pad(image, &mut canvas);
            for (pixel, &start) in sliding.starts.iter().enumerate() {
                for (place, (result, slope)) in (start..start + sliding.channels).zip(&mut outputs) {
                    match &self.shares {
                        Some(shares) => taps.iter().for_each(|tap| pulled[place + tap] += slope * shares[pixel]),
                        // Of equal maxima the first takes it all, as in PyTorch and TensorFlow.
                        None => taps
                            .iter()
                            .find(|&tap| image[place + tap] == *result)
                            .into_iter()
                            .for_each(|tap| pulled[place + tap] += slope),
                    }
                }
            }
            sliding.drain(&mut pulled, &mut found);
        }
        shaped_like(found, input).map(Some)
    }
}
