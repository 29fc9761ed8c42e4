use half::{bf16, f16};

use crate::Real;

/// A set of values to which weights are rounded.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rounding {
    /// IEEE double precision.
    F64,
    /// IEEE single precision.
    F32,
    /// IEEE half precision. Values past its range saturate.
    F16,
    /// Single precision cut to 8 significant bits.
    Bf16,
    /// This many digits after the decimal point.
    Decimals(u8),
    /// This many significant decimal digits, as `%g` prints.
    Digits(u8),
    /// Whole multiples of this step.
    Multiples(f64),
}

impl Rounding {
    /// The symmetric integer grid of `bits` bits (2 to 32) whose last point is the largest weight.
    pub fn integer_grid<T: Real>(weights: &[T], bits: u8) -> Self {
        let largest = weights.iter().fold(T::min_positive_value(), |largest, weight| largest.max(weight.abs()));
        Self::Multiples(largest.widen() / f64::from((1u32 << (bits.clamp(2, 32) - 1)) - 1))
    }

    /// The nearest value of the set.
    pub fn round<T: Real>(self, value: T) -> T {
        let wide = value.widen();
        T::of(match self {
            Self::F64 => wide,
            Self::F32 => f32::of(wide).widen(),
            Self::F16 => f16::from_f64(wide.clamp(f16::MIN.to_f64(), f16::MAX.to_f64())).to_f64(),
            Self::Bf16 => bf16::from_f64(wide).to_f64(),
            // Dividing by a power of ten gives the value that its decimal text parses to.
            Self::Decimals(places) => {
                let power = ten_to(places.into());
                Real::rint(wide * power) / power
            }
            Self::Digits(_) | Self::Multiples(_) => {
                let step = self.step(wide);
                Real::rint(wide / step) * step
            }
        })
    }

    /// The spacing of the set near `value`.
    pub fn step(self, value: f64) -> f64 {
        let float = |fraction_bits: i32, least_exponent: i32| {
            libm::ldexp(1.0, libm::ilogb(value).max(least_exponent) - fraction_bits)
        };
        match self {
            Self::F64 => float(52, -1022),
            Self::F32 => float(23, -126),
            Self::F16 => float(10, -14),
            Self::Bf16 => float(7, -126),
            Self::Decimals(places) => ten_to(-f64::from(places)),
            Self::Digits(digits) => ten_to(libm::floor(libm::log10(value.abs().max(1e-200))) + 1.0 - f64::from(digits)),
            Self::Multiples(step) => step,
        }
    }
}

fn ten_to(power: f64) -> f64 {
    libm::pow(10.0, power)
}
