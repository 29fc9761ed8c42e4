//! The defences that rewrite the model.

use anyhow::{Result, anyhow};
use schemars::JsonSchema;
use serde::Serialize;
use weightspill_audit::harden::{self, Cost, Defence, Hardening, Measured, Quality, Request, Trial};
use weightspill_audit::hyperparameters::Options;
use weightspill_audit::{Finding, Verdict, disclosure, figure};
use weightspill_formats::{FoundModel, Strip, read_secret, write_bytes};
use weightspill_model::{Body, Change};

use super::{Arguments, percent};
use crate::data::Scored;
use crate::guard::secret_key;
use crate::model::Source;
use crate::output::{self, Format, Page, Report};

#[derive(Serialize, JsonSchema)]
pub struct Hardened {
    version: &'static str,
    seed: u64,
    model: Source,
    /// `None` where none helps, and there is nothing to strip.
    defence: Option<Defence>,
    setting: Option<String>,
    out: Option<String>,
    /// Of the model that was written.
    sha256: Option<String>,
    max_loss: f64,
    cost: Option<Cost>,
    before: Vec<Finding>,
    after: Vec<Finding>,
    trials: Vec<Trial>,
    plot: Option<String>,
    notes: Vec<String>,
}

pub fn run(
    arguments: &Arguments,
    defence: Option<Defence>,
    (source, found): (Source, FoundModel),
    [train, holdout]: [Option<Scored>; 2],
    format: Format,
    seed: u64,
) -> Result<()> {
    let (original, named) = (source.original()?, |error: &dyn std::fmt::Display| anyhow!("{}: {error}", source.path));
    let (model, strip) = (
        found.model.as_ref().map_err(|reason| named(reason))?,
        if defence == Some(Defence::Strip) { Strip::All } else { Strip::Leaks },
    );
    let write = |change: &Change| original.changed(model, change, strip);
    let request = Request {
        model,
        train: train.as_ref().map(Scored::training),
        holdout: holdout.as_ref().map(|holdout| &holdout.data),
        options: &Options { lines: arguments.policy.read()?.lines(), ..arguments.hints.options() },
        defence,
        grid: arguments.grid(),
        noise: arguments.noise_size,
        max_loss: arguments.max_loss,
        // Each model gets a draw of its own from one secret.
        secret: arguments
            .secret_file
            .as_ref()
            .map_or_else(|| Ok(secret_key()?[0]), |path| anyhow::Ok(read_secret(path, &source.sha256)?))?,
        seed,
        write: &write,
    };
    let Hardening { before, mut trials, mut chosen, left_out } =
        harden::harden(&request).map_err(|error| named(&error))?;
    let mut notes: Vec<String> = left_out
        .iter()
        .map(|(defence, reason)| format!("{} was left out: {reason}.", <&str>::from(*defence)))
        .collect();
    notes.extend(
        holdout
            .iter()
            .flat_map(|holdout| &holdout.report.fit.doubt)
            .map(|doubt| format!("The cost may mean little, as {doubt}.")),
    );
    let plot = (trials.len() > 1 || arguments.plot.is_some()).then(|| harden::trade_off(&trials, &request));
    if chosen.is_none() {
        notes.insert(0, match before.verdict {
            Verdict::Leaks => format!("No defence of the weights helps within a loss of {}.", percent(arguments.max_loss)),
            Verdict::Resisted => "The weights already resist, so they were left as they are.".to_owned(),
            _ => "The attack recovered no strength, so no defence of the weights can be judged. That does not make them safe.".to_owned(),
        });
        notes.push(
            "Against copying there is --defence guard, and against membership inference --defence past.".to_owned(),
        );
        let leaks = |found: &FoundModel| found.written.iter().filter(|written| written.kind.leaks()).count();
        if leaks(&original.rewrite(model, &Change::None, strip).map_err(|problem| named(&problem))?.found)
            < leaks(&found)
        {
            chosen = Some(trials.len());
            trials.extend(
                harden::harden(&Request { defence: Some(Defence::Strip), ..request })
                    .map_err(|error| named(&error))?
                    .trials,
            );
        }
    }
    let before = vec![before, disclosure::check(Ok(model), &found.written)];
    let (mut after, mut sha256) = (Vec::new(), None);
    if let Some(trial) = chosen.map(|place| &mut trials[place]) {
        let written = original.rewrite(model, &trial.change, strip).map_err(|problem| named(&problem))?;
        write_bytes(&arguments.out, &arguments.inputs(), &written.bytes)?;
        after.extend(
            trial.finding.take().into_iter().chain([disclosure::check(
                written.found.model.as_ref().map_err(String::as_str),
                &written.found.written,
            )]),
        );
        notes.extend(cautions(trial, arguments.max_loss, &source, &model.body));
        sha256 = Some(written.found.sha256);
    }
    let trial = chosen.map(|place| &trials[place]);
    let report = Hardened {
        version: env!("CARGO_PKG_VERSION"),
        seed,
        defence: trial.map(|trial| trial.defence),
        setting: trial.and_then(|trial| trial.setting.clone()),
        out: trial.map(|_| arguments.out.display().to_string()),
        sha256,
        max_loss: arguments.max_loss,
        cost: trial.and_then(|trial| trial.cost),
        before,
        after,
        plot: plot.map(|chart| arguments.draw(&chart)).transpose()?,
        trials,
        notes,
        model: source,
    };
    output::print(&report, format)
}

fn cautions(trial: &Trial, max_loss: f64, source: &Source, body: &Body) -> Vec<String> {
    let is_refit = matches!(trial.change, Change::Refit(_));
    let cautions = [
        (!trial.is_within(max_loss), "It costs more than --max-loss allows."),
        (trial.cost.is_none() && trial.defence != Defence::Strip, "Its cost was not measured; give --holdout."),
        (trial.defence == Defence::Round, "Rounding barely hinders an estimator that allows for it."),
        (
            trial.defence == Defence::Decoy,
            "A decoy does not stop someone who has the data from cross-validating a value of their own.",
        ),
        (
            is_refit,
            "Keep this report private, since it shows the true value. Ship one hardened file only: several narrow it down.",
        ),
        (
            is_refit && matches!(body, Body::Kernel(_)),
            "Its support vectors are training rows, and may be others than before.",
        ),
        (source.container.is_some_and(|container| container != "c-array"), super::RELINK),
    ];
    cautions.into_iter().filter(|(applies, _)| *applies).map(|(_, words)| words.to_owned()).collect()
}

fn describe(Cost { measured_on, before, after, change }: Cost) -> String {
    let part = |name: &str, of: fn(Quality) -> Option<f64>| {
        Some(format!("{name} {} to {}", figure(of(before)?), figure(of(after)?)))
    };
    let parts: Vec<String> = [part("loss", |quality| quality.loss), part("accuracy", |quality| quality.accuracy)]
        .into_iter()
        .flatten()
        .collect();
    let rows = match measured_on {
        Measured::Holdout => "on the held-out rows",
        Measured::CrossValidation => "cross-validated",
        Measured::TrainingRows => "on the training rows, which flatters; give --holdout",
    };
    format!("{}: {}, {rows}", percent(change), parts.join(", "))
}

impl Report for Hardened {
    fn write_text(&self, page: &mut Page) {
        let named = |defence: Defence, setting: &Option<String>| {
            [defence.into()].into_iter().chain(setting.as_deref()).collect::<Vec<_>>().join(", ")
        };
        page.line("model", format!("{} ({})", self.model.path, self.model.place));
        page.line("defence", self.defence.map_or("none".to_owned(), |defence| named(defence, &self.setting)));
        self.cost.iter().for_each(|&cost| page.line("cost", describe(cost)));
        page.line("wrote", self.out.as_deref().unwrap_or("no model"));
        self.plot.iter().for_each(|plot| page.line("drew", plot));
        self.notes.iter().for_each(|note| page.line("note", note));
        if self.trials.len() > 1 {
            let row = |trial: &Trial| {
                let hides = trial.hides.map(|factor| {
                    format!(
                        "{}{factor:.2}x",
                        if trial.defence == Defence::Decoy && factor >= 2.0 { "over " } else { "" }
                    )
                });
                let verdict = trial.verdict.map_or("costs too much", Into::into).to_owned();
                vec![
                    named(trial.defence, &trial.setting),
                    trial.cost.map_or(String::new(), |cost| percent(cost.change)),
                    verdict,
                    hides.unwrap_or_default(),
                ]
            };
            page.table(&["tried", "cost", "verdict", "attacker may be off by"], self.trials.iter().map(row));
        }
        super::write_changes(&self.before, &self.after, page);
    }
}
