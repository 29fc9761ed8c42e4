//! Where shards of long work are kept, and which machines do them.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail};
use clap::{Args, ValueEnum};
use rayon::prelude::*;
use weightspill_formats::CheckpointFolder;
use weightspill_learn::Error;
use weightspill_learn::shards::{Cluster, Shards};
use weightspill_model::checkpoint::{Forgetful, Store};

use crate::commands::train::CHECKPOINT_INTERVAL;

/// A task runs the same command again, with its own shards' keys in this variable.
const OWN_SHARDS: &str = "WEIGHTSPILL_SHARDS";
/// What is still missing is submitted again, up to this many times in all.
const SUBMISSIONS: usize = 4;

#[derive(Args)]
#[command(next_help_heading = "Shards")]
pub struct ShardFlags {
    /// Keep each shadow model's or trial's result here, and use any that is still valid
    #[arg(long, value_name = "FOLDER", required_if_eq("executor", "slurm"))]
    cache: Option<PathBuf>,
    /// Where shards run. Slurm's nodes must see this program, its inputs and --cache at the same paths
    #[arg(long, ignore_case = true, default_value = "local")]
    executor: Executor,
    /// The most tasks in a Slurm job array
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = clap::value_parser!(u16).range(1..))]
    tasks: u16,
    /// An option for sbatch, such as --partition=gpu; repeat it for several
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true)]
    sbatch: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Executor {
    Local,
    Slurm,
}

pub struct Workplace<'a> {
    flags: &'a ShardFlags,
    cache: Option<CheckpointFolder>,
}

impl ShardFlags {
    pub fn uses_cluster(&self) -> bool {
        self.executor == Executor::Slurm
    }

    /// Whether this run is a task of a job array, which only makes its shards.
    pub fn is_task(&self) -> bool {
        self.uses_cluster() && std::env::var_os(OWN_SHARDS).is_some()
    }

    pub fn open(&self) -> Workplace<'_> {
        Workplace {
            flags: self,
            cache: self.cache.clone().map(|folder| CheckpointFolder::new(folder, CHECKPOINT_INTERVAL)),
        }
    }

    /// Submits a job array, waits for it, and gives its log.
    fn submit(&self, keys: &[&str], folder: &Path) -> Result<PathBuf> {
        std::fs::create_dir_all(folder)
            .map_err(|error| anyhow!("{}: {error}; name another --cache", folder.display()))?;
        let tasks: Vec<String> = keys.chunks(keys.len().div_ceil(self.tasks.into())).map(|own| own.join(",")).collect();
        let cases: String =
            tasks.iter().enumerate().map(|(task, own)| format!("{task}) {OWN_SHARDS}={own};;\n")).collect();
        let words: Vec<_> =
            [std::env::current_exe()?.into_os_string()].into_iter().chain(std::env::args_os().skip(1)).collect();
        let command = shlex::bytes::try_join(words.iter().map(|word| word.as_encoded_bytes()))?;
        let head =
            format!("#!/bin/sh\ncase $SLURM_ARRAY_TASK_ID in\n{cases}*) exit 2;;\nesac\nexport {OWN_SHARDS}\nexec ");
        let mut sbatch = Command::new("sbatch")
            .args(["--job-name=weightspill", "--open-mode=append", "--parsable", "--wait"])
            .arg(format!("--output={}/slurm-%A.log", folder.display().to_string().replace('%', "%%")))
            .args(&self.sbatch)
            .arg(format!("--array=0-{}", tasks.len() - 1))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(|error| {
                anyhow!("sbatch cannot be started ({error}); run this on a Slurm login node, or leave out --executor")
            })?;
        // If it refuses its options it reads nothing, and says why below.
        let _ =
            sbatch.stdin.take().context("sbatch has no input")?.write_all(&[head.as_bytes(), &command, b"\n"].concat());
        let ended = sbatch.wait_with_output()?;
        let job: String =
            ended.stdout.iter().take_while(|byte| byte.is_ascii_digit()).map(|&byte| char::from(byte)).collect();
        if job.is_empty() {
            bail!(
                "sbatch took no job: {}",
                String::from_utf8_lossy(&ended.stderr).lines().collect::<Vec<_>>().join("; ")
            );
        }
        Ok(folder.join(format!("slurm-{job}.log")))
    }

    fn run_on_slurm(&self, keys: &[&str], store: &dyn Store) -> Result<()> {
        let (folder, mut log) = (self.cache.as_deref().context("--executor slurm needs --cache")?, PathBuf::new());
        for submitted in 0..=SUBMISSIONS {
            let held = keys.iter().map(|key| store.load(key).map(|own| own.is_none().then_some(*key)));
            let missing: Vec<&str> =
                held.filter_map(Result::transpose).collect::<Result<_, _>>().map_err(|error| anyhow!(error))?;
            if missing.is_empty() {
                return Ok(());
            }
            if self.is_task() {
                bail!(
                    "this task's shards are not among this work's: the inputs changed since it was submitted, or differ on this node"
                );
            }
            if submitted < SUBMISSIONS {
                let _ = writeln!(std::io::stderr(), "submitting {} of {} shards to Slurm", missing.len(), keys.len());
                log = self.submit(&missing, folder)?;
            }
        }
        bail!(
            "shards are still missing after {SUBMISSIONS} Slurm jobs; see {}, and run this again to go on",
            log.display()
        )
    }
}

impl Cluster for ShardFlags {
    fn complete(
        &self,
        keys: &[&str],
        store: &dyn Store,
        make: &(dyn Fn(usize) -> weightspill_learn::Result<()> + Sync),
    ) -> weightspill_learn::Result<()> {
        let own = std::env::var(OWN_SHARDS).unwrap_or_default();
        let own: Vec<usize> = own.split(',').filter_map(|own| keys.iter().position(|key| *key == own)).collect();
        if own.is_empty() {
            return self.run_on_slurm(keys, store).map_err(|error| Error::Shard(error.into()));
        }
        own.chunks(rayon::current_num_threads())
            .try_for_each(|shards| shards.par_iter().copied().try_for_each(make))?;
        // The rest of the command is the submitter's to do.
        std::process::exit(0)
    }
}

impl Workplace<'_> {
    /// Without --cache, long work is kept in `otherwise`, if anywhere.
    pub fn shards<'a>(&'a self, otherwise: Option<&'a dyn Store>) -> Shards<'a> {
        let cluster = self.flags.uses_cluster().then_some(self.flags as &dyn Cluster);
        self.cache.as_ref().map_or(Shards::local(otherwise.unwrap_or(&Forgetful)), |store| Shards {
            store,
            keeps_all: true,
            cluster,
        })
    }
}
