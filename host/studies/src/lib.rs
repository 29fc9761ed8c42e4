//! One module a paper, for `reproduce`. Each returns figures and prints nothing.

pub mod distillation;
pub mod gradient_queries;
pub mod hyperparameters;
pub mod images;
pub mod membership;
pub mod poisoning;
pub mod reconstruction;
pub mod study;
pub mod synthetic;
