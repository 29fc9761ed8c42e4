//! Batch normalisation in training.

use candle_core::{D, Result, Tensor};

use super::{Call, Done};
use crate::backend::{fuse, sum_rows};

/// Added to a variance, as in PyTorch.
pub(crate) const EPSILON: f32 = 1e-5;

impl Call<'_> {
    pub(super) fn normalise(&self) -> Result<Done> {
        let (backend, [low, high]) = (self.backend.clone(), self.finish.clamp);
        let [scales, shifts] = [self.inputs[1].flatten_all()?, self.inputs[2].flatten_all()?];
        // The channels are moved last, and back again.
        let from_end = self.inputs[1].dims().iter().rev().position(|&size| size > 1).unwrap_or(0);
        let (shape, axis) = (self.inputs[0].shape().clone(), self.inputs[0].rank() - 1 - from_end);
        let (channels, turned) = (scales.elem_count(), self.inputs[0].transpose(axis, D::Minus1)?.shape().clone());
        let as_rows = move |own: &Tensor| own.reshape(&shape)?.transpose(axis, D::Minus1)?.reshape(((), channels));
        let restored = move |rows: Tensor| rows.reshape(&turned)?.transpose(axis, D::Minus1)?.contiguous();

        let rows = as_rows(&self.inputs[0])?;
        let count = rows.dim(0)? as f32;
        let [means] = sum_rows!(backend, [value = &rows] => [value * count.recip()])?;
        let [squares] = sum_rows!(backend, [value = &rows, mean = &means] => [(value - mean) * (value - mean)])?;
        let [deviations, factors, offsets, unbiased] = fuse!(backend, [square = &squares, mean = &means, scale = &scales, shift = &shifts] => {
            let deviation = (square / count + EPSILON).sqrt();
            let factor = scale / deviation;
            [deviation, factor, shift - mean * factor, square / (count - 1.0).max(1.0)]
        })?;
        let [results] = fuse!(backend, [value = &rows, factor = &factors, offset = &offsets] => {
            [(value * factor + offset).clamp(low, high)]
        })?;
        let moments = Some([means.clone(), unbiased]);
        let done = Done::new(restored(results)?, move |slopes| {
            let slopes = as_rows(slopes)?;
            let [in_shifts, along] =
                sum_rows!(backend, [slope = &slopes, value = &rows, mean = &means] => [slope, slope * (value - mean)])?;
            let [in_scales, leans, levels] = fuse!(backend, [along = &along, in_shift = &in_shifts, mean = &means, deviation = &deviations] => {
                let lean = along / (deviation * deviation * count);
                [along / deviation, lean, in_shift / count - lean * mean]
            })?;
            let [in_rows] = fuse!(backend, [slope = &slopes, value = &rows, factor = &factors, lean = &leans, level = &levels] => {
                [(slope - value * lean - level) * factor]
            })?;
            Ok(vec![Some(restored(in_rows)?), Some(in_scales), Some(in_shifts)])
        });
        Ok(Done { moments, ..done })
    }
}
