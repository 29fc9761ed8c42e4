mod folder;
mod one;
mod queries;
mod records;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::Args;
use rayon::prelude::*;
use weightspill_audit::Check;
use weightspill_formats::{check_output, write_bytes};
use weightspill_learn::Backend;
use weightspill_model::progress::Progress;

use crate::data::Labelled;
use crate::hints::Hints;
use crate::output::{self, Format};
use crate::policy::{Policy, PolicyFlag};
use crate::render::{self, Audits, Unread};
use crate::shadows::ShadowFlags;
use crate::shape::ShapeFlag;
use crate::shards::ShardFlags;
use crate::subject::{Opened, Subject};
use crate::values;
use queries::Queries;

#[derive(Args)]
#[command(after_help = "Example: weightspill audit model.onnx --train train.csv --report report.html")]
#[command(mut_arg("model", |model| model.required_unless_present("scores")))]
pub struct Arguments {
    #[command(flatten)]
    subject: Subject,
    /// More models. Any may be a folder, which is searched for them
    #[arg(value_name = "MORE", conflicts_with_all = ["pick", "device"])]
    more: Vec<PathBuf>,
    /// Run these checks alone
    #[arg(long, value_name = "CHECK,…", value_delimiter = ',', value_parser = values::one_of(&Check::ALL, Into::into), help_heading = "Options")]
    only: Vec<Check>,
    /// Exit with status 1 unless these checks end as resisted
    #[arg(long, value_name = "CHECK,…", value_delimiter = ',', value_parser = values::one_of(&Check::ALL, Into::into), help_heading = "Options")]
    deny: Vec<Check>,
    /// Also write one page with the evidence and its plots
    #[arg(long, value_name = "FILE.html", help_heading = "Options")]
    report: Option<PathBuf>,
    /// Put any rebuilt training images in that page, beside their originals
    #[arg(long, requires = "report", help_heading = "Options")]
    show_samples: bool,
    #[command(flatten)]
    shape: ShapeFlag,
    #[command(flatten)]
    policy: PolicyFlag,
    #[command(flatten)]
    data: Labelled,
    #[command(flatten)]
    hints: Hints,
    #[command(flatten)]
    queries: Queries,
    #[command(flatten)]
    shadows: ShadowFlags,
    /// In place of a model: --train and --holdout hold its probabilities or logits, a column a class, and the label
    #[arg(long, conflicts_with_all = ["model", "oracle_command", "device", "shadows"], requires_all = ["train", "holdout"], help_heading = "Membership")]
    scores: bool,
    /// Write every record's row number and its score under each attack
    #[arg(long, value_name = "FILE.csv", help_heading = "Membership")]
    records: Option<PathBuf>,
    #[command(flatten)]
    shards: ShardFlags,
}

pub fn run(arguments: &Arguments, format: Format, seed: u64, backend: &Backend) -> Result<bool> {
    let mut policy = arguments.policy.read()?;
    policy.deny.extend(&arguments.deny);
    let named: Vec<&Path> = arguments
        .subject
        .file()
        .map(|file| &file.model)
        .into_iter()
        .chain(&arguments.more)
        .map(PathBuf::as_path)
        .collect();
    let mut others: Vec<PathBuf> = arguments.data.paths().chain(arguments.policy.path()).cloned().collect();
    others.extend(arguments.shadows.paths()?);
    let mut inputs = others.clone();
    let is_several = named.len() > 1 || named.iter().any(|path| path.is_dir());
    if is_several && (arguments.records.is_some() || arguments.shards.uses_cluster()) {
        bail!("--records and --executor slurm are for one model; name one file");
    }
    if arguments.shards.uses_cluster()
        && (arguments.shadows.shadows.is_none() || arguments.subject.device.device.is_some())
    {
        bail!("--executor slurm trains shadow models on other nodes; give --shadows, and no --device");
    }
    let mut audits = if is_several {
        let files = folder::files(&named, &inputs)?;
        inputs.extend(files.iter().map(|file| file.path.clone()));
        check_report(arguments, &inputs)?;
        several(arguments, &policy, &files, seed, backend)?
    } else {
        let opened = match arguments.scores {
            true => Opened::of_scores(arguments.data.held_out_width()?),
            false => arguments.subject.open(seed)?,
        };
        inputs.extend(arguments.subject.paths(&opened));
        check_report(arguments, &inputs)?;
        Audits::new(seed, vec![one::audit(arguments, &policy, opened, seed, backend)?])
    };
    audits.notes.extend(policy.unused_exceptions(&audits.audits));
    if let Some(path) = &arguments.records {
        records::write(path, &inputs.iter().map(PathBuf::as_path).collect::<Vec<_>>(), &audits.audits[0].findings)?;
    }
    if let Some(path) = &arguments.report {
        write_bytes(
            path,
            &inputs.iter().map(PathBuf::as_path).collect::<Vec<_>>(),
            render::html(&audits, others.iter())?.as_bytes(),
        )?;
    }
    match format {
        Format::Sarif => output::write(&render::sarif(&audits)),
        Format::Markdown => output::write(&render::markdown(&audits)),
        _ if is_several => output::print(&audits, format),
        _ => {
            audits.audits[0].notes.append(&mut audits.notes);
            output::print(&audits.audits[0], format)
        }
    }?;
    if let Some(first) = audits.errors.first() {
        bail!("{} file(s) could not be audited. The first is {}", audits.errors.len(), first.error);
    }
    Ok(audits.passed)
}

fn check_report(arguments: &Arguments, inputs: &[PathBuf]) -> Result<()> {
    let inputs: Vec<&Path> = inputs.iter().map(PathBuf::as_path).collect();
    if arguments.report.is_some() && arguments.report == arguments.records {
        bail!("--report and --records name one file; choose another for one");
    }
    Ok(arguments.report.iter().chain(&arguments.records).try_for_each(|path| check_output(path, &inputs))?)
}

fn several(
    arguments: &Arguments,
    policy: &Policy,
    files: &[folder::File],
    seed: u64,
    backend: &Backend,
) -> Result<Audits> {
    if arguments.subject.device.device.is_some() {
        bail!("a device serves one model; name one file");
    }
    arguments.data.share();
    let progress = Progress::start("files", files.len() as u64);
    let of_file = |file: &folder::File| {
        let audit_each = |models: Vec<_>| {
            models.into_iter().map(|opened| one::audit(arguments, policy, opened, seed, backend)).collect()
        };
        let results: Vec<Result<_>> = file.open().map_or_else(|error| vec![Err(error)], audit_each);
        progress.advance(1);
        results
    };
    // A thread that waits would otherwise start on another file, and hold every file's data at once.
    let results = files
        .chunks(4 * rayon::current_num_threads())
        .flat_map(|files| files.par_iter().map(of_file).collect::<Vec<_>>());
    let (mut audited, mut errors, mut skipped) = (Vec::new(), Vec::new(), Vec::new());
    for (file, results) in files.iter().zip(results) {
        let path = file.path.display().to_string();
        skipped.extend(results.is_empty().then(|| path.clone()));
        for result in results {
            match result.map_err(|error| error.to_string()) {
                Ok(audit) => audited.push(audit),
                Err(error) => errors.push(Unread {
                    error: if error.starts_with(&path) { error } else { format!("{path}: {error}") },
                    path: path.clone(),
                }),
            }
        }
    }
    if audited.is_empty() && errors.is_empty() {
        bail!("no model was found in what was named; name a model's file, or a folder that holds one");
    }
    let audits = Audits::new(seed, audited);
    Ok(Audits { passed: audits.passed && errors.is_empty(), errors, skipped, ..audits })
}
