//! PAST: the defence against membership inference.

use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use clap::Args;
use schemars::JsonSchema;
use serde::Serialize;
use weightspill_audit::data_fit::DataFit;
use weightspill_audit::harden::Defence;
use weightspill_audit::harden::past::{self, Search, Standing, Trial};
use weightspill_audit::hyperparameters::Training;
use weightspill_audit::membership::{self, Answers, Records, Shadowing};
use weightspill_audit::{Finding, count, percent};
use weightspill_formats::{Strip, check_output, write_bytes};
use weightspill_learn::Backend;
use weightspill_learn::shards::Shards;
use weightspill_learn::train::{PAST_ALPHA, Settings, TUNING_EPOCHS};
use weightspill_model::{Change, Dataset, Model};

use super::Arguments;
use crate::data::Scored;
use crate::model::Source;
use crate::output::{self, Format, Page, Report};
use crate::values;

/// The reference rows and the audited ones each need this many.
const LEAST_ROWS: usize = 20;

#[derive(Args)]
#[group(id = "past")]
#[command(next_help_heading = "PAST (--max-loss is then in points of accuracy)")]
pub struct Flags {
    /// The penalty's strength [default: search]
    #[arg(long, value_name = "X", value_parser = values::positive)]
    lambda: Option<f64>,
    /// How sharply the penalty falls on sensitive weights; 0 is plain L1 [default: 1.5]
    #[arg(long, value_name = "X", value_parser = values::fraction)]
    alpha: Option<f64>,
    /// The epochs of tuning [default: 20]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    epochs: Option<u32>,
    /// The learning rate of the --recipe's optimiser or, with none, Adam's as a share of each layer's weights [default: by the steps]
    #[arg(long, value_name = "X", value_parser = values::positive)]
    rate: Option<f64>,
}

impl Flags {
    pub fn is_given(&self) -> bool {
        self.lambda.or(self.alpha).or(self.rate).is_some() || self.epochs.is_some()
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Tuned {
    version: &'static str,
    seed: u64,
    backend: &'static str,
    model: Source,
    /// `None` where no strength helps within the limit.
    defence: Option<Defence>,
    lambda: Option<f32>,
    alpha: f32,
    epochs: u64,
    rate: f32,
    out: Option<String>,
    /// Of the model that was written.
    sha256: Option<String>,
    max_loss: f64,
    reference_rows: usize,
    /// The loss attack's advantage in telling those from the other held-out rows, afterwards.
    reference_advantage: Option<f64>,
    /// Before and after, against the other held-out rows.
    standing: Vec<Standing>,
    before: Vec<Finding>,
    after: Vec<Finding>,
    trials: Vec<Trial>,
    plot: Option<String>,
    notes: Vec<String>,
}

/// The reference rows and the audited ones, by group where there are groups.
fn halves(holdout: &Dataset, seed: u64) -> [Dataset; 2] {
    let halves = membership::halves(&holdout.groups, &holdout.fingerprints(), seed);
    [false, true]
        .map(|half| holdout.select(&(0..holdout.rows()).filter(|&row| halves[row] == half).collect::<Vec<_>>()))
}

pub fn run(
    arguments: &Arguments,
    (source, model): (Source, &Model),
    data: [Option<Scored>; 2],
    format: Format,
    seed: u64,
    backend: &Backend,
) -> Result<()> {
    let (flags, named) = (&arguments.past, |error: &dyn std::fmt::Display| anyhow!("{}: {error}", source.path));
    let [Some(train), Some(holdout)] = data else {
        bail!("past needs the training rows, and rows that did not train the model; give --train and --holdout");
    };
    if let Some(doubt) = &train.report.fit.doubt {
        bail!("{}: tuning on these rows would spoil the model, as {doubt}", train.report.paths.join(" + "));
    }
    let alpha = flags.alpha.map_or(PAST_ALPHA, |alpha| alpha as f32);
    if !(0.0..=8.0).contains(&alpha) {
        bail!("--alpha {alpha} is not from 0 to 8");
    }
    let (axes, mut notes) = (model.axes(), Vec::new());
    check_output(&arguments.out, &arguments.shadows.paths()?.iter().map(PathBuf::as_path).collect::<Vec<_>>())?;
    let upbringing = arguments.shadows.read(model, &axes, &arguments.data, &train.data)?;
    let [reference, audited] = match upbringing.reference {
        Some(reference) => {
            let (is_used, rows) = (reference.holds(), holdout.data.fingerprints());
            let fresh = holdout.data.select(&Vec::from_iter((0..rows.len()).filter(|&row| !is_used(rows[row]))));
            [reference, fresh]
        }
        None => {
            notes.push(
                "Half of --holdout steered the defence, so a later audit should take other non-members.".to_owned(),
            );
            halves(&holdout.data, seed)
        }
    };
    if reference.rows().min(audited.rows()) < LEAST_ROWS {
        bail!(
            "past has {} reference rows and {} other held-out rows, and needs {LEAST_ROWS} of each; give more --holdout, in at least two groups",
            reference.rows(),
            audited.rows()
        );
    }
    let epochs = flags.epochs.map_or(TUNING_EPOCHS, u64::from);
    let usual = upbringing
        .regimen
        .as_ref()
        .map_or(Settings::blind_tuning(train.data.rows(), epochs), |own| own.settings.tuning());
    let settings = Settings { epochs, rate: flags.rate.map_or(usual.rate, |rate| rate as f32), ..usual };
    let (original, max_loss, lambda) = (source.original()?, arguments.max_loss, flags.lambda.map(|own| own as f32));
    let write = |change: &Change| original.changed(model, change, Strip::Leaks);
    let records = Records::of_all([&train.data, &audited], seed);
    let request = past::Request {
        records: &records,
        model,
        reference: &reference,
        settings,
        alpha,
        lambda,
        max_loss,
        seed,
        backend,
        write: &write,
    };
    let lines = arguments.policy.read()?.membership_lines();
    let search = past::search(&request).map_err(|error| named(&error))?;

    let judge = |model: &Model, tuning: Option<Settings>| {
        let fits = [DataFit::of_training(model, &train.data)?, DataFit::of_holdout(model, &audited)?];
        let sets = [0, 1].map(|side| Training { data: records.sets[side], fit: &fits[side] });
        let regimen = upbringing.regimen.as_ref();
        let shadowing = arguments.shadows.shadows.map(|count| Shadowing {
            count: count.into(),
            regimen,
            recovered: None,
            tuning,
            shards: Shards::FORGETFUL,
            backend,
        });
        let request =
            membership::Request { model, axes: &axes, sets, reference: Some(&reference), shadowing, lines, seed };
        anyhow::Ok(membership::check(&request, Answers::File)?)
    };
    let before = vec![judge(model, None).map_err(|error| named(&error))?];
    let (mut after, mut sha256, mut reference_advantage) = (Vec::new(), None, None);
    let chosen = search.chosen.map(|place| &search.trials[place]);
    let standing: Vec<Standing> = [search.before].into_iter().chain(chosen.and_then(|trial| trial.standing)).collect();
    if let Some(trial) = chosen {
        let tuned = write(&trial.change).map_err(|reason| named(&reason))?;
        after.push(judge(&tuned, Some(trial.settings)).map_err(|error| named(&error))?);
        reference_advantage = Some(Standing::of(&tuned, &Records::of_all([&reference, &audited], seed))?.advantage);
        let written = original.rewrite(model, &trial.change, Strip::Leaks).map_err(|problem| named(&problem))?;
        write_bytes(&arguments.out, &arguments.inputs(), &written.bytes)?;
        sha256 = Some(written.found.sha256);
        let cautions = [
            (standing[0].accuracy - standing[1].accuracy > max_loss, "It costs more than --max-loss allows."),
            (source.container.is_some_and(|own| own != "c-array"), super::RELINK),
        ];
        notes.extend(cautions.into_iter().filter(|(applies, _)| *applies).map(|(_, words)| words.to_owned()));
    } else {
        notes.insert(
            0,
            format!("No strength lowers the advantage for at most {} points of accuracy.", 100.0 * max_loss),
        );
    }
    let plot =
        (search.trials.len() > 1 || arguments.plot.is_some()).then(|| arguments.draw(&search.trade_off(max_loss)));
    let lambda = chosen.map(|trial| trial.lambda);
    let Search { trials, .. } = search;
    let report = Tuned {
        version: env!("CARGO_PKG_VERSION"),
        seed,
        backend: backend.name(),
        defence: lambda.map(|_| Defence::Past),
        lambda,
        alpha,
        epochs: settings.epochs,
        rate: settings.rate,
        out: lambda.map(|_| arguments.out.display().to_string()),
        sha256,
        max_loss,
        reference_rows: reference.rows(),
        reference_advantage,
        standing,
        before,
        after,
        trials,
        plot: plot.transpose()?,
        notes,
        model: source,
    };
    output::print(&report, format)
}

impl Report for Tuned {
    fn write_text(&self, page: &mut Page) {
        let setting = |lambda: f32| {
            format!(
                "past, lambda {lambda:e}, alpha {}, {} epochs, {} reference rows",
                self.alpha,
                self.epochs,
                count(self.reference_rows as u64)
            )
        };
        page.line("model", format!("{} ({})", self.model.path, self.model.place));
        page.line("defence", self.lambda.map_or("none".to_owned(), setting));
        page.line("wrote", self.out.as_deref().unwrap_or("no model"));
        self.plot.iter().for_each(|plot| page.line("drew", plot));
        if let Some(advantage) = self.reference_advantage {
            page.line(
                "reference",
                format!("its rows can now be told from other non-members with an advantage of {}", percent(advantage)),
            );
        }
        self.notes.iter().for_each(|note| page.line("note", note));
        let row = |name: String, own: Option<Standing>| {
            let figures = own.map(|own| {
                [
                    percent(own.accuracy),
                    percent(own.advantage),
                    format!("{:.3}", own.loss_gap),
                    format!("{:.3}", own.gini),
                    format!("{:.3}", own.p1),
                ]
            });
            [name].into_iter().chain(figures.map_or(vec!["diverged".to_owned()], Vec::from)).collect()
        };
        let tried = self
            .trials
            .iter()
            .filter(|_| self.trials.len() > 1)
            .map(|own| row(format!("lambda {:e}", own.lambda), own.standing));
        let ends =
            ["before", "after"].into_iter().zip(&self.standing).map(|(name, &own)| row(name.to_owned(), Some(own)));
        page.table(&["", "accuracy", "advantage", "loss gap", "Gini", "P1"], tried.chain(ends));
        super::write_changes(&self.before, &self.after, page);
    }
}
