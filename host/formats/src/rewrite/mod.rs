//! Writing a changed model back in its own format.
//!
//! Each format shows its stored arrays to an [`Editor`], which knows them by their values. The result is read again, so
//! a format whose weights were folded or packed past recognition is an error, and never a file that did not change.

mod editor;

use std::path::{Path, PathBuf};

use weightspill_model::{Body, Change, Model, Written};

use crate::error::{Result, damaged, unsupported};
use crate::firmware::Image;
use crate::model_file::{found, hash, parse, read_whole, search_source, text_of};
use crate::output::folder_of;
use crate::{
    FileError, Format, FoundModel, c_source, emlearn, keras, liblinear, libsvm, npz, onnx, safetensors, tflite,
};
pub(crate) use editor::Editor;

/// What to take out, of what a file simply says and the model runs without.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Strip {
    /// What counts as a leak: it would undo any defence of the weights.
    Leaks,
    /// Names and metadata too.
    All,
}

impl Strip {
    pub(crate) fn takes(self, written: Option<Written>) -> bool {
        self == Self::All || written.is_some_and(|written| written.kind.leaks())
    }
}

/// A model's bytes, ready to be changed.
pub struct Original {
    path: PathBuf,
    format: Format,
    bytes: Vec<u8>,
    /// The C source that holds them as an array.
    source: Option<String>,
}

pub struct Rewritten {
    pub bytes: Vec<u8>,
    /// What those bytes read as.
    pub found: FoundModel,
}

impl Original {
    /// Of the model with this hash, in any such container. A firmware image gives the model alone.
    pub fn read(
        path: &Path,
        container: Option<&str>,
        format: Format,
        sha256: &str,
    ) -> std::result::Result<Self, FileError> {
        let read = || {
            let (bytes, mut source) = (read_whole(path)?, None);
            let models: Vec<Vec<u8>> = match container {
                None => vec![bytes],
                Some("c-array") => {
                    let code = c_source::code(source.insert(String::from_utf8_lossy(&bytes).into_owned()));
                    c_source::lists(&code).filter_map(|list| list.bytes()).collect()
                }
                Some(_) => Image::decode(&bytes)?
                    .unwrap_or_else(|| Image::raw(bytes))
                    .models()?
                    .into_iter()
                    .map(|(_, bytes)| bytes.to_vec())
                    .collect(),
            };
            let Some(bytes) = models.into_iter().find(|bytes| hash(bytes) == sha256) else {
                return damaged("it changed while it was read");
            };
            Ok(Self { path: path.to_owned(), format, bytes, source })
        };
        read().map_err(|problem: crate::Problem| problem.in_file(path))
    }

    /// The model as its file would read after a change, with what only data and flags had said of it.
    pub fn changed(&self, model: &Model, change: &Change, strip: Strip) -> std::result::Result<Model, String> {
        let mut written = self.rewrite(model, change, strip).map_err(|problem| problem.to_string())?.found.model?;
        written.widen(model.inputs.len());
        Ok(Model { task: model.task.clone(), are_classes_given: model.are_classes_given, ..written })
    }

    /// `model` is what it was read as.
    pub fn rewrite(&self, model: &Model, change: &Change, strip: Strip) -> Result<Rewritten> {
        let (editor, bytes, folder) = (&Editor::new(&model.body, change), &self.bytes[..], folder_of(&self.path));
        let mut bytes = match (self.format, change) {
            (Format::Tflite, _) => tflite::rewrite(bytes, editor, strip)?,
            (Format::Onnx, _) => onnx::rewrite(bytes, folder, editor, strip)?,
            (Format::Keras, _) => keras::rewrite(bytes, editor, strip)?,
            (Format::Npz, _) => npz::rewrite(bytes, editor, strip)?,
            (Format::Safetensors, _) => safetensors::rewrite(bytes, editor, strip)?,
            (Format::Emlearn, _) => emlearn::rewrite(&String::from_utf8_lossy(bytes), editor)?.into(),
            (Format::Liblinear, _) => liblinear::rewrite(&text_of(bytes), editor)?.into(),
            (Format::Libsvm, Change::Refit(Body::Kernel(machine))) => {
                libsvm::with_machine(&text_of(bytes), machine)?.into()
            }
            (Format::Libsvm, _) => libsvm::rewrite(&text_of(bytes), editor)?.into(),
        };
        let again = match parse(&bytes, folder)? {
            Some((format, parsed)) => Some(found(format, &bytes, parsed)?),
            None => search_source(&bytes)?.and_then(|mut file| file.models.pop()),
        };
        let Some(found) =
            again.filter(|found| found.model.as_ref().is_ok_and(|new| editor::is_made(&model.body, change, &new.body)))
        else {
            return unsupported(
                "its weights are quantised, folded or packed in a way that cannot be written back; harden the model that it was converted from",
            );
        };
        if let Some(source) = &self.source {
            bytes = c_source::with_bytes(source, &self.bytes, &bytes).into();
        }
        Ok(Rewritten { bytes, found })
    }
}
