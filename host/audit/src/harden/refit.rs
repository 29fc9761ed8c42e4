//! A convex model, or a network's last layer, with the rows and the objective that trained it.

use std::sync::OnceLock;

use weightspill_core::Random;
use weightspill_core::algebra::{distance, norm};
use weightspill_core::hyper::{Loss, Penalty};
use weightspill_learn::last_features;
use weightspill_model::{Body, Dataset, Labels, Link, Model, Task};
use weightspill_solve::{FOLDS, Faer, Sample, Trainer};

use super::cost::{Cost, Measured, Quality};
use super::{Error, Result};
use crate::hyperparameters::Recovered;

pub(super) struct Refit {
    pub trainer: Trainer,
    pub sample: Sample,
    pub strengths: [f64; 2],
    penalty: Penalty,
    link: Link,
    /// Each fold's model at the true strengths.
    folds: OnceLock<Vec<Body>>,
}

impl Refit {
    pub fn new(model: &Model, data: &Dataset, recovered: &Recovered) -> Result<Self> {
        let mut sample = Sample::new(
            last_features(Faer, model, data)?.ok_or(Error::Inapplicable("its last layer is not a dense one".into()))?,
            data,
        );
        if !recovered.classifies {
            sample.labels = Labels::Real(data.labels.width());
        }
        let own = if let Body::Kernel(_) = model.body {
            Some(model.body.clone())
        } else {
            model.body.head().map(Body::Linear)
        };
        let scores = |body: &Body| body.scores(Faer, sample.features.clone(), sample.width).ok();
        let miss = |trainer: &Trainer| {
            Some(distance(&scores(&trainer.fit(&sample, recovered.strengths).ok()?)?, &scores(own.as_ref()?)?))
        };
        // Of several, the one that gives the model back.
        let misses = recovered.trainers.iter().map(|trainer| {
            (trainer, (recovered.trainers.len() > 1).then(|| miss(trainer)).flatten().unwrap_or(f64::INFINITY))
        });
        let (trainer, _) = misses
            .min_by(|a, b| a.1.total_cmp(&b.1))
            .ok_or(Error::Inapplicable("there is no solver for its objective".into()))?;
        let trainer = Trainer { tolerance: 1e-9, ..trainer.clone() };
        Ok(Self {
            trainer,
            sample,
            strengths: recovered.strengths,
            penalty: recovered.objective.penalty,
            link: model.link,
            folds: OnceLock::new(),
        })
    }

    pub fn fit(&self, sample: &Sample, factor: f64, tilt: &[f64]) -> Result<Body> {
        Ok(self.trainer.fit_tilted(sample, self.strengths.map(|strength| factor * strength), tilt)?)
    }

    /// A normal draw for each weight, whose deviation is `size` times the length of the penalty's gradient.
    pub fn tilt(&self, size: f64, random: &mut Random) -> Result<Vec<f64>> {
        if self.trainer.kernel.is_some() || self.penalty != Penalty::L2 || self.trainer.loss == Loss::Hinge {
            return Err(Error::Inapplicable(
                "noise needs a linear model or last layer, a smooth loss and an L2 penalty".into(),
            ));
        }
        let (width, deviation) = (self.sample.width + 1, size * self.pull(1.0)?);
        Ok((1..=width * self.trainer.outputs)
            .map(|place| if place % width == 0 { 0.0 } else { deviation * random.normal::<f64>() })
            .collect())
    }

    /// The length of the L2 penalty's gradient, at the optimum for this multiple of the true strength.
    pub fn pull(&self, factor: f64) -> Result<f64> {
        Ok(factor * self.strengths[1] * norm(&self.fit(&self.sample, factor, &[])?.tensors()[0].values))
    }

    /// `defend` gets each fold's rows, and the model that those train.
    pub fn cross_validate(&self, seed: u64, defend: impl Fn(&Sample, &Body) -> Result<Body>) -> Result<Cost> {
        let folds = || (0..FOLDS.min(self.sample.rows())).map(|fold| self.sample.fold(fold, FOLDS, seed));
        if self.folds.get().is_none() {
            let fitted = folds().map(|[train, _]| self.fit(&train, 1.0, &[])).collect::<Result<_>>()?;
            self.folds.get_or_init(|| fitted);
        }
        let mut qualities = [Vec::new(), Vec::new()];
        for ([train, test], plain) in folds().zip(self.folds.get().into_iter().flatten()) {
            for (all, body) in qualities.iter_mut().zip([plain.clone(), defend(&train, plain)?]) {
                all.push(Quality::of(
                    &Model { link: self.link, ..Model::bare(body, Task::Unknown) },
                    &test.to_dataset(),
                )?);
            }
        }
        Ok(Cost::new(Measured::CrossValidation, Quality::mean(&qualities[0]), Quality::mean(&qualities[1])))
    }
}
