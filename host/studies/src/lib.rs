//! One module a paper, for `reproduce`. Each returns figures and prints nothing.

pub mod gradient_queries;
pub mod hyperparameters;
pub mod study;
pub mod synthetic;
