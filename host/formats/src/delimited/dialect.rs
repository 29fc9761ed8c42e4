//! How a file separates its cells and writes its numbers.

use std::borrow::Cow;

use simd_csv::{ZeroCopyByteRecord, ZeroCopyReaderBuilder};
use weightspill_model::{Cell, Segment};

use crate::error::{Result, damaged};

#[derive(Clone, Copy, Debug)]
pub(super) struct Dialect {
    /// A space stands for any run of spaces.
    pub separator: u8,
    pub decimal_comma: bool,
}

impl Dialect {
    /// Shows each record with the offset at which it starts, until `visit` returns false.
    pub fn each_record(
        self,
        bytes: &[u8],
        mut visit: impl FnMut(usize, &ZeroCopyByteRecord) -> Result<bool>,
    ) -> Result<()> {
        let mut builder = ZeroCopyReaderBuilder::with_capacity(1 << 16);
        let mut reader = builder.delimiter(self.separator).has_headers(false).flexible(true).from_reader(bytes);
        loop {
            let end_of_last = (reader.position() as usize).min(bytes.len());
            let start = end_of_last + bytes[end_of_last..].iter().take_while(|byte| b"\r\n".contains(byte)).count();
            match reader.read_byte_record() {
                Ok(Some(record)) if visit(start, &record)? => {}
                Ok(_) => return Ok(()),
                Err(error) => return damaged(error.to_string()),
            }
        }
    }

    pub fn cells<'a>(self, record: &'a ZeroCopyByteRecord) -> impl Iterator<Item = &'a [u8]> {
        record.iter().filter(move |cell| self.separator != b' ' || !cell.is_empty())
    }

    pub fn is_blank(self, record: &ZeroCopyByteRecord) -> bool {
        record.iter().all(|cell| unwrapped(cell).is_empty())
    }

    #[inline]
    pub fn push(self, cell: &[u8], segment: &mut Segment) {
        // The parser would branch on the sign, and a processor cannot guess that.
        let is_negative = cell.first() == Some(&b'-');
        if !self.decimal_comma
            && let digits @ [b'0'..=b'9', ..] = &cell[usize::from(is_negative)..]
            && let Ok(size) = fast_float2::parse::<f64, _>(digits)
        {
            return segment.push_number(f64::from_bits(size.to_bits() | u64::from(is_negative) << 63));
        }
        let cell = unwrapped(cell);
        match self.number(cell) {
            Some(value) => segment.push_number(value),
            None if cell.is_empty() => segment.push(Cell::Missing),
            None => segment.push_text(&text(cell)),
        }
    }

    /// The number in an [`unwrapped`] cell.
    pub fn number(self, cell: &[u8]) -> Option<f64> {
        let (negated, cell) = cell.strip_prefix("\u{2212}".as_bytes()).map_or((1.0, cell), |rest| (-1.0, rest));
        let mut copy = [0; 64];
        let pointed = match self.decimal_comma {
            false => cell,
            // Beside decimal commas a point could group thousands, so it is not read as anything.
            true if cell.contains(&b'.') => return None,
            true => {
                let copy = copy.get_mut(..cell.len())?;
                copy.iter_mut().zip(cell).for_each(|(to, &from)| *to = if from == b',' { b'.' } else { from });
                copy
            }
        };
        fast_float2::parse::<f64, _>(pointed).ok().map(|value| negated * value)
    }
}

/// A cell without its padding and quotes.
pub(super) fn unwrapped(cell: &[u8]) -> &[u8] {
    match cell.trim_ascii() {
        [b'"', inner @ .., b'"'] => inner.trim_ascii(),
        bare => bare,
    }
}

/// The text of an [`unwrapped`] cell.
pub(super) fn text(cell: &[u8]) -> Cow<'_, str> {
    let text = String::from_utf8_lossy(cell);
    if cell.contains(&b'"') { text.replace("\"\"", "\"").into() } else { text }
}
