use std::io::{BufWriter, ErrorKind, Write};
use std::path::Path;

use std::sync::Mutex;

use npyz::{AutoSerialize, WriterBuilder};
use weightspill_model::Cell;
use weightspill_model::graph::Graph;

use crate::onnx::writer::{ReluStack, encode};
use crate::{FileError, Problem};

static WRITING: Mutex<()> = Mutex::new(());

/// Waits for any file that is being written and lets no other start, for a program that is about to exit on a signal.
pub fn finish_writing() {
    std::mem::forget(WRITING.lock());
}

/// Writes an `f64` array as `.npy`, atomically, unless `path` is one of `inputs`.
pub fn write_npy(path: &Path, inputs: &[&Path], shape: &[usize], values: &[f64]) -> Result<(), FileError> {
    write_atomically(path, inputs, |out| {
        let shape: Vec<u64> = shape.iter().map(|&size| size as u64).collect();
        let options = npyz::WriteOptions::new_header_only().dtype(f64::default_dtype());
        options.shape(&shape).writer(out).write_header_only()?.write_all(bytemuck::cast_slice(values))
    })
}

/// Writes dense layers as ONNX, likewise.
pub fn write_onnx(path: &Path, inputs: &[&Path], stack: &ReluStack) -> Result<(), FileError> {
    write_bytes(path, inputs, &encode(stack))
}

/// Writes a network in floats as ONNX, likewise.
pub fn write_graph(path: &Path, inputs: &[&Path], graph: &Graph) -> Result<(), FileError> {
    write_bytes(path, inputs, &crate::onnx::export::encode(graph))
}

/// Writes rows as CSV, likewise. Text that a spreadsheet would run as a formula gets an apostrophe in front.
pub fn write_csv<'a>(
    path: &Path,
    inputs: &[&Path],
    rows: impl IntoIterator<Item = Vec<Cell<'a>>>,
) -> Result<(), FileError> {
    let spelt = |cell: Cell| match cell {
        Cell::Text(text) if text.starts_with(['=', '+', '-', '@', '\t', '\r']) && text.parse::<f64>().is_err() => {
            format!("'{text}")
        }
        Cell::Number(value) if value != 0.0 && !(1e-5..1e16).contains(&value.abs()) => format!("{value:e}"),
        _ => cell.to_string(),
    };
    write_atomically(path, inputs, |out| {
        let mut writer = simd_csv::Writer::from_writer(out);
        rows.into_iter().try_for_each(|row| writer.write_record(row.into_iter().map(spelt)))?;
        writer.flush()
    })
}

/// Writes any bytes, likewise.
pub fn write_bytes(path: &Path, inputs: &[&Path], bytes: &[u8]) -> Result<(), FileError> {
    write_atomically(path, inputs, |out| out.write_all(bytes))
}

/// Refuses a path that is one of `inputs`, is a folder or lies in none, so that long work is not lost to it.
pub fn check_output(path: &Path, inputs: &[&Path]) -> Result<(), FileError> {
    if let Ok(target) = path.canonicalize()
        && inputs.iter().any(|input| input.canonicalize().is_ok_and(|input| input == target))
    {
        return Err(Problem::WouldOverwrite.in_file(path));
    }
    let placed = if path.is_dir() { Err(ErrorKind::IsADirectory.into()) } else { folder_of(path).read_dir().map(drop) };
    placed.map_err(|error| Problem::Write(error).in_file(path))
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn write_atomically(
    path: &Path,
    inputs: &[&Path],
    write: impl FnOnce(&mut dyn Write) -> std::io::Result<()>,
) -> Result<(), FileError> {
    check_output(path, inputs)?;
    let _turn = WRITING.lock();
    let attempt = || {
        // Opened as any new file is, so that it gets the usual permissions and not a temporary file's.
        let draft = tempfile::Builder::new().make_in(folder_of(path), |draft| std::fs::File::create_new(draft))?;
        let mut out = BufWriter::new(draft.as_file());
        write(&mut out)?;
        out.into_inner()?.sync_all()?;
        draft.persist(path).map(drop).map_err(|failure| failure.error)
    };
    attempt().map_err(|error| Problem::Write(error).in_file(path))
}
