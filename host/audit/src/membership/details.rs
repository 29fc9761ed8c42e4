//! What the check reports.

use schemars::JsonSchema;
use serde::Serialize;

use super::attacks::Attacker;
use super::{Figures, Records, Shift, Signal};
use crate::percent;
use crate::statistics::Spread;

#[derive(Debug, Default, Serialize, JsonSchema)]
#[schemars(rename = "MembershipDetails")]
pub struct Details {
    pub members: usize,
    pub non_members: usize,
    /// How many groups each set has, where rows are grouped.
    pub groups: Option<[usize; 2]>,
    pub attacks: Vec<Attack>,
    pub target: Option<Performance>,
    pub shadows: Option<ShadowReport>,
    pub shift: Option<Shift>,
    pub most_exposed: Option<Exposed>,
    /// The rows of each set that were attacked, from zero.
    #[serde(skip)]
    pub rows: [Vec<usize>; 2],
}

#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "MembershipAttack")]
pub struct Attack {
    /// Where there are two attackers, the device's begin with `device-`.
    pub name: String,
    pub attacker: Attacker,
    #[serde(flatten)]
    pub figures: Figures,
    /// Under a threshold for each class, chosen on the shadows or on the other half of the records.
    pub per_class_advantage: Option<f64>,
    /// The members', and then the others'.
    #[serde(skip)]
    pub scores: Vec<f64>,
}

/// Accuracy or, for a regression, R².
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Performance {
    pub train: f64,
    pub holdout: f64,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct ShadowReport {
    pub count: usize,
    pub training: String,
    /// Their mean.
    #[serde(flatten)]
    pub performance: Performance,
    /// Whether LiRA takes one deviation for all records.
    pub pools_variance: bool,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Exposed {
    pub attack: String,
    /// Of the training rows or windows, from 1 and from the highest score.
    pub rows: Vec<usize>,
}

impl Performance {
    /// Of some models, each with its answers and its members.
    pub fn of<'a>(models: impl Iterator<Item = (&'a [Signal], &'a [bool])>, records: &Records) -> Self {
        let targets = || records.rows().flat_map(|row| records.sets[0].targets(row));
        let variance = records
            .class_count()
            .is_none()
            .then(|| Spread::of(targets().map(|&own| [own]), 1).variances[0].max(1e-100));
        let mut sums = [[0.0; 2]; 2];
        for (signal, &is_member) in models.flat_map(|(signals, is_member)| signals.iter().zip(is_member)) {
            let [sum, count] = &mut sums[usize::from(!is_member)];
            (*sum, *count) =
                (*sum + variance.map_or(signal.is_correct.into(), |own| 1.0 + signal.likelihood / own), *count + 1.0);
        }
        Self { train: sums[0][0] / sums[0][1], holdout: sums[1][0] / sums[1][1] }
    }
}

impl std::fmt::Display for Performance {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{} on members, {} on the others", percent(self.train), percent(self.holdout))
    }
}
