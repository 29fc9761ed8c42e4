//! Finding the models among files and folders.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use weightspill_formats::read_models;

use crate::model::{NO_MODEL, Source};
use crate::subject::Opened;

/// Files with these endings are models, so any that cannot be read is an error.
const MODELS: [&str; 6] = ["onnx", "tflite", "lite", "keras", "h5", "safetensors"];
/// Files with these may hold one.
const OTHERS: [&str; 12] = ["npz", "model", "bin", "hex", "uf2", "elf", "axf", "c", "cc", "cpp", "h", "hpp"];

pub struct File {
    pub path: PathBuf,
    must_hold_one: bool,
}

/// In order, once each. Hidden files and `data` are left out of a folder's.
pub fn files(named: &[&Path], data: &[PathBuf]) -> Result<Vec<File>> {
    let mut seen: std::collections::HashSet<PathBuf> =
        data.iter().filter_map(|path| path.canonicalize().ok()).collect();
    let mut files = Vec::new();
    for root in named {
        let is_shown =
            |entry: &walkdir::DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
        for entry in walkdir::WalkDir::new(root).sort_by_file_name().into_iter().filter_entry(is_shown) {
            // Reading what cannot be listed gives the cause.
            let (path, is_named) = entry.map_or_else(
                |error| (error.path().unwrap_or(root).to_owned(), true),
                |entry| (entry.path().to_owned(), entry.depth() == 0 && !root.is_dir()),
            );
            let ending = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
            let must_hold_one = is_named || MODELS.contains(&ending.as_str());
            let is_candidate = is_named || (!path.is_dir() && (must_hold_one || OTHERS.contains(&ending.as_str())));
            if is_candidate && seen.insert(path.canonicalize().unwrap_or(path.clone())) {
                files.push(File { path, must_hold_one });
            }
        }
    }
    Ok(files)
}

impl File {
    /// Each model in it.
    pub fn open(&self) -> Result<Vec<Opened>> {
        let file = match read_models(&self.path) {
            Err(error) if error.problem.is_no_model() && !self.must_hold_one => return Ok(Vec::new()),
            read => read?,
        };
        if file.models.is_empty() && self.must_hold_one {
            bail!("{}: {NO_MODEL}", self.path.display());
        }
        Ok(file
            .models
            .into_iter()
            .map(|found| Opened::of_file(Source::new(&self.path, file.container, &found), found))
            .collect())
    }
}
