//! One defence: applied, written, read back, scored and attacked.

use schemars::JsonSchema;
use serde::Serialize;
use weightspill_core::Random;
use weightspill_core::hyper::{FeatureMap, Range};
use weightspill_model::{Body, Change, Grid, KernelMachine, Model};

use super::cost::{Cost, Measured, Quality};
use super::refit::Refit;
use super::{Defence, Error, Request, Result, informed};
use crate::data_fit::DataFit;
use crate::hyperparameters::{self, Lines, Options, Recovered, Training};
use crate::{Details, Finding, Verdict};

#[derive(Clone, Copy, Debug)]
pub(super) enum Setting {
    Strip,
    Round(Grid),
    Noise(f64),
    /// The secret factor on the strength.
    Decoy(f64),
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Trial {
    pub defence: Defence,
    /// Never a secret.
    pub setting: Option<String>,
    pub cost: Option<Cost>,
    /// `None` where it cost too much to be worth attacking.
    pub verdict: Option<Verdict>,
    /// How far from the true strength the attacker's interval reaches, as a factor of at most 10. For a decoy it is at
    /// most 2, since more would tell its secret. `None` where the attack gives no interval, or the truth is unknown.
    pub hides: Option<f64>,
    #[serde(skip)]
    pub finding: Option<Finding>,
    #[serde(skip)]
    pub change: Change,
}

pub(super) struct Bench<'a> {
    pub request: &'a Request<'a>,
    /// What the attack read from the undefended model, if it pinned that.
    pub truth: Option<Recovered>,
    /// The options of an attacker who knows the algorithm.
    pub told: Options,
    pub refit: std::result::Result<Refit, String>,
}

impl Bench<'_> {
    fn refit(&self) -> Result<&Refit> {
        self.refit.as_ref().map_err(|reason| Error::Inapplicable(reason.clone()))
    }

    /// With `must_attack`, also one that costs more than is allowed.
    pub fn run(&self, setting: Setting, secret: &mut Random, must_attack: bool) -> Result<Trial> {
        let (defence, words, factor, tilt) = match setting {
            Setting::Strip => (Defence::Strip, None, 1.0, Vec::new()),
            Setting::Round(grid) => (Defence::Round, Some(grid.to_string()), 1.0, Vec::new()),
            Setting::Noise(size) => {
                (Defence::Noise, Some(format!("size {size}")), 1.0, self.refit()?.tilt(size, secret)?)
            }
            Setting::Decoy(factor) => (Defence::Decoy, None, factor, Vec::new()),
        };
        let change = match setting {
            Setting::Strip => Change::None,
            Setting::Round(grid) => Change::Round(grid),
            _ => Change::Refit(self.refit()?.fit(&self.refit()?.sample, factor, &tilt)?),
        };
        let model = self.written(&change)?;
        let cost = self.cost(&change, &model, factor, &tilt)?;
        let mut trial = Trial { defence, setting: words, cost, verdict: None, hides: None, finding: None, change };
        if must_attack || trial.is_within(self.request.max_loss) {
            let (finding, range) = self.attack_informed(setting, &model)?;
            let most = if defence == Defence::Decoy { self.told.lines.pinned } else { self.told.lines.hidden };
            let reach = |(range, truth): (Range, &Recovered)| {
                (range.high / truth.total.estimate).max(truth.total.estimate / range.low).clamp(1.0, most)
            };
            (trial.verdict, trial.hides, trial.finding) =
                (Some(finding.verdict), range.zip(self.truth.as_ref()).map(reach), Some(finding));
        }
        Ok(trial)
    }

    fn written(&self, change: &Change) -> Result<Model> {
        (self.request.write)(change).map_err(Error::Inapplicable)
    }

    fn cost(&self, change: &Change, model: &Model, factor: f64, tilt: &[f64]) -> Result<Option<Cost>> {
        let Request { model: plain, train, holdout, seed, .. } = *self.request;
        let on = |measured, data| Ok(Cost::new(measured, Quality::of(plain, data)?, Quality::of(model, data)?));
        let is_convex = matches!(plain.body, Body::Linear(_) | Body::Kernel(_));
        match (holdout, &self.refit, change) {
            _ if !plain.can_run() => None,
            (Some(data), ..) => Some(on(Measured::Holdout, data)),
            (_, Ok(refit), Change::Refit(_)) => {
                Some(refit.cross_validate(seed, |train, _| refit.fit(train, factor, tilt)))
            }
            (_, Ok(refit), Change::Round(grid)) if is_convex => Some(refit.cross_validate(seed, |_, body| {
                let layer = grid.round(body.last_layer()?);
                Ok(if let Body::Kernel(machine) = body {
                    Body::Kernel(KernelMachine { layer, ..machine.clone() })
                } else {
                    Body::Linear(layer)
                })
            })),
            _ => train.map(|train| on(Measured::TrainingRows, train.data)),
        }
        .transpose()
    }

    fn attack(&self, model: &Model) -> Result<(Finding, Option<Recovered>)> {
        let data = self.request.train.map(|train| train.data);
        let fit = data.map(|data| DataFit::of_training(model, data)).transpose()?;
        Ok(hyperparameters::recover(
            model,
            data.zip(fit.as_ref()).map(|(data, fit)| Training { data, fit }),
            &self.told,
        )?)
    }

    /// With the interval of the attack that the finding is from.
    fn attack_informed(&self, setting: Setting, model: &Model) -> Result<(Finding, Option<Range>)> {
        let (mut finding, recovered) = self.attack(model)?;
        let mut range = recovered.map(|recovered| recovered.total);
        let (Some(truth), Ok(refit), false) = (&self.truth, &self.refit, finding.verdict == Verdict::Leaks) else {
            return Ok((finding, range));
        };
        let strength = truth.total.estimate;
        let mut rule = |how: &str, own: Range| {
            let verdict = if own.pins_within(self.told.lines.pinned) {
                Verdict::Leaks
            } else if own.wider_than(self.told.lines.hidden) {
                Verdict::Resisted
            } else {
                Verdict::Inconclusive
            };
            overrule(
                &mut finding,
                verdict,
                format!(
                    "{how} puts the strength between {:.2} and {:.2} times the true one",
                    own.low / strength,
                    own.high / strength
                ),
            );
        };
        match (setting, self.request.model.body.head().zip(model.body.head())) {
            (Setting::Round(grid), Some((plain, head))) if truth.objective.features == FeatureMap::Linear => {
                let is_narrower = |own: &Range| {
                    range.is_none_or(|range| own.high / own.low < range.high / range.low)
                        && !own.wider_than(self.told.lines.hidden)
                };
                if let Some(own) = informed::through_rounding(refit, [&plain, &head], grid).filter(is_narrower) {
                    rule("training at each strength and rounding likewise", *range.insert(own));
                }
            }
            (Setting::Noise(size), Some((_, head))) => {
                range = informed::through_noise(refit, &head, size)?;
                match range {
                    Some(own) => rule("the noise's own size", own),
                    None => overrule(&mut finding, Verdict::Inconclusive, "no strength accounts for the noise".into()),
                }
            }
            _ => {}
        }
        if truth.objective.features == FeatureMap::Network
            && matches!(setting, Setting::Noise(_) | Setting::Decoy(_))
            && finding.verdict != Verdict::Leaks
        {
            let shown = if let Setting::Decoy(factor) = setting {
                factor
            } else {
                range.map_or(1.0, |range| range.estimate / strength)
            };
            let head = refit.fit(&refit.sample, informed::nearest_try(shown), &[])?;
            let (restored, recovered) = self.attack(&self.written(&Change::Refit(head))?)?;
            let whole = recovered
                .filter(|found| restored.verdict == Verdict::Leaks && found.objective.features == FeatureMap::Network);
            range = whole.map(|found| found.total);
            match range {
                Some(_) => {
                    finding = Finding {
                        summary: format!("once the attacker has refitted the last layer, {}", restored.summary),
                        ..restored
                    }
                }
                None => overrule(
                    &mut finding,
                    Verdict::Inconclusive,
                    "the earlier layers were trained at the true strength, and keep it".into(),
                ),
            }
        }
        Ok((finding, range))
    }
}

fn overrule(finding: &mut Finding, verdict: Verdict, summary: String) {
    let advice = if verdict == Verdict::Resisted {
        "Whoever has the data can still cross-validate a value of their own."
    } else {
        "Do not count on the value staying secret."
    };
    (finding.verdict, finding.summary, finding.advice) = (verdict, summary, advice.to_owned());
    (finding.details, finding.notes) = (Details::Hyperparameters(hyperparameters::Details::default()), Vec::new());
}

impl Trial {
    pub fn is_within(&self, max_loss: f64) -> bool {
        self.cost.is_none_or(|cost| cost.change <= max_loss)
    }

    /// An attack that merely fails shows nothing.
    pub fn helps(&self) -> bool {
        self.verdict == Some(Verdict::Resisted)
            || (self.verdict == Some(Verdict::Inconclusive)
                && self.hides.is_some_and(|factor| factor > Lines::USUAL.pinned))
    }
}
