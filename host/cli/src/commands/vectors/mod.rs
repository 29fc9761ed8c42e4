mod training;

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::Subcommand;
use schemars::JsonSchema;
use serde::Serialize;
use weightspill_core::Error;
use weightspill_core::extract::Oracle;
use weightspill_core::jobs::Job;
use weightspill_core::wire::{Recovery, Summary};
use weightspill_device::boards::Build;
use weightspill_device::{Device, Logs};
use weightspill_model::progress::Progress;
use weightspill_solve::Simplex;
use weightspill_vectors::{Chip, Failure, golden, parse};

use crate::board::DeviceFlags;
use crate::output::{self, Format, Page, Report};

#[derive(Subcommand)]
pub enum Action {
    /// Run them on this machine and, with --device, on a chip, which must give the same bits
    #[command(after_help = "Example: weightspill vectors check --device qemu:microbit")]
    Check {
        /// A file of vectors to run in place of the built-in ones
        #[arg(long, value_name = "FILE.json")]
        file: Option<PathBuf>,
        #[command(flatten)]
        flags: DeviceFlags,
    },
}

#[derive(Serialize, JsonSchema)]
pub struct Results {
    passed: usize,
    failed: usize,
    skipped: usize,
    /// The board, if they ran on one.
    board: Option<String>,
    /// Where those of training ran, which no board does.
    backend: &'static str,
    vectors: Vec<Checked>,
}

#[derive(Serialize, JsonSchema)]
struct Checked {
    name: String,
    /// How it differed, if it did.
    failure: Option<String>,
    /// The memory that it needs, if the board has too little.
    skipped: Option<String>,
}

pub fn run(
    Action::Check { file, flags }: &Action,
    format: Format,
    backend: &weightspill_learn::Backend,
) -> Result<bool> {
    let read = |path: &PathBuf| anyhow::Ok(parse(&std::fs::read_to_string(path)?)?);
    let file = match file {
        Some(path) => read(path).map_err(|error| anyhow!("{}: {error}", path.display()))?,
        None => golden()?,
    };
    let connect = |_| flags.connect(Build { has_jobs: true, ..Build::default() }, &Logs::default()).map(Connected);
    let (mut chip, mut vectors) = (flags.device.as_ref().map(connect).transpose()?, Vec::new());
    for vector in Progress::over("vectors", file.vectors) {
        let (failure, skipped) =
            match weightspill_vectors::run(&vector.test, &Simplex, chip.as_mut().map(|chip| chip as &mut dyn Chip)) {
                Err(Failure::Unreachable(cause)) => return Err(flags.named(format!("in {}, {cause}", vector.name))),
                Err(shortage @ Failure::TooLarge { .. }) => (None, Some(shortage.to_string())),
                ran => (ran.err().map(|failure| failure.to_string()), None),
            };
        vectors.push(Checked { name: vector.name, failure, skipped });
    }
    for vector in Progress::over("networks", file.training).filter(|_| chip.is_none()) {
        let failure = training::check(&vector, backend).err().map(|failure| failure.to_string());
        vectors.push(Checked { name: vector.name, failure, skipped: None });
    }
    if vectors.is_empty() {
        return Err(flags.named("these vectors are for the host alone".to_owned()));
    }
    let failed = vectors.iter().filter(|vector| vector.failure.is_some()).count();
    let skipped = vectors.iter().filter(|vector| vector.skipped.is_some()).count();
    let board = chip.map(|chip| chip.0.board().to_owned());
    output::print(
        &Results { passed: vectors.len() - failed - skipped, failed, skipped, board, backend: backend.name(), vectors },
        format,
    )?;
    Ok(failed == 0)
}

struct Connected(Device);

impl Chip for Connected {
    fn memory(&self) -> usize {
        self.0.description().memory[1]
    }

    fn run(&mut self, job: &Job, numbers: &[f64]) -> Result<Result<Vec<f64>, Error>, String> {
        self.0.run_job(job, numbers, &Simplex).map_err(|error| error.to_string())
    }

    fn recover(&mut self, recovery: Recovery, oracle: &mut dyn Oracle<f32>) -> Result<(Summary, Vec<f32>), String> {
        self.0.recover(recovery, Some(oracle)).map_err(|error| error.to_string())
    }
}

impl Report for Results {
    fn write_text(&self, page: &mut Page) {
        for Checked { name, failure, skipped } in &self.vectors {
            failure.iter().for_each(|failure| page.line("FAILED", format!("{name}: {failure}")));
            skipped.iter().for_each(|shortage| page.line("skipped", format!("{name}: {shortage}")));
        }
        let on_board = self
            .board
            .as_ref()
            .map_or(format!(", on {}", self.backend), |board| format!(", {} skipped, on {board}", self.skipped));
        page.line("vectors:", format!("{} passed, {} failed{on_board}", self.passed, self.failed));
    }
}
