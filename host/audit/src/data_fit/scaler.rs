//! A scaler holds each training column's centre, so it can tell other rows from its own.

use weightspill_model::Dataset;
use weightspill_model::formulas::Scaled;

use super::moments::Moments;
use crate::figure;

/// A column's distance from the scaler's centre, in the scaler's units, that rounding can explain.
fn tolerance(scaled: &Scaled) -> f64 {
    1e-3 + 3e-7 * (scaled.offset * scaled.scale).abs()
}

/// The file does not say which scaler it was: the centre may be a mean, a median, a minimum or a mid-range.
fn is_centred(scaled: &Scaled, feature: &Moments) -> bool {
    let centres = [feature.mean(), feature.least, feature.least + feature.most];
    centres.iter().any(|centre| centre.abs() <= tolerance(scaled)) || feature.sign_balance.abs() <= feature.zeros
}

/// What is wrong, if the rows are not those that the scaler was fitted to.
pub(super) fn mismatch(centred: &[Scaled], features: &[Moments], data: &Dataset) -> Option<String> {
    let off: Vec<_> = centred.iter().filter(|scaled| !is_centred(scaled, &features[scaled.result])).collect();
    let shift = |scaled: &Scaled| features[scaled.result].mean().abs();
    let worst = *off.iter().max_by(|a, b| shift(a).total_cmp(&shift(b)))?;
    let mean = |scaled: &Scaled| scaled.offset + features[scaled.result].mean() / scaled.scale;
    let title = |scaled: &Scaled| &data.input_titles[scaled.column];
    let evidence = format!(
        "{} has mean {} where the model's scaler has {}",
        title(worst),
        figure(mean(worst)),
        figure(worst.offset)
    );
    // Another sample of the same source is off by a few standard errors at most.
    if shift(worst) < 0.05 + 6.0 / (data.rows() as f64).sqrt()
        && !off.iter().all(|scaled| belongs_at(scaled, &off, mean).is_some())
    {
        return Some(format!(
            "these are not the rows that the model was fitted to, but perhaps another split: {evidence}"
        ));
    }
    let is_standard = |scaled: &&Scaled| {
        let deviation = features[scaled.result].deviation() / scaled.scale.abs();
        mean(scaled).abs() < 0.01 && ((deviation - 1.0).abs() < 0.02 || deviation == 0.0)
    };
    Some(if off.iter().all(is_standard) {
        format!("the rows are already standardised, and the model scales them again: {evidence}; give them unscaled")
    } else if let Some(source) = belongs_at(worst, &off, mean) {
        format!("the columns are in the wrong order: {evidence}, which is the mean of {}", title(source))
    } else {
        format!("the rows have other units or another source than the model's: {evidence}")
    })
}

/// Another column whose mean is the one that the scaler expects here.
fn belongs_at<'a>(here: &Scaled, others: &[&'a Scaled], mean: impl Fn(&Scaled) -> f64) -> Option<&'a Scaled> {
    let fits = |other: &&Scaled| ((mean(other) - here.offset) * here.scale).abs() <= tolerance(here);
    others.iter().copied().filter(|other| other.column != here.column).find(fits)
}
