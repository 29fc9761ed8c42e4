//! CSV and its kin, as people and spreadsheets really save them.

pub(crate) mod chunks;
mod dialect;
mod layout;

use std::io::Read;

use memchr::memchr_iter;
use weightspill_model::{Segment, Table};

use crate::Problem;
use crate::error::Result;
use crate::gauge::Gauge;
use chunks::{Chunk, Chunks};
use dialect::Dialect;
use layout::Layout;

pub(crate) fn read(text: impl Read + Send, gauge: Gauge) -> Result<Table> {
    let mut chunks = Chunks::new(text, gauge, true);
    let mut first = chunks.next().expect("there is always a first chunk")?;
    let Some(Layout { dialect, width, names, data_start }) = Layout::detect(&first.bytes)? else {
        return Err(Problem::invalid("it has no rows", "give a file that holds the data"));
    };
    let skipped_lines = memchr_iter(b'\n', &first.bytes[..data_start]).count();
    first.bytes.drain(..data_start);
    first.first_line += skipped_lines as u64;
    first.lines -= skipped_lines;
    let segments = chunks.parse_all(Some(first), |chunk| {
        let segment = parse(chunk, dialect, width)?;
        Ok((segment.cell_count(), segment))
    })?;
    Ok(Table { width, names, segments, ..Table::default() })
}

fn parse(chunk: &Chunk, dialect: Dialect, width: usize) -> Result<Segment> {
    // A cell takes at least a byte, which bounds the room whatever the header claims.
    let mut segment = Segment::with_capacity(((chunk.lines + 1) * width).min(chunk.bytes.len() + 1));
    let (mut line, mut counted, mut row) = (chunk.first_line, 0, 0);
    dialect.each_record(&chunk.bytes, |start, record| {
        line += memchr_iter(b'\n', &chunk.bytes[counted..start]).count() as u64;
        counted = start;
        if dialect.is_blank(record) {
            return Ok(true);
        }
        let mut cells = dialect.cells(record);
        cells.by_ref().take(width).for_each(|cell| dialect.push(cell, &mut segment));
        // Spreadsheets pad rows with separators, so empty cells past the last column are no fault.
        let extra = cells.filter(|cell| !dialect::unwrapped(cell).is_empty()).count();
        let found = segment.cell_count() - row * width + extra;
        if found != width {
            let what = format!("line {line} has {found} cell(s), and the table has {width} columns");
            return Err(Problem::invalid(
                what,
                "correct or remove that line, and quote any cell that holds the separator",
            ));
        }
        segment.note_line(row, line);
        row += 1;
        Ok(true)
    })?;
    Ok(segment.finish())
}
