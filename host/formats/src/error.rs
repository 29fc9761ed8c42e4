use std::path::{Path, PathBuf};

use weightspill_model::graph::GraphError;

use crate::limits::Limit;

/// Why a file could not be read or written.
#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct FileError {
    pub path: PathBuf,
    pub problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("{0}; check the path, and that the file is whole")]
    Io(#[from] std::io::Error),
    #[error("cannot write it: {0}; check that the folder exists and has room")]
    Write(std::io::Error),
    #[error("it is one of the inputs, which are never overwritten; choose another name")]
    WouldOverwrite,
    /// The file is of a known format, and breaks its rules.
    #[error("{0}; the file is cut short or damaged, so export or copy it again")]
    Damaged(String),
    /// The file is whole, and something in it must change: what, and how.
    #[error("{what}; {cure}")]
    Invalid { what: String, cure: &'static str },
    /// The file is a whole model of a kind that cannot be run.
    #[error("{0}")]
    Unsupported(String),
    #[error("it is past the limit of {} {}; use a smaller one", .0.most, .0.unit)]
    TooLarge(Limit),
}

impl From<GraphError> for Problem {
    fn from(error: GraphError) -> Self {
        match error {
            GraphError::Shape(what) => Self::Damaged(what),
            GraphError::Unsupported(_) => Self::Unsupported(error.to_string()),
            GraphError::TooLarge(most, unit) => Self::TooLarge(Limit { most, unit }),
            GraphError::NotFinite(_) => Self::invalid(error.to_string(), DIVERGED),
        }
    }
}

pub(crate) const DIVERGED: &str = "training diverged or the export failed, so train and export the model again";

impl Problem {
    /// Whether the file is something else, and not a model with a fault.
    pub fn is_no_model(&self) -> bool {
        matches!(self, Self::Invalid { cure: crate::model_file::FORMATS | crate::bare::KEYS, .. })
    }

    pub(crate) fn invalid(what: impl Into<String>, cure: &'static str) -> Self {
        Self::Invalid { what: what.into(), cure }
    }

    pub(crate) fn in_file(self, path: &Path) -> FileError {
        FileError { path: path.to_owned(), problem: self }
    }
}

pub(crate) type Result<T> = std::result::Result<T, Problem>;

pub(crate) fn damaged<T>(what: impl Into<String>) -> Result<T> {
    Err(Problem::Damaged(what.into()))
}

pub(crate) fn unsupported<T>(what: impl Into<String>) -> Result<T> {
    Err(Problem::Unsupported(what.into()))
}
