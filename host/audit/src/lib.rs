//! One module a check. Each returns a [`Finding`] and prints nothing.

pub mod chart;
pub mod data_fit;
pub mod disclosure;
pub mod extraction;
mod figures;
mod finding;
pub mod harden;
pub mod hyperparameters;
pub mod membership;
pub mod poisoning;
pub mod reconstruction;
mod statistics;

pub use figures::{count, duration, figure, figure_with_interval, percent};
pub use finding::{Check, Details, Finding, Verdict};
