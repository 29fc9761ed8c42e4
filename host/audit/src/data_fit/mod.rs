//! Whether the data given belongs to the model: its score, and its means against the model's scaler.

mod class_order;
mod moments;
mod scaler;
mod scaling;
mod score;

use schemars::JsonSchema;
use serde::Serialize;
use weightspill_learn::{Outputs, Result, evaluate};
use weightspill_model::{Dataset, Labels, Model, Task};
use weightspill_solve::Faer;

pub(crate) use moments::Moments;
pub(crate) use scaling::better_scaling;
pub use score::Score;

#[derive(Debug, Serialize, JsonSchema)]
pub struct DataFit {
    pub rows: usize,
    /// The label columns that were used.
    pub label: Vec<String>,
    /// Which label was taken for which class, where they are not the same.
    pub recoded: Option<String>,
    /// `None` for a kernel model that cannot be run without its `gamma`, and for a model behind an oracle.
    pub score: Option<Score>,
    /// Whether the rows have the centre that the model's scaler holds; `None` without one, or for held-out rows.
    pub matches_scaler: Option<bool>,
    /// Why these seem not to be the rows that the model was made for.
    pub doubt: Option<String>,
    /// The model's scores for each row, as its device computes them; empty where there is no `score`.
    #[serde(skip)]
    pub scores: Vec<f64>,
}

impl DataFit {
    /// For a model that can only be asked.
    pub fn unscored(data: &Dataset) -> Self {
        Self {
            rows: data.rows(),
            label: data.label_names.clone(),
            recoded: None,
            score: None,
            matches_scaler: None,
            doubt: None,
            scores: Vec::new(),
        }
    }

    /// Scores rows that did not train the model.
    pub fn of_holdout(model: &Model, data: &Dataset) -> Result<Self> {
        let scores = model.can_run().then(|| evaluate(Faer, model, data, Outputs::Scores)).transpose()?;
        let score = scores.as_ref().map(|scores| Score::of_scores(model, data, scores));
        let poor = |score: &Score| {
            better_scaling(model, data).unwrap_or_else(|| {
                format!("the model does not clearly beat chance on these rows ({score}); check the label column, the order of its classes (--classes), the column order and the units")
            })
        };
        let doubt = scores.as_ref().and_then(|scores| class_order::other_order(model, data, scores));
        let doubt = doubt.or_else(|| score.as_ref().filter(|score| score.is_near_chance()).map(poor));
        let recoded = match (&data.labels, &model.task) {
            (Labels::Classes(labels), Task::Classes(classes)) if labels != classes => Some(
                labels
                    .iter()
                    .zip(classes)
                    .map(|(label, class)| format!("{label} = {class}"))
                    .collect::<Vec<_>>()
                    .join(", "),
            ),
            _ => None,
        };
        Ok(Self { recoded, score, doubt, scores: scores.unwrap_or_default(), ..Self::unscored(data) })
    }

    pub fn is_near_chance(&self) -> bool {
        self.score.as_ref().is_some_and(Score::is_near_chance)
    }

    /// Scores the training rows, and holds them to the model's scaler.
    pub fn of_training(model: &Model, data: &Dataset) -> Result<Self> {
        let fit = Self::of_holdout(model, data)?;
        let centred: Vec<_> = model.features.scaled().into_iter().filter(|scaled| scaled.offset != 0.0).collect();
        if centred.is_empty() {
            return Ok(fit);
        }
        let mismatch = scaler::mismatch(&centred, &Moments::of_features(model, data), data);
        let matches_scaler = Some(mismatch.is_none());
        Ok(Self { matches_scaler, doubt: mismatch.or(fit.doubt), ..fit })
    }
}
