//! The flags that say what a data file's columns are, and reading data with them.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use weightspill_formats::read_table;
use weightspill_model::{Binding, Model, Table};

#[derive(Args)]
#[command(next_help_heading = "Columns (by name, or by position from 1)")]
pub struct Columns {
    /// The label [default: target, label or class, else the last]; repeat it for several targets
    #[arg(long, value_name = "COLUMN")]
    label: Vec<String>,
    /// The weight that each row had in training
    #[arg(long, value_name = "COLUMN")]
    weight: Option<String>,
    /// Columns that the model does not take, such as an ID
    #[arg(long, value_name = "COLUMN,…", value_delimiter = ',')]
    ignore: Vec<String>,
}

impl Columns {
    pub fn binding(&self) -> Binding {
        Binding { labels: self.label.clone(), weight: self.weight.clone(), ignored: self.ignore.clone() }
    }

    /// Reads each file. A sparse file and a sparse model both leave out trailing zeros, so each may widen the other.
    pub fn read(&self, model: &mut Model, paths: &[PathBuf]) -> Result<Vec<Table>> {
        let arrays: Vec<&str> = self.label.iter().chain(&self.weight).map(String::as_str).collect();
        let width = model.inputs.len();
        let tables = paths.iter().map(|path| read_table(path, width, &arrays)).collect::<Result<Vec<_>, _>>()?;
        model.widen(
            tables.iter().filter(|table| table.sparse).filter_map(|table| table.feature_count).max().unwrap_or(0),
        );
        if model.inputs.len() > width && tables.len() > 1 { self.read(model, paths) } else { Ok(tables) }
    }
}
