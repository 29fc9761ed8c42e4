//! The host's solvers: fast linear algebra and linear programs behind the core's traits, and training to convergence.

mod algebra;
mod balance;
pub mod bilevel;
mod classes;
mod descent;
mod hinge;
mod interior;
mod kernel;
mod lasso;
mod network;
mod pairs;
mod problem;
mod sample;
mod smooth;
mod threads;
mod trainer;

pub use algebra::Faer;
pub use balance::Simplex;
pub use descent::fall;
pub use network::train_network;
pub use sample::Sample;
pub use threads::fold_in_halves;
pub use trainer::{FOLDS, Trainer};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Core(#[from] weightspill_core::Error),
    #[error("the solver did not converge; scale the features, or use a stronger penalty")]
    NoConvergence,
    #[error("this objective is solved for at most {0} {1}")]
    TooLarge(usize, &'static str),
    #[error("there is no solver for {0}")]
    Unsupported(&'static str),
}
