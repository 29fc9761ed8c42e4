//! Every check on one model.

use anyhow::{Result, anyhow};
use weightspill_audit::chart::Chart;
use weightspill_audit::harden::{self, Request};
use weightspill_audit::hyperparameters::{self, Options, Recovered};
use weightspill_audit::{Check, Details, Finding, Verdict, disclosure, extraction, poisoning, reconstruction};
use weightspill_formats::Strip;
use weightspill_learn::Backend;
use weightspill_learn::reconstruct::Plan;
use weightspill_model::{Change, Model};

use super::Arguments;
use crate::data::Scored;
use crate::model::{Source, describe};
use crate::policy::Policy;
use crate::render::Audit;
use crate::subject::{Opened, Origin};
use crate::victim::Victim;

const NEEDS_FILE: &str = "it needs the model's file";

/// What every check of one model shares.
pub(super) struct Audited<'a> {
    pub arguments: &'a Arguments,
    pub policy: &'a Policy,
    pub name: String,
    pub is_file: bool,
    pub seed: u64,
    pub backend: &'a Backend,
}

impl Audited<'_> {
    /// A denied check always runs, or leaving it out would pass the gate.
    fn runs(&self, check: Check) -> bool {
        let Arguments { only, scores, shards, .. } = self.arguments;
        let is_wanted = if only.is_empty() { !scores || check == Check::Membership } else { only.contains(&check) };
        if shards.is_task() { check == Check::Membership } else { is_wanted || self.policy.deny.contains(&check) }
    }

    fn extraction(&self, model: &Model, data: [Option<&Scored>; 2], victim: &mut Victim) -> Result<Finding> {
        let (arguments, axes) = (self.arguments, self.arguments.shape.axes(model)?);
        let (how, draws) = (extraction::Distilling::brief(&axes, self.backend), arguments.report.is_some());
        let checked = arguments.queries.check((victim, model), data, self.policy, &how, draws, self.seed);
        checked.map_err(|error| anyhow!("{}: {error}", self.name))
    }

    fn reconstruction(&self, model: Result<&Model, &str>, [train, holdout]: [Option<&Scored>; 2]) -> Result<Finding> {
        let shape = model.ok().map(|model| self.arguments.shape.of_images(model)).transpose()?.flatten();
        let plan = Plan { shape, seed: self.seed, work: reconstruction::BRIEF_WORK, ..Plan::default() };
        let data = (train.map(Scored::training), holdout.map(Scored::training));
        let finding = reconstruction::check(model, data, &plan, self.policy.least_ssim(), self.backend)?;
        Ok(Finding { samples: finding.samples.filter(|_| self.arguments.show_samples), ..finding })
    }

    fn poisoning(
        &self,
        model: Result<&Model, &str>,
        data: [Option<&Scored>; 2],
        pinned: Option<&Recovered>,
    ) -> Finding {
        let lines = self.policy.poisoning_lines();
        match (model, data) {
            (Ok(model), [Some(train), Some(holdout)]) => {
                poisoning::check(model, [train.training(), holdout.training()], pinned, lines, self.seed)
            }
            (Ok(_), _) => {
                poisoning::not_run("it needs rows to train on, and rows to score", "Give --train and --holdout.", lines)
            }
            (Err(reason), _) => poisoning::not_run(reason, "`weightspill poison` needs the rows alone.", lines),
        }
    }
}

pub fn audit(arguments: &Arguments, policy: &Policy, opened: Opened, seed: u64, backend: &Backend) -> Result<Audit> {
    let Opened { origin, mut model, written, remote } = opened;
    let (is_file, name) = (matches!(origin, Origin::File(_)), origin.name());
    let audited = Audited { arguments, policy, name, is_file, seed, backend };
    let [train, holdout] = match &mut model {
        Ok(model) => arguments.data.read(model, is_file)?,
        Err(_) => [None, None],
    };
    let (model, data) = (model.as_ref().map_err(String::as_str), [train.as_ref(), holdout.as_ref()]);
    let weights = if is_file { model } else { Err(NEEDS_FILE) };
    let options = Options { lines: policy.lines(), ..arguments.hints.options() };

    // Behind an oracle, the weights are those of a copy.
    let is_copied = audited.runs(Check::Extraction) || (!is_file && audited.runs(Check::Hyperparameters));
    let is_asked = is_copied || (audited.runs(Check::Membership) && arguments.subject.is_asked());
    let mut victim = match model {
        Ok(model) if is_asked && !arguments.scores => {
            arguments.subject.victim((&audited.name, model), remote, true, seed)?
        }
        _ => Err(model.err().unwrap_or(NEEDS_FILE).to_owned()),
    };
    let copying = match (model, &mut victim) {
        (Ok(model), Ok(victim)) if is_copied => audited.extraction(model, data, victim)?,
        (_, victim) => extraction::not_run(victim.as_ref().err().map_or("", String::as_str)),
    };

    let refits = (audited.runs(Check::Poisoning) && holdout.is_some())
        || (audited.runs(Check::Membership)
            && arguments.shadows.shadows.is_some()
            && weights.is_ok_and(|own| own.body.layers().len() == 1));
    let (mut recovery, recovered) = match (weights, &copying.details) {
        (Ok(model), _) if refits || audited.runs(Check::Hyperparameters) => {
            hyperparameters::recover(model, data[0].map(Scored::training), &options)?
        }
        (_, Details::Extraction(copies)) if !is_file && !arguments.scores && audited.runs(Check::Hyperparameters) => {
            (extraction::chain(copies.closest(), data[0].map(|own| &own.data), &options)?, None)
        }
        _ => (hyperparameters::check(Err(weights.err().unwrap_or_default()), None, &options)?, None),
    };
    let pinned = recovered.as_ref().filter(|own| own.is_within(options.lines.pinned) && options.trained_rows.is_none());
    if let (Ok(model), Origin::File(source), Some(train), Some(_), Verdict::Leaks) =
        (model, &origin, &train, &arguments.report, recovery.verdict)
    {
        recovery.charts.extend(trade_off(source, model, train, holdout.as_ref(), &options, seed));
    }

    let (mut findings, mut done) = (Vec::new(), [Some(recovery), Some(copying)]);
    for check in Check::ALL.into_iter().filter(|&check| audited.runs(check)) {
        findings.extend(match check {
            Check::Hyperparameters => done[0].take(),
            Check::Disclosure => Some(disclosure::check(weights, &written)),
            Check::Extraction => done[1].take(),
            Check::Membership => Some(audited.membership(model, data, victim.as_mut().ok(), recovered.as_ref())?),
            Check::Reconstruction => Some(audited.reconstruction(weights, data)?),
            Check::Poisoning => Some(audited.poisoning(weights, data, pinned)),
        });
    }
    drop(victim);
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
    (request.fit_work() <= harden::MOST_FOR_EVERY_TRIAL).then_some(())?;
    Some(harden::trade_off(&harden::harden(&request).ok()?.trials, &request)).filter(|chart| !chart.series.is_empty())
}
