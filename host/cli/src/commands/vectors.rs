use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::Subcommand;
use serde::Serialize;
use weightspill_solve::Simplex;
use weightspill_vectors::{GOLDEN, parse};

use crate::output::{self, Format, Page, Report};

#[derive(Subcommand)]
pub enum Action {
    /// Run them on this machine
    Check {
        /// A file of vectors to run in place of the built-in ones
        #[arg(long, value_name = "FILE.json")]
        file: Option<PathBuf>,
    },
}

#[derive(Serialize)]
struct Results {
    passed: usize,
    failed: usize,
    vectors: Vec<Checked>,
}

#[derive(Serialize)]
struct Checked {
    name: String,
    /// How it differed, if it did.
    failure: Option<String>,
}

pub fn run(Action::Check { file }: &Action, format: Format) -> Result<bool> {
    let read = |path: &PathBuf| anyhow::Ok(parse(&std::fs::read_to_string(path)?)?);
    let file = match file {
        Some(path) => read(path).map_err(|error| anyhow!("{}: {error}", path.display()))?,
        None => parse(GOLDEN)?,
    };
    let check = |vector: weightspill_vectors::schema::Vector| Checked {
        failure: weightspill_vectors::run(&vector.test, &Simplex).err().map(|failure| failure.to_string()),
        name: vector.name,
    };
    let vectors: Vec<_> = file.vectors.into_iter().map(check).collect();
    let failed = vectors.iter().filter(|vector| vector.failure.is_some()).count();
    output::print(&Results { passed: vectors.len() - failed, failed, vectors }, format)?;
    Ok(failed == 0)
}

impl Report for Results {
    fn write_text(&self, page: &mut Page) {
        for Checked { name, failure } in &self.vectors {
            failure.iter().for_each(|failure| page.line("FAILED", format!("{name}: {failure}")));
        }
        page.line("vectors:", format!("{} passed, {} failed", self.passed, self.failed));
    }
}
