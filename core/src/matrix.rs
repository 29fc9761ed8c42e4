use core::ops::Range;

/// A borrowed matrix whose rows are contiguous, `stride` values apart.
#[derive(Clone, Copy, Debug)]
pub struct Matrix<'a, T> {
    values: &'a [T],
    rows: usize,
    columns: usize,
    stride: usize,
}

impl<'a, T> Matrix<'a, T> {
    /// As many whole rows of `columns` values as the slice holds.
    pub fn new(values: &'a [T], columns: usize) -> Self {
        Self { values, rows: values.len().checked_div(columns).unwrap_or(0), columns, stride: columns }
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of columns.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// The values from the first element on, and the distance between rows.
    pub fn layout(&self) -> (&'a [T], usize) {
        (self.values, self.stride)
    }

    /// One row.
    #[inline]
    pub fn row(&self, index: usize) -> &'a [T] {
        &self.values[index * self.stride..][..self.columns]
    }

    /// Every row in turn.
    pub fn each_row(self) -> impl Iterator<Item = &'a [T]> + Clone {
        (0..self.rows).map(move |index| self.values[index * self.stride..].split_at(self.columns).0)
    }

    /// The given rows, cut off at the last one.
    pub fn take_rows(self, range: Range<usize>) -> Self {
        let rows = range.end.min(self.rows).saturating_sub(range.start);
        Self { values: self.values.get(range.start * self.stride..).unwrap_or_default(), rows, ..self }
    }

    /// The given columns.
    pub fn take_columns(self, range: Range<usize>) -> Self {
        assert!(range.end <= self.columns);
        Self { values: self.values.get(range.start..).unwrap_or_default(), columns: range.len(), ..self }
    }
}
