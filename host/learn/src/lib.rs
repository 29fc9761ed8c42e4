//! Runs and trains a model's [`weightspill_model::graph::Graph`] on candle's tensors, on the CPU or a GPU.
//!
//! On the CPU, work is cut into blocks by its shapes alone, so sums do not depend on the thread count. Inference
//! spreads small batches over threads, which then stay in cache from the first layer to the last.

mod backend;
pub mod distill;
mod kernels;
mod key;
mod operators;
mod oracle;
mod outputs;
pub mod reconstruct;
mod runner;
pub mod shards;
pub mod stationarity;
pub mod train;

pub use backend::{Backend, flat};
pub use candle_core::Tensor;
pub use key::Key;
pub use oracle::ModelOracle;
pub use outputs::{Outputs, evaluate, evaluate_node, finish_scores, last_features, run_rows};
pub use runner::{Precision, Runner, Tape, Wanted};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the network cannot be run: {0}")]
    Tensor(#[from] candle_core::Error),
    #[error(transparent)]
    Core(#[from] weightspill_core::Error),
    #[error("the network cannot be built: {0}")]
    Graph(#[from] weightspill_model::graph::GraphError),
    #[error("--backend {0}: this program was built without it; build it with `--features {0}`, or use --backend cpu")]
    NotBuilt(&'static str),
    #[error("--backend {0}: no GPU could be opened ({1}); use --backend cpu")]
    NoGpu(&'static str, String),
    #[error("it needs about {needed:.1} GB of memory, and there is {held:.1} GB; use a smaller batch or network")]
    TooLarge { needed: f64, held: f64 },
    #[error("training diverged by step {0}: the loss is {1:.3e}; lower the rate, or normalise the data")]
    Diverged(u64, f32),
    #[error("{0} needs {1}")]
    DefenceNeeds(&'static str, &'static str),
    #[error("{0}")]
    Shard(Box<dyn std::error::Error + Send + Sync>),
    #[error("{0}")]
    Store(weightspill_model::checkpoint::StoreError),
}

pub type Result<T> = std::result::Result<T, Error>;
