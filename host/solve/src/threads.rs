//! Sums over rows on every thread, in an order that does not depend on how many there are.

use std::ops::Range;

use weightspill_core::Result;
use weightspill_core::hyper::{Block, Fold, Rows, merge};

/// Adds the parts in a range to some totals.
type Add<'a> = &'a (dyn Fn(Range<usize>, &mut [f64]) -> Result<()> + Sync);

/// Halves the parts down to runs of at most `run`, and adds each run on any thread.
pub fn fold_in_halves(parts: Range<usize>, run: usize, totals: &mut [f64], add: Add) -> Result<()> {
    if parts.len() <= run {
        return add(parts, totals);
    }
    let (middle, mut later) = (parts.start.midpoint(parts.end), vec![0.0; totals.len()]);
    let (first, second) = rayon::join(
        || fold_in_halves(parts.start..middle, run, totals, add),
        || fold_in_halves(middle..parts.end, run, &mut later, add),
    );
    merge(totals, &later);
    first.and(second)
}

/// Rows in memory.
pub(crate) struct Threaded<'a>(pub Block<'a, f64>);

impl Rows<f64> for Threaded<'_> {
    fn visit(&self, visitor: &mut dyn FnMut(Block<f64>) -> Result<()>) -> Result<()> {
        visitor(self.0)
    }

    fn fold(&self, fold: &dyn Fold<f64>, totals: &mut [f64], _: &mut [f64]) -> Result<()> {
        let (rows, width) = (self.0.features.rows(), self.0.features.columns());
        // A part stays in cache between its two products, and a run is worth a thread and its own totals.
        let part = if totals.len() > 64 * width { 256 } else { ((1 << 15) / width).clamp(16, 512) };
        let run = ((1 << 17) / width)
            .max(rows.div_ceil(16))
            .max(4 * totals.len() / width)
            .min(rows.div_ceil(2).max((1 << 16) / width))
            .max(1);
        fold_in_halves(0..rows, run, totals, &|range, totals| {
            let mut scratch = vec![0.0; fold.scratch_per_row() * part.min(range.len())];
            fold.add(self.0.take_rows(range), totals, &mut scratch)
        })
    }
}
