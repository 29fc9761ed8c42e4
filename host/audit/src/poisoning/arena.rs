//! The rows that an attack works on, and the error that some poison causes.

use weightspill_core::algebra::class_of;
use weightspill_core::hyper::Loss;
use weightspill_model::{Labels, Layer};
use weightspill_solve::{Faer, Sample, Trainer};

use super::{Error, Result};
use crate::statistics::{Spread, ranges};

/// The attack is steered by as many training rows, and trusted ones, as take this many multiplications to score.
const STEERING_NUMBERS: usize = 1 << 21;
const STEERING_ROWS: [usize; 2] = [1000, 20_000];
/// Each half of the held-out rows needs this many.
pub const LEAST_HELD_OUT: usize = 10;

pub struct Arena {
    pub trainer: Trainer,
    pub train: Sample,
    /// The trusted rows that tune the attack and the strength, and those that score the result.
    pub tuning: Sample,
    pub scoring: Sample,
    /// Each feature's least and greatest value in a poisoned row.
    pub bounds: Vec<[f64; 2]>,
    /// Whether poison takes the place of the last training rows, as in the paper. Otherwise it is added to them.
    pub replaces: bool,
    pub seed: u64,
    steering: Sample,
}

/// `count` rows, which repeat these points in turn. A few points hurt as much as many do.
#[derive(Clone)]
pub struct Poison {
    pub points: Sample,
    pub count: usize,
}

impl Poison {
    pub fn rows(&self) -> Sample {
        self.points.pick(&(0..self.points.rows()).cycle().take(self.count).collect::<Vec<_>>())
    }

    /// The points, each weighing as much as its rows.
    fn weighted(&self) -> Sample {
        let distinct = self.points.rows();
        Sample {
            weights: (0..distinct).map(|point| (self.count - point).div_ceil(distinct) as f64).collect(),
            ..self.points.clone()
        }
    }
}

/// At most a bounded number of the rows, weighted to stand for all.
fn steering(all: &Sample, outputs: usize, is_weighted: bool, seed: u64) -> Sample {
    let most = (STEERING_NUMBERS / all.width / outputs).clamp(STEERING_ROWS[0], STEERING_ROWS[1]);
    if all.rows() <= most {
        return all.clone();
    }
    let part = all.pick(&all.shuffled(seed)[..most]);
    let weights = (0..most).map(|row| part.block().weight(row) * all.rows() as f64 / most as f64);
    Sample { weights: weights.take_while(|_| is_weighted).collect(), ..part }
}

/// Every second held-out row of each class scores the attack, so that users can find them. It gives their places.
pub fn scored_rows(holdout: &Sample) -> Vec<usize> {
    let mut seen = std::collections::HashMap::new();
    let class = |row: usize| matches!(holdout.labels, Labels::Classes(_)).then(|| holdout.targets[row] as usize);
    (0..holdout.rows())
        .filter(|&row| *seen.entry(class(row)).and_modify(|is_second: &mut bool| *is_second ^= true).or_default())
        .collect()
}

impl Arena {
    pub fn of_holdout(trainer: Trainer, train: Sample, holdout: &Sample, seed: u64) -> Result<Self> {
        let scored = scored_rows(holdout);
        if scored.len() < LEAST_HELD_OUT {
            return Err(Error::FewHeldOut(holdout.rows()));
        }
        let rest: Vec<usize> = (0..holdout.rows()).filter(|row| scored.binary_search(row).is_err()).collect();
        Self::new(trainer, train, [&holdout.pick(&rest), &holdout.pick(&scored)], seed)
    }

    pub fn new(trainer: Trainer, train: Sample, [tuning, scoring]: [&Sample; 2], seed: u64) -> Result<Self> {
        let bounds = ranges(train.block().features.each_row(), train.width);
        if ranges(train.block().targets.each_row(), train.labels.width()).iter().all(|[low, high]| low == high) {
            return Err(Error::OneClass);
        }
        if bounds.iter().all(|[low, high]| low == high) {
            return Err(Error::Constant);
        }
        let [tuning, scoring] = [tuning, scoring].map(|rows| Sample { weights: Vec::new(), ..rows.clone() });
        let (steering, tuning) =
            (steering(&train, trainer.outputs, true, seed), steering(&tuning, trainer.outputs, false, seed));
        Ok(Self {
            trainer: Trainer { tolerance: 1e-8, ..trainer },
            train,
            tuning,
            scoring,
            bounds,
            replaces: false,
            seed,
            steering,
        })
    }

    /// The multiplications that score the rows which steer the attack.
    pub(super) fn work(&self) -> usize {
        self.steering.features.len() * self.trainer.outputs
    }

    /// The added rows of poison that make up this share of all rows.
    pub fn count(&self, share: f64) -> usize {
        ((share * self.train.rows() as f64 / (1.0 - share)).round() as usize).max(1)
    }

    fn mixed(&self, clean: &Sample, poison: Option<&Poison>) -> Sample {
        match poison {
            Some(poison) if self.replaces => {
                clean.pick(&Vec::from_iter(0..clean.rows() - poison.count)).joined(&poison.weighted())
            }
            Some(poison) => clean.joined(&poison.weighted()),
            None => clean.clone(),
        }
    }

    /// The rows that steer the attack, with the poison's points last.
    pub(super) fn steered(&self, poison: Option<&Poison>) -> Sample {
        self.mixed(&self.steering, poison)
    }

    pub fn fit(&self, poison: Option<&Poison>, strength: f64) -> Result<Layer> {
        self.fit_rows(poison.map(|_| self.mixed(&self.train, poison)).as_ref().unwrap_or(&self.train), strength)
    }

    pub fn fit_rows(&self, rows: &Sample, strength: f64) -> Result<Layer> {
        Ok(self.trainer.fit(rows, [0.0, strength])?.last_layer()?.clone())
    }

    /// Each row's error: 0 or 1 for a class, and for a regression its square over the targets' variance.
    pub fn errors(&self, layer: &Layer, rows: &Sample) -> Result<Vec<f64>> {
        let (outputs, mut scores) = (layer.outputs(), vec![0.0; rows.rows() * layer.outputs()]);
        layer.linear().scores(Faer, rows.block().features, &mut scores)?;
        if let Labels::Classes(_) = rows.labels {
            let each = scores.chunks_exact(outputs).zip(&rows.targets);
            return Ok(each.map(|(own, &class)| f64::from(class_of(own, 0.0) != class as usize)).collect());
        }
        let variance: f64 = Spread::of(rows.targets.chunks_exact(outputs), outputs).variances.iter().sum();
        let squares = |own: &[f64], targets: &[f64]| weightspill_core::algebra::distance(own, targets).powi(2);
        let each = scores.chunks_exact(outputs).zip(rows.targets.chunks_exact(outputs));
        Ok(each.map(|(own, targets)| squares(own, targets) / variance.max(1e-100)).collect())
    }

    pub fn error(&self, layer: &Layer, rows: &Sample) -> Result<f64> {
        Ok(self.errors(layer, rows)?.iter().sum::<f64>() / rows.rows() as f64)
    }

    /// A strength that barely acts, and one under which the fit suffers, by the features' variances.
    pub fn strengths(&self) -> [f64; 2] {
        let rows = &self.steering;
        let mut variances = Spread::of(rows.block().features.each_row(), rows.width).variances;
        variances.retain(|&own| own > 0.0);
        variances.sort_by(f64::total_cmp);
        let mean = variances.iter().sum::<f64>() / rows.width as f64;
        let curvature = if self.trainer.loss == Loss::Squared { 1.0 } else { 0.25 };
        let middle = variances.get(variances.len() / 2).map_or(1.0, |own| own.min(mean));
        [4e-5 * middle, 20.0 * mean.max(middle)].map(|own| own * curvature * self.train.rows() as f64)
    }

    /// The strength in this range with the least loss over five folds of the clean rows.
    pub fn cross_validated(&self, [low, high]: [f64; 2]) -> Result<f64> {
        let steps = ((high / low).log10() * 2.0).ceil().clamp(1.0, 16.0);
        // The best strength is a prior's, whatever the number of rows, so the steering rows' extra weight is undone.
        let extra = self.train.rows() as f64 / self.steering.rows() as f64;
        let grid: Vec<[f64; 2]> =
            (0..=steps as u32).map(|step| [0.0, extra * high * (low / high).powf(f64::from(step) / steps)]).collect();
        let trainer = Trainer { tolerance: 1e-5, ..self.trainer.clone() };
        Ok(trainer.cross_validate(&self.steering, &grid, self.seed)?[1] / extra)
    }
}
