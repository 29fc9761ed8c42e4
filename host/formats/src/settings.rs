//! Small files that a user writes.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use sha2::{Digest, Sha256};

use crate::limits::SETTINGS_BYTES;
use crate::model_file::read_whole;
use crate::{FileError, Problem};

/// Shorter secrets could be tried one by one.
const LEAST_BYTES: usize = 8;

/// A seed from a file's contents and a `purpose`. White space around them, which editors change, does not count.
pub fn read_secret(path: &Path, purpose: &str) -> Result<u64, FileError> {
    let bytes = read_whole(path).map_err(|problem| problem.in_file(path))?;
    if bytes.trim_ascii().len() < LEAST_BYTES {
        let what = format!("a secret needs at least {LEAST_BYTES} bytes");
        return Err(Problem::invalid(what, "make one with `head -c 32 /dev/urandom`").in_file(path));
    }
    let digest = Sha256::new().chain_update(bytes.trim_ascii()).chain_update(purpose).finalize();
    Ok(u64::from_le_bytes(digest.as_chunks().0[0]))
}

/// In UTF-8, or UTF-16 with a byte-order mark.
pub fn read_text(path: &Path) -> Result<String, FileError> {
    let read = || {
        let (file, mut text) = (File::open(path)?.take(SETTINGS_BYTES.most as u64 + 1), String::new());
        encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).build(file).read_to_string(&mut text)?;
        SETTINGS_BYTES.check(&[text.len()]).map(|_| text)
    };
    read().map_err(|problem| problem.in_file(path))
}
