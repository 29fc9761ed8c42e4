//! The victim's scores and their gradients, each with its noise.

use super::ending::{Ending, Step};
use super::noise::Noise;
use super::{Gradients, Interface, Oracle, Reading};
use crate::Real;
use crate::algebra::{add_scaled, dot, largest_size, norm, scale};
use crate::model::Link;

/// At this distance biases vanish beside the other terms. A power of two scales a point without rounding it.
const FAR: f64 = (1u64 << 46) as f64;

pub(super) struct Probe<'a, T> {
    pub oracle: &'a mut dyn Oracle<T>,
    pub interface: Interface<T>,
    pub reading: Reading,
    /// The class whose score is taken as zero under a softmax.
    pub reference: usize,
    /// The length of the longest gradient seen, which sets the scale of rounding errors.
    pub steepness: T,
    /// The measured rounding error of a value, as a multiple of the usual one.
    pub calibration: T,
    /// The error that the victim adds to its answers.
    pub floor: Noise<T>,
    /// Whether to ask infinitely far out, where a gradient gives the value too.
    pub is_far: bool,
    /// Those at the last point asked about alone.
    pub scores: &'a mut [T],
    pub reference_gradient: &'a mut [T],
}

impl<T: Real> Probe<'_, T> {
    pub fn has_values(&self) -> bool {
        self.is_far || self.interface.access.has_values()
    }

    /// The outputs that are not zero by definition.
    pub fn free_outputs(&self) -> impl Iterator<Item = usize> + use<T> {
        let fixed = (self.reading.link() == Link::Softmax).then_some(self.reference);
        (0..self.interface.outputs).filter(move |&output| Some(output) != fixed)
    }

    /// Puts the outputs, as the victim gives them, in `scores`.
    pub fn outputs(&mut self, point: &[T]) -> Step {
        ask(self.oracle, point, self.scores, None)
    }

    /// Puts the scores in `scores`. `None` where they are saturated.
    pub fn values(&mut self, point: &[T]) -> Step<Option<Noise<T>>> {
        self.outputs(point)?;
        Ok(self.read_own(point))
    }

    /// The same, and one score's gradient.
    pub fn gradient(&mut self, point: &mut [T], output: usize, gradient: &mut [T]) -> Step<Option<Noise<T>>> {
        let distance = T::of(if self.is_far { FAR } else { 1.0 });
        self.scores.fill(T::zero());
        scale(point, distance);
        let answered = ask(self.oracle, point, self.scores, Some((output, gradient)));
        scale(point, distance.recip());
        answered?;
        if self.is_far {
            self.scores[output] = dot(gradient, point);
        }
        let (own, reference) = (self.scores[output], self.scores[self.reference]);
        let magnification = self.reading.invert(self.scores, self.reference);
        if self.noise(point, self.scores, magnification).is_none() {
            return Ok(None);
        }
        match self.reading {
            Reading::Scores | Reading::NormalisedSigmoid => {}
            Reading::Sigmoid => scale(gradient, (own * (T::one() - own)).recip()),
            Reading::Pair => scale(gradient, (own * reference).recip()),
            Reading::Softmax | Reading::LogSoftmax => {
                ask(self.oracle, point, self.scores, Some((self.reference, self.reference_gradient)))?;
                self.reading.invert(self.scores, self.reference);
                let [own, reference] = if self.reading == Reading::Softmax { [own, reference] } else { [T::one(); 2] };
                scale(gradient, own.recip());
                add_scaled(gradient, -reference.recip(), self.reference_gradient);
            }
        }
        self.steepness = self.steepness.max(norm(gradient));
        Ok(self.noise(point, self.scores, magnification))
    }

    /// The same without reading the outputs as scores, and with no effect on the noise expected.
    pub fn raw_gradient(&mut self, point: &[T], output: usize, gradient: &mut [T]) -> Step {
        self.scores.fill(T::zero());
        ask(self.oracle, point, self.scores, Some((output, gradient)))
    }

    /// Reads the outputs that are in `scores`.
    pub fn read_own(&mut self, point: &[T]) -> Option<Noise<T>> {
        let magnification = self.reading.invert(self.scores, self.reference);
        self.noise(point, self.scores, magnification)
    }

    /// The least noise of any answer at a point.
    pub fn least_noise(&self, point: &[T]) -> Noise<T> {
        self.noise(point, &[], T::one()).unwrap_or(self.floor)
    }

    /// Replaces a row of outputs with its scores. `None` where they are saturated.
    pub fn read(&self, point: &[T], outputs: &mut [T]) -> Option<Noise<T>> {
        let magnification = self.reading.invert(outputs, self.reference);
        self.noise(point, outputs, magnification)
    }

    fn noise(&self, point: &[T], scores: &[T], magnification: T) -> Option<Noise<T>> {
        let precision = self.interface.precision;
        // A softmax keeps its relative precision until single-precision products of it underflow.
        let (lost, is_saturated) = match self.reading {
            Reading::Sigmoid | Reading::Pair => (magnification, magnification * precision.sqrt() > T::of(0.6)),
            _ => (T::zero(), magnification > if precision > T::of(1e-10) { T::of(1e33) } else { T::of(1e250) }),
        };
        if is_saturated || magnification * self.floor.value > T::of(0.03) {
            return None;
        }
        let size = largest_size(point) + norm(point) / T::of(8.0) + self.interface.offset;
        let rounding = Noise {
            value: self.calibration * precision * (self.steepness * size + largest_size(scores)) + precision * lost,
            gradient: precision * self.steepness * (T::of(2.0) + lost),
        };
        Some(rounding.and(self.floor.times(magnification)))
    }
}

/// Asks, and refuses an answer that is not a number.
pub(super) fn ask<T: Real>(oracle: &mut dyn Oracle<T>, points: &[T], values: &mut [T], wanted: Gradients<T>) -> Step {
    let is_finite = |numbers: &[T]| numbers.iter().all(|number| number.is_finite());
    let gradients_are_finite = match wanted {
        Some((output, gradients)) => {
            oracle.ask(points, values, Some((output, gradients)))?;
            is_finite(gradients)
        }
        None => oracle.ask(points, values, None).map(|()| true)?,
    };
    if gradients_are_finite && is_finite(values) { Ok(()) } else { Err(Ending::NotFinite) }
}
