//! An attack's figures, each with an interval.
//!
//! One attack over the line makes a leak, so the lower ends share their chance of missing among all that were tried.
//! Resisting takes every attack under the line, so the upper ends need no such allowance.

use schemars::JsonSchema;
use serde::Serialize;

use crate::statistics::{Roc, SIDE, Step, Units, binomial_quantile, clopper_pearson, normal_quantile, wilson};
use crate::{count, percent};

/// The points of a ROC that are kept, in each decade of false positives.
const POINTS_A_DECADE: f64 = 16.0;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Figures {
    pub auc: f64,
    pub auc_low: f64,
    pub auc_high: f64,
    /// DeLong's standard error, over groups where there are any.
    pub auc_error: f64,
    /// The most by which the true positive rate exceeds the false one, at any threshold.
    pub advantage: f64,
    pub advantage_low: f64,
    pub advantage_high: f64,
    pub tpr_at_fpr: Vec<Rate>,
    /// False and true positive rates.
    #[serde(skip)]
    pub curve: Vec<[f64; 2]>,
}

/// The share of members that are found, at a limit on false alarms. Rates are fractions: 0.01 is 1%.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Rate {
    /// The limit.
    pub fpr: f64,
    /// `null` where it is not measurable.
    pub tpr: Option<f64>,
    /// These allow for the threshold's own error.
    pub tpr_low: Option<f64>,
    pub tpr_high: Option<f64>,
    pub not_measurable: Option<String>,
    pub at: Option<Threshold>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Threshold {
    /// The least score that counts as a member; `null` where none does.
    pub threshold: Option<f64>,
    pub true_positives: usize,
    pub false_positives: usize,
    pub fpr_reached: f64,
    /// Clopper and Pearson's 95% intervals, for this threshold alone.
    pub tpr_interval: [f64; 2],
    pub fpr_interval: [f64; 2],
}

pub(super) struct AucInterval {
    pub ends: [f64; 2],
    variance: f64,
    /// How many times the variance is that of independent rows.
    design_effect: f64,
}

/// The positives are the first rows. Each end misses with its own chance.
pub(super) fn auc_interval(roc: &Roc, units: &[Units; 2], chances: [f64; 2]) -> AucInterval {
    let (auc, members, mut placements) = (roc.auc(), units[0].rows(), vec![0.0; units[0].rows() + units[1].rows()]);
    roc.placements().for_each(|(row, share)| placements[row] = share - auc);
    let sides = [&placements[..members], &placements[members..]];
    let variance: f64 = (0..2).map(|side| units[side].variance_of_mean(sides[side].iter().copied().enumerate())).sum();
    let alone: f64 =
        sides.iter().map(|own| own.iter().map(|share| (share / own.len() as f64).powi(2)).sum::<f64>()).sum();
    let fewer = &units[usize::from(units[1].count() < units[0].count())];
    // Where all rows tie, the next unit still might not. No AUC varies more than a share of the fewer units does.
    let trials = (auc * (1.0 - auc) / variance.max(0.25 / (fewer.count() as f64).powi(2))).max(fewer.count() as f64);
    let end = |side: usize| {
        wilson(auc, trials * fewer.trust(chances[side]), [-1.0, 1.0][side] * normal_quantile(chances[side]))
    };
    let is_grouped = units.iter().any(|own| own.count() < own.rows());
    let design_effect = if is_grouped { (variance / alone).max(1.0) / fewer.trust(chances[0]) } else { 1.0 };
    AucInterval { ends: [end(0), end(1)], variance, design_effect }
}

fn rate(roc: &Roc, units: &[Units; 2], fpr: f64, chances: [f64; 2]) -> Rate {
    let (members, others) = (units[0].rows(), units[1].rows());
    let allowed = (fpr * others as f64 + 1e-9) as usize;
    let [step, next] = roc.around(allowed);
    let ([tpr, fpr_reached], tied) = (roc.rates(step), next.negatives - step.negatives);
    let not_measurable = match allowed {
        0 => Some(format!(
            "it takes {} non-members, and there are {}",
            count(fpr.recip().ceil() as u64),
            count(others as u64)
        )),
        _ if tied > 1 && 2 * step.negatives < allowed && tpr <= fpr => Some(format!(
            "{} of the non-members share one score, which no threshold splits",
            percent(tied as f64 / others as f64)
        )),
        _ => None,
    };
    if not_measurable.is_some() {
        return Rate { fpr, tpr: None, tpr_low: None, tpr_high: None, not_measurable, at: None };
    }
    let (hits, alarms): (Vec<usize>, Vec<usize>) = roc.accepted(step).partition(|&row| row < members);
    let alarms: Vec<usize> = alarms.iter().map(|row| row - members).collect();
    let [inside, outside] = [units[0].effective_rows(&hits), units[1].effective_rows(&alarms)];
    // The false positives that the true threshold for this limit may have here.
    let [fewest, most] =
        [chances[0], 1.0 - chances[1]].map(|chance| binomial_quantile(outside as u64, fpr, chance) as f64);
    let at = |negatives: f64| roc.around((negatives * others as f64 / outside.floor()) as usize);
    let moved =
        [if fewest > 0.0 { at(fewest - 1.0)[0] } else { Step::default() }, at(most)[1]].map(|step| roc.rates(step)[0]);
    let sampled = clopper_pearson(tpr * inside, inside, chances);
    let [below, above] = [0, 1].map(|side| (moved[side] - tpr).hypot(sampled[side] - tpr));
    Rate {
        fpr,
        tpr: Some(tpr),
        tpr_low: Some((tpr - below).max(0.0)),
        tpr_high: Some((tpr + above).min(1.0)),
        not_measurable,
        at: Some(Threshold {
            threshold: roc.threshold(step).map(|score| score.min(f64::MAX)),
            true_positives: step.positives,
            false_positives: step.negatives,
            fpr_reached,
            tpr_interval: clopper_pearson(tpr * inside, inside, [SIDE; 2]),
            fpr_interval: clopper_pearson(fpr_reached * outside, outside, [SIDE; 2]),
        }),
    }
}

impl Figures {
    /// Of the members' scores and then the others', as one of `tries` chances to find a leak.
    pub fn of(scores: &[f64], units: &[Units; 2], limits: &[f64], tries: usize) -> Self {
        let (members, others) = (units[0].rows(), units[1].rows());
        let roc = Roc::new(scores.iter().enumerate().map(|(row, &score)| (score, row < members)));
        let chances = [SIDE / tries as f64, SIDE];
        let (interval, advantage) = (auc_interval(&roc, units, chances), roc.advantage());
        let error = 0.5 * (interval.design_effect * (1.0 / members as f64 + 1.0 / others as f64)).sqrt();
        let points = (0..=((others as f64).log10() * POINTS_A_DECADE).ceil() as i32)
            .flat_map(|point| roc.around(10f64.powf(f64::from(point) / POINTS_A_DECADE) as usize));
        let mut curve: Vec<Step> = points.filter(|step| step.positives > 0 && step.negatives > 0).collect();
        curve.sort_unstable_by_key(|step| step.positives + step.negatives);
        curve.dedup();
        Self {
            auc: roc.auc(),
            auc_low: interval.ends[0],
            auc_high: interval.ends[1],
            auc_error: interval.variance.sqrt(),
            advantage,
            // Smirnov's bound, since the threshold was chosen on these rows.
            advantage_low: (advantage - error * (-2.0 * chances[0].ln()).sqrt()).max(0.0),
            advantage_high: (advantage + error * normal_quantile(SIDE)).min(1.0),
            tpr_at_fpr: limits.iter().map(|&fpr| rate(&roc, units, fpr, chances)).collect(),
            curve: curve.iter().map(|&step| roc.rates(step)).map(|[tpr, fpr]| [fpr, tpr]).collect(),
        }
    }

    pub fn at(&self, fpr: f64) -> Option<&Rate> {
        self.tpr_at_fpr.iter().find(|rate| rate.fpr == fpr)
    }
}
