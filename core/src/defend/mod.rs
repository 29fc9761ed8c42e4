//! Defences that change what a model gives away.

mod guard;
mod round;

pub use guard::{Guard, Guarded, NoiseKey};
pub use round::Rounding;
