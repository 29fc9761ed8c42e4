//! NumPy's `.npy`.

use std::io::Read;

use npyz::{DType, Endianness, NpyFile, NpyHeader, Order, TypeChar, WriterBuilder};
use weightspill_model::{Segment, Table};

use crate::Problem;
use crate::array::{Array, Element};
use crate::error::{Result, damaged};
use crate::limits::{Limit, TABLE_COLUMNS};
use crate::stream::{ArrayStream, push_row, tabulate};

pub(crate) const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy's own reader refuses longer headers.
const MOST_HEADER_BYTES: usize = 10_000;

/// An array whose header has been read.
pub(crate) struct Npy<R> {
    header: NpyHeader,
    is_text: bool,
    pub values: ArrayStream<R>,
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
        limit.check(&shape)?;
        let (big_endian, is_text) = (kind.endianness() == Endianness::Big, element.is_none());
        let values = ArrayStream {
            name: name.to_owned(),
            shape,
            element: element.unwrap_or(Element::Unsigned(1)),
            big_endian,
            reader,
        };
        Ok(Self { header, is_text, values })
    }

    /// Reads the rest, in row-major order.
    pub fn into_array(self) -> Result<Array> {
        let by_column = self.header.order() == Order::Fortran;
        let mut array = if self.is_text {
            let texts = NpyFile::with_header(self.header, self.values.reader).data::<String>();
            let texts = texts.map_err(|error| Problem::Damaged(error.to_string()))?.collect::<std::io::Result<_>>()?;
            Array { shape: self.values.shape, numbers: Vec::new(), texts }
        } else {
            self.values.into_array()?
        };
        if by_column && array.shape.len() > 1 {
            array.numbers = row_major(&array.numbers, &array.shape);
            array.texts = row_major(&array.texts, &array.shape);
        }
        Ok(array)
    }

    /// A file of other numbers, in this one's type.
    pub fn encode_instead(&self, array: &Array) -> Result<Vec<u8>> {
        let (element, shape) = (self.values.element, array.shape.iter().map(|&size| size as u64).collect::<Vec<_>>());
        let mut out = npyz::WriteOptions::new_header_only()
            .dtype(self.header.dtype())
            .shape(&shape)
            .writer(Vec::new())
            .write_header_only()?;
        let mut values = element.encode(&array.numbers);
        values.chunks_exact_mut(element.size()).filter(|_| self.values.big_endian).for_each(<[u8]>::reverse);
        out.append(&mut values);
        Ok(out)
    }

    /// See [`tabulate`].
    pub fn into_table(self, beside: &[Array]) -> Result<Table> {
        if !self.is_text && self.header.order() == Order::C {
            return self.values.into_table(beside);
        }
        TABLE_COLUMNS.check(self.values.shape.get(1..).unwrap_or_default())?;
        let array = self.into_array()?;
        tabulate(array.shape.clone(), beside, |_| {
            Ok(|row: usize, segment: &mut Segment| push_row(&array, row, segment))
        })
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

/// Reorders values whose first axis varies fastest.
fn row_major<T: Clone>(values: &[T], shape: &[usize]) -> Vec<T> {
    let source = |index: usize| {
        shape.iter().rev().fold((index, 0), |(rest, place), size| (rest / size, place * size + rest % size)).1
    };
    (0..values.len()).map(|index| values[source(index)].clone()).collect()
}
