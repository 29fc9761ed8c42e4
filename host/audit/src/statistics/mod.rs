//! ROC curves and confidence intervals.

mod intervals;
mod roc;

pub use intervals::{SIDE, Units, binomial_quantile, clopper_pearson, normal_quantile, wilson};
pub use roc::{Roc, Step};
