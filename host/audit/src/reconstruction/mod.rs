//! The `reconstruction` check: can training images be rebuilt from the weights?

mod scoring;
mod similarity;

use schemars::JsonSchema;
use serde::Serialize;
use weightspill_learn::reconstruct::{self, Mlp, Plan, Rebuilt, Tried, baselines};
use weightspill_learn::shards::Shards;
use weightspill_learn::{Backend, Result};
use weightspill_model::{Dataset, ImageShape, Model};

pub use scoring::{Pair, Recovery, Scorer, picture_of};
pub use similarity::{ssim, stretched};

use crate::chart::{Axis, Chart, Stroke};
use crate::hyperparameters::Training;
use crate::{Check, Finding, Verdict, count};

/// The SSIM above which an image has come back, unless a policy says.
pub const USUAL_SSIM: f64 = 0.4;
/// The check's search takes about this many multiplications.
pub const BRIEF_WORK: f64 = 1.5e11;
/// Training images must beat the controls with no more chance than this.
const MOST_CHANCE: f64 = 0.05;
/// An image this close is the image, whatever a near duplicate among the controls scores.
const UNMISTAKABLE: f64 = 0.9;
/// The attack applies where the training images explain this share of the first layer.
const LEAST_EXPLAINED: f64 = 0.8;
/// The most numbers in the held-out controls.
const MOST_CONTROL_NUMBERS: usize = 1 << 25;

#[derive(Debug, Default, Serialize, JsonSchema)]
#[schemars(rename = "ReconstructionDetails")]
pub struct Details {
    #[serde(flatten)]
    pub recovery: Recovery,
    /// How many images each attack recovers alone.
    pub by_attack: ByAttack,
    /// The directions of the first layer that stand above noise.
    pub rank: usize,
    /// From the best.
    pub trials: Vec<Tried>,
    /// The share of the first layer that the training images explain, where none came back.
    pub explained: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, JsonSchema)]
pub struct ByAttack {
    pub unmixing: usize,
    pub kkt: usize,
    /// The two baselines.
    pub inversion: usize,
    pub first_layer: usize,
}

/// The rows that score an attack, which never sees them.
pub struct Images {
    pub train: Vec<f32>,
    pub holdout: Vec<f32>,
    pub shape: ImageShape,
}

impl Images {
    /// `None` where the rows are no images.
    pub fn of(model: &Model, shape: Option<ImageShape>, train: &Dataset, holdout: Option<&Dataset>) -> Option<Self> {
        let width = model.inputs.len();
        let inputs = |data: &Dataset| {
            data.rows_from(0).flat_map(|row| row[..width].iter().map(|&value| value as f32)).collect::<Vec<_>>()
        };
        let shape = shape.or_else(|| ImageShape::guess(&inputs(&train.sample(100)), width))?;
        let holdout = holdout.map_or(Vec::new(), |data| inputs(&data.sample(MOST_CONTROL_NUMBERS / width)));
        Some(Self { train: inputs(train), holdout, shape })
    }

    pub fn scorer(&self, line: f64) -> Scorer<'_> {
        Scorer::new(&self.train, &self.holdout, self.shape, line)
    }
}

fn finding(verdict: Verdict, summary: String, advice: &str, details: Details, line: f64) -> Finding {
    Finding {
        check: Check::Reconstruction,
        verdict,
        attacker: "has the weights, and no data",
        summary,
        line: format!(
            "leaks if a training image comes back with an SSIM above {line}, and above every held-out control"
        ),
        advice: advice.to_owned(),
        notes: Vec::new(),
        details: crate::Details::Reconstruction(details),
        charts: Vec::new(),
        samples: None,
    }
}

pub fn not_run(reason: &str, advice: &str, line: f64) -> Finding {
    finding(Verdict::NotRun, reason.to_owned(), advice, Details::default(), line)
}

pub const NO_IMAGES: &str = "its rows are no images that could be compared";

/// The attack at a small budget, and its verdict.
pub fn check(
    model: std::result::Result<&Model, &str>,
    (train, holdout): (Option<Training>, Option<Training>),
    plan: &Plan,
    line: f64,
    backend: &Backend,
) -> Result<Finding> {
    let (model, mlp) = match model.and_then(|model| Ok((model, Mlp::of(model)?))) {
        Ok(both) => both,
        Err(reason) => return Ok(not_run(reason, "This says nothing of what other attacks could rebuild.", line)),
    };
    let Some(train) = train else {
        return Ok(not_run(
            "there are no training images to compare with",
            "Give --train and --holdout. The attack sees neither.",
            line,
        ));
    };
    let Some(images) = Images::of(model, plan.shape, train.data, holdout.map(|own| own.data)) else {
        return Ok(not_run(NO_IMAGES, "If they are images, state their --shape.", line));
    };
    let rebuilt =
        reconstruct::reconstruct(&mlp, &Plan { shape: Some(images.shape), ..*plan }, backend, Shards::FORGETFUL)?;
    let doubt = [Some(train), holdout].into_iter().flatten().find_map(|own| own.fit.doubt.as_deref());
    judge(&mlp, &rebuilt, &images, doubt, line, plan.seed, backend)
}

/// Scores an attack and its baselines. `doubt` is why the data seems not to be the model's.
pub fn judge(
    mlp: &Mlp,
    rebuilt: &Rebuilt,
    images: &Images,
    doubt: Option<&str>,
    line: f64,
    seed: u64,
    backend: &Backend,
) -> Result<Finding> {
    let scorer = images.scorer(line);
    let recovery = scorer.score(&rebuilt.candidates())?;
    let inverted = baselines::inversion(mlp, rebuilt.length, 60, seed, backend)?;
    let [unmixing, kkt, inversion, first_layer] =
        [&rebuilt.unmixed, &rebuilt.descended, &inverted, &baselines::first_weights(mlp, rebuilt.length)]
            .map(|candidates| scorer.score(candidates).map(|own| own.recovered));
    let by_attack = ByAttack { unmixing: unmixing?, kkt: kkt?, inversion: inversion?, first_layer: first_layer? };
    let is_empty_handed = recovery.recovered == 0;
    let explained = is_empty_handed.then(|| reconstruct::explained_share(mlp, &images.train, backend)).transpose()?;
    let (samples, chart) = (scorer.picture(&recovery), chart(&recovery, line));
    let details = Details { recovery, by_attack, rank: rebuilt.rank, trials: rebuilt.trials.clone(), explained };
    let (verdict, summary, advice) = conclude(&details, doubt, line);
    let mut finding = Finding {
        samples,
        charts: Vec::from_iter(Some(chart).filter(|own| !own.series.is_empty())),
        ..finding(verdict, summary, &advice, details, line)
    };
    finding.notes.extend(rebuilt.trials.first().map(|best| {
        format!(
            "The search took {} trials, and the best {} steps. `weightspill reconstruct` takes any budget.",
            rebuilt.trials.len(),
            count(best.steps)
        )
    }));
    Ok(finding)
}

fn conclude(details: &Details, doubt: Option<&str>, line: f64) -> (Verdict, String, String) {
    let Recovery { recovered, training_images, controls, chance, best_ssim, best_control, .. } = details.recovery;
    let (best, images) = (best_ssim.unwrap_or(0.0), count(training_images as u64));
    let control = best_control.map_or(String::new(), |best| {
        format!("; the best of {} held-out controls has {best:.2}", count(controls as u64))
    });
    let unsafe_because = |why: &str| format!("This is not safe: {why}.");
    if recovered > 0 {
        let summary =
            format!("{recovered} of {images} training images come back, the best with an SSIM of {best:.2}{control}");
        return match controls {
            1.. if chance <= MOST_CHANCE => {
                let advice = "Treat the weights as you treat the images. Train on more of them, in a narrower network; weight decay and long training make this easier.";
                (Verdict::Leaks, summary, advice.to_owned())
            }
            0 => (
                Verdict::Inconclusive,
                summary,
                unsafe_because("without --holdout, a likeness to their class cannot be ruled out"),
            ),
            _ => (
                Verdict::Inconclusive,
                summary,
                unsafe_because(&format!(
                    "so few controls are beaten by chance {:.0}% of the time; give more --holdout",
                    100.0 * chance
                )),
            ),
        };
    }
    let summary = format!(
        "none of {images} training images comes back above {line} and the controls; the best has an SSIM of {best:.2}{control}"
    );
    let explained = details.explained.unwrap_or(0.0);
    let why = match doubt {
        Some(doubt) => doubt.to_owned(),
        None if details.by_attack.unmixing
            + details.by_attack.kkt
            + details.by_attack.inversion
            + details.by_attack.first_layer
            > 0 =>
        {
            "one attack alone did bring an image back".to_owned()
        }
        None if best > UNMISTAKABLE => {
            "a training image came back closely, and so did a held-out one that is much like it".to_owned()
        }
        None if explained < LEAST_EXPLAINED => format!(
            "the attack takes the first layer for a sum over the training images, and these explain {:.0}% of it",
            100.0 * explained
        ),
        None if details.trials.first().is_none_or(|best| best.misfit.is_none()) => {
            "the search did not run to its end".to_owned()
        }
        None => return (Verdict::Resisted, summary, "Audit it again when its data or its size changes.".to_owned()),
    };
    (Verdict::Inconclusive, summary, unsafe_because(&why))
}

fn chart(recovery: &Recovery, line: f64) -> Chart {
    let mut chart = Chart::new(
        "How closely images come back",
        Axis::log("rank"),
        Axis::linear("SSIM").marked("leaks over this", line),
    );
    for (group, (name, ranked)) in
        ["training images", "held-out controls"].into_iter().zip(&recovery.ranked).enumerate()
    {
        chart.add(name, group, Stroke::Solid, (1..).zip(ranked).map(|(rank, &ssim)| [f64::from(rank), ssim]));
    }
    chart
}
