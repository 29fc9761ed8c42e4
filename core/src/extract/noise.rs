use crate::Real;

/// How many times its typical error a difference must be to count.
pub(super) const MARGIN: f64 = 8.0;

/// The typical error of a value, and the typical length of a gradient's error.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Noise<T> {
    pub value: T,
    pub gradient: T,
}

impl<T: Real> Noise<T> {
    pub fn none() -> Self {
        Self { value: T::zero(), gradient: T::zero() }
    }

    /// That of a sum or difference, with this independent error in its other term.
    pub fn and(self, other: Self) -> Self {
        Self { value: self.value.hypot(other.value), gradient: self.gradient.hypot(other.gradient) }
    }

    pub fn times(self, factor: T) -> Self {
        Self { value: self.value * factor, gradient: self.gradient * factor }
    }
}

/// Whether a difference is more than its noise accounts for.
pub(super) fn stands_out<T: Real>(difference: T, noise: T) -> bool {
    difference.abs() > T::of(MARGIN) * noise
}
