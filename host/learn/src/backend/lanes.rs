//! A few numbers at a time, in loops that the compiler turns into vector instructions.

use std::ops::{Add, Div, Mul, Sub};

pub(crate) const LANES: usize = 16;

#[derive(Clone, Copy)]
pub(crate) struct Lanes(pub(super) [f32; LANES]);

impl Lanes {
    pub const ZERO: Self = Self([0.0; LANES]);

    /// With zeros past the end of `values`.
    #[inline(always)]
    pub fn load(values: &[f32]) -> Self {
        if let Some(&whole) = values.first_chunk() {
            return Self(whole);
        }
        let mut padded = [0.0; LANES];
        padded[..values.len()].copy_from_slice(values);
        Self(padded)
    }

    #[inline(always)]
    pub fn store(self, values: &mut [f32]) {
        match values.first_chunk_mut() {
            Some(whole) => *whole = self.0,
            None => values.copy_from_slice(&{ self.0 }[..values.len()]),
        }
    }

    #[inline(always)]
    fn map(mut self, change: impl Fn(f32) -> f32) -> Self {
        for lane in &mut self.0 {
            *lane = change(*lane);
        }
        self
    }

    #[inline(always)]
    pub fn sqrt(self) -> Self {
        self.map(f32::sqrt)
    }

    /// By comparisons, which keep a NaN.
    #[inline(always)]
    pub fn clamp(self, low: f32, high: f32) -> Self {
        self.map(|value| if value < low { low } else { value }).map(|value| if value > high { high } else { value })
    }

    /// One strictly between the limits, and zero elsewhere.
    #[inline(always)]
    pub fn within(self, low: f32, high: f32) -> Self {
        self.map(|value| if (value > low) & (value < high) { 1.0 } else { 0.0 })
    }

    /// Within 1e-6.
    #[inline(always)]
    pub fn sigmoid(self) -> Self {
        use std::f32::consts::{LN_2, LOG2_E};
        /// Adding this leaves a small number rounded in the float's lowest bits.
        const ROUNDER: f32 = 12_582_912.0;
        let power = self.clamp(-20.0, 20.0) * -LOG2_E;
        let rounded = power + ROUNDER;
        let rest = (power - (rounded - ROUNDER)) * LN_2;
        let series =
            ((((rest * (1.0 / 120.0) + 1.0 / 24.0) * rest + 1.0 / 6.0) * rest + 0.5) * rest + 1.0) * rest + 1.0;
        let whole = rounded.map(|rounded| f32::from_bits(rounded.to_bits().wrapping_add(127) << 23));
        (series * whole + 1.0).map(f32::recip)
    }
}

macro_rules! arithmetic {
    ($($name:ident $method:ident),*) => {$(
        impl $name for Lanes {
            type Output = Self;

            #[inline(always)]
            fn $method(mut self, other: Self) -> Self {
                for lane in 0..LANES {
                    self.0[lane] = self.0[lane].$method(other.0[lane]);
                }
                self
            }
        }

        impl $name<f32> for Lanes {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: f32) -> Self {
                self.$method(Self([other; LANES]))
            }
        }
    )*};
}
arithmetic!(Add add, Sub sub, Mul mul, Div div);
