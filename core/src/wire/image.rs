//! A model as a device holds it, in flash or in RAM.
//!
//! It is a [`Header`] in postcard, then at the next multiple of four bytes: any scaler's offsets and factors, any
//! support vectors, each layer, and any grids. A float layer has, for each output, its weights and its bias. An `i8`
//! layer has each output's step, each one's bias, and then the weights, padded to four bytes. A grid is a step and the
//! least and greatest number of steps; a step of zero rounds nothing.

use bytemuck::{cast_slice, cast_slice_mut, try_cast_slice};
use serde::{Deserialize, Serialize};

use crate::algebra::Portable;
use crate::defend::{Guard, Guarded, NoiseKey, Rounding};
use crate::error::require_shape;
use crate::extract::{Access, Gradients, Interface, Oracle, Refusal};
use crate::model::{Activation, Kernel, Linear, Link};
use crate::{Arena, Error, Matrix, Result};

/// All of an image but its numbers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    /// What it is served behind at first.
    pub guard: Guard,
    /// The secret of the guard's noise.
    pub key: NoiseKey,
    /// The values in one query.
    pub inputs: u16,
    /// Whether each input is first moved and scaled.
    pub is_scaled: bool,
    /// Whether there is a grid for the inputs, for each layer's results and for the link's. Gradients pass through.
    pub is_quantised: bool,
    /// With its number of support vectors.
    pub kernel: Option<(Kernel, u16)>,
    /// The layers, in order.
    pub stages: heapless::Vec<Stage, 12>,
    /// What follows the last scores.
    pub link: Link,
}

/// One dense layer.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Stage {
    /// Its units.
    pub outputs: u16,
    /// Whether its weights are `i8`, with a step for each unit.
    pub is_in_bytes: bool,
    /// What follows it, unless it is the last.
    pub activation: Option<Activation>,
}

/// An image whose sizes have been checked.
pub struct Image<'a> {
    /// Its header.
    pub header: Header,
    numbers: &'a [f32],
}

/// A layer, and where its numbers are.
struct Placed {
    stage: Stage,
    inputs: usize,
    start: u64,
}

impl Placed {
    fn length(&self) -> u64 {
        let (inputs, outputs) = (self.inputs as u64, u64::from(self.stage.outputs));
        if self.stage.is_in_bytes { 2 * outputs + (inputs * outputs).div_ceil(4) } else { (inputs + 1) * outputs }
    }

    fn range(&self) -> core::ops::Range<usize> {
        self.start as usize..(self.start + self.length()) as usize
    }

    /// Each output's step, bias and weights.
    fn rows_in_bytes<'a>(&self, numbers: &'a [f32]) -> impl Iterator<Item = ((&'a f32, &'a f32), &'a [i8])> {
        let (steps, rest) = numbers[self.range()].split_at(self.stage.outputs.into());
        let (biases, weights) = rest.split_at(steps.len());
        steps.iter().zip(biases).zip(cast_slice(weights).chunks_exact(self.inputs))
    }
}

impl Header {
    fn scaler_length(&self) -> usize {
        if self.is_scaled { 2 * usize::from(self.inputs) } else { 0 }
    }

    fn grids_length(&self) -> usize {
        if self.is_quantised { 3 * (self.stages.len() + 2) } else { 0 }
    }

    /// Those of each layer's outputs, of the inputs and of any kernel values.
    fn widths(&self) -> impl Iterator<Item = usize> + Clone {
        let others = [self.inputs].into_iter().chain(self.kernel.map(|(_, count)| count));
        self.stages.iter().map(|stage| stage.outputs).chain(others).map(usize::from)
    }

    fn layer(&self, index: usize) -> Placed {
        let supports = self.kernel.map(|(_, count)| count);
        let start = self.scaler_length() as u64 + u64::from(supports.unwrap_or(0)) * u64::from(self.inputs);
        let first = Placed { stage: self.stages[0], inputs: supports.unwrap_or(self.inputs).into(), start };
        let next = |before: Placed, &stage| Placed {
            stage,
            inputs: before.stage.outputs.into(),
            start: before.start + before.length(),
        };
        self.stages[1..=index].iter().fold(first, next)
    }
}

impl<'a> Image<'a> {
    /// `bytes` start at a multiple of four.
    pub fn new(bytes: &'a [u8]) -> Result<Self> {
        let (header, rest) = postcard::take_from_bytes::<Header>(bytes).or(Err(Error::Shape))?;
        let numbers = try_cast_slice(&rest[rest.len() % 4..]).or(Err(Error::Shape))?;
        require_shape(!header.stages.is_empty() && header.widths().all(|width| width > 0) && header.guard.is_valid())?;
        let last = header.layer(header.stages.len() - 1);
        require_shape(last.start + last.length() + header.grids_length() as u64 == numbers.len() as u64)?;
        Ok(Self { header, numbers })
    }

    /// The bytes of RAM in which an image can be loaded and asked for one gradient.
    pub fn memory(bytes: &[u8]) -> Result<usize> {
        let header = postcard::from_bytes::<Header>(bytes).or(Err(Error::Shape))?;
        let (all, widest) = (header.widths().sum::<usize>(), header.widths().max().unwrap_or(0));
        // Each of five buffers may be padded to a word.
        Ok(bytes.len() + 4 * (all + 4 * widest + 5))
    }

    /// Rounds the weights and biases of an image's float layers.
    pub fn round(bytes: &mut [u8], rounding: Rounding) -> Result<()> {
        let Image { header, numbers } = Image::new(bytes)?;
        let start = bytes.len() - size_of_val(numbers);
        let numbers: &mut [f32] = cast_slice_mut(&mut bytes[start..]);
        for layer in (0..header.stages.len()).map(|index| header.layer(index)).filter(|layer| !layer.stage.is_in_bytes)
        {
            numbers[layer.range()].iter_mut().for_each(|number| *number = rounding.round(*number));
        }
        Ok(())
    }

    /// The model behind its own guard, with its scratch cut from an arena.
    pub fn serve(self, arena: &mut Arena<'a>) -> Result<Guarded<Served<'a>>> {
        let (&Header { guard, key, link, .. }, widths) = (&self.header, self.header.widths());
        let (values, spare) = (arena.take(widths.clone().sum())?, arena.take(widths.max().unwrap_or(0))?);
        let threshold = if link == Link::None { 0.0 } else { 0.5 };
        Ok(Guarded { oracle: Served { image: self, values, spare }, guard, key, threshold, answered: 0 })
    }
}

/// An image as an oracle.
pub struct Served<'a> {
    image: Image<'a>,
    /// The features, any kernel values and each layer's outputs, end to end.
    values: &'a mut [f32],
    spare: &'a mut [f32],
}

impl Served<'_> {
    /// Returns the outputs.
    fn forward(&mut self, point: &[f32]) -> Result<&[f32]> {
        let Image { header, numbers } = &self.image;
        let (mut inputs, mut rest) = self.values.split_at_mut(point.len());
        inputs.copy_from_slice(point);
        let (offsets, factors) = numbers[..header.scaler_length()].split_at(header.scaler_length() / 2);
        inputs
            .iter_mut()
            .zip(offsets.iter().zip(factors))
            .for_each(|(input, (offset, factor))| *input = (*input - offset) * factor);
        let mut grids = numbers[numbers.len() - header.grids_length()..].as_chunks().0.iter();
        let mut quantise = |values: &mut [f32]| {
            if let Some(&[step, low, high]) = grids.next().filter(|grid| grid[0] > 0.0) {
                values.iter_mut().for_each(|value| *value = libm::roundf(*value / step).max(low).min(high) * step);
            }
        };
        quantise(inputs);
        if let Some((kernel, supports)) = supports(&self.image) {
            let (values, later) = rest.split_at_mut(supports.rows());
            kernel.values(Portable, Matrix::new(inputs, point.len()), supports, values)?;
            (inputs, rest) = (values, later);
        }
        for layer in (0..header.stages.len()).map(|index| header.layer(index)) {
            let (outputs, later) = rest.split_at_mut(layer.stage.outputs.into());
            if layer.stage.is_in_bytes {
                for (output, ((step, bias), weights)) in outputs.iter_mut().zip(layer.rows_in_bytes(numbers)) {
                    *output = step
                        * weights.iter().zip(&*inputs).map(|(&weight, input)| f32::from(weight) * input).sum::<f32>()
                        + bias;
                }
            } else {
                Linear::new(&numbers[layer.range()], layer.inputs)?.scores(
                    Portable,
                    Matrix::new(inputs, layer.inputs),
                    outputs,
                )?;
            }
            layer
                .stage
                .activation
                .into_iter()
                .for_each(|activation| outputs.iter_mut().for_each(|output| *output = activation.apply(*output)));
            quantise(outputs);
            (inputs, rest) = (outputs, later);
        }
        header.link.apply(inputs);
        quantise(inputs);
        Ok(inputs)
    }

    /// After [`Self::forward`]. Each layer's outputs become the derivatives in its scores.
    fn pull_back(&mut self, output: usize, gradient: &mut [f32]) -> Result<()> {
        let (Image { header, numbers }, mut values) = (&self.image, &mut *self.values);
        for index in (0..header.stages.len()).rev() {
            let layer = header.layer(index);
            let (earlier, slopes) = values.split_at_mut(values.len() - usize::from(layer.stage.outputs));
            if index + 1 == header.stages.len() {
                require_shape(output < slopes.len() && layer.stage.activation.is_none())?;
                header.link.pull_back(slopes, output);
            } else {
                let slope = |value| layer.stage.activation.map_or(1.0, |activation| activation.slope(value));
                slopes.iter_mut().zip(&*self.spare).for_each(|(value, pull)| *value = pull * slope(*value));
            }
            let pulls = &mut self.spare[..layer.inputs];
            if layer.stage.is_in_bytes {
                pulls.fill(0.0);
                for (slope, ((step, _), weights)) in slopes.iter().zip(layer.rows_in_bytes(numbers)) {
                    pulls.iter_mut().zip(weights).for_each(|(pull, &weight)| *pull += slope * step * f32::from(weight));
                }
            } else {
                Linear::new(&numbers[layer.range()], layer.inputs)?.pull_back(Portable, slopes, pulls);
            }
            values = earlier;
        }
        match supports(&self.image) {
            Some((kernel, supports)) => {
                let (features, values) = self.values.split_at(gradient.len());
                gradient.fill(0.0);
                for ((support, &value), &pull) in supports.each_row().zip(values).zip(&*self.spare) {
                    kernel.add_gradient([features, support], value, pull, gradient);
                }
            }
            None => gradient.copy_from_slice(&self.spare[..gradient.len()]),
        }
        let factors = &self.image.numbers[self.image.header.scaler_length() / 2..self.image.header.scaler_length()];
        gradient.iter_mut().zip(factors).for_each(|(slope, factor)| *slope *= factor);
        Ok(())
    }
}

fn supports<'a>(Image { header, numbers }: &Image<'a>) -> Option<(Kernel, Matrix<'a, f32>)> {
    let all = Matrix::new(&numbers[header.scaler_length()..], header.inputs.into());
    header.kernel.map(|(kernel, count)| (kernel, all.take_rows(0..count.into())))
}

impl Oracle<f32> for Served<'_> {
    fn interface(&self) -> Interface<f32> {
        let Header { inputs, stages, .. } = &self.image.header;
        Interface::unbounded(
            usize::from(*inputs),
            stages.last().map_or(0, |stage| stage.outputs.into()),
            Access::Gradient,
        )
    }

    fn ask(
        &mut self,
        points: &[f32],
        values: &mut [f32],
        mut gradients: Gradients<f32>,
    ) -> core::result::Result<(), Refusal> {
        let Interface { inputs, outputs, .. } = self.interface();
        for (row, (point, values)) in points.chunks_exact(inputs).zip(values.chunks_exact_mut(outputs)).enumerate() {
            values.copy_from_slice(self.forward(point).or(Err(Refusal::Failed))?);
            if let Some((output, gradients)) = &mut gradients {
                self.pull_back(*output, &mut gradients[row * inputs..][..inputs]).or(Err(Refusal::Failed))?;
            }
        }
        Ok(())
    }
}
