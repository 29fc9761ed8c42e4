use anyhow::{Result, anyhow};
use clap::Args;
use serde::Serialize;
use weightspill_audit::hyperparameters;
use weightspill_audit::{Check, Details, Finding, Verdict, disclosure, extraction};

use crate::data::{DataReport, Labelled, Scored};
use crate::findings::write_finding;
use crate::hints::Hints;
use crate::model::describe;
use crate::output::{self, Format, Page, Report};
use crate::queries::Queries;
use crate::subject::{Opened, Origin, Subject};
use crate::values;

#[derive(Args)]
#[command(after_help = "Example: weightspill audit model.onnx --train train.csv")]
pub struct Arguments {
    /// Run these checks alone
    #[arg(long, value_name = "CHECK,…", value_delimiter = ',', value_parser = values::one_of(&Check::ALL, Into::into))]
    only: Vec<Check>,
    /// Exit with status 1 unless these checks end as resisted
    #[arg(long, value_name = "CHECK,…", value_delimiter = ',', value_parser = values::one_of(&Check::ALL, Into::into))]
    deny: Vec<Check>,
    #[command(flatten, next_help_heading = None)]
    subject: Subject,
    #[command(flatten)]
    data: Labelled,
    #[command(flatten)]
    hints: Hints,
    #[command(flatten)]
    queries: Queries,
}

#[derive(Serialize)]
struct Audit {
    version: &'static str,
    seed: u64,
    model: Origin,
    #[serde(skip)]
    description: Option<String>,
    train: Option<DataReport>,
    holdout: Option<DataReport>,
    findings: Vec<Finding>,
}

pub fn run(arguments: &Arguments, format: Format, seed: u64) -> Result<bool> {
    let Opened { origin, mut model, written, remote } = arguments.subject.open(seed)?;
    let is_file = remote.is_none();
    let [train, holdout] = match &mut model {
        Ok(model) => arguments.data.read(model, is_file)?,
        Err(_) => [None, None],
    };
    let model = model.as_ref().map_err(String::as_str);
    let [train_rows, holdout_rows] = [&train, &holdout].map(|data| data.as_ref().map(|scored| &scored.data));
    // A denied check always runs, or leaving it out would pass the gate.
    let runs =
        |check: &Check| arguments.only.is_empty() || arguments.only.contains(check) || arguments.deny.contains(check);

    // Behind an oracle, the weights are those of a copy.
    let is_copied = runs(&Check::Extraction) || (!is_file && runs(&Check::Hyperparameters));
    let copying = is_copied.then(|| {
        let name = origin.name();
        let victim = model.map_or_else(
            |reason| Ok(Err(reason.to_owned())),
            |model| arguments.subject.victim((&name, model), remote, true, seed),
        )?;
        match (model, victim) {
            (Ok(model), Ok(mut victim)) => arguments
                .queries
                .check(&mut victim, model, [train_rows, holdout_rows], seed)
                .map_err(|error| anyhow!("{name}: {error}")),
            (_, victim) => Ok(extraction::not_run(&victim.err().unwrap_or_default())),
        }
    });
    let (mut copying, options, mut findings) = (copying.transpose()?, arguments.hints.options(), Vec::new());
    for check in Check::ALL.into_iter().filter(runs) {
        findings.extend(match (check, copying.as_ref().map(|finding| &finding.details)) {
            (Check::Hyperparameters, Some(Details::Extraction(copies))) if !is_file => {
                Some(extraction::chain(copies.closest(), train_rows, &options)?)
            }
            (Check::Hyperparameters, _) => {
                let training = train.as_ref().map(Scored::training);
                Some(hyperparameters::check(model, training, &options)?)
            }
            (Check::Disclosure, _) if is_file => Some(disclosure::check(model, &written)),
            (Check::Disclosure, _) => Some(disclosure::check(Err("it needs the model's file"), &[])),
            (Check::Extraction, _) => copying.take(),
        });
    }
    let passed =
        findings.iter().all(|finding| finding.verdict == Verdict::Resisted || !arguments.deny.contains(&finding.check));
    let [train, holdout] = [train, holdout].map(|data| data.map(|scored| scored.report));
    let description = model.ok().filter(|_| is_file).map(describe);
    let audit =
        Audit { version: env!("CARGO_PKG_VERSION"), seed, model: origin, description, train, holdout, findings };
    output::print(&audit, format)?;
    Ok(passed)
}

impl Report for Audit {
    fn write_text(&self, page: &mut Page) {
        let description = self.description.as_ref().map_or(String::new(), |description| format!(": {description}"));
        let place = if let Origin::File(source) = &self.model { format!(" ({})", source.place) } else { String::new() };
        page.line("model", format!("{}{place}{description}", self.model.name()));
        for (label, data) in [("training data", &self.train), ("held-out data", &self.holdout)] {
            let Some(DataReport { paths, fit }) = data else { continue };
            let score = fit.score.as_ref().map_or(String::new(), |score| format!("; {score}"));
            let scaler = if fit.matches_scaler == Some(true) { "; their means are the scaler's" } else { "" };
            page.line(
                label,
                format!("{}: {} rows, label {}{score}{scaler}", paths.join(" + "), fit.rows, fit.label.join(", ")),
            );
            fit.recoded.iter().for_each(|recoded| page.line("", format!("labels read as {recoded}")));
        }
        self.holdout.iter().flat_map(|holdout| &holdout.fit.doubt).for_each(|doubt| page.line("", doubt));
        self.findings.iter().for_each(|finding| write_finding(finding, page));
    }
}
