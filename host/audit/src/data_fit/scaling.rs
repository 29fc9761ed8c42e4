//! Preprocessing that training had and the rows lack.

use weightspill_model::{Body, Dataset, InputKind, Model};

use super::Score;
use super::moments::Moments;
use crate::figure;

/// The usual scalings of pixels: the most that one can be beforehand, the scale, the offset, and their flags.
const USUAL: [(f64, f64, f64, &str); 5] = [
    (255.0, 1.0 / 255.0, 0.0, "--input-scale 1/255"),
    (255.0, 1.0 / 127.5, -1.0, "--input-scale 1/127.5 --input-offset -1"),
    (255.0, 1.0, -128.0, "--input-offset -128"),
    (1.0, 255.0, 0.0, "--input-scale 255"),
    (1.0, 2.0, -1.0, "--input-scale 2 --input-offset -1"),
];

/// Says so if the model scores clearly better once the rows are scaled in one of the usual ways.
pub(crate) fn better_scaling(model: &Model, data: &Dataset) -> Option<String> {
    if !model.can_run() || model.inputs.iter().any(|input| input.kind != InputKind::Number) {
        return None;
    }
    let rows =
        if let Body::Graph(graph) = &model.body { (4_000_000_000 / graph.work()).clamp(100, 2000) } else { 2000 };
    let score_after = |change: &(dyn Fn(usize, f64) -> f64 + Sync)| {
        let mut sample = data.sample(rows);
        sample.change_inputs(|row| {
            row.iter_mut().enumerate().for_each(|(column, value)| *value = change(column, *value))
        });
        Score::of(model, &sample).ok()
    };
    let score = score_after(&|_, value| value)?;
    let lie_within = |most: f64| {
        data.rows_from(0)
            .take(rows)
            .flat_map(|row| &row[..model.inputs.len()])
            .all(|value| (0.0..=most).contains(value))
    };
    let flagged = |&(_, scale, offset, flags): &(f64, f64, f64, &str)| {
        Some((score_after(&|_, value| value * scale + offset)?, format!("with {flags}")))
    };
    let mut tried: Vec<_> = USUAL.iter().filter(|usual| lie_within(usual.0)).filter_map(flagged).collect();
    if model.features.is_identity() {
        let columns = Moments::of_features(model, &data.sample(rows));
        let divided = |value: f64, spread: f64| if spread > 0.0 { value / spread } else { value };
        let standard =
            score_after(&|column, value| divided(value - columns[column].mean(), columns[column].deviation()));
        let unit_range = score_after(&|column, value| {
            divided(value - columns[column].least, columns[column].most - columns[column].least)
        });
        let cure = |how| {
            format!(
                "once each column is {how}; give the rows as training saw them, or export the scaler with the model"
            )
        };
        tried.extend(
            [(standard, cure("standardised")), (unit_range, cure("scaled to 0..1"))]
                .into_iter()
                .filter_map(|(score, cure)| Some((score?, cure))),
        );
    }
    // Of those that do about as well as the best, the first is the most usual.
    let best = tried.iter().map(|(score, _)| score.headline()).fold(f64::MIN, f64::max);
    let (better, cure) = tried.iter().find(|(score, _)| score.headline() > best - 0.02)?;
    // Any widening of the features raises the R² of a heavily shrunk model a little.
    let needed = if matches!(score, Score::Regressor { r2 } if r2 > 0.0) { 0.3 } else { 0.05 };
    (better.headline() > score.headline().max(0.0) + needed && !better.is_near_chance()).then(|| {
        format!(
            "scaling seems to be missing: the model scores {} on these rows, and {} {cure}",
            figure(score.headline()),
            figure(better.headline())
        )
    })
}
