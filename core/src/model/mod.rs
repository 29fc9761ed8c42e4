//! Linear, kernel and dense models over borrowed slices.

mod dense;
mod kernel;
mod linear;
mod link;

pub use dense::{Activation, Dense};
pub use kernel::Kernel;
pub use linear::Linear;
pub use link::Link;
