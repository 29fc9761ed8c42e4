//! Convolutions and pools in candle's own operations, for any processor. candle's versions take no uneven stride or
//! padding, and its max pool's gradient is wrong.

use candle_core::{D, Result, Tensor};
use weightspill_model::graph::Window;

use super::Call;
use crate::kernels::Pool;

impl Call<'_> {
    /// Every window of every image, as `[windows, taps, channels]`.
    fn unfold(&self, images: &Tensor, window: Window, fill: f32) -> Result<Tensor> {
        let (sliding, channels) = (self.sliding(window, 1), images.dim(D::Minus1)?);
        let (pixels, taps) = (sliding.image_len(), sliding.taps());
        let images = images.reshape(((), pixels, channels))?;
        // The padding is one more pixel, after the last.
        let filler = self.backend.zeros((images.dim(0)?, 1, channels))?.affine(0.0, fill.into())?;
        let (numbers, mut canvas) =
            (Vec::from_iter((0..pixels).map(|pixel| pixel as f32)), sliding.canvas(pixels as f32));
        let numbers = sliding.pad(&numbers, &mut canvas);
        let places = sliding.starts.iter().flat_map(|start| taps.iter().map(move |tap| numbers[start + tap] as usize));
        let padded = Tensor::cat(&[&images, &filler], 1)?.contiguous()?;
        padded.index_select(&self.backend.places(places)?, 1)?.reshape(((), taps.len(), channels))
    }

    pub(super) fn unfolded_convolution(&self, inputs: &[Tensor], window: Window, is_depthwise: bool) -> Result<Tensor> {
        let (patches, outputs) = (self.unfold(&inputs[0], window, 0.0)?, inputs[2].elem_count());
        let sums = if is_depthwise {
            let weights = inputs[1].reshape((1, patches.dim(1)?, patches.dim(2)?, ()))?;
            patches.unsqueeze(3)?.broadcast_mul(&weights)?.sum(1)?.flatten_from(1)?
        } else {
            patches.flatten_from(1)?.matmul(&inputs[1].reshape(((), outputs))?)?
        };
        sums.broadcast_add(&inputs[2])
    }

    pub(super) fn unfolded_pool(&self, images: &Tensor, pool: &Pool) -> Result<Tensor> {
        let patches = self.unfold(images, pool.sliding.window, pool.fill())?;
        let Some(shares) = &pool.shares else { return patches.gather(&patches.detach().argmax_keepdim(1)?, 1) };
        let sums = patches.sum(1)?.reshape(((), shares.len(), pool.sliding.channels))?;
        sums.broadcast_mul(&self.backend.tensor(shares.clone(), (1, (), 1))?)
    }
}
