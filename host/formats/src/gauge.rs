//! Telling early that a text file is past a limit, since reading it that far would take gigabytes.

use std::fs::File;
use std::io::Seek;

use crate::Problem;
use crate::error::Result;
use crate::limits::TABLE_CELLS;

/// This much text is measured against the part of the file that it came from.
const STRETCH_BYTES: usize = 1 << 24;
const MOST_EXPANSION: u64 = 500;
/// This many cells show how many the whole file has.
const SAMPLE_CELLS: usize = 1 << 24;

pub(crate) struct Gauge {
    /// It shares its position with the one that is being read.
    file: File,
    length: u64,
    /// Where in the file the stretch began, and its text so far.
    stretch: (u64, usize),
}

impl Gauge {
    pub fn new(file: &File) -> Result<Self> {
        Ok(Self { file: file.try_clone()?, length: file.metadata()?.len(), stretch: (0, 0) })
    }

    /// Counts more text, and gives the share of the file that has been read. A pipe counts as all read.
    pub fn advance(&mut self, bytes: usize) -> Result<f64> {
        let Some(position) = self.file.stream_position().ok().filter(|_| self.length > 0) else { return Ok(1.0) };
        self.stretch.1 += bytes;
        if self.stretch.1 >= STRETCH_BYTES {
            let (start, text) = std::mem::replace(&mut self.stretch, (position, 0));
            if text as u64 > MOST_EXPANSION * position.saturating_sub(start) {
                let what = format!("it expands past the limit of {MOST_EXPANSION} times, as a gzip bomb does");
                return Err(Problem::invalid(what, "if it is your data, unpack it first"));
            }
        }
        Ok((position as f64 / self.length as f64).min(1.0))
    }
}

/// Holds to the limit the cells that a whole file has, at the rate of this share of it.
pub(crate) fn check_cells(cells: usize, share: f64) -> Result<usize> {
    TABLE_CELLS.check(&[if cells < SAMPLE_CELLS { cells } else { (cells as f64 / share) as usize }])
}
