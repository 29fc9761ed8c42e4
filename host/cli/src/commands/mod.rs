//! One file a command. Each `run` returns whether nothing failed that the exit status should show.

pub mod audit;
pub mod inspect;
pub mod predict;
pub mod vectors;
