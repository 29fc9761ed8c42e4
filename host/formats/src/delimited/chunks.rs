//! Cutting a stream of text into whole rows, and parsing those on every thread.

use std::io::Read;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use memchr::{memchr, memchr_iter, memrchr_iter};
use rayon::prelude::*;

use crate::error::Result;
use crate::gauge::{Gauge, check_cells};
use crate::limits::LINE_BYTES;

/// Small enough to stay in a core's cache between reading and parsing.
const CHUNK_BYTES: usize = 1 << 19;

/// Some whole rows.
pub(crate) struct Chunk {
    pub bytes: Vec<u8>,
    pub first_line: u64,
    /// How many line ends it holds.
    pub lines: usize,
    /// The share of the file that had been read by its end.
    share: f64,
}

pub(crate) struct Chunks<R> {
    reader: R,
    gauge: Gauge,
    /// Whether a line end inside double quotes belongs to its cell.
    quoted: bool,
    carried: Vec<u8>,
    next_line: u64,
    ended: bool,
}

impl<R: Read + Send> Chunks<R> {
    pub fn new(reader: R, gauge: Gauge, quoted: bool) -> Self {
        Self { reader, gauge, quoted, carried: Vec::new(), next_line: 1, ended: false }
    }

    /// Parses `first` and the rest, in order. `parse` also says how many cells it made.
    pub fn parse_all<T: Send>(
        self,
        first: Option<Chunk>,
        parse: impl Fn(&Chunk) -> Result<(usize, T)> + Sync,
    ) -> Result<Vec<T>> {
        let (failed, cells) = (AtomicBool::new(false), AtomicUsize::new(0));
        let parse_one = |chunk: Result<Chunk>| {
            let chunk = chunk?;
            let (count, parsed) = parse(&chunk)?;
            check_cells(cells.fetch_add(count, Relaxed) + count, chunk.share)?;
            Ok(parsed)
        };
        if self.ended {
            // A small file is not worth waking the threads for.
            return first.into_iter().map(|chunk| parse_one(Ok(chunk))).collect();
        }
        let chunks = first.map(Ok).into_iter().chain(self).take_while(|_| !failed.load(Relaxed));
        let numbered = chunks.enumerate().par_bridge().map(|(index, chunk)| {
            let parsed = parse_one(chunk);
            failed.fetch_or(parsed.is_err(), Relaxed);
            (index, parsed)
        });
        let mut parsed: Vec<_> = numbered.collect();
        parsed.sort_unstable_by_key(|&(index, _)| index);
        parsed.into_iter().map(|(_, parsed)| parsed).collect()
    }

    fn read_chunk(&mut self) -> Result<Chunk> {
        let mut bytes = std::mem::take(&mut self.carried);
        loop {
            let wanted = CHUNK_BYTES.max(bytes.len());
            bytes.reserve(wanted);
            self.ended = self.reader.by_ref().take(wanted as u64).read_to_end(&mut bytes)? < wanted;
            if memchr(b'\n', &bytes).is_none() && (self.ended || memchr_iter(b'\r', &bytes).nth(1).is_some()) {
                // Lines that end in a carriage return alone, as old Mac programs save them.
                bytes.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
            }
            if let Some(end) = if self.ended { Some(bytes.len()) } else { self.last_row_end(&bytes) } {
                self.carried = bytes.split_off(end);
                let (first_line, lines) = (self.next_line, memchr_iter(b'\n', &bytes).count());
                self.next_line += lines as u64;
                return Ok(Chunk { share: self.gauge.advance(bytes.len())?, bytes, first_line, lines });
            }
            LINE_BYTES.check(&[bytes.len()])?;
        }
    }

    /// Just past the last line end that has an even number of quotes before it.
    fn last_row_end(&self, bytes: &[u8]) -> Option<usize> {
        let quotes = |part: &[u8]| if self.quoted { memchr_iter(b'"', part).count() } else { 0 };
        let (mut before, mut end) = (quotes(bytes), bytes.len());
        memrchr_iter(b'\n', bytes).find_map(|place| {
            before -= quotes(&bytes[place..end]);
            end = place;
            (before % 2 == 0).then_some(place + 1)
        })
    }
}

impl<R: Read + Send> Iterator for Chunks<R> {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Result<Chunk>> {
        let chunk = (!self.ended).then(|| self.read_chunk())?;
        self.ended |= chunk.is_err();
        Some(chunk)
    }
}
