//! NumPy's `.npy`.

use std::io::Read;

use npyz::{DType, Endianness, NpyFile, NpyHeader, Order, TypeChar};
use weightspill_model::{Cell, Segment, Table};

use crate::Problem;
use crate::array::{Array, Element};
use crate::error::{Result, damaged};
use crate::limits::{Limit, TABLE_CELLS, TABLE_COLUMNS};

pub(crate) const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy's own reader refuses longer headers.
const MOST_HEADER_BYTES: usize = 10_000;
const SEGMENT_CELLS: usize = 1 << 18;

/// An array whose header has been read.
pub(crate) struct Npy<R> {
    name: String,
    header: NpyHeader,
    pub shape: Vec<usize>,
    count: usize,
    /// `None` for text.
    element: Option<Element>,
    big_endian: bool,
    reader: R,
}

impl<R: Read> Npy<R> {
    pub fn open(name: &str, mut reader: R, limit: Limit) -> Result<Self> {
        let header = read_header(name, &mut reader)?;
        let refuse = |what: &str, cure| Err(Problem::invalid(format!("array {name:?} holds {what}"), cure));
        let DType::Plain(kind) = header.dtype() else { return refuse("records", "save a plain numeric array") };
        let size = kind.size_field() as usize;
        let element = match kind.type_char() {
            TypeChar::Float if size <= 8 => Some(Element::Float(size)),
            TypeChar::Int => Some(Element::Signed(size)),
            TypeChar::Uint | TypeChar::Bool => Some(Element::Unsigned(size)),
            TypeChar::UnicodeStr | TypeChar::ByteStr if (1..=4096).contains(&size) => None,
            TypeChar::Object => {
                return refuse(
                    "pickled objects, which are never loaded",
                    "save it after .astype(float) or .astype(str)",
                );
            }
            _ => return refuse(&format!("values of type {kind}"), "save it after .astype(float)"),
        };
        let shape: Vec<usize> = header.shape().iter().map(|&size| size.try_into().unwrap_or(usize::MAX)).collect();
        let (count, big_endian) = (limit.check(&shape)?, kind.endianness() == Endianness::Big);
        Ok(Self { name: name.to_owned(), header, shape, count, element, big_endian, reader })
    }

    /// Reads the rest, in row-major order.
    pub fn into_array(mut self) -> Result<Array> {
        let (shape, by_column) = (self.shape.clone(), self.header.order() == Order::Fortran);
        let mut array = Array { shape, ..Array::default() };
        if self.element.is_some() {
            // Grown as values arrive, since a damaged header may promise any number.
            while array.numbers.len() < self.count {
                let count = SEGMENT_CELLS.min(self.count - array.numbers.len());
                self.read_numbers(count, |value| array.numbers.push(value))?;
            }
        } else {
            let texts = NpyFile::with_header(self.header, self.reader).data::<String>();
            let texts = texts.map_err(|error| Problem::Damaged(error.to_string()))?;
            for text in texts {
                array.texts.push(text?);
            }
        }
        if by_column && array.shape.len() > 1 {
            array.numbers = row_major(&array.numbers, &array.shape);
            array.texts = row_major(&array.texts, &array.shape);
        }
        Ok(array)
    }

    /// One row for each index of the first axis, followed by that row of each array in `beside`.
    pub fn into_table(mut self, beside: &[Array]) -> Result<Table> {
        let (shape, rows) = (self.shape.clone(), self.shape.first().copied().unwrap_or(0));
        let own = TABLE_COLUMNS.check(shape.get(1..).unwrap_or_default())?;
        let width = own + beside.iter().map(|array| array.len() / rows.max(1)).sum::<usize>();
        TABLE_CELLS.check(&[rows, width])?;
        let mut table = Table { width, shape, ..Table::default() };
        let segment_rows = SEGMENT_CELLS.div_ceil(width.max(1));
        let mut fill = |own_rows: &mut dyn FnMut(usize, &mut Segment) -> Result<()>| {
            for first in (0..rows).step_by(segment_rows).filter(|_| own > 0) {
                let mut segment = Segment::with_capacity(segment_rows.min(rows - first) * width);
                for row in first..rows.min(first + segment_rows) {
                    own_rows(row, &mut segment)?;
                    beside.iter().for_each(|array| push_row(array, row, rows, &mut segment));
                }
                table.segments.push(segment.finish());
            }
            Ok::<_, Problem>(())
        };
        if self.element.is_some() && self.header.order() == Order::C {
            fill(&mut |_, segment| self.read_numbers(own, |value| segment.push_number(value)))?;
        } else {
            let array = self.into_array()?;
            fill(&mut |row, segment| {
                push_row(&array, row, rows, segment);
                Ok(())
            })?;
        }
        Ok(table)
    }

    fn read_numbers(&mut self, count: usize, take: impl FnMut(f64)) -> Result<()> {
        let element = self.element.expect("only numeric arrays are read as numbers");
        let mut bytes = vec![0; count * element.size()];
        if let Err(error) = self.reader.read_exact(&mut bytes) {
            return damaged(format!(
                "array {:?} has fewer values than its shape {:?} ({error})",
                self.name, self.shape
            ));
        }
        if self.big_endian {
            bytes.chunks_exact_mut(element.size()).for_each(<[u8]>::reverse);
        }
        element.decode(&bytes, take).map_or_else(|| damaged(format!("array {:?} has an unknown type", self.name)), Ok)
    }
}

/// The header is a Python literal. Its size and nesting are bounded before the parser sees it.
fn read_header(name: &str, reader: &mut impl Read) -> Result<NpyHeader> {
    let mut bytes = Vec::new();
    reader.take(12).read_to_end(&mut bytes)?;
    let length = match bytes[..] {
        [.., 1, _, low, high, _, _] if bytes.len() == 12 => {
            usize::from(u16::from_le_bytes([low, high])).saturating_sub(2)
        }
        [.., a, b, c, d] => u32::from_le_bytes([a, b, c, d]) as usize,
        _ => 0,
    };
    reader.take(length.min(MOST_HEADER_BYTES) as u64).read_to_end(&mut bytes)?;
    let brackets = bytes.iter().skip(10).filter(|byte| b"([{".contains(byte)).count();
    if bytes.starts_with(MAGIC) && brackets > 4 {
        return Err(Problem::invalid(format!("array {name:?} holds records"), "save a plain numeric array"));
    }
    match bytes.len() == 12 + length {
        true => NpyHeader::from_reader(&bytes[..]).or_else(|_| damaged(format!("array {name:?} has no valid header"))),
        false => damaged(format!("array {name:?} has no whole header")),
    }
}

fn push_row(array: &Array, row: usize, rows: usize, segment: &mut Segment) {
    let width = array.len() / rows;
    for index in row * width..(row + 1) * width {
        match array.texts.get(index) {
            Some(text) => segment.push(text.parse().map_or(Cell::Text(text), Cell::Number)),
            None => segment.push_number(array.numbers[index]),
        }
    }
}

/// Reorders values whose first axis varies fastest.
fn row_major<T: Clone>(values: &[T], shape: &[usize]) -> Vec<T> {
    let source = |index: usize| {
        shape.iter().rev().fold((index, 0), |(rest, place), size| (rest / size, place * size + rest % size)).1
    };
    (0..values.len()).map(|index| values[source(index)].clone()).collect()
}
