use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;
use weightspill_learn::{Outputs, Result, evaluate};
use weightspill_model::{Dataset, Labels, Model};
use weightspill_solve::Faer;

use crate::statistics::Roc;

/// How well a model predicts some rows.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Score {
    Classifier {
        balanced_accuracy: f64,
        /// For two classes, where the rows have both.
        auc: Option<f64>,
        /// The rows of each class.
        #[serde(skip)]
        counts: Vec<f64>,
    },
    Regressor {
        r2: f64,
    },
}

impl Score {
    pub(super) fn of(model: &Model, data: &Dataset) -> Result<Self> {
        Ok(Self::of_scores(model, data, &evaluate(Faer, model, data, Outputs::Scores)?))
    }

    pub(super) fn of_scores(model: &Model, data: &Dataset, scores: &[f64]) -> Self {
        let outputs = model.body.outputs();
        let Labels::Classes(classes) = &data.labels else {
            return Self::Regressor { r2: r_squared(model, data, scores) };
        };
        let class_of = model.body.classifier();
        let labels = || data.rows_from(0).map(|row| data.targets(row)[0] as usize);
        let rows = || scores.chunks_exact(outputs);
        let margins = rows().map(|scores| scores[outputs - 1] - if outputs == 2 { scores[0] } else { 0.0 });
        let auc = (classes.len() == 2).then(|| Roc::new(margins.zip(labels().map(|class| class == 1))).auc());
        let outcomes = labels().zip(rows()).map(|(class, scores)| (class, class_of(scores) == class));
        Self::of_outcomes(classes.len(), outcomes, auc.filter(|auc| auc.is_finite()))
    }

    /// From each row's class, and whether it was predicted.
    pub(crate) fn of_outcomes(classes: usize, outcomes: impl Iterator<Item = (usize, bool)>, auc: Option<f64>) -> Self {
        let (mut counts, mut hits) = (vec![0.0; classes], vec![0.0; classes]);
        for (class, is_right) in outcomes {
            counts[class] += 1.0;
            hits[class] += f64::from(is_right);
        }
        let recalls: Vec<f64> =
            hits.iter().zip(&counts).filter(|(_, count)| **count > 0.0).map(|(hits, count)| hits / count).collect();
        Self::Classifier { balanced_accuracy: recalls.iter().sum::<f64>() / recalls.len() as f64, auc, counts }
    }

    /// Balanced accuracy, or R².
    pub fn headline(&self) -> f64 {
        match *self {
            Self::Classifier { balanced_accuracy, .. } => balanced_accuracy,
            Self::Regressor { r2 } => r2,
        }
    }

    /// Whether guessing could have scored this.
    pub fn is_near_chance(&self) -> bool {
        let beats = |score: f64, chance: f64, variance: f64| score > chance + (2.5 * variance.sqrt()).max(0.05);
        match self {
            Self::Regressor { r2 } => r2.is_nan() || *r2 < 0.02,
            Self::Classifier { auc: Some(auc), counts, .. } => {
                !beats(*auc, 0.5, (1.0 / counts[0] + 1.0 / counts[1]) / 12.0)
            }
            Self::Classifier { balanced_accuracy, counts, .. } => {
                let present = || counts.iter().filter(|&&count| count > 0.0);
                let chance = 1.0 / present().count() as f64;
                let variance: f64 = present().map(|count| chance.powi(3) * (1.0 - chance) / count).sum();
                !beats(*balanced_accuracy, chance, variance)
            }
        }
    }
}

/// The mean over targets, as scikit-learn reports it.
fn r_squared(model: &Model, data: &Dataset, scores: &[f64]) -> f64 {
    let (outputs, mut formatted) = (data.labels.width(), Vec::new());
    if model.outputs.width() == outputs {
        model.outputs.evaluate(scores.chunks_exact(outputs), &mut formatted);
    }
    let predictions = if formatted.is_empty() { scores } else { &formatted };
    let one_target = |output: usize| {
        let targets: Vec<f64> = data.rows_from(0).map(|row| data.targets(row)[output]).collect();
        let mean = targets.iter().sum::<f64>() / targets.len() as f64;
        let errors = targets.iter().zip(predictions.iter().skip(output).step_by(outputs)).map(|(y, f)| (y - f).powi(2));
        let spread: f64 = targets.iter().map(|y| (y - mean).powi(2)).sum();
        if spread > 0.0 { (1.0 - errors.sum::<f64>() / spread).max(f64::MIN) } else { 0.0 }
    };
    (0..outputs).map(|output| one_target(output) / outputs as f64).sum()
}

impl fmt::Display for Score {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Classifier { balanced_accuracy, auc, .. } => {
                write!(out, "balanced accuracy {balanced_accuracy:.3}")?;
                auc.iter().try_for_each(|auc| write!(out, ", AUC {auc:.3}"))
            }
            Self::Regressor { r2 } if *r2 < -100.0 => write!(out, "R² {r2:.1e}"),
            Self::Regressor { r2 } => write!(out, "R² {r2:.3}"),
        }
    }
}
