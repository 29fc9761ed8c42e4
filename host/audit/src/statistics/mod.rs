//! ROC curves, confidence intervals, and summaries of columns.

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

/// The mean and the variance of each of the rows' first columns.
pub struct Spread {
    pub means: Vec<f64>,
    pub variances: Vec<f64>,
    pub count: f64,
}

impl Spread {
    pub fn of(rows: impl Iterator<Item: AsRef<[f64]>>, width: usize) -> Self {
        let (mut means, mut squares, mut count) = (vec![0.0; width], vec![0.0; width], 0.0);
        for row in rows {
            count += 1.0;
            for ((mean, square), value) in means.iter_mut().zip(&mut squares).zip(row.as_ref()) {
                let step = value - *mean;
                *mean += step / count;
                *square += step * (value - *mean);
            }
        }
        Self { means, variances: squares.iter().map(|square| square / count).collect(), count }
    }
}
