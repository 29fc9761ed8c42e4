//! What a defence costs, on rows that did not train the model.

use schemars::JsonSchema;
use serde::Serialize;
use weightspill_core::hyper::{Loss, RowLoss};
use weightspill_learn::{Outputs, Result, evaluate};
use weightspill_model::{Dataset, Labels, Link, Model};
use weightspill_solve::Faer;

#[derive(Clone, Copy, Debug, Default, Serialize, JsonSchema)]
pub struct Quality {
    /// The mean squared error or cross-entropy. A classifier that gives no probabilities has none.
    pub loss: Option<f64>,
    pub accuracy: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Measured {
    Holdout,
    CrossValidation,
    TrainingRows,
}

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Cost {
    pub measured_on: Measured,
    pub before: Quality,
    pub after: Quality,
    /// The loss's rise or, without one, the accuracy's fall, as a share.
    pub change: f64,
}

impl Cost {
    pub fn new(measured_on: Measured, before: Quality, after: Quality) -> Self {
        let worsening =
            |before: f64, after: f64| if before == after { 0.0 } else { (after - before) / before.abs().max(1e-300) };
        let by_loss = before.loss.zip(after.loss).map(|(before, after)| worsening(before, after));
        let by_accuracy = before.accuracy.zip(after.accuracy).map(|(before, after)| 0.0 - worsening(before, after));
        Self { measured_on, before, after, change: by_loss.or(by_accuracy).unwrap_or(0.0).min(f64::MAX) }
    }
}

impl Quality {
    pub fn of(model: &Model, data: &Dataset) -> Result<Self> {
        let (outputs, rows) = (model.body.outputs(), data.rows() as f64);
        let targets = || data.rows_from(0).map(|row| data.targets(row));
        if let Labels::Real(width) = data.labels {
            let answers = evaluate(
                Faer,
                model,
                data,
                if model.outputs.width() == width { Outputs::Final } else { Outputs::Scores },
            )?;
            let squares: f64 =
                answers.iter().zip(targets().flatten()).map(|(answer, target)| (answer - target).powi(2)).sum();
            return Ok(Self { loss: Some(squares / answers.len() as f64), accuracy: None });
        }
        let (scores, class_of) = (evaluate(Faer, model, data, Outputs::Scores)?, model.body.classifier());
        let each = || scores.chunks_exact(outputs).zip(targets());
        let entropy = RowLoss::classification(if model.link == Link::Softmax { Loss::Softmax } else { Loss::Logistic });
        let total = (model.link != Link::None).then(|| {
            each()
                .map(|(scores, target)| entropy.value(Faer, scores, target, 1.0))
                .sum::<weightspill_core::Result<f64>>()
        });
        let hits = each().filter(|(scores, target)| class_of(scores) == target[0] as usize).count();
        Ok(Self { loss: total.transpose()?.map(|total| total / rows), accuracy: Some(hits as f64 / rows) })
    }

    pub fn mean(all: &[Self]) -> Self {
        let mean = |part: fn(&Self) -> Option<f64>| Some(all.iter().map(part).sum::<Option<f64>>()? / all.len() as f64);
        Self { loss: mean(|own| own.loss), accuracy: mean(|own| own.accuracy) }
    }
}
