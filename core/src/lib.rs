//! The mathematics of weightspill, the same on a host and on a chip.
//!
//! Nothing here allocates. The caller lends memory, a `const fn` beside each routine says how much it
//! needs, and too little is [`Error::BufferTooSmall`].
#![no_std]
#![forbid(unsafe_code)]
#![warn(missing_docs)]

pub mod algebra;
mod arena;
pub mod defend;
mod error;
pub mod extract;
pub mod hyper;
pub mod jobs;
mod matrix;
pub mod model;
mod random;
mod real;
mod scratch;
mod search;
pub mod wire;

pub use arena::Arena;
pub use error::{Error, Result};
pub use matrix::Matrix;
pub use random::Random;
pub use real::Real;
