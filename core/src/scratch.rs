use crate::{Error, Result};

/// Cuts lent memory into buffers of the given lengths, and returns what is left over.
pub(crate) fn carve<T, const N: usize>(memory: &mut [T], lengths: [usize; N]) -> Result<([&mut [T]; N], &mut [T])> {
    let needed = lengths.iter().sum();
    if memory.len() < needed {
        return Err(Error::BufferTooSmall { needed, given: memory.len() });
    }
    let mut rest = memory;
    let buffers = lengths.map(|length| {
        let (buffer, tail) = core::mem::take(&mut rest).split_at_mut(length);
        rest = tail;
        buffer
    });
    Ok((buffers, rest))
}

/// How many rows at a time `memory` has room for; at least one.
pub(crate) fn rows_that_fit<T>(memory: &[T], per_row: usize) -> Result<usize> {
    match memory.len().checked_div(per_row) {
        Some(0) => Err(Error::BufferTooSmall { needed: per_row, given: memory.len() }),
        Some(rows) => Ok(rows),
        None => Ok(usize::MAX),
    }
}
