//! Oracles outside the process.

mod child;
mod process;

pub use child::{ChildError, ChildOracle};
pub use process::stop_all;
