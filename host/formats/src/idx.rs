//! IDX, the format of MNIST. Images and their labels are separate files.

use std::io::Read;

use crate::array::Element;
use crate::error::{Result, damaged};
use crate::limits::TABLE_CELLS;
use crate::stream::ArrayStream;

pub(crate) fn recognises(start: &[u8]) -> bool {
    matches!(start, [0, 0, 0x08 | 0x09 | 0x0b..=0x0e, 1..=4, ..])
}

pub(crate) fn open<R: Read>(mut reader: R) -> Result<ArrayStream<R>> {
    let mut word = || {
        let mut bytes = [0; 4];
        reader.read_exact(&mut bytes).map(|()| bytes).or_else(|_| damaged("the IDX header is not whole"))
    };
    let [_, _, kind, rank] = word()?;
    let element = match kind {
        0x08 => Element::Unsigned(1),
        0x09 => Element::Signed(1),
        0x0b => Element::Signed(2),
        0x0c => Element::Signed(4),
        0x0d => Element::Float(4),
        _ => Element::Float(8),
    };
    let shape = (0..rank).map(|_| Ok(u32::from_be_bytes(word()?) as usize)).collect::<Result<Vec<_>>>()?;
    TABLE_CELLS.check(&shape)?;
    Ok(ArrayStream { name: "IDX".into(), shape, element, big_endian: true, reader })
}
