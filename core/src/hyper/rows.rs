use crate::error::require_shape;
use crate::scratch::rows_that_fit;
use crate::{Matrix, Real, Result};

/// In [`Block::supports`], a row that is no support vector.
pub const NO_SUPPORT: u32 = u32::MAX;

/// Some training rows.
#[derive(Clone, Copy, Debug)]
pub struct Block<'a, T> {
    /// What the model's first trained layer sees: features, or for a kernel model their kernel values.
    pub features: Matrix<'a, T>,
    /// Each row's class index, or its real targets.
    pub targets: Matrix<'a, T>,
    /// Each row's weight; empty for equal weights.
    pub weights: &'a [T],
    /// For a kernel model, the support vector that each row is, or [`NO_SUPPORT`]; otherwise empty.
    pub supports: &'a [u32],
}

impl<'a, T: Real> Block<'a, T> {
    /// Rows of equal weight.
    pub fn new(features: Matrix<'a, T>, targets: Matrix<'a, T>) -> Self {
        Self { features, targets, weights: &[], supports: &[] }
    }

    /// One row's.
    #[inline]
    pub fn weight(&self, row: usize) -> T {
        self.weights.get(row).copied().unwrap_or(T::one())
    }

    /// Each row has its targets, and either all or none have a weight, and likewise a support vector.
    pub(crate) fn require_whole(&self) -> Result<()> {
        let (count, optional) = (self.features.rows(), [self.weights.len(), self.supports.len()]);
        require_shape(self.targets.rows() == count && optional.iter().all(|&length| length == 0 || length == count))
    }

    /// The rows in parts that `scratch` has room for.
    pub(crate) fn parts(self, scratch: &[T], per_row: usize) -> Result<impl Iterator<Item = Self> + use<'a, T>> {
        let (count, size) = (self.features.rows(), rows_that_fit(scratch, per_row)?);
        self.require_whole()?;
        Ok((0..count).step_by(size).map(move |start| self.take_rows(start..count.min(start.saturating_add(size)))))
    }

    /// Some of its rows.
    pub fn take_rows(self, range: core::ops::Range<usize>) -> Self {
        Self {
            features: self.features.take_rows(range.clone()),
            targets: self.targets.take_rows(range.clone()),
            weights: self.weights.get(range.clone()).unwrap_or_default(),
            supports: self.supports.get(range).unwrap_or_default(),
        }
    }
}

/// A sum over rows. Its totals start at zero, take rows in any grouping, and [`merge`].
pub trait Fold<T>: Sync {
    /// How many totals it keeps.
    fn totals_len(&self) -> usize;
    /// The scratch that one row needs. Room for more rows makes products faster.
    fn scratch_per_row(&self) -> usize;
    /// Adds rows to the totals.
    fn add(&self, block: Block<T>, totals: &mut [T], scratch: &mut [T]) -> Result<()>;
}

/// Adds the totals of other rows under the same [`Fold`].
pub fn merge<T: Real>(totals: &mut [T], other: &[T]) {
    totals.iter_mut().zip(other).for_each(|(total, &other)| *total += other);
}

/// Training rows that can be read any number of times.
pub trait Rows<T: Real> {
    /// Shows every row once, in order.
    fn visit(&self, visitor: &mut dyn FnMut(Block<T>) -> Result<()>) -> Result<()>;

    /// Adds every row to `totals`. A host overrides this to use threads.
    fn fold(&self, fold: &dyn Fold<T>, totals: &mut [T], scratch: &mut [T]) -> Result<()> {
        self.visit(&mut |block| fold.add(block, totals, scratch))
    }
}

impl<T: Real> Rows<T> for Block<'_, T> {
    fn visit(&self, visitor: &mut dyn FnMut(Block<T>) -> Result<()>) -> Result<()> {
        visitor(*self)
    }
}
