//! Telling a model file's format from its contents, and reading it.

use std::fs::File;
use std::io::{Cursor, Read};
use std::path::Path;

use sha2::{Digest, Sha256};
use weightspill_model::{Model, Written, WrittenKind};

use crate::bare::Tensors;
use crate::error::Result;
use crate::firmware::Image;
use crate::limits::MODEL_BYTES;
use crate::npz::Npz;
use crate::safetensors::Safetensors;
use crate::{
    FileError, Problem, bare, c_source, emlearn, keras, liblinear, libsvm, npy, npz, onnx, safetensors, tflite,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Tflite,
    Onnx,
    Keras,
    Emlearn,
    Libsvm,
    Liblinear,
    Npz,
    Safetensors,
}

impl Format {
    pub fn name(self) -> &'static str {
        match self {
            Self::Tflite => "tflite",
            Self::Onnx => "onnx",
            Self::Keras => "keras",
            Self::Emlearn => "emlearn",
            Self::Libsvm => "libsvm",
            Self::Liblinear => "liblinear",
            Self::Npz => "npz",
            Self::Safetensors => "safetensors",
        }
    }
}

#[derive(Debug)]
pub struct ModelFile {
    /// `c-array`, `uf2`, `hex`, `elf` or `bin`, for a file that holds models and is not one.
    pub container: Option<&'static str>,
    /// Only a container can have more or fewer than one.
    pub models: Vec<FoundModel>,
}

#[derive(Debug)]
pub struct FoundModel {
    pub format: Format,
    /// Its address in a firmware image, and otherwise zero.
    pub offset: u64,
    /// The C array that holds it.
    pub name: Option<String>,
    pub bytes: usize,
    /// Of the model's own bytes, so it is the same in any container.
    pub sha256: String,
    /// The graph's operators in order, for a format that has them.
    pub operators: Vec<String>,
    /// What the file says beyond the model.
    pub written: Vec<Written>,
    /// The model, or why it is whole and cannot be run.
    pub model: std::result::Result<Model, String>,
}

/// What a reader makes of a model's bytes.
pub(crate) struct Parsed {
    pub operators: Vec<String>,
    pub written: Vec<Written>,
    pub model: Result<Model>,
}

impl From<Result<Model>> for Parsed {
    fn from(model: Result<Model>) -> Self {
        Self { operators: Vec::new(), written: Vec::new(), model }
    }
}

pub(crate) const FORMATS: &str = "give a TFLite, ONNX, Keras, LIBSVM, LIBLINEAR, .npz or safetensors model, C source that holds one, or a firmware image";

pub(crate) fn read_whole(path: &Path) -> Result<Vec<u8>> {
    let file = File::open(path)?;
    let mut bytes = Vec::with_capacity(MODEL_BYTES.check(&[file.metadata()?.len() as usize])?);
    file.take(MODEL_BYTES.most as u64 + 1).read_to_end(&mut bytes)?;
    MODEL_BYTES.check(&[bytes.len()]).map(|_| bytes)
}

pub(crate) fn text_of(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace('\u{feff}', "").replace("\r\n", "\n").replace('\r', "\n")
}

fn in_hex(digest: &[u8]) -> String {
    digest.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub(crate) fn hash(bytes: &[u8]) -> String {
    in_hex(&Sha256::digest(bytes))
}

/// The SHA-256 of a file, or of a folder's files one after another, in the order of their names.
pub fn hash_file(path: &Path) -> std::result::Result<String, FileError> {
    let mut digest = Sha256::new();
    let mut add = |entry: std::result::Result<walkdir::DirEntry, walkdir::Error>| {
        let path = entry?.into_path();
        let Some(mut file) = path.is_file().then(|| File::open(path)).transpose()? else { return Ok(()) };
        let mut block = vec![0; 1 << 16];
        while let count @ 1.. = file.read(&mut block)? {
            digest.update(&block[..count]);
        }
        Ok(())
    };
    let read: std::io::Result<()> = walkdir::WalkDir::new(path).sort_by_file_name().into_iter().try_for_each(&mut add);
    read.map(|()| in_hex(&digest.finalize())).map_err(|error| Problem::Io(error).in_file(path))
}

pub fn read_models(path: &Path) -> std::result::Result<ModelFile, FileError> {
    let read = || {
        let bytes = read_whole(path)?;
        // An image may start with a model, and that model's hash should not take in what follows it.
        let is_image = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("bin"));
        match parse(&bytes, crate::output::folder_of(path)) {
            Ok(Some((format, parsed))) if !(is_image && format == Format::Tflite) => {
                Ok(ModelFile { container: None, models: vec![found(format, &bytes, parsed)?] })
            }
            Err(problem) if !is_image => Err(problem),
            _ => search(bytes, is_image),
        }
    };
    read().map_err(|problem| problem.in_file(path))
}

/// `None` if the bytes are not themselves a model.
pub(crate) fn parse(bytes: &[u8], folder: &Path) -> Result<Option<(Format, Parsed)>> {
    let start = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_start();
    Ok(Some(if tflite::recognises(bytes) {
        (Format::Tflite, tflite::read(bytes)?)
    } else if start.starts_with(libsvm::MAGIC.as_bytes()) {
        (Format::Libsvm, libsvm::read(&text_of(bytes)).into())
    } else if start.starts_with(liblinear::MAGIC.as_bytes()) {
        let text = text_of(bytes);
        let solver = WrittenKind::Hyperparameter.says(format!(
            "{:.60}, which names the loss and the penalty",
            text.trim().lines().next().unwrap_or_default()
        ));
        (Format::Liblinear, Parsed { written: vec![solver], ..liblinear::read(&text).into() })
    } else if bytes.starts_with(keras::HDF5_MAGIC) {
        (Format::Keras, keras::read_h5(bytes.to_vec())?)
    } else if bytes.starts_with(npz::MAGIC) && keras::is_archive(bytes) {
        (Format::Keras, keras::read_archive(bytes)?)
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
        (Format::Onnx, onnx::read(bytes, folder)?)
    } else {
        return Ok(None);
    }))
}

pub(crate) fn found(format: Format, bytes: &[u8], Parsed { operators, written, model }: Parsed) -> Result<FoundModel> {
    let model = match model {
        Err(Problem::Unsupported(reason)) => Err(reason),
        other => Ok(other?),
    };
    Ok(FoundModel { format, offset: 0, name: None, bytes: bytes.len(), sha256: hash(bytes), operators, written, model })
}

/// Looks inside C source and firmware images.
fn search(bytes: Vec<u8>, is_image: bool) -> Result<ModelFile> {
    let foreign = Problem::invalid(describe_foreign(&bytes), FORMATS);
    let image = match Image::decode(&bytes)? {
        Some(image) => image,
        None if !is_image && !bytes.contains(&0) && bytes.contains(&b'{') => {
            return search_source(&bytes)?.ok_or(foreign);
        }
        None => Image::raw(bytes),
    };
    let read = |(offset, bytes)| Ok(FoundModel { offset, ..found(Format::Tflite, bytes, tflite::read(bytes)?)? });
    let models = image.models()?.into_iter().map(read).collect::<Result<Vec<_>>>()?;
    let is_known = is_image || image.container != "bin" || !models.is_empty();
    if is_known { Ok(ModelFile { container: Some(image.container), models }) } else { Err(foreign) }
}

pub(crate) fn search_source(source: &[u8]) -> Result<Option<ModelFile>> {
    let code = c_source::code(&String::from_utf8_lossy(source));
    if emlearn::recognises(&code) {
        return Ok(Some(ModelFile {
            container: None,
            models: vec![found(Format::Emlearn, source, emlearn::read(&code).into())?],
        }));
    }
    let arrays = c_source::lists(&code)
        .filter_map(|list| Some((list.name, list.bytes().filter(|bytes| tflite::recognises(bytes))?)));
    let read = |(name, bytes): (&str, Vec<u8>)| {
        Ok(FoundModel { name: Some(name.to_owned()), ..found(Format::Tflite, &bytes, tflite::read(&bytes)?)? })
    };
    let models = arrays.map(read).collect::<Result<Vec<_>>>()?;
    Ok((!models.is_empty()).then_some(ModelFile { container: Some("c-array"), models }))
}

fn describe_foreign(bytes: &[u8]) -> &'static str {
    match bytes {
        [] => "it is empty",
        [0x80, 2..=5, ..] => "it is a Python pickle, and pickles are never loaded",
        _ if bytes.starts_with(npy::MAGIC) => {
            "it is a single array, which does not say what is weight and what intercept"
        }
        _ if memchr::memmem::find(bytes, b"EON").is_some() && !bytes.contains(&0) => {
            "it is C source with no TFLite array in it, as Edge Impulse's EON compiler writes"
        }
        _ => "it is not a model in any known format",
    }
}
