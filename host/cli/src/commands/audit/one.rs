//! Every check on one model.

use anyhow::{Result, anyhow};
use weightspill_audit::chart::Chart;
use weightspill_audit::harden::{self, Request};
use weightspill_audit::hyperparameters::{self, Options};
use weightspill_audit::{Check, Details, Verdict, disclosure, extraction, reconstruction};
use weightspill_formats::Strip;
use weightspill_learn::Backend;
use weightspill_learn::reconstruct::Plan;
use weightspill_model::{Body, Change, Model};

use super::Arguments;
use crate::data::Scored;
use crate::model::{Source, describe};
use crate::policy::Policy;
use crate::render::Audit;
use crate::subject::{Opened, Origin};

/// A report tries the defences where a fit takes fewer multiplications than this.
const MOST_FOR_TRADE_OFF: usize = 1_000_000_000;

pub fn audit(arguments: &Arguments, policy: &Policy, opened: Opened, seed: u64, backend: &Backend) -> Result<Audit> {
    let Opened { origin, mut model, written, remote } = opened;
    let is_file = remote.is_none();
    let [train, holdout] = match &mut model {
        Ok(model) => arguments.data.read(model, is_file)?,
        Err(_) => [None, None],
    };
    let model = model.as_ref().map_err(String::as_str);
    let train_rows = train.as_ref().map(|scored| &scored.data);
    // A denied check always runs, or leaving it out would pass the gate.
    let runs =
        |check: &Check| arguments.only.is_empty() || arguments.only.contains(check) || policy.deny.contains(check);

    // Behind an oracle, the weights are those of a copy.
    let is_copied = runs(&Check::Extraction) || (!is_file && runs(&Check::Hyperparameters));
    let copying = is_copied.then(|| {
        let name = origin.name();
        let victim = model.map_or_else(
            |reason| Ok(Err(reason.to_owned())),
            |model| arguments.subject.victim((&name, model), remote, true, seed),
        )?;
        match (model, victim) {
            (Ok(model), Ok(mut victim)) => {
                let axes = arguments.shape.axes(model)?;
                let (data, how) = ([train.as_ref(), holdout.as_ref()], extraction::Distilling::brief(&axes, backend));
                let checked =
                    arguments.queries.check((&mut victim, model), data, policy, &how, arguments.report.is_some(), seed);
                checked.map_err(|error| anyhow!("{name}: {error}"))
            }
            (_, victim) => Ok(extraction::not_run(&victim.err().unwrap_or_default())),
        }
    });
    let (mut copying, options, mut findings) =
        (copying.transpose()?, Options { lines: policy.lines(), ..arguments.hints.options() }, Vec::new());
    for check in Check::ALL.into_iter().filter(runs) {
        findings.extend(match (check, copying.as_ref().map(|finding| &finding.details), model, &origin) {
            (Check::Hyperparameters, Some(Details::Extraction(copies)), ..) if !is_file => {
                Some(extraction::chain(copies.closest(), train_rows, &options)?)
            }
            (Check::Hyperparameters, _, model, origin) => {
                let mut finding = hyperparameters::check(model, train.as_ref().map(Scored::training), &options)?;
                if let (Ok(model), Origin::File(source), Some(train), Some(_), Verdict::Leaks) =
                    (model, origin, &train, &arguments.report, finding.verdict)
                {
                    finding.charts.extend(trade_off(source, model, train, holdout.as_ref(), &options, seed));
                }
                Some(finding)
            }
            (Check::Disclosure, ..) if is_file => Some(disclosure::check(model, &written)),
            (Check::Disclosure, ..) => Some(disclosure::check(Err("it needs the model's file"), &[])),
            (Check::Extraction, ..) => copying.take(),
            (Check::Reconstruction, _, model, _) => {
                let model = if is_file { model } else { Err("it needs the model's file") };
                let shape = model.ok().map(|model| arguments.shape.of_images(model)).transpose()?.flatten();
                let plan = Plan { shape, seed, work: reconstruction::BRIEF_WORK, ..Plan::default() };
                let data = (train.as_ref().map(Scored::training), holdout.as_ref().map(Scored::training));
                let mut finding = reconstruction::check(model, data, &plan, policy.least_ssim(), backend)?;
                finding.samples = finding.samples.filter(|_| arguments.show_samples);
                Some(finding)
            }
        });
    }
    let [train, holdout] = [train, holdout].map(|data| data.map(|scored| scored.report));
    let (description, gate) = (model.ok().filter(|_| is_file).map(describe), policy.gate(&origin, &findings));
    Ok(Audit {
        version: env!("CARGO_PKG_VERSION"),
        seed,
        backend: backend.name(),
        model: origin,
        description,
        train,
        holdout,
        findings,
        gate,
        notes: Vec::new(),
    })
}

/// What `harden` would find. Nothing is written, so its draws need no secret.
fn trade_off(
    source: &Source,
    model: &Model,
    train: &Scored,
    holdout: Option<&Scored>,
    options: &Options,
    seed: u64,
) -> Option<Chart> {
    let weights = model.body.tensors().iter().map(|tensor| tensor.values.len()).sum();
    let size = if let Body::Kernel(_) = model.body { train.data.rows() } else { weights };
    (train.data.rows().saturating_mul(size * size) <= MOST_FOR_TRADE_OFF).then_some(())?;
    let original = source.original().ok()?;
    let write = |change: &Change| original.changed(model, change, Strip::Leaks);
    let (train, holdout, max_loss) = (Some(train.training()), holdout.map(|holdout| &holdout.data), harden::USUAL_LOSS);
    let request = Request {
        model,
        train,
        holdout,
        options,
        defence: None,
        grid: None,
        noise: None,
        max_loss,
        secret: seed,
        seed,
        write: &write,
    };
    Some(harden::trade_off(&harden::harden(&request).ok()?.trials, &request)).filter(|chart| !chart.series.is_empty())
}
