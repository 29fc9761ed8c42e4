//! The commands that print or write what other tools need.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Serialize;
use weightspill_formats::write_bytes;

use super::{device, extract, harden, inspect, poison, predict, reconstruct, reproduce, train, vectors};
use crate::output::{self, Format, Page, Report, Versioned};
use crate::render::{Audit, Audits};
use crate::{policy, values};

#[derive(Args)]
#[command(after_help = "Example: weightspill init")]
pub struct Init {
    /// Where to write it
    #[arg(default_value = "weightspill.toml", value_name = "FILE.toml")]
    path: PathBuf,
}

#[derive(Serialize, JsonSchema)]
struct Initialised {
    out: String,
}

pub fn init(Init { path }: &Init, format: Format) -> Result<bool> {
    if path.symlink_metadata().is_ok() {
        bail!("{}: it exists already, and was left as it is; name another file", path.display());
    }
    write_bytes(path, &[], policy::COMMENTED.as_bytes())?;
    output::print(&Initialised { out: path.display().to_string() }, format).map(|()| true)
}

impl Report for Initialised {
    fn write_text(&self, page: &mut Page) {
        page.line("wrote", format!("{}; give it to `audit` as --policy", self.out));
    }
}

#[derive(Args)]
#[command(
    after_help = "Example: weightspill completions bash > ~/.local/share/bash-completion/completions/weightspill"
)]
pub struct Completions {
    shell: clap_complete::Shell,
}

pub fn completions(Completions { shell }: &Completions, mut program: clap::Command) -> Result<bool> {
    let mut script = Vec::new();
    clap_complete::generate(*shell, &mut program, "weightspill", &mut script);
    output::write(&String::from_utf8_lossy(&script)).map(|()| true)
}

/// The schema of one kind of result.
pub type Shape = fn(&mut SchemaGenerator) -> Schema;

pub fn shape<T: Report>(generator: &mut SchemaGenerator) -> Schema {
    Versioned::<T>::json_schema(generator)
}

const RESULTS: [(&str, &[Shape]); 12] = [
    ("audit", &[shape::<Audit>, shape::<Audits>]),
    ("device", device::SHAPES),
    ("extract", &[shape::<extract::Extracted>]),
    ("harden", harden::SHAPES),
    ("init", &[shape::<Initialised>]),
    ("inspect", &[shape::<inspect::Inspection>]),
    ("poison", &[shape::<poison::Poisoned>]),
    ("predict", &[shape::<predict::Prediction>]),
    ("reconstruct", &[shape::<reconstruct::Reconstructed>]),
    ("reproduce", reproduce::SHAPES),
    ("train", &[shape::<train::Training>]),
    ("vectors", &[shape::<vectors::Results>]),
];

#[derive(Args)]
#[command(after_help = "Example: weightspill schema audit > audit.schema.json")]
pub struct SchemaOf {
    /// The command whose JSON it describes
    #[arg(default_value = "audit", value_name = "COMMAND", value_parser = values::one_of(&RESULTS, |(name, _)| name))]
    results: (&'static str, &'static [Shape]),
}

pub fn schema(SchemaOf { results: (name, shapes) }: &SchemaOf) -> Result<bool> {
    let mut generator = SchemaSettings::draft2020_12().for_serialize().into_generator();
    let kinds: Vec<Schema> = shapes.iter().map(|shape| shape(&mut generator)).collect();
    let schema = json_schema!({
        "$schema": generator.settings().meta_schema,
        "title": format!("weightspill {name} --format json"),
        "anyOf": kinds,
        "$defs": generator.take_definitions(true),
    });
    output::write(&format!("{:#}\n", schema.as_value())).map(|()| true)
}
