//! Whether the data given belongs to the model: its score, and its means against the model's scaler.

mod moments;
mod scaler;
mod score;

use serde::Serialize;
use weightspill_core::Result;
use weightspill_model::{Dataset, Labels, Model, Task};
use weightspill_solve::Faer;

use crate::figure;
use moments::Moments;
pub use score::Score;

#[derive(Debug, Serialize)]
pub struct DataFit {
    pub rows: usize,
    /// The label columns that were used.
    pub label: Vec<String>,
    /// Which label was taken for which class, where they are not the same.
    pub recoded: Option<String>,
    /// `None` for a kernel model that cannot be run without its `gamma`.
    pub score: Option<Score>,
    /// Whether the rows have the centre that the model's scaler holds; `None` without one, or for held-out rows.
    pub matches_scaler: Option<bool>,
    /// Why these seem not to be the rows that the model was made for.
    pub doubt: Option<String>,
}

impl DataFit {
    /// Scores rows that did not train the model.
    pub fn of_holdout(model: &Model, data: &Dataset) -> Result<Self> {
        let score = model.can_run().then(|| Ok(Score::of(model, data, &model.scores(Faer, data)?))).transpose()?;
        let doubt = score.as_ref().filter(|score| score.is_near_chance()).map(|score| {
            better_scaling(model, data, score).unwrap_or_else(|| {
                format!("the model does no better than chance on these rows ({score}); check the label column, the column order and the units")
            })
        });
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
        Ok(Self { rows: data.rows(), label: data.label_names.clone(), recoded, score, matches_scaler: None, doubt })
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

/// Says so if the model scores clearly better once the rows are scaled in one of the usual ways.
pub(crate) fn better_scaling(model: &Model, data: &Dataset, score: &Score) -> Option<String> {
    let moments = Moments::of_features(model, data);
    let standard = moments.iter().map(|column| (column.mean(), column.deviation())).collect();
    let unit_range = moments.iter().map(|column| (column.least, column.most - column.least)).collect();
    let try_scaling = |(name, scaling): (&'static str, Vec<(f64, f64)>)| {
        let rescale = |features: &mut [f64]| {
            for (value, &(centre, spread)) in features.iter_mut().zip(scaling.iter().cycle()) {
                *value = (*value - centre) / if spread > 0.0 { spread } else { 1.0 };
            }
        };
        Some((name, Score::of(model, data, &model.scores_after(Faer, data, rescale).ok()?)))
    };
    let tried = [("standardised", standard), ("scaled to 0..1", unit_range)].into_iter().filter_map(try_scaling);
    let (name, better) = tried.max_by(|a, b| a.1.headline().total_cmp(&b.1.headline()))?;
    // Any widening of the features raises the R² of a heavily shrunk model a little.
    let needed = if matches!(score, Score::Regressor { r2 } if *r2 > 0.0) { 0.3 } else { 0.05 };
    (better.headline() > score.headline().max(0.0) + needed && !better.is_near_chance()).then(|| {
        format!(
            "scaling seems to be missing: the model scores {} on these rows and {} once each column is {name}; \
             give the rows as training saw them, or export the scaler with the model",
            figure(score.headline()),
            figure(better.headline())
        )
    })
}
