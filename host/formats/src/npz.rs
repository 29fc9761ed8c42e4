//! NumPy's `.npz`: a zip archive of `.npy` files.

use std::io::{BufReader, Cursor, Read, Seek, Write};

use weightspill_model::Table;
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use crate::Problem;
use crate::array::Array;
use crate::bare::Tensors;
use crate::error::{Result, damaged};
use crate::limits::{Limit, MODEL_BYTES, MODEL_VALUES, TABLE_CELLS, TABLE_COLUMNS};
use crate::npy::Npy;
use crate::rewrite::{Editor, Strip};

pub(crate) const MAGIC: &[u8] = b"PK\x03\x04";

pub(crate) struct Npz<R>(ZipArchive<R>);

impl<R: Read + Seek> Npz<R> {
    pub fn open(reader: R) -> Result<Self> {
        ZipArchive::new(reader).map(Self).or_else(|error| damaged(format!("the archive cannot be opened ({error})")))
    }

    fn array(&mut self, key: &str, limit: Limit) -> Result<Npy<impl Read>> {
        let member =
            self.0.by_name(&format!("{key}.npy")).or_else(|error| damaged(format!("array {key:?}: {error}")))?;
        Npy::open(key, BufReader::new(member), limit)
    }

    /// The arrays `x` and, if it is there, `y`, then those of `extra` that it has.
    pub fn into_table(mut self, extra: &[&str]) -> Result<Table> {
        let keys = self.keys();
        let find = |wanted: &str| keys.iter().find(|key| key.eq_ignore_ascii_case(wanted));
        let Some(features) = find("x") else {
            return Err(Problem::invalid(
                format!("its arrays are {keys:?}"),
                "save the features as x and the labels as y",
            ));
        };
        let shape = self.array(features, TABLE_CELLS)?.values.shape;
        let (rows, own_width) =
            (shape.first().copied().unwrap_or(0), TABLE_COLUMNS.check(shape.get(1..).unwrap_or_default())?);
        let labels = find("y");
        let mut others: Vec<&String> =
            extra.iter().filter_map(|key| find(key)).filter(|&key| Some(key) != labels).collect();
        others.dedup();
        let (mut beside, mut names) = (Vec::new(), Vec::new());
        for key in labels.into_iter().chain(others) {
            let array = self.array(key, TABLE_CELLS)?;
            let shape = &array.values.shape;
            if shape.first() != Some(&rows) {
                let what = format!("array {key:?} has shape {shape:?}, and {features:?} has {rows} rows");
                return Err(Problem::invalid(what, "save one entry for each row"));
            }
            let width = TABLE_COLUMNS.check(&shape[1..])?;
            TABLE_CELLS.check(&[rows, own_width + names.len() + width])?;
            names.extend(std::iter::repeat_n(key.clone(), if rows > 0 { width } else { 0 }));
            beside.push(array.into_array()?);
        }
        let table = self.array(features, TABLE_CELLS)?.into_table(&beside)?;
        let feature_count = table.width - names.len();
        let label_count = names.iter().filter(|&name| Some(name) == labels).count();
        names.splice(0..0, std::iter::repeat_n(String::new(), feature_count));
        Ok(Table { names: Some(names), feature_count: Some(feature_count), label_count, ..table })
    }
}

impl<R: Read + Seek> Tensors for Npz<R> {
    fn keys(&self) -> Vec<String> {
        let names = (0..self.0.len()).filter_map(|index| self.0.name_for_index(index)?.ok());
        names.filter_map(|name| name.strip_suffix(".npy").map(str::to_owned)).collect()
    }

    fn read(&mut self, key: &str) -> Result<Array> {
        self.array(key, MODEL_VALUES)?.into_array()
    }
}

/// A zip archive with each member changed, or dropped where `change` gives `None`.
pub(crate) fn with_members(
    bytes: &[u8],
    mut change: impl FnMut(&str, Vec<u8>) -> Result<Option<Vec<u8>>>,
) -> Result<Vec<u8>> {
    let (Npz(mut archive), mut out, mut total) =
        (Npz::open(Cursor::new(bytes))?, ZipWriter::new(Cursor::new(Vec::new())), 0usize);
    for index in 0..archive.len() {
        let member = archive.by_index(index).map_err(std::io::Error::from)?;
        let (name, size, mut contents) =
            (member.name().map_err(std::io::Error::from)?.into_owned(), member.size(), Vec::new());
        let options = SimpleFileOptions::DEFAULT.compression_method(member.compression());
        total = MODEL_BYTES.check(&[total.saturating_add(size as usize)])?;
        member.take(size).read_to_end(&mut contents)?;
        if let Some(contents) = change(&name, contents)? {
            out.start_file(name, options).map_err(std::io::Error::from)?;
            out.write_all(&contents)?;
        }
    }
    Ok(out.finish().map_err(std::io::Error::from)?.into_inner())
}

pub(crate) fn rewrite(bytes: &[u8], editor: &Editor, strip: Strip) -> Result<Vec<u8>> {
    let mut changes = crate::bare::changes(&mut Npz::open(Cursor::new(bytes))?, editor, strip)?;
    with_members(bytes, |name, contents| match changes.remove(name.trim_end_matches(".npy")) {
        Some(array) => {
            array.map(|array| Npy::open(name, &contents[..], MODEL_VALUES)?.encode_instead(&array)).transpose()
        }
        None => Ok(Some(contents)),
    })
}
