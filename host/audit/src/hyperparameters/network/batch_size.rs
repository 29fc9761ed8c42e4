use weightspill_core::hyper::Range;

use super::super::Subject;

/// scikit-learn divides `alpha` by the rows of each step: all of them under L-BFGS, and 200 by default otherwise.
///
/// `leftover` is the largest entry of the objective's gradient, per row.
pub(in crate::hyperparameters) fn batch_shares(subject: Subject, leftover: f64) -> Vec<(&'static str, Range)> {
    const DEFAULT_BATCH: usize = 200;
    let rows = subject.options.trained_rows.unwrap_or(subject.data.rows());
    let share = |batch: usize| {
        let batch = batch.clamp(1, rows);
        // A short last batch counts as a whole step, so its rows and its penalty weigh more.
        let (whole, rest) = ((rows / batch) as f64, (rows % batch) as f64);
        let even = batch as f64 / rows as f64;
        let uneven = if rest == 0.0 { even } else { (whole + 1.0) / (whole / batch as f64 + 1.0 / rest) / rows as f64 };
        Range { estimate: uneven, low: uneven, high: even }
    };
    // L-BFGS stops once that is under 1e-4, which the noise of batches keeps the other solvers well above.
    let full_batch = (rows <= DEFAULT_BATCH || leftover < 1.1e-4).then_some(rows);
    match subject.options.batch_size.or(full_batch) {
        Some(batch) => vec![("scikit-learn", share(batch))],
        None => vec![("scikit-learn-lbfgs", share(rows)), ("scikit-learn-batch-200", share(DEFAULT_BATCH))],
    }
}
