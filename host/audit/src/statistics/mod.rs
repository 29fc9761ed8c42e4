//! ROC curves, confidence intervals and ranges.

mod intervals;
mod roc;

pub use intervals::{SIDE, Units, binomial_quantile, clopper_pearson, normal_quantile, wilson};
pub use roc::{Roc, Step};

/// The least and greatest value in each of the rows' first columns.
pub fn ranges<'a>(rows: impl Iterator<Item = &'a [f64]>, width: usize) -> Vec<[f64; 2]> {
    let mut ranges = vec![[f64::INFINITY, f64::NEG_INFINITY]; width];
    for row in rows {
        ranges.iter_mut().zip(row).for_each(|([low, high], &value)| (*low, *high) = (low.min(value), high.max(value)));
    }
    ranges
}
