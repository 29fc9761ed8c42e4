//! LIBSVM's data format: `label index:value …`, with zeros left out.

use std::io::Read;

use weightspill_model::{Cell, Segment, Table};

use crate::Problem;
use crate::delimited::chunks::{Chunk, Chunks};
use crate::error::Result;
use crate::gauge::Gauge;
use crate::limits::{TABLE_CELLS, TABLE_COLUMNS};

const CURE: &str = "each line is a label and then index:value pairs";

pub(crate) fn recognises(sample: &[u8]) -> bool {
    let first_pair =
        |line| words(line).skip(1).find(|word| !word.starts_with(b"qid:")).map(|word| pair(word).is_some());
    let mut lines = sample.split(|&byte| byte == b'\n');
    let no_other_separator = |line: &&[u8]| !words(line).any(|word| word.contains(&b',') || word.contains(&b';'));
    lines.clone().take(20).all(|line| no_other_separator(&line)) && lines.find_map(first_pair) == Some(true)
}

fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    let data = &line[..memchr::memchr(b'#', line).unwrap_or(line.len())];
    data.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

fn pair(word: &[u8]) -> Option<(u32, f64)> {
    let (index, value) = word.split_at(word.iter().position(|&byte| byte == b':')?);
    Some((str::from_utf8(index).ok()?.parse().ok()?, fast_float2::parse(&value[1..]).ok()?))
}

/// Rows as the file gives them, until the whole file has shown how wide they are.
#[derive(Default)]
struct SparseRows {
    /// Each row's line, label and number of entries.
    rows: Vec<(u64, f64, usize)>,
    indices: Vec<u32>,
    values: Vec<f64>,
}

pub(crate) fn read(text: impl Read + Send, gauge: Gauge, least_features: usize) -> Result<Table> {
    let mut chunks = Chunks::new(text, gauge, false);
    let first = chunks.next().transpose()?;
    let parts =
        chunks.parse_all(first, |chunk| parse(chunk).map(|part| (part.values.len() + part.rows.len(), part)))?;
    let indices = || parts.iter().flat_map(|part| &part.indices).map(|&index| index as usize);
    // The format counts from one, but scikit-learn writes it from zero.
    let base = indices().min().map_or(1, |least| least.min(1));
    let features = TABLE_COLUMNS.check(&[indices().max().map_or(0, |most| most + 1 - base).max(least_features)])?;
    TABLE_CELLS.check(&[parts.iter().map(|part| part.rows.len()).sum(), features + 1])?;
    let segments = parts.into_iter().map(|part| densify(&part, base, features)).collect();
    Ok(Table { sparse: true, segments, ..Table::of_features(features, "label") })
}

fn parse(chunk: &Chunk) -> Result<SparseRows> {
    let mut part = SparseRows::default();
    for (line, text) in (chunk.first_line..).zip(chunk.bytes.split(|&byte| byte == b'\n')) {
        let invalid =
            |word: &[u8]| Problem::invalid(format!("line {line} has {:?}", String::from_utf8_lossy(word)), CURE);
        let mut words = words(text).filter(|word| !word.starts_with(b"qid:"));
        let Some(label) = words.next() else { continue };
        let (label, start) = (fast_float2::parse(label).map_err(|_| invalid(label))?, part.values.len());
        for word in words {
            let (index, value) = pair(word).ok_or_else(|| invalid(word))?;
            part.indices.push(index);
            part.values.push(value);
        }
        part.rows.push((line, label, part.values.len() - start));
    }
    Ok(part)
}

fn densify(part: &SparseRows, base: usize, features: usize) -> Segment {
    let mut segment = Segment::with_capacity(part.rows.len() * (features + 1));
    let (mut entries, mut dense) = (part.indices.iter().zip(&part.values), vec![0.0; features]);
    for (row, &(line, label, count)) in part.rows.iter().enumerate() {
        entries.by_ref().take(count).for_each(|(&index, &value)| dense[index as usize - base] = value);
        dense.iter_mut().for_each(|value| segment.push_number(std::mem::take(value)));
        segment.push(Cell::Number(label));
        segment.note_line(row, line);
    }
    segment.finish()
}
