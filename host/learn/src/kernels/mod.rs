//! The operators that candle does slowly or differentiates wrongly, written for the CPU on slices.

#[cfg(target_arch = "x86_64")]
mod bytes;
mod convolution;
mod depthwise;
mod finish;
mod layer;
mod packed;
mod pool;
mod sliding;
mod tiles;
mod winograd;

pub(crate) use finish::Finisher;
pub(crate) use layer::Layer;
pub(crate) use packed::Packed;
pub(crate) use pool::Pool;
pub(crate) use sliding::Sliding;

/// The least multiplications that are worth a thread.
const LEAST_WORK: usize = 1 << 22;
