//! Defences of the weights: each is applied, and the result is attacked again.

mod cost;
pub mod guard;
mod informed;
pub mod past;
mod refit;
mod trial;

use schemars::JsonSchema;
use serde::Serialize;
use weightspill_core::Random;
use weightspill_model::progress::Progress;
use weightspill_model::{Body, Change, Dataset, Grid, Model};

use crate::chart::{Axis, Chart, Stroke};
use crate::hyperparameters::{self, Options, Training, UnknownClass};
use crate::{Details, Finding, Verdict};
pub use cost::{Cost, Measured, Quality};
use refit::Refit;
pub use trial::Trial;
use trial::{Bench, Setting};

/// The share by which the loss may rise, unless the user says.
pub const USUAL_LOSS: f64 = 0.02;
/// From the mildest of each kind.
const GRIDS: [Grid; 9] = [
    Grid::F16,
    Grid::Decimals(4),
    Grid::Decimals(3),
    Grid::Decimals(2),
    Grid::Decimals(1),
    Grid::Decimals(0),
    Grid::Bits(8),
    Grid::Bits(6),
    Grid::Bits(4),
];
const NOISES: [f64; 2] = [0.3, 1.0];
/// A decoy's factor is log-uniform over one of these, with this probability. A weaker penalty costs far less than a
/// stronger one, so its range is wide; the stronger ones keep the direction in doubt.
const DECOYS: [([f64; 2], f64); 2] = [([1.0 / 40.0, 1.0 / 2.5], 0.7), ([2.5, 6.0], 0.3)];
/// A decoy that costs too much or is seen through is drawn again, up to this many times in all.
const DRAWS: usize = 8;

/// Past this [`Request::fit_work`], a search ends at a decoy that resists, which no other defence would be chosen over.
pub const MOST_FOR_EVERY_TRIAL: usize = 1_000_000_000;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Why a defence does not apply.
    #[error("{0}")]
    Inapplicable(String),
    #[error("{defence} does not apply: {reason}; {}", instead(.others))]
    Refused { defence: &'static str, reason: String, others: Vec<&'static str> },
    #[error(transparent)]
    Core(#[from] weightspill_core::Error),
    #[error(transparent)]
    Run(#[from] weightspill_learn::Error),
    #[error(transparent)]
    Class(#[from] UnknownClass),
}

fn instead(others: &[&str]) -> String {
    format!("the defences that do are {}", others.join(", "))
}

impl From<weightspill_solve::Error> for Error {
    fn from(error: weightspill_solve::Error) -> Self {
        Self::Inapplicable(error.to_string())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Defence {
    Round,
    Noise,
    Decoy,
    Strip,
    Guard,
    Past,
}

impl Defence {
    pub const ALL: [Self; 6] = [Self::Round, Self::Noise, Self::Decoy, Self::Strip, Self::Guard, Self::Past];
}

impl From<Defence> for &str {
    fn from(defence: Defence) -> Self {
        ["round", "noise", "decoy", "strip", "guard", "past"][defence as usize]
    }
}

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub model: &'a Model,
    pub train: Option<Training<'a>>,
    pub holdout: Option<&'a Dataset>,
    pub options: &'a Options,
    /// Each that is `None` is searched for.
    pub defence: Option<Defence>,
    pub grid: Option<Grid>,
    pub noise: Option<f64>,
    pub max_loss: f64,
    /// Seeds the decoy and the noise. `seed` only deals the folds.
    pub secret: u64,
    pub seed: u64,
    /// The model as its file reads once this change is written to it, or why it cannot be.
    pub write: &'a dyn Fn(&Change) -> std::result::Result<Model, String>,
}

impl Request<'_> {
    /// About how many multiplications it takes to fit the model again.
    pub fn fit_work(&self) -> usize {
        let rows = self.train.map_or(0, |train| train.data.rows());
        let weights = self.model.body.tensors().iter().map(|tensor| tensor.values.len()).sum();
        let size = if let Body::Kernel(_) = self.model.body { rows } else { weights };
        rows.saturating_mul(size * size)
    }
}

pub struct Hardening {
    pub before: Finding,
    pub trials: Vec<Trial>,
    /// `None` where a search found none that helps.
    pub chosen: Option<usize>,
    /// Each defence that a search left out, and why.
    pub left_out: Vec<(Defence, String)>,
}

fn draw_decoy(secret: &mut Random) -> f64 {
    let mut uniform = || 0.5 * secret.signed::<f64>() + 0.5;
    let ([low, high], _) = DECOYS[usize::from(uniform() > DECOYS[0].1)];
    low * (high / low).powf(uniform())
}

fn prepare<'a>(request: &'a Request<'a>) -> Result<(Finding, Bench<'a>)> {
    let (before, recovered) = hyperparameters::recover(request.model, request.train, request.options)?;
    let truth = recovered.filter(|_| before.verdict == Verdict::Leaks);
    let (mut told, mut refit) = (
        request.options.clone(),
        Err(format!("the strength to refit around was not recovered, as {}", before.summary)),
    );
    if let (Some(truth), Details::Hyperparameters(details)) = (&truth, &before.details) {
        told = Options {
            loss: details.loss,
            penalty: Some(truth.objective.penalty),
            true_strength: Some(truth.total.estimate),
            true_values: Vec::new(),
            ..told
        };
    }
    match (request.train, &truth) {
        (None, _) => refit = Err("refitting needs --train".to_owned()),
        _ if request.options.trained_rows.is_some() => refit = Err("refitting needs all the training rows".to_owned()),
        (Some(train), Some(truth)) if request.defence != Some(Defence::Strip) => {
            refit = Refit::new(request.model, train.data, truth).map_err(|error| error.to_string())
        }
        _ => {}
    }
    Ok((before, Bench { request, truth, told, refit }))
}

/// A defence's trials, each of which is attacked if it must be.
fn try_defence(bench: &Bench, defence: Defence, must_attack: bool) -> Result<Vec<Trial>> {
    let (request, secret) = (bench.request, &mut Random::new(bench.request.secret ^ defence as u64));
    let settings: Vec<Setting> = match defence {
        Defence::Round => {
            request.grid.map_or(GRIDS.to_vec(), |grid| vec![grid]).into_iter().map(Setting::Round).collect()
        }
        Defence::Noise => {
            request.noise.map_or(NOISES.to_vec(), |size| vec![size]).into_iter().map(Setting::Noise).collect()
        }
        Defence::Decoy => (0..DRAWS).map(|_| Setting::Decoy(draw_decoy(secret))).collect(),
        Defence::Strip | Defence::Guard | Defence::Past => vec![Setting::Strip],
    };
    let (mut trials, mut refusal) = (Vec::new(), None);
    for setting in Progress::over(defence.into(), settings) {
        match bench.run(setting, secret, must_attack) {
            Err(error @ Error::Inapplicable(_)) => refusal = Some(error),
            ran => trials.push(ran?),
        }
        // A network's earlier layers tell on every decoy alike.
        let is_settled = |last: &Trial| {
            last.is_within(request.max_loss)
                && (last.helps() || !matches!(request.model.body, Body::Linear(_) | Body::Kernel(_)))
        };
        if defence == Defence::Decoy && trials.last().is_some_and(is_settled) {
            break;
        }
    }
    if defence == Defence::Decoy {
        // The other draws' costs would say where this one lies among them.
        trials = best(&trials, request.max_loss).map(|place| trials.swap_remove(place)).into_iter().collect();
    }
    refusal.filter(|_| trials.is_empty()).map_or(Ok(trials), Err)
}

/// Within the loss if any is; then one that resists, a decoy first since its cost is the steadiest; then the one that hides most, or else costs least.
fn best(trials: &[Trial], max_loss: f64) -> Option<usize> {
    let merit = |trial: &Trial| {
        let (is_within, resists) = (trial.is_within(max_loss), trial.verdict == Some(Verdict::Resisted));
        let hides = trial.hides.filter(|_| is_within && !resists).unwrap_or(0.0);
        (
            is_within,
            resists,
            resists && trial.defence == Defence::Decoy,
            trial.helps(),
            hides,
            -trial.cost.map_or(0.0, |cost| cost.change),
        )
    };
    (0..trials.len())
        .rev()
        .max_by(|&a, &b| merit(&trials[a]).partial_cmp(&merit(&trials[b])).unwrap_or(std::cmp::Ordering::Equal))
}

pub fn harden(request: &Request) -> Result<Hardening> {
    let (before, bench) = prepare(request)?;
    let weights = [Defence::Round, Defence::Noise, Defence::Decoy];
    if let Some(defence) = request.defence {
        return match try_defence(&bench, defence, true) {
            Ok(trials) => {
                Ok(Hardening { before, chosen: best(&trials, request.max_loss), trials, left_out: Vec::new() })
            }
            Err(Error::Inapplicable(reason)) => {
                let any =
                    Request { grid: Some(Grid::Decimals(2)), noise: Some(NOISES[0]), max_loss: f64::MAX, ..*request };
                let bench = Bench { request: &any, ..bench };
                let applies = |other: &Defence| *other != defence && try_defence(&bench, *other, false).is_ok();
                let others = weights
                    .into_iter()
                    .chain([Defence::Strip])
                    .filter(applies)
                    .chain(request.model.can_run().then_some(Defence::Guard));
                Err(Error::Refused { defence: defence.into(), reason, others: others.map(Into::into).collect() })
            }
            Err(error) => Err(error),
        };
    }
    let (mut trials, mut left_out) = (Vec::new(), Vec::new());
    let is_measurable = request.train.is_some() || request.holdout.is_some();
    // Each defence draws from a sequence of its own, so their order changes no result.
    for defence in weights.into_iter().rev().filter(|_| bench.truth.is_some()) {
        let is_unbeatable = |trial: &Trial| trial.defence == Defence::Decoy && trial.verdict == Some(Verdict::Resisted);
        match is_measurable.then(|| {
            match request.fit_work() > MOST_FOR_EVERY_TRIAL && trials.iter().any(is_unbeatable) {
                true => {
                    Err(Error::Inapplicable("the decoy resists, and a model of this size is slow to attack".into()))
                }
                false => try_defence(&bench, defence, false),
            }
        }) {
            None => left_out.push((defence, "its cost cannot be measured without --train or --holdout".to_owned())),
            Some(Err(Error::Inapplicable(reason))) => left_out.push((defence, reason)),
            Some(tried) => drop(trials.splice(0..0, tried?)),
        }
    }
    left_out.reverse();
    let chosen = best(&trials, request.max_loss)
        .filter(|&place| trials[place].is_within(request.max_loss) && trials[place].helps());
    Ok(Hardening { before, trials, chosen, left_out })
}

/// What each trial hid against what it cost.
pub fn trade_off(trials: &[Trial], request: &Request) -> Chart {
    let across = Axis::linear("cost: the change in loss, %").marked("most allowed", 100.0 * request.max_loss);
    let mut chart = Chart::new(
        "What each defence would hide, and cost",
        across,
        Axis::log("the attacker may be off by this factor").marked("leaks under this", request.options.lines.pinned),
    );
    for (group, (defence, name)) in
        [(Defence::Round, "round"), (Defence::Noise, "noise"), (Defence::Decoy, "decoy (at least)")]
            .into_iter()
            .enumerate()
    {
        let own = trials.iter().filter(|trial| trial.defence == defence);
        chart.add(name, group, Stroke::None, own.filter_map(|trial| Some([100.0 * trial.cost?.change, trial.hides?])));
    }
    chart
}
