//! Defences that change what a model gives away.

mod round;

pub use round::Rounding;
