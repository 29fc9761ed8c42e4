//! Golden vectors: problems whose answers come from scikit-learn, SciPy, NumPy and PyTorch, and a runner for the core's.
//!
//! `generate.py` writes `golden.json` and `generate_training.py` `training.json`, which are built into this crate.
//! [`schema`] is their format.

mod engine;
mod recovery;
mod runner;
pub mod schema;

pub use engine::Chip;
pub use runner::{Failure, run};
use schema::{SCHEMA, VectorFile};

/// The vectors that ship with this crate.
pub fn golden() -> Result<VectorFile, ParseError> {
    Ok(VectorFile {
        training: parse(include_str!("../training.json"))?.training,
        ..parse(include_str!("../golden.json"))?
    })
}

#[derive(Debug, thiserror::Error)]
pub enum ParseError {
    #[error("it is no file of vectors: {0}")]
    Json(#[from] serde_json::Error),
    #[error("it has schema {0}, and this release reads schema {SCHEMA}; use a newer release")]
    Schema(u32),
    #[error("it holds no vectors, so checking it would show nothing")]
    Empty,
}

pub fn parse(json: &str) -> Result<VectorFile, ParseError> {
    #[derive(serde::Deserialize)]
    struct Version {
        schema: u32,
    }
    match serde_json::from_str::<Version>(json)?.schema {
        SCHEMA => Some(serde_json::from_str::<VectorFile>(json)?)
            .filter(|file| file.vectors.len() + file.training.len() > 0)
            .ok_or(ParseError::Empty),
        other => Err(ParseError::Schema(other)),
    }
}
