//! One file a command. Each `run` returns whether nothing failed that the exit status should show.

pub mod audit;
pub mod inspect;
pub mod predict;
pub mod vectors;

use std::path::Path;

use serde::Serialize;
use weightspill_formats::ModelFile;
use weightspill_model::{Body, Model, Task};

/// Which file a result is about.
#[derive(Serialize)]
struct Source {
    path: String,
    sha256: String,
    format: &'static str,
}

impl Source {
    fn new(path: &Path, file: &ModelFile) -> Self {
        Self { path: path.display().to_string(), sha256: file.sha256.clone(), format: file.format.name() }
    }
}

/// A model in a few words.
fn describe(model: &Model) -> String {
    let body = match &model.body {
        Body::Linear(_) => "linear model".to_owned(),
        Body::Kernel(machine) => {
            format!("{} kernel model with {} support vectors", machine.kernel.name(), machine.layer.inputs())
        }
        Body::Network(network) => {
            format!("dense network {}", network.widths.iter().map(usize::to_string).collect::<Vec<_>>().join("-"))
        }
    };
    let classes =
        if let Task::Classes(classes) = &model.task { format!(", {} classes", classes.len()) } else { String::new() };
    format!("{body}, {} inputs{classes}, weights in {}", model.inputs.len(), model.body.last_layer().storage())
}
