//! A stretch of a line on which the residual is linear, and the gap to the next one.

use super::noise::{Noise, stands_out};
use crate::Real;

pub(super) const CELL_FIELDS: usize = 11;

/// A point that was asked about. The line is `base + place · direction`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mark<T> {
    pub place: T,
    pub value: T,
    pub noise: T,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Gap {
    Open,
    /// It holds one kink.
    Kink,
    /// Nothing more can be learnt from it.
    Dropped,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Cell<T> {
    /// The outermost points known to lie in it.
    pub first: Mark<T>,
    pub last: Mark<T>,
    /// Along the line.
    pub slope: T,
    /// The error of its gradient; infinite where there is none, as the victim is saturated.
    pub tilt: T,
    /// The row of the next cell.
    pub next: Option<usize>,
    pub gap: Gap,
    /// How likely the gap is to hold several kinks.
    pub suspicion: T,
}

/// Where the tangents of two neighbours meet.
#[derive(Clone, Copy, Debug)]
pub(super) struct Meeting<T> {
    pub place: T,
    /// The error of the values that place it.
    pub noise: T,
    /// The change of slope.
    pub bend: T,
}

impl<T: Real> Cell<T> {
    pub fn at(mark: Mark<T>, slope: T, tilt: T) -> Self {
        Self { first: mark, last: mark, slope, tilt, next: None, gap: Gap::Open, suspicion: T::zero() }
    }

    pub fn hole(place: T) -> Self {
        Self::at(Mark { place, value: T::zero(), noise: T::zero() }, T::zero(), T::infinity())
    }

    pub fn is_hole(&self) -> bool {
        self.tilt.is_infinite()
    }

    pub fn load(fields: &[T]) -> Self {
        let mark = |at: usize| Mark { place: fields[at], value: fields[at + 1], noise: fields[at + 2] };
        let (next, gap) =
            (fields[8].to_count().checked_sub(1), [Gap::Open, Gap::Kink, Gap::Dropped][fields[9].to_count()]);
        Self { first: mark(0), last: mark(3), slope: fields[6], tilt: fields[7], next, gap, suspicion: fields[10] }
    }

    pub fn store(self, fields: &mut [T]) {
        for (fields, mark) in fields.as_chunks_mut::<3>().0.iter_mut().zip([self.first, self.last]) {
            fields.copy_from_slice(&[mark.place, mark.value, mark.noise]);
        }
        let [next, gap] = [self.next.map_or(0, |row| row + 1), self.gap as usize].map(T::of_count);
        fields[6..CELL_FIELDS].copy_from_slice(&[self.slope, self.tilt, next, gap, self.suspicion]);
    }

    /// Whether the cell's tangent, from one of its marks, passes through another. Units that clip have equal
    /// gradients on both sides, and only this tells those sides apart.
    pub fn reaches(&self, from: Mark<T>, to: Mark<T>, scale: T) -> bool {
        let run = to.place - from.place;
        let noise = from.noise + to.noise + self.tilt * scale * run.abs();
        !stands_out(to.value - from.value - self.slope * run, noise)
    }

    /// `scale` is the size of the direction's entries.
    pub fn meet(&self, next: &Self, scale: T) -> Meeting<T> {
        let (left, right) = (self.last, next.first);
        let (width, bend) = (right.place - left.place, next.slope - self.slope);
        // Measured from the nearer end, which limits cancellation.
        let place = match left.place.abs() < right.place.abs() {
            true => left.place + (left.value - right.value + next.slope * width) / bend,
            false => right.place + (left.value - right.value + self.slope * width) / bend,
        };
        let noise = self.noise().and(next.noise_before());
        Meeting { place, noise: noise.value + noise.gradient * scale * width, bend }
    }

    fn noise(&self) -> Noise<T> {
        Noise { value: self.last.noise, gradient: self.tilt }
    }

    fn noise_before(&self) -> Noise<T> {
        Noise { value: self.first.noise, gradient: self.tilt }
    }
}

/// What distances near a place are measured against, since errors grow with the inputs.
pub(super) fn stretch<T: Real>(place: T) -> T {
    T::one() + place.abs()
}

/// Kinks on a random line are Cauchy distributed, so a stretch of it is weighed by about its share of them.
pub(super) fn share<T: Real>(low: T, high: T) -> T {
    (high - low) / (stretch(low) * stretch(high))
}

/// The place that halves that share.
pub(super) fn halve<T: Real>(low: T, high: T) -> T {
    low + (high - low) * (stretch(low) / (stretch(low) + stretch(high)))
}
