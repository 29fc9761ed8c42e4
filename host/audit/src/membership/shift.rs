//! Whether members and non-members can be told apart with no model. An attack then measures that difference.

use schemars::JsonSchema;
use serde::Serialize;
use weightspill_core::algebra::{add_scaled, dot};

use super::Records;
use super::measure::auc_interval;
use crate::statistics::{Roc, SIDE, Spread, Units};

/// The most numbers that are read of each set.
const MOST_NUMBERS: usize = 1 << 22;
/// The chance of a false alarm.
const CHANCE: f64 = 0.002;
/// A smaller difference moves no verdict.
const LEAST_AUC: f64 = 0.53;

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Shift {
    /// Of a classifier that sees the rows alone: trained on one half of them, and scored on the other.
    pub auc: f64,
    pub auc_high: f64,
    pub is_clear: bool,
}

/// A diagonal discriminant on each value, its square and the class. `None` where a half has too few rows.
pub fn measure(records: &Records) -> Option<Shift> {
    let classes = records.class_count().unwrap_or(0);
    let width = records.sets[0].input_titles.len() + if classes == 0 { records.sets[0].labels.width() } else { 0 };
    let part = |side: usize, half: bool| -> Vec<usize> {
        let (first, count) = (side * records.members(), records.kept[side].len());
        let step = (count * (width + classes)).div_ceil(MOST_NUMBERS);
        (first..first + count).step_by(step).filter(|&record| records.halves[record] == half).collect()
    };
    let (learnt, scored) = ([0, 1].map(|side| part(side, false)), [0, 1].map(|side| part(side, true)));
    learnt.iter().chain(&scored).all(|own| own.len() >= 5).then_some(())?;
    let values = |&record: &usize| {
        records.row(record)[..width].iter().map(|&value| if value.is_nan() { 0.0 } else { value }).collect::<Vec<f64>>()
    };
    let Spread { means: centres, variances, .. } = Spread::of(learnt.iter().flatten().map(values), width);
    let factors: Vec<f64> = variances.iter().map(|variance| variance.sqrt().max(1e-100).recip()).collect();
    let features = |record: &usize| {
        let mut own: Vec<f64> = values(record);
        add_scaled(&mut own, -1.0, &centres);
        own.iter_mut().zip(&factors).for_each(|(value, factor)| *value = (*value * factor).clamp(-5.0, 5.0));
        own.extend_from_within(..);
        own[width..].iter_mut().for_each(|value| *value *= *value);
        own.extend((0..classes).map(|class| f64::from(class == records.classes[*record])));
        own
    };
    let [inside, outside] = learnt.map(|own| Spread::of(own.iter().map(features), 2 * width + classes));
    let weight = |place: usize| {
        let (gap, variance) = (
            inside.means[place] - outside.means[place],
            inside.variances[place].midpoint(outside.variances[place]) + 1e-3,
        );
        // A gap that chance would give counts for little, or many such would drown a real one.
        let evidence = gap * gap / (variance * (inside.count.recip() + outside.count.recip()));
        gap / variance * evidence.powi(2) / (evidence.powi(2) + 80.0)
    };
    let weights: Vec<f64> = (0..2 * width + classes).map(weight).collect();
    let roc =
        Roc::new(scored.iter().flatten().map(|record| (dot(&features(record), &weights), *record < records.members())));
    let unit = |side: usize, record: usize| u64::from(records.units[side].of_rows[record - side * records.members()]);
    let units =
        [0, 1].map(|side| Units::named(&scored[side].iter().map(|&record| unit(side, record)).collect::<Vec<_>>()));
    let ([low, auc_high], auc) = (auc_interval(&roc, &units, [CHANCE, SIDE]).ends, roc.auc());
    Some(Shift { auc, auc_high, is_clear: low > 0.5 && auc > LEAST_AUC })
}
