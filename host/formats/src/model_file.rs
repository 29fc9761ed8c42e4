//! Telling a model file's format from its contents, and reading it.

use std::fs::File;
use std::io::{Cursor, Read};
use std::path::Path;

use sha2::{Digest, Sha256};
use weightspill_model::Model;

use crate::bare::Tensors;
use crate::error::Result;
use crate::limits::MODEL_BYTES;
use crate::npz::Npz;
use crate::safetensors::Safetensors;
use crate::{FileError, Problem, bare, liblinear, libsvm, npy, npz, onnx, safetensors};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Onnx,
    Libsvm,
    Liblinear,
    Npz,
    Safetensors,
}

impl Format {
    pub fn name(self) -> &'static str {
        match self {
            Self::Onnx => "onnx",
            Self::Libsvm => "libsvm",
            Self::Liblinear => "liblinear",
            Self::Npz => "npz",
            Self::Safetensors => "safetensors",
        }
    }
}

#[derive(Debug)]
pub struct ModelFile {
    pub format: Format,
    pub bytes: usize,
    pub sha256: String,
    /// The graph's operators in order, for a format that has them.
    pub operators: Vec<String>,
    /// The model, or why this whole file holds none that can be run.
    pub model: std::result::Result<Model, String>,
}

const FORMATS: &str = "give an ONNX, LIBSVM, LIBLINEAR, .npz or safetensors model";

pub fn read_model(path: &Path) -> std::result::Result<ModelFile, FileError> {
    let read = || {
        let file = File::open(path)?;
        let mut bytes = Vec::with_capacity(MODEL_BYTES.check(&[file.metadata()?.len() as usize])?);
        file.take(MODEL_BYTES.most as u64 + 1).read_to_end(&mut bytes)?;
        MODEL_BYTES.check(&[bytes.len()])?;
        parse(&bytes)
    };
    read().map_err(|problem| problem.in_file(path))
}

fn parse(bytes: &[u8]) -> Result<ModelFile> {
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_start();
    let mut operators = Vec::new();
    let (format, model) = if text.starts_with(libsvm::MAGIC.as_bytes()) {
        (Format::Libsvm, libsvm::read(&String::from_utf8_lossy(bytes).replace('\u{feff}', "")))
    } else if text.starts_with(liblinear::MAGIC.as_bytes()) {
        (Format::Liblinear, liblinear::read(&String::from_utf8_lossy(bytes).replace('\u{feff}', "")))
    } else if bytes.starts_with(npz::MAGIC) {
        let mut archive = Npz::open(Cursor::new(bytes))?;
        if archive.keys().is_empty() {
            let what = "it is an archive with no arrays, such as a pickled PyTorch model, and pickles are never loaded";
            return Err(Problem::invalid(what, FORMATS));
        }
        (Format::Npz, bare::read(&mut archive))
    } else if safetensors::recognises(bytes) {
        (Format::Safetensors, bare::read(&mut Safetensors::open(bytes)?))
    } else if onnx::recognises(bytes) {
        let graph = onnx::decode(bytes)?;
        operators = graph.node.iter().map(|node| node.op_type.clone()).collect();
        (Format::Onnx, onnx::lower(&graph))
    } else {
        return Err(Problem::invalid(describe_foreign(bytes), FORMATS));
    };
    let model = match model {
        Err(Problem::Unsupported(reason)) => Err(reason),
        other => Ok(other?),
    };
    let sha256 = Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect();
    Ok(ModelFile { format, bytes: bytes.len(), sha256, operators, model })
}

fn describe_foreign(bytes: &[u8]) -> &'static str {
    match bytes {
        [] => "it is empty",
        [0x80, 2..=5, ..] => "it is a Python pickle, and pickles are never loaded",
        [_, _, _, _, b'T', b'F', b'L', b'3', ..] => "it is a TFLite model, which this release does not read",
        [0x89, b'H', b'D', b'F', ..] => "it is an HDF5 file, which this release does not read",
        _ if bytes.starts_with(npy::MAGIC) => {
            "it is a single array, which does not say what is weight and what intercept"
        }
        _ => "it is not a model in any known format",
    }
}
