//! The arguments that name a model, and picking it from a file that may hold several.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::Args;
use schemars::JsonSchema;
use serde::Serialize;
use weightspill_formats::{Format, FoundModel, Original, read_models};
use weightspill_model::graph::Op;
use weightspill_model::{Body, Model, Task};

pub const NO_MODEL: &str = "the image holds no TFLite model. A model that a vendor's tool compiled into code cannot be read: \
    audit the file that went into that tool. To attack the compiled one by its answers, put it behind --oracle-command";

#[derive(Args)]
pub struct ModelChoice {
    /// A TFLite, ONNX, Keras, LIBSVM, LIBLINEAR, .npz or safetensors model, C source with one, or a firmware image
    pub model: PathBuf,
    /// Which of several models in the file, from 1, as `inspect` lists them
    #[arg(long, value_name = "N")]
    pick: Option<NonZeroUsize>,
}

/// Which model a result is about.
#[derive(Serialize, JsonSchema)]
pub struct Source {
    pub path: String,
    pub sha256: String,
    pub format: &'static str,
    pub container: Option<&'static str>,
    offset: u64,
    #[serde(skip)]
    pub place: String,
    #[serde(skip)]
    pub file: PathBuf,
    #[serde(skip)]
    kind: Format,
}

impl ModelChoice {
    pub fn of_file(path: &Path) -> Self {
        Self { model: path.to_owned(), pick: None }
    }

    pub fn read(&self) -> Result<(Source, FoundModel)> {
        let (path, mut file) = (self.model.display().to_string(), read_models(&self.model)?);
        let found = match (file.models.len(), self.pick.map(NonZeroUsize::get)) {
            (0, _) => bail!("{path}: {NO_MODEL}"),
            (1, None) => file.models.remove(0),
            (count, Some(pick)) if pick <= count => file.models.remove(pick - 1),
            (count, _) => {
                let each = (1..).zip(&file.models).map(|(number, found)| {
                    format!("{number} is {}, {} bytes", place(file.container, found), found.bytes)
                });
                bail!(
                    "{path}: it holds {count} model(s), so choose one with --pick: {}",
                    each.collect::<Vec<_>>().join("; ")
                )
            }
        };
        Ok((Source::new(&self.model, file.container, &found), found))
    }
}

impl Source {
    pub fn new(file: &Path, container: Option<&'static str>, found: &FoundModel) -> Self {
        let (path, sha256, place) = (file.display().to_string(), found.sha256.clone(), place(container, found));
        Self {
            path,
            sha256,
            format: found.format.name(),
            container,
            offset: found.offset,
            place,
            file: file.to_owned(),
            kind: found.format,
        }
    }

    pub fn original(&self) -> Result<Original> {
        Ok(Original::read(&self.file, self.container, self.kind, &self.sha256)?)
    }
}

/// A model's format, and where in its file it is.
pub fn place(container: Option<&str>, found: &FoundModel) -> String {
    let format = found.format.name();
    match (container, &found.name) {
        (None, _) => format.to_owned(),
        (_, Some(name)) => format!("{format} in the C array {name}"),
        (Some(container), None) => format!("{format} at {:#010x} of the {container} image", found.offset),
    }
}

/// A model in a few words.
pub fn describe(model: &Model) -> String {
    let body = match &model.body {
        Body::Linear(_) => "linear model".to_owned(),
        Body::Kernel(machine) => {
            format!("{} kernel model with {} support vectors", machine.kernel.name(), machine.layer.inputs())
        }
        Body::Network(network) => {
            format!("dense network {}", network.widths.iter().map(usize::to_string).collect::<Vec<_>>().join("-"))
        }
        Body::Graph(graph) => {
            let kind = graph.trained().map(|(node, _)| &graph.nodes[node].op).find(|op| **op != Op::Dense);
            let kind = kind.map_or("dense", |op| if op.is_layer() { "convolutional" } else { "recurrent" });
            let count = graph.trained().count();
            format!("{kind} network of {count} layer{}", if count == 1 { "" } else { "s" })
        }
    };
    let classes =
        if let Task::Classes(classes) = &model.task { format!(", {} classes", classes.len()) } else { String::new() };
    format!("{body}, {} inputs{classes}, weights in {}", model.inputs.len(), model.body.storage())
}
