use nalgebra::Scalar;
use num_traits::{NumAssign, float::FloatCore};

/// `f32` or `f64`. The functions call `libm` directly, so that a host and a chip give equal bits.
pub trait Real: Scalar + FloatCore + NumAssign + Send + Sync {
    /// The nearest value of this type.
    fn of(value: f64) -> Self;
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
