//! Telling a data file's format from its contents, and reading it.

use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use weightspill_model::Table;

use crate::error::Result;
use crate::gauge::Gauge;
use crate::limits::TABLE_CELLS;
use crate::npy::Npy;
use crate::npz::Npz;
use crate::{FileError, Problem, delimited, idx, images, npy, npz, parquet, sparse_text};

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
/// How much of a text file shows what kind it is.
const SAMPLE_BYTES: u64 = 1 << 16;
const FORMATS: &str =
    "give CSV or TSV, LIBSVM text, IDX (those also gzipped), .npy, .npz, Parquet or a folder of images";

/// Reads each file or folder as a table.
///
/// `features` is how many the model takes, to which a sparse file is padded. Of an archive's other arrays, `extra`
/// become columns. IDX files of labels go to the IDX files of images in order; by default each has its namesake's.
pub fn read_tables(paths: &[PathBuf], features: usize, extra: &[&str]) -> std::result::Result<Vec<Table>, FileError> {
    let (label_files, others): (Vec<_>, Vec<_>) =
        paths.iter().partition(|path| paths.len() > 1 && holds_idx_labels(path));
    let (mut label_files, mut tables) = (label_files.into_iter(), Vec::new());
    for path in others {
        let table = match path.is_dir() {
            true => images::read(path, features)?,
            false => read_file(path, features, extra, &mut label_files).map_err(|problem| problem.in_file(path))?,
        };
        tables.push(Table { source: path.display().to_string(), ..table });
    }
    label_files.next().map_or(Ok(tables), |spare| {
        Err(Problem::invalid("it holds labels alone", "give its IDX file of images too").in_file(spare))
    })
}

/// A file's contents, unzipped if it is gzipped.
fn open(path: &Path) -> Result<Box<dyn BufRead + Send>> {
    unzipped(File::open(path)?)
}

fn unzipped(file: File) -> Result<Box<dyn BufRead + Send>> {
    let mut file = BufReader::new(file);
    Ok(if file.fill_buf()?.starts_with(GZIP_MAGIC) {
        Box::new(BufReader::new(MultiGzDecoder::new(file)))
    } else {
        Box::new(file)
    })
}

fn holds_idx_labels(path: &Path) -> bool {
    // A pipe cannot be read twice.
    path.is_file()
        && open(path).is_ok_and(|mut file| file.fill_buf().is_ok_and(|start| idx::recognises(start) && start[3] == 1))
}

fn read_file<'a>(
    path: &Path,
    features: usize,
    extra: &[&str],
    label_files: &mut impl Iterator<Item = &'a PathBuf>,
) -> Result<Table> {
    let file = File::open(path)?;
    let (gauge, mut file) = (Gauge::new(&file)?, unzipped(file)?);
    let start = file.fill_buf()?;
    if start.starts_with(npz::MAGIC) {
        Npz::open(BufReader::new(File::open(path)?))?.into_table(extra)
    } else if start.starts_with(parquet::MAGIC) {
        parquet::read(File::open(path)?)
    } else if start.starts_with(npy::MAGIC) {
        Npy::open("x", file, TABLE_CELLS)?.into_table(&[])
    } else if idx::recognises(start) {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let namesake = path.with_file_name(name.replace("images", "labels").replace("idx3", "idx1"));
        read_idx(
            file,
            label_files.next().or(Some(&namesake).filter(|namesake| *namesake != path && namesake.is_file())),
        )
    } else {
        read_text(file, gauge, features)
    }
}

fn read_idx(images: impl Read, labels: Option<&PathBuf>) -> Result<Table> {
    let images = idx::open(images)?;
    let features = images.shape[1..].iter().product();
    let Some(path) = labels else { return Ok(Table { feature_count: Some(features), ..images.into_table(&[])? }) };
    let in_labels = |problem| {
        Problem::invalid(
            format!("in its labels, {}: {problem}", path.display()),
            "give the file of labels that belongs to it",
        )
    };
    let labels = open(path).and_then(idx::open).map_err(in_labels)?;
    if labels.shape != images.shape[..1] {
        return Err(in_labels(Problem::Unsupported(format!(
            "there are {} for {} images",
            labels.shape.iter().product::<usize>(),
            images.shape[0]
        ))));
    }
    let Table { segments, shape, .. } = images.into_table(&[labels.into_array().map_err(in_labels)?])?;
    Ok(Table { segments, shape, ..Table::of_features(features, "label") })
}

fn read_text(bytes: impl Read + Send, gauge: Gauge, least_features: usize) -> Result<Table> {
    let mut text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
    let mut sample = Vec::new();
    text.by_ref().take(SAMPLE_BYTES).read_to_end(&mut sample)?;
    if sample.contains(&0) {
        return Err(Problem::invalid("it is not a table in any known format", FORMATS));
    }
    let sparse = sparse_text::recognises(&sample);
    let text = Cursor::new(sample).chain(text);
    if sparse { sparse_text::read(text, gauge, least_features) } else { delimited::read(text, gauge) }
}
