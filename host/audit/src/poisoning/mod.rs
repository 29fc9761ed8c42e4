//! The `poisoning` check: how much error can a share of untrusted training rows add, and which penalty holds up?

mod arena;
mod attack;
mod curves;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;
use weightspill_core::hyper::{Loss, Penalty};
use weightspill_learn::last_features;
use weightspill_model::{Dataset, Labels, Model};
use weightspill_solve::{Faer, Sample, Trainer};

pub use arena::{Arena, Poison, scored_rows};
pub use attack::Attack;
pub use curves::{Curve, Outcome, chart};

use crate::hyperparameters::{Recovered, Training, l2_in_frameworks};
use crate::statistics::{SIDE, Units, normal_quantile};
use crate::{Check, Finding, Verdict, count, figure, percent};

pub const DECAY_CAUTION: &str =
    "Stronger decay can make training samples easier to rebuild, so run the reconstruction check after the change.";

/// Learning a strength takes three times as long as the attack, so past this [`Arena::work`] it is left to `poison`.
const MOST_WORK_TO_LEARN: usize = 1 << 20;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the training rows all have one label; give rows of at least two")]
    OneClass,
    #[error("every feature is constant over the training rows, so nothing can be learnt from them; check the columns")]
    Constant,
    #[error("{0} held-out rows are too few: half tune the attack and half score it; give at least {least}", least = 2 * arena::LEAST_HELD_OUT + 4)]
    FewHeldOut(usize),
    #[error("{0}")]
    Unsupported(&'static str),
    #[error(transparent)]
    Solve(#[from] weightspill_solve::Error),
    #[error(transparent)]
    Core(#[from] weightspill_core::Error),
    #[error(transparent)]
    Run(#[from] weightspill_learn::Error),
}

/// It leaks if this share of poison adds this much error.
#[derive(Clone, Copy, Debug)]
pub struct Lines {
    pub share: f64,
    pub rise: f64,
}

impl Lines {
    pub const USUAL: Self = Self { share: 0.05, rise: 0.05 };
}

/// One strength, on clean rows and under attack.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "PoisonSetting")]
pub struct Setting {
    /// By framework, then by that framework's own name.
    pub parameters: BTreeMap<&'static str, BTreeMap<&'static str, f64>>,
    pub clean_error: f64,
    pub poisoned_error: f64,
}

#[derive(Debug, Default, Serialize, JsonSchema)]
#[schemars(rename = "PoisoningDetails")]
pub struct Details {
    pub share: f64,
    pub poison_rows: usize,
    pub scored_rows: usize,
    /// The error that the poison adds at the shipped setting, with its 95% interval.
    pub rise: Option<[f64; 3]>,
    pub shipped: Option<Setting>,
    /// The strength that was learnt against the attack, unless the problem is large.
    pub robust: Option<Setting>,
    /// The error where as many labels are flipped instead.
    pub flipped_error: Option<f64>,
}

impl Setting {
    pub fn new(arena: &Arena, clean: &Outcome, poisoned: &Outcome) -> Self {
        let parameters =
            l2_in_frameworks(clean.strength, arena.trainer.loss, arena.train.rows(), arena.trainer.outputs);
        Self { parameters, clean_error: clean.error, poisoned_error: poisoned.error }
    }

    /// `C = 0.1000`
    pub fn named(&self, framework: &str) -> String {
        self.parameters[framework].iter().map(|(name, value)| format!("{name} = {}", figure(*value))).collect()
    }

    pub fn errors(&self) -> String {
        format!("{} error on clean rows, and {} under attack", percent(self.clean_error), percent(self.poisoned_error))
    }
}

/// What a model's last layer sees of these rows.
pub fn sample_of(model: &Model, data: &Dataset) -> Result<Sample> {
    let features = last_features(Faer, model, data)?
        .filter(|_| model.body.head().is_some() && !matches!(model.body, weightspill_model::Body::Kernel(_)));
    Ok(Sample::new(
        features
            .ok_or(Error::Unsupported("the attack is for a linear model, or a network whose last layer is dense"))?,
        data,
    ))
}

/// The trainer and the strength that the hyperparameters check found, if the attack applies to them.
pub fn shipped(recovered: &Recovered, data: &Dataset) -> Result<(Trainer, f64)> {
    let is_smooth =
        matches!(recovered.objective.loss, Loss::Logistic | Loss::Softmax | Loss::Squared | Loss::SquaredHinge);
    let applies = |own: &&Trainer| own.kernel.is_none() && is_smooth && recovered.objective.penalty == Penalty::L2;
    let trainer = recovered
        .trainers
        .first()
        .filter(applies)
        .filter(|_| recovered.classifies == matches!(data.labels, Labels::Classes(_)));
    let trainer = trainer.ok_or(Error::Unsupported(
        "the attack is for a linear model or last layer with a smooth loss and an L2 penalty",
    ))?;
    Ok((trainer.clone(), recovered.strengths[1]))
}

fn finding(verdict: Verdict, summary: String, advice: String, details: Details, lines: Lines) -> Finding {
    Finding {
        check: Check::Poisoning,
        verdict,
        attacker: "knows the training rows and the penalty, and adds rows within each feature's range before the next training",
        summary,
        line: format!("leaks if {} of poison adds {} points of error", percent(lines.share), 100.0 * lines.rise),
        advice,
        notes: Vec::new(),
        details: crate::Details::Poisoning(details),
        charts: Vec::new(),
        samples: None,
    }
}

pub fn not_run(reason: &str, advice: &str, lines: Lines) -> Finding {
    finding(Verdict::NotRun, reason.to_owned(), advice.to_owned(), Details::default(), lines)
}

/// The rise in error between two models on the same rows: its lower end, its estimate and its upper end.
fn rise(arena: &Arena, clean: &Outcome, poisoned: &Outcome, groups: &[u64]) -> Result<[f64; 3]> {
    let (before, after) = (arena.errors(&clean.layer, &arena.scoring)?, arena.errors(&poisoned.layer, &arena.scoring)?);
    let units = Units::of(groups, before.len());
    let variance = units.variance_of_mean(after.iter().zip(&before).map(|(after, before)| after - before).enumerate());
    // As if two more units had changed, since a few that all stay the same do not show that all would.
    let margin = normal_quantile(SIDE) * ((variance + 2.0 / (units.count() as f64).powi(2)) / units.trust(SIDE)).sqrt();
    Ok([-margin, 0.0, margin].map(|offset| poisoned.error - clean.error + offset))
}

fn attack(
    model: &Model,
    [train, holdout]: [Training; 2],
    recovered: &Recovered,
    lines: Lines,
    seed: u64,
) -> Result<Finding> {
    let ((trainer, strength), held_out) = (shipped(recovered, train.data)?, sample_of(model, holdout.data)?);
    let arena = Arena::of_holdout(trainer, sample_of(model, train.data)?, &held_out, seed)?;
    let (attack, rows, [small, large]) = (Attack::new(&arena), arena.count(lines.share), arena.strengths());
    let own = attack.fixed("shipped", &[rows], strength)?;
    let learn = || {
        let poisoned = attack.learnt(&own.points[1..], [small.min(strength), large.max(strength)])?.points.remove(0);
        Ok::<_, Error>(Curve { name: "robust", points: vec![arena.outcome(None, poisoned.strength)?, poisoned] })
    };
    let robust = (arena.work() <= MOST_WORK_TO_LEARN).then(learn).transpose()?;
    let flips = attack.flipping(&[rows], &own.points[0])?;
    let groups: Vec<u64> =
        scored_rows(&held_out).iter().filter_map(|&row| holdout.data.groups.get(row)).copied().collect();
    let [low, estimate, high] = rise(&arena, &own.points[0], &own.points[1], &groups)?;
    let setting = |curve: &Curve| Setting::new(&arena, &curve.points[0], &curve.points[1]);
    let (shipped, better) = (setting(&own), robust.as_ref().map(setting));

    let is_linear = model.body.layers().len() == 1;
    let framework = if is_linear { "scikit-learn" } else { "pytorch" };
    let summary = format!(
        "{} poisoned rows ({}) take the error from {} to {} at the shipped {}, a rise of {:.1} points ({:.1} to {:.1})",
        count(rows as u64),
        percent(lines.share),
        percent(shipped.clean_error),
        percent(shipped.poisoned_error),
        shipped.named(framework),
        100.0 * estimate,
        100.0 * low,
        100.0 * high,
    );
    let cure = match robust.as_ref().map(|curve| &curve.points[1]).zip(better.as_ref()) {
        None => {
            "Vet new rows. At this size the check does not seek a better penalty; `weightspill poison` does.".to_owned()
        }
        Some((learnt, better))
            if learnt.tuning_error < own.points[1].tuning_error && learnt.error < shipped.poisoned_error =>
        {
            let caution = if learnt.strength > strength { format!(" {DECAY_CAUTION}") } else { String::new() };
            format!("Vet new rows, and train with {}: it has {}.{caution}", better.named(framework), better.errors())
        }
        Some((_, better)) => {
            format!("Vet new rows: the learnt penalty, {}, does no better. {DECAY_CAUTION}", better.named(framework))
        }
    };
    let (verdict, advice) = match [train, holdout].iter().find_map(|set| set.fit.doubt.as_ref()) {
        Some(doubt) => (Verdict::Inconclusive, format!("This is not safe: {doubt}.")),
        None if estimate >= lines.rise && low > 0.0 => (Verdict::Leaks, cure),
        None if high < lines.rise => (Verdict::Resisted, "`weightspill poison` shows larger shares.".to_owned()),
        None => (Verdict::Inconclusive, format!("This is not safe: more held-out rows would settle it. {cure}")),
    };
    let details = Details {
        share: lines.share,
        poison_rows: rows,
        scored_rows: arena.scoring.rows(),
        rise: Some([low, estimate, high]),
        shipped: Some(shipped),
        robust: better,
        flipped_error: Some(flips.points[1].error),
    };
    let notes = (!is_linear)
        .then(|| "Only the last layer is trained again, and the poison is placed among its features.".to_owned());
    let charts = vec![chart(
        "Error under poisoning",
        &Vec::from_iter([own].into_iter().chain(robust).chain([flips])),
        !recovered.classifies,
    )];
    Ok(Finding { notes: Vec::from_iter(notes), charts, ..finding(verdict, summary, advice, details, lines) })
}

/// `recovered` is what the hyperparameters check pinned, if anything.
pub fn check(model: &Model, sets: [Training; 2], recovered: Option<&Recovered>, lines: Lines, seed: u64) -> Finding {
    const OTHER_WAY: &str = "`weightspill poison` shows how each strength would fare.";
    let Some(recovered) = recovered else {
        return not_run(
            "the hyperparameters check did not pin the shipped penalty from all the training rows",
            OTHER_WAY,
            lines,
        );
    };
    attack(model, sets, recovered, lines, seed).unwrap_or_else(|error| match error {
        Error::Unsupported(reason) => not_run(reason, OTHER_WAY, lines),
        other => finding(
            Verdict::Inconclusive,
            other.to_string(),
            "This is not safe: the attack could not be judged.".to_owned(),
            Details::default(),
            lines,
        ),
    })
}
