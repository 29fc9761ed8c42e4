use bytemuck::Pod;
use nalgebra::Scalar;
use num_traits::{NumAssign, float::FloatCore};

/// `f32` or `f64`. The functions call `libm` directly, so that a host and a chip give equal bits.
pub trait Real: Scalar + Pod + FloatCore + NumAssign + Send + Sync {
    /// The nearest value of this type.
    fn of(value: f64) -> Self;
    /// The same value, with no double-precision arithmetic on a chip.
    fn of_single(value: f32) -> Self;
    /// The nearest value to a count.
    fn of_count(count: usize) -> Self;
    /// The count that [`Self::of_count`] stored.
    fn to_count(self) -> usize;
    /// The same value as an `f64`.
    fn widen(self) -> f64;
    /// e to this power.
    fn exp(self) -> Self;
    /// The natural logarithm.
    fn ln(self) -> Self;
    /// The square root.
    fn sqrt(self) -> Self;
    /// The hyperbolic tangent.
    fn tanh(self) -> Self;
    /// The nearest integer, ties to even as in NumPy.
    fn rint(self) -> Self;

    /// The logistic function.
    #[inline]
    fn sigmoid(self) -> Self {
        Self::one() / (Self::one() + (-self).exp())
    }

    /// Two independent errors together, neither of them huge. It sets only tolerances, so it may be rough.
    #[inline]
    fn hypot(self, other: Self) -> Self {
        let square = self * self + other * other;
        #[cfg(feature = "micromath")]
        if let Ok(single) = bytemuck::try_cast(square) {
            return Self::of_single(micromath::F32(single).sqrt().0);
        }
        Real::sqrt(square)
    }

    /// -1, 0 or 1.
    #[inline]
    fn sign(self) -> Self {
        if self == Self::zero() { self } else { self.signum() }
    }
}

macro_rules! real {
    ($float:ty) => {
        real!($float: exp = exp, ln = log, sqrt = sqrt, tanh = tanh, rint = rint);
    };
    ($float:ty: $($name:ident = $function:ident),*) => {
        impl Real for $float {
            #[inline]
            fn of(value: f64) -> Self {
                value as $float
            }
            #[inline]
            fn of_single(value: f32) -> Self {
                value.into()
            }
            #[inline]
            fn of_count(count: usize) -> Self {
                count as $float
            }
            #[inline]
            fn to_count(self) -> usize {
                self as usize
            }
            #[inline]
            fn widen(self) -> f64 {
                self.into()
            }
            $(#[inline]
            fn $name(self) -> Self {
                libm::Libm::<$float>::$function(self)
            })*
        }
    };
}

real!(f32);
real!(f64);
