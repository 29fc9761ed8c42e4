use bytemuck::Pod;

use crate::{Error, Result};

/// Lent memory, from which buffers of any plain type are cut. Its errors count bytes.
pub struct Arena<'a> {
    words: &'a mut [u64],
    taken: usize,
}

impl<'a> Arena<'a> {
    /// Words keep every buffer aligned.
    pub fn new(words: &'a mut [u64]) -> Self {
        Self { words, taken: 0 }
    }

    /// A buffer of zeros.
    pub fn take<T: Pod>(&mut self, length: usize) -> Result<&'a mut [T]> {
        let buffer = self.take_as_it_is(length)?;
        buffer.fill(T::zeroed());
        Ok(buffer)
    }

    /// A buffer with whatever the memory holds.
    pub fn take_as_it_is<T: Pod>(&mut self, length: usize) -> Result<&'a mut [T]> {
        let count = length.saturating_mul(size_of::<T>()).div_ceil(8);
        if count > self.words.len() {
            let [needed, given] = [count, self.words.len()].map(|words| (self.taken + words).saturating_mul(8));
            return Err(Error::BufferTooSmall { needed, given });
        }
        let (buffer, rest) = core::mem::take(&mut self.words).split_at_mut(count);
        (self.words, self.taken) = (rest, self.taken + count);
        Ok(&mut bytemuck::cast_slice_mut(buffer)[..length])
    }

    /// What is left, for buffers that are given back when the result is dropped.
    pub fn scope(&mut self) -> Arena<'_> {
        Arena { words: self.words, taken: self.taken }
    }

    /// The bytes cut so far.
    pub fn taken(&self) -> usize {
        8 * self.taken
    }
}
