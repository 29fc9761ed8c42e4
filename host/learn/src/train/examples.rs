//! Rows to train on, and batches of them.

use rayon::prelude::*;
use serde::Deserialize;
use weightspill_core::Random;
use weightspill_model::{Dataset, ImageShape, Labels, Model};

use crate::{Backend, Tensor};

#[derive(Clone, Debug)]
pub struct Examples {
    pub inputs: Vec<f32>,
    /// A row's real targets, or its classes' probabilities; with one output, the second class's.
    pub targets: Vec<f32>,
    /// Those of one row's inputs.
    pub axes: Vec<usize>,
    pub outputs: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Normalise {
    /// To a mean of 0 and a deviation of 1: each channel of an image, or each column of a table.
    #[serde(alias = "standardize")]
    Standardise,
    /// Less each input's own mean.
    #[serde(alias = "center")]
    Centre,
    None,
}

/// `(input - centre) · factor`, for each input.
#[derive(Clone, Debug)]
pub struct Scaling {
    pub centres: Vec<f32>,
    pub factors: Vec<f32>,
}

impl Scaling {
    /// Multiplies by `scale`, and then normalises these rows.
    pub fn fit(rows: &[f32], axes: &[usize], scale: f32, normalise: Normalise) -> Self {
        let (width, image) =
            (axes.iter().product(), ImageShape::of_axes(axes).filter(|_| normalise == Normalise::Standardise));
        let group = |place| image.map_or(place, |image| image.channel(place));
        let means = |term: &dyn Fn(usize, f64) -> f64| {
            let (mut sums, mut groups) = (vec![0.0; width], vec![[0.0; 2]; width]);
            // More rows than this do not move a mean.
            for row in rows.chunks_exact(width).step_by((rows.len() >> 23).clamp(1, rows.len() / width / 2000 + 1)) {
                sums.iter_mut()
                    .zip(row)
                    .enumerate()
                    .for_each(|(place, (sum, &value))| *sum += term(place, value.into()));
                groups[0][1] += 1.0;
            }
            let count = std::mem::take(&mut groups[0][1]);
            sums.iter().enumerate().for_each(|(place, sum)| {
                groups[group(place)] = [groups[group(place)][0] + sum, groups[group(place)][1] + count]
            });
            (0..width).map(|place| groups[group(place)][0] / groups[group(place)][1]).collect::<Vec<f64>>()
        };
        let centres = if normalise == Normalise::None { vec![0.0; width] } else { means(&|_, value| value) };
        let factors = match normalise {
            Normalise::Standardise => means(&|place, value| (value - centres[place]).powi(2))
                .iter()
                .zip(&centres)
                .map(
                    |(&variance, centre)| {
                        if variance > 1e-12 * centre * centre { variance.sqrt().recip() as f32 } else { 1.0 }
                    },
                )
                .collect(),
            _ => vec![scale; width],
        };
        Self { centres: centres.iter().map(|&centre| centre as f32).collect(), factors }
    }

    pub fn apply(&self, rows: &mut [f32]) {
        rows.par_chunks_mut(self.centres.len()).with_min_len(64).for_each(|row| {
            row.iter_mut()
                .zip(self.centres.iter().zip(&self.factors))
                .for_each(|(value, (centre, factor))| *value = (*value - centre) * factor);
        });
    }
}

impl Examples {
    /// Labelled rows as `model`'s features.
    pub fn of(model: &Model, data: &Dataset, axes: Vec<usize>) -> Self {
        let (outputs, width) = (model.body.outputs(), model.features.width());
        let mut inputs = vec![0.0; data.rows() * width];
        inputs.par_chunks_mut(weightspill_model::BLOCK_ROWS * width).enumerate().for_each(|(block, inputs)| {
            inputs.iter_mut().zip(model.features_of(data, block)).for_each(|(narrow, wide)| *narrow = wide as f32);
        });
        let is_spread = matches!(data.labels, Labels::Classes(_)) && outputs > 1;
        let of_row = |row| {
            let own = data.targets(row);
            (0..outputs)
                .map(move |output| if is_spread { f32::from(own[0] == output as f64) } else { own[output] as f32 })
        };
        Self { inputs, targets: data.rows_from(0).flat_map(of_row).collect(), axes, outputs }
    }

    pub fn width(&self) -> usize {
        self.axes.iter().product()
    }

    pub fn rows(&self) -> usize {
        self.targets.len() / self.outputs
    }

    pub fn input(&self, row: usize) -> &[f32] {
        &self.inputs[row * self.width()..][..self.width()]
    }

    pub fn target(&self, row: usize) -> &[f32] {
        &self.targets[row * self.outputs..][..self.outputs]
    }

    pub fn select(&self, rows: &[usize]) -> Self {
        let joined =
            |part: fn(&Self, usize) -> &[f32]| rows.iter().map(|&row| part(self, row)).collect::<Vec<_>>().concat();
        Self {
            inputs: joined(Self::input),
            targets: joined(Self::target),
            axes: self.axes.clone(),
            outputs: self.outputs,
        }
    }

    /// The inputs and the targets.
    pub(crate) fn into_tensors(self, backend: &Backend) -> candle_core::Result<[Tensor; 2]> {
        let rows = self.rows();
        Ok([backend.tensor(self.inputs, (rows, ()))?, backend.tensor(self.targets, (rows, ()))?])
    }

    /// Mirrors half of the images if `flip`, and moves each by up to `crop` pixels.
    pub(crate) fn augment(&mut self, flip: bool, crop: usize, random: &mut Random) {
        let Some(shape) = ImageShape::of_axes(&self.axes).filter(|_| flip || crop > 0) else { return };
        let ([lines, pixels, channels], mut original) = (shape.strides(), Vec::new());
        for image in self.inputs.chunks_exact_mut(shape.size()) {
            let (is_mirrored, [down, across]) =
                (flip && random.below(2) == 1, [(); 2].map(|()| random.below(2 * crop + 1)));
            image.clone_into(&mut original);
            image.fill(0.0);
            let moved = |length: usize, by: usize| {
                (0..length).filter_map(move |place| {
                    Some([place, (place + by).checked_sub(crop).filter(|&from| from < length)?])
                })
            };
            for [line, from_line] in moved(shape.height, down) {
                for [pixel, from] in moved(shape.width, across) {
                    let (to, from) = (
                        line * lines + pixel * pixels,
                        from_line * lines + pixels * if is_mirrored { shape.width - 1 - from } else { from },
                    );
                    (0..shape.channels)
                        .for_each(|channel| image[to + channel * channels] = original[from + channel * channels]);
                }
            }
        }
    }
}

/// A sequence of its own for each seed, purpose and turn.
pub fn random_for(seed: u64, purpose: u64, turn: u64) -> Random {
    Random::new(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ (purpose << 56) ^ turn).fork()
}

pub fn shuffled(count: usize, random: &mut Random) -> Vec<usize> {
    let mut order: Vec<usize> = (0..count).collect();
    random.shuffle(&mut order);
    order
}
