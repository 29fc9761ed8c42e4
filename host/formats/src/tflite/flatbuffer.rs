//! Reading a flatbuffer with every offset checked, and noting how far it reaches.
//!
//! Firmware keeps no length beside a model, so its end is the furthest byte that anything in it points to.

use std::cell::Cell;

use crate::error::{Result, damaged};

pub(super) struct Buffer<'a> {
    bytes: &'a [u8],
    reach: Cell<usize>,
    /// Offsets may share what they point to, so the bytes read are rationed.
    allowance: Cell<usize>,
}

#[derive(Clone, Copy)]
pub(super) struct Table<'a, 'b> {
    buffer: &'b Buffer<'a>,
    start: usize,
    /// Each field's offset, as two bytes.
    slots: &'a [u8],
}

impl<'a> Buffer<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, reach: Cell::new(0), allowance: Cell::new(8 * bytes.len() + 4096) }
    }

    pub fn reach(&self) -> usize {
        self.reach.get()
    }

    pub fn take(&self, start: usize, length: usize) -> Result<&'a [u8]> {
        let Some(bytes) = self.bytes.get(start..).and_then(|rest| rest.get(..length)) else {
            return damaged(format!("the TFLite model points to {length} bytes at offset {start}, past its end"));
        };
        let Some(left) = self.allowance.get().checked_sub(length) else {
            return damaged("the TFLite model's offsets repeat without end");
        };
        self.allowance.set(left);
        self.reach.set(self.reach.get().max(start + length));
        Ok(bytes)
    }

    fn array<const N: usize>(&self, start: usize) -> Result<[u8; N]> {
        Ok(self.take(start, N)?.try_into().expect("`take` gives that many"))
    }

    fn follow(&self, place: usize) -> Result<usize> {
        Ok(place.saturating_add(u32::from_le_bytes(self.array(place)?) as usize))
    }

    /// The table that the offset at `place` points to. The root's is at 0.
    pub fn table(&self, place: usize) -> Result<Table<'a, '_>> {
        let start = self.follow(place)?;
        let layout = start.wrapping_sub(i32::from_le_bytes(self.array(start)?) as usize);
        let [own_size, table_size] = [0, 2]
            .map(|field| self.array(layout.wrapping_add(field)).map(|size| usize::from(u16::from_le_bytes(size))));
        let slots = self.take(layout, own_size?)?.get(4..).unwrap_or_default();
        self.take(start, table_size?)?;
        Ok(Table { buffer: self, start, slots })
    }
}

impl<'a, 'b> Table<'a, 'b> {
    fn place(&self, field: usize) -> Option<usize> {
        let offset = u16::from_le_bytes(*self.slots.as_chunks().0.get(field)?);
        (offset != 0).then(|| self.start + usize::from(offset))
    }

    /// A scalar field's bytes, or `default`'s.
    fn scalar<const N: usize>(&self, field: usize, default: [u8; N]) -> Result<[u8; N]> {
        self.place(field).map_or(Ok(default), |place| self.buffer.array(place))
    }

    pub fn byte(&self, field: usize) -> Result<u8> {
        Ok(self.scalar(field, [0])?[0])
    }

    pub fn int_or(&self, field: usize, default: i32) -> Result<i32> {
        self.scalar(field, default.to_le_bytes()).map(i32::from_le_bytes)
    }

    pub fn long(&self, field: usize) -> Result<u64> {
        self.scalar(field, [0; 8]).map(u64::from_le_bytes)
    }

    pub fn float(&self, field: usize) -> Result<f32> {
        self.scalar(field, [0; 4]).map(f32::from_le_bytes)
    }

    pub fn table(&self, field: usize) -> Result<Option<Self>> {
        self.place(field).map(|place| self.buffer.table(place)).transpose()
    }

    /// A table that reads as all defaults.
    pub fn empty(&self) -> Self {
        Self { slots: &[], ..*self }
    }

    /// Where a vector's elements start, and their bytes.
    pub fn vector(&self, field: usize, element_size: usize) -> Result<(usize, &'a [u8])> {
        let Some(place) = self.place(field) else { return Ok((0, &[])) };
        let start = self.buffer.follow(place)?;
        let count = u32::from_le_bytes(self.buffer.array(start)?) as usize;
        Ok((start + 4, self.buffer.take(start + 4, count.saturating_mul(element_size))?))
    }

    pub fn bytes(&self, field: usize) -> Result<&'a [u8]> {
        Ok(self.vector(field, 1)?.1)
    }

    pub fn text(&self, field: usize) -> Result<String> {
        let (start, bytes) = self.vector(field, 1)?;
        // A zero byte follows every string.
        self.buffer.take(start + bytes.len(), 1)?;
        Ok(String::from_utf8_lossy(bytes).into_owned())
    }

    pub fn numbers<T, const N: usize>(&self, field: usize, read: fn([u8; N]) -> T) -> Result<Vec<T>> {
        Ok(self.vector(field, N)?.1.as_chunks().0.iter().map(|&bytes| read(bytes)).collect())
    }

    pub fn ints(&self, field: usize) -> Result<Vec<i32>> {
        self.numbers(field, i32::from_le_bytes)
    }

    /// Reads each table of a vector.
    pub fn each<T>(&self, field: usize, mut read: impl FnMut(Self) -> Result<T>) -> Result<Vec<T>> {
        let (start, offsets) = self.vector(field, 4)?;
        (start..start + offsets.len()).step_by(4).map(|place| read(self.buffer.table(place)?)).collect()
    }
}
