//! The attacks that hold each record against what shadow models say of that same record.

use rayon::prelude::*;
use weightspill_core::algebra::dot;

use super::Signal;
use super::shadows::Shadow;

/// With fewer shadows, one record's own are too few to give it a deviation.
pub const SHADOWS_FOR_OWN_DEVIATION: usize = 64;
/// Shadows that answer exactly alike, as rounded outputs do, still have this deviation.
const LEAST_DEVIATION: f64 = 1e-3;

/// One record's values, under the shadows that trained on it or under the others.
fn under(shadows: &[Shadow], record: usize, trained: bool, value: fn(&Signal) -> f64) -> Vec<f64> {
    shadows
        .iter()
        .filter(|shadow| shadow.is_member[record] == trained)
        .map(|shadow| value(&shadow.signals[record]))
        .collect()
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// Each record's mean margin and its deviation. Pooled, the deviation is that of all residuals.
fn normals(shadows: &[Shadow], trained: bool, pools: bool) -> Vec<[f64; 2]> {
    let fit = |record| {
        let mut margins = under(shadows, record, trained, |signal| signal.margin);
        let centre = mean(&margins);
        margins.iter_mut().for_each(|margin| *margin -= centre);
        [centre, dot(&margins, &margins) / (margins.len() - usize::from(pools)) as f64]
    };
    let fitted: Vec<[f64; 2]> = (0..shadows[0].signals.len()).into_par_iter().map(fit).collect();
    let pooled = fitted.iter().map(|own| own[1]).sum::<f64>() / fitted.len() as f64;
    fitted.iter().map(|&[centre, own]| [centre, if pools { pooled } else { own }.sqrt().max(LEAST_DEVIATION)]).collect()
}

/// Carlini et al.'s likelihood ratio: online, `ln N(φ; in) - ln N(φ; out)`; offline and one-sided, `(φ - μ) / σ` of
/// the shadows that did not see the record.
pub fn lira(target: &[Signal], shadows: &[Shadow]) -> [Vec<f64>; 2] {
    let [inside, outside] =
        [true, false].map(|trained| normals(shadows, trained, shadows.len() < SHADOWS_FOR_OWN_DEVIATION));
    let score = |(signal, (inside, outside)): (&Signal, (&[f64; 2], &[f64; 2]))| {
        let [near, far] = [inside, outside].map(|[centre, deviation]| (signal.margin - centre) / deviation);
        (0.5 * (far * far - near * near) + (outside[1] / inside[1]).ln(), far)
    };
    <(Vec<f64>, Vec<f64>)>::from_iter(target.iter().zip(inside.iter().zip(&outside)).map(score)).into()
}

/// Zarifzadeh et al.'s online test with `γ = 1`: the share of all records `z` with `r(z) < r(x)`, where `r` is the
/// target's probability of the true class over the shadows' mean.
pub fn rmia(target: &[Signal], shadows: &[Shadow]) -> Vec<f64> {
    let ratio = |(record, signal): (usize, &Signal)| {
        // As shortfalls from one, which keep their digits.
        let [inside, outside] =
            [true, false].map(|trained| mean(&under(shadows, record, trained, |own| own.likelihood.exp_m1())));
        signal.likelihood - inside.midpoint(outside).max(1e-15 - 1.0).ln_1p()
    };
    let ratios: Vec<f64> = target.par_iter().enumerate().map(ratio).collect();
    let mut sorted = ratios.clone();
    sorted.par_sort_unstable_by(f64::total_cmp);
    ratios.iter().map(|ratio| sorted.partition_point(|other| other < ratio) as f64 / sorted.len() as f64).collect()
}

/// Ye et al.'s Attack-R: one less the interpolated rank of a record's loss among those of shadows that did not see it.
pub fn attack_r(target: &[Signal], shadows: &[Shadow]) -> Vec<f64> {
    let score = |(record, signal): (usize, &Signal)| {
        let (mut losses, loss) = (under(shadows, record, false, |own| -own.likelihood), -signal.likelihood);
        losses.sort_by(f64::total_cmp);
        let most = 1000f64.max(2.0 * loss).max(losses[losses.len() - 1]);
        let losses = [&[0.0], &losses[..], &[most]].concat();
        let next = losses.partition_point(|&own| own < loss).max(1);
        let between = ((loss - losses[next - 1]) / (losses[next] - losses[next - 1])).max(0.0);
        1.0 - (next as f64 - 1.0 + between) / (losses.len() - 1) as f64
    };
    target.par_iter().enumerate().map(score).collect()
}
