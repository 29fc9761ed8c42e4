//! A row-major array of numbers that is read as it is needed, so that a table of it is the only copy.

use std::io::Read;
use std::ops::Range;

use weightspill_model::{Cell, Segment, Table};

use crate::Problem;
use crate::array::{Array, Element};
use crate::error::{Result, damaged};
use crate::limits::{TABLE_CELLS, TABLE_COLUMNS};

pub(crate) const SEGMENT_CELLS: usize = 1 << 18;
const AT_ONCE: usize = 16;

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
            self.element.decode(&self.read(SEGMENT_CELLS.min(count - numbers.len()))?, &mut numbers);
        }
        Ok(Array { shape: self.shape, numbers, texts: Vec::new() })
    }

    /// See [`tabulate`].
    pub fn into_table(mut self, beside: &[Array]) -> Result<Table> {
        let (width, element) = (self.shape.iter().skip(1).product::<usize>(), self.element);
        tabulate(self.shape.clone(), beside, |rows| {
            let (bytes, length, mut numbers) = (self.read(rows.len() * width)?, width * element.size(), Vec::new());
            Ok(move |row: usize, segment: &mut Segment| {
                numbers.clear();
                element.decode(&bytes[(row - rows.start) * length..][..length], &mut numbers);
                segment.push_numbers(&numbers);
            })
        })
    }

    /// The next values, as little-endian bytes that its element can decode.
    fn read(&mut self, count: usize) -> Result<Vec<u8>> {
        if self.element.decode_all(&[]).is_none() {
            return damaged(format!("array {:?} has an unknown type", self.name));
        }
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
        Ok(bytes)
    }
}

/// One row for each index of an array's first axis, followed by that row of each array in `beside`.
///
/// `load` is given runs of rows in order, and returns what pushes each of them on any thread.
pub(crate) fn tabulate<P: FnMut(usize, &mut Segment) + Send>(
    shape: Vec<usize>,
    beside: &[Array],
    mut load: impl FnMut(Range<usize>) -> Result<P>,
) -> Result<Table> {
    let (rows, own) = (shape.first().copied().unwrap_or(0), TABLE_COLUMNS.check(shape.get(1..).unwrap_or_default())?);
    let width = own + beside.iter().map(|array| array.len() / rows.max(1)).sum::<usize>();
    TABLE_CELLS.check(&[rows, width])?;
    let length = SEGMENT_CELLS.div_ceil(width.max(1));
    let mut segments = vec![Segment::default(); if own > 0 { rows.div_ceil(length) } else { 0 }];
    // A few at a time, or the bytes that wait for a thread could come to as much as the table.
    for (batch, segments) in segments.chunks_mut(AT_ONCE).enumerate() {
        rayon::in_place_scope(|scope| {
            segments.iter_mut().zip((batch * AT_ONCE * length..).step_by(length)).try_for_each(|(segment, first)| {
                let run = first..rows.min(first + length);
                let mut push_own = load(run.clone())?;
                scope.spawn(move |_| {
                    *segment = Segment::with_capacity(run.len() * width);
                    for row in run {
                        push_own(row, segment);
                        beside.iter().for_each(|array| push_row(array, row, segment));
                    }
                    *segment = std::mem::take(segment).finish();
                });
                Ok::<_, Problem>(())
            })
        })?;
    }
    Ok(Table { width, shape, segments, ..Table::default() })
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
