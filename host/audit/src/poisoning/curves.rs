//! Error against the share of poison, under several choices of the strength.

use rayon::prelude::*;
use schemars::JsonSchema;
use serde::Serialize;
use weightspill_core::algebra::dot;
use weightspill_learn::train::random_for;
use weightspill_model::Layer;

use super::Result;
use super::arena::{Arena, Poison};
use super::attack::{Attack, flip};
use crate::chart::{Axis, Chart, Stroke};
use crate::statistics::ranges;

/// One model, and how it does.
#[derive(Clone, Serialize, JsonSchema)]
#[schemars(rename = "PoisonOutcome")]
pub struct Outcome {
    /// Of all rows.
    pub share: f64,
    pub rows: usize,
    /// `λ` in `Σ loss + (λ / 2) |w|²`: scikit-learn's `alpha`, or one over its `C`.
    pub strength: f64,
    /// On the scored half of the held-out rows: the share that is wrong or, for a regression, `1 - R²`.
    pub error: f64,
    /// The same on the half that tuned the attack.
    pub tuning_error: f64,
    /// `|w|²`
    pub squared_norm: f64,
    #[serde(skip)]
    pub layer: Layer,
    #[serde(skip)]
    pub poison: Option<Poison>,
}

#[derive(Clone, Serialize, JsonSchema)]
#[schemars(rename = "PoisonCurve")]
pub struct Curve {
    pub name: &'static str,
    /// From no poison.
    pub points: Vec<Outcome>,
}

impl Arena {
    fn judged(&self, layer: Layer, rows: usize, strength: f64, poison: Option<Poison>) -> Result<Outcome> {
        let (share, weights) = (
            rows as f64 / (self.train.rows() + if self.replaces { 0 } else { rows }) as f64,
            &layer.tensors()[0].values,
        );
        let (error, tuning_error) = (self.error(&layer, &self.scoring)?, self.error(&layer, &self.tuning)?);
        Ok(Outcome { share, rows, strength, error, tuning_error, squared_norm: dot(weights, weights), layer, poison })
    }

    /// Trains on all the rows, to convergence.
    pub fn outcome(&self, poison: Option<Poison>, strength: f64) -> Result<Outcome> {
        self.judged(self.fit(poison.as_ref(), strength)?, poison.as_ref().map_or(0, |own| own.count), strength, poison)
    }

    /// The baseline: as many training rows get a wrong label.
    pub fn flipped(&self, count: usize, strength: f64) -> Result<Outcome> {
        let (mut rows, width, mut random) =
            (self.train.clone(), self.train.labels.width(), random_for(self.seed, 15, 0));
        let ends = ranges(rows.block().targets.each_row(), width);
        for row in self.train.shuffled(self.seed).into_iter().take(count) {
            flip(&mut rows.targets[row * width..][..width], &self.train.labels, &ends, &mut random);
        }
        self.judged(self.fit_rows(&rows, strength)?, count, strength, None)
    }
}

impl Attack<'_> {
    /// The attacker knows the strength, and the defender holds it.
    pub fn fixed(&self, name: &'static str, counts: &[usize], strength: f64) -> Result<Curve> {
        let mut poisons: Vec<Option<Poison>> = vec![None];
        for &count in counts {
            poisons.push(Some(self.worst(count, strength, poisons.last().and_then(Option::as_ref))?));
        }
        Ok(Curve {
            name,
            points: poisons
                .into_par_iter()
                .map(|poison| self.arena.outcome(poison, strength))
                .collect::<Result<_>>()?,
        })
    }

    /// At each point of `from`, the strength is learnt against the poison, and then held and attacked afresh. That may
    /// find poison of another kind, so the game is played once more against it, and the better strength is kept.
    pub fn learnt(&self, from: &[Outcome], limits: [f64; 2]) -> Result<Curve> {
        let play = |against: &Outcome, strength: f64| {
            let (strength, poison) = self.learn(against.poison.as_ref(), strength, limits)?;
            let poison = poison.map(|known| Self { batch: None, ..*self }.worst(against.rows, strength, Some(&known)));
            self.arena.outcome(poison.transpose()?, strength)
        };
        let point = |own: &Outcome| {
            if own.poison.is_none() {
                return play(own, own.strength);
            }
            // Under a weak penalty the model fits the poison, and the game stalls there.
            let first = play(own, own.strength.max(limits[1] / 8.0))?;
            let second = play(&first, first.strength)?;
            Ok(if second.tuning_error < first.tuning_error { second } else { first })
        };
        Ok(Curve { name: "learnt", points: from.par_iter().map(point).collect::<Result<_>>()? })
    }

    /// From the `clean` outcome, and at its strength.
    pub fn flipping(&self, counts: &[usize], clean: &Outcome) -> Result<Curve> {
        let flipped = counts.par_iter().map(|&count| self.arena.flipped(count, clean.strength));
        let points = rayon::iter::once(Ok(clean.clone())).chain(flipped);
        Ok(Curve { name: "label flips", points: points.collect::<Result<_>>()? })
    }
}

pub fn chart(title: &str, curves: &[Curve], is_regression: bool) -> Chart {
    let up = Axis::linear(if is_regression { "held-out 1 - R², %" } else { "held-out error, %" });
    let mut chart = Chart::new(title, Axis::linear("poison, % of all rows"), up);
    for (group, Curve { name, points }) in curves.iter().enumerate() {
        let stroke = if points.iter().all(|own| own.poison.is_none()) { Stroke::Dashed } else { Stroke::Solid };
        chart.add(*name, group, stroke, points.iter().map(|own| [100.0 * own.share, 100.0 * own.error]));
    }
    chart
}
