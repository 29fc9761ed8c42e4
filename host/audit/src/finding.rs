use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::chart::Chart;
use crate::{disclosure, extraction, hyperparameters, membership, poisoning, reconstruction};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Check {
    Hyperparameters,
    Disclosure,
    Extraction,
    Membership,
    Reconstruction,
    Poisoning,
}

impl Check {
    pub const ALL: [Self; 6] = [
        Self::Hyperparameters,
        Self::Disclosure,
        Self::Extraction,
        Self::Membership,
        Self::Reconstruction,
        Self::Poisoning,
    ];
}

impl From<Check> for &str {
    fn from(check: Check) -> Self {
        match check {
            Check::Hyperparameters => "hyperparameters",
            Check::Disclosure => "disclosure",
            Check::Extraction => "extraction",
            Check::Membership => "membership",
            Check::Poisoning => "poisoning",
            Check::Reconstruction => "reconstruction",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Leaks,
    /// The attack applied, and stayed under the line.
    Resisted,
    /// The attack's assumptions did not hold, or the evidence is too thin.
    Inconclusive,
    /// An input is missing, or the model is unsupported.
    NotRun,
}

impl From<Verdict> for &str {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Leaks => "leaks",
            Verdict::Resisted => "resisted",
            Verdict::Inconclusive => "inconclusive",
            Verdict::NotRun => "not-run",
        }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Finding {
    pub check: Check,
    pub verdict: Verdict,
    /// What the attacker needed.
    pub attacker: &'static str,
    pub summary: String,
    /// The line between the verdicts.
    pub line: String,
    /// What to do next.
    pub advice: String,
    pub notes: Vec<String>,
    pub details: Details,
    /// Plots of the evidence.
    #[serde(skip)]
    pub charts: Vec<Chart>,
    /// A picture of training data, which is shown only to those who ask.
    #[serde(skip)]
    pub samples: Option<weightspill_model::Picture>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Details {
    Hyperparameters(hyperparameters::Details),
    Disclosure(disclosure::Details),
    Extraction(extraction::Details),
    Membership(membership::Details),
    Reconstruction(reconstruction::Details),
    Poisoning(poisoning::Details),
}
