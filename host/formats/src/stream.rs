//! A row-major array of numbers that is read as it is needed, so that a table of it is the only copy.

use std::io::Read;

use weightspill_model::{Cell, Segment, Table};

use crate::array::{Array, Element};
use crate::error::{Result, damaged};
use crate::limits::{TABLE_CELLS, TABLE_COLUMNS};

pub(crate) const SEGMENT_CELLS: usize = 1 << 18;

pub(crate) struct ArrayStream<R> {
    pub name: String,
    /// Already held to a limit.
    pub shape: Vec<usize>,
    pub element: Element,
    pub big_endian: bool,
    pub reader: R,
}

impl<R: Read> ArrayStream<R> {
    pub fn into_array(mut self) -> Result<Array> {
        let (count, mut numbers) = (self.shape.iter().product::<usize>(), Vec::new());
        // Grown as values arrive, since a damaged header may promise any number.
        while numbers.len() < count {
            self.read(SEGMENT_CELLS.min(count - numbers.len()), &mut numbers)?;
        }
        Ok(Array { shape: self.shape, numbers, texts: Vec::new() })
    }

    /// See [`tabulate`].
    pub fn into_table(mut self, beside: &[Array]) -> Result<Table> {
        let (width, mut numbers) = (self.shape.iter().skip(1).product(), Vec::new());
        tabulate(self.shape.clone(), beside, |_, segment| {
            numbers.clear();
            self.read(width, &mut numbers)?;
            segment.push_numbers(&numbers);
            Ok(())
        })
    }

    fn read(&mut self, count: usize, numbers: &mut Vec<f64>) -> Result<()> {
        let mut bytes = vec![0; count * self.element.size()];
        if let Err(error) = self.reader.read_exact(&mut bytes) {
            return damaged(format!(
                "array {:?} has fewer values than its shape {:?} ({error})",
                self.name, self.shape
            ));
        }
        if self.big_endian && self.element.size() > 1 {
            bytes.chunks_exact_mut(self.element.size()).for_each(<[u8]>::reverse);
        }
        self.element
            .decode(&bytes, numbers)
            .map_or_else(|| damaged(format!("array {:?} has an unknown type", self.name)), Ok)
    }
}

/// One row for each index of an array's first axis, followed by that row of each array in `beside`.
pub(crate) fn tabulate(
    shape: Vec<usize>,
    beside: &[Array],
    mut push_own: impl FnMut(usize, &mut Segment) -> Result<()>,
) -> Result<Table> {
    let (rows, own) = (shape.first().copied().unwrap_or(0), TABLE_COLUMNS.check(shape.get(1..).unwrap_or_default())?);
    let width = own + beside.iter().map(|array| array.len() / rows.max(1)).sum::<usize>();
    TABLE_CELLS.check(&[rows, width])?;
    let (mut table, segment_rows) = (Table { width, shape, ..Table::default() }, SEGMENT_CELLS.div_ceil(width.max(1)));
    for first in (0..rows).step_by(segment_rows).filter(|_| own > 0) {
        let mut segment = Segment::with_capacity(segment_rows.min(rows - first) * width);
        for row in first..rows.min(first + segment_rows) {
            push_own(row, &mut segment)?;
            beside.iter().for_each(|array| push_row(array, row, &mut segment));
        }
        table.segments.push(segment.finish());
    }
    Ok(table)
}

pub(crate) fn push_row(array: &Array, row: usize, segment: &mut Segment) {
    let width = array.len() / array.shape[0];
    for index in row * width..(row + 1) * width {
        match array.texts.get(index) {
            Some(text) => segment.push(text.parse().map_or(Cell::Text(text), Cell::Number)),
            None => segment.push_number(array.numbers[index]),
        }
    }
}
