//! One file a command. Each `run` returns whether nothing failed that the exit status should show.

pub mod audit;
pub mod device;
pub mod extract;
pub mod harden;
pub mod inspect;
pub mod poison;
pub mod predict;
pub mod reconstruct;
pub mod reproduce;
pub mod setup;
pub mod train;
pub mod vectors;
