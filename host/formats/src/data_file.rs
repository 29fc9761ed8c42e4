//! Telling a data file's format from its contents, and reading it.

use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use weightspill_model::Table;

use crate::error::Result;
use crate::limits::TABLE_CELLS;
use crate::npy::Npy;
use crate::npz::Npz;
use crate::{FileError, Problem, delimited, npy, npz, sparse_text};

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
/// How much of a text file shows what kind it is.
const SAMPLE_BYTES: u64 = 1 << 16;
const FORMATS: &str = "give CSV or TSV (also gzipped), LIBSVM text, .npy or .npz";

/// Reads a table. A sparse file is padded to `least_features`; of an archive's other arrays, `extra` become columns.
pub fn read_table(path: &Path, least_features: usize, extra: &[&str]) -> std::result::Result<Table, FileError> {
    let read = || {
        let mut file = BufReader::new(File::open(path)?);
        let start = file.fill_buf()?;
        if start.starts_with(npz::MAGIC) {
            Npz::open(file)?.into_table(extra)
        } else if start.starts_with(npy::MAGIC) {
            Npy::open("x", file, TABLE_CELLS)?.into_table(&[])
        } else if start.starts_with(GZIP_MAGIC) {
            read_text(MultiGzDecoder::new(file), least_features)
        } else {
            read_text(file, least_features)
        }
    };
    Ok(Table { source: path.display().to_string(), ..read().map_err(|problem| problem.in_file(path))? })
}

fn read_text(bytes: impl Read + Send, least_features: usize) -> Result<Table> {
    let mut text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
    let mut sample = Vec::new();
    text.by_ref().take(SAMPLE_BYTES).read_to_end(&mut sample)?;
    if sample.contains(&0) {
        return Err(Problem::invalid("it is not a table in any known format", FORMATS));
    }
    let sparse = sparse_text::recognises(&sample);
    let text = Cursor::new(sample).chain(text);
    if sparse { sparse_text::read(text, least_features) } else { delimited::read(text) }
}
