//! Runs a model's [`weightspill_model::graph::Graph`] in batches on candle, with gradients.
//!
//! Each operator keeps to one thread, and callers spread batches over threads: a small batch then stays in cache
//! from the first layer to the last, and sums do not depend on the thread count.

mod kernels;
mod lstm;
mod oracle;
mod outputs;
mod runner;
pub mod stationarity;

pub use candle_core::{Device, Tensor, Var};
pub use oracle::ModelOracle;
pub use outputs::{Outputs, evaluate, evaluate_node};
pub use runner::{Precision, Runner};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the network cannot be run: {0}")]
    Tensor(#[from] candle_core::Error),
    #[error(transparent)]
    Core(#[from] weightspill_core::Error),
}

pub type Result<T> = std::result::Result<T, Error>;
