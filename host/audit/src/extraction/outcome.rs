//! What one attack came to.

use schemars::JsonSchema;
use serde::Serialize;
use weightspill_core::extract::{Access, Ending, Reading};
use weightspill_model::graph::Graph;

use super::{Agreement, Distilled, Failure, Measures, Stolen};
use crate::statistics::wilson;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "ExtractionMethod")]
pub enum Method {
    Exact,
    Paper,
    Distill,
}

#[derive(Clone, Debug)]
pub enum Copied {
    Nothing,
    Recovered(Stolen),
    Trained(Graph),
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Extraction {
    pub method: Method,
    pub access: Access,
    /// The attack ran to its end, and fresh points bear the copy out.
    pub exact: bool,
    pub queries: u64,
    /// Those spent only on measuring the copy.
    pub verification_queries: u64,
    pub hidden_units: usize,
    pub hidden_layers: Vec<usize>,
    pub outputs: Reading,
    #[serde(flatten)]
    pub measures: Measures,
    pub ending: Ending,
    /// Why the copy is not exact, or how it was found to be.
    pub reason: String,
    pub distilled: Option<Distilled>,
    #[serde(skip)]
    pub copy: Copied,
    #[serde(skip)]
    pub failure: Option<Failure>,
}

impl Agreement {
    /// Enough to count as a copy. The rows must show, beyond their own noise, that it beats the constant answer.
    pub fn is_a_copy(&self, least: f64) -> bool {
        let gain = (self.share - self.majority) * self.rows as f64;
        let disputed = (2.0 - self.share - self.majority) * self.rows as f64;
        self.share >= least && gain > 2.0 * disputed.sqrt()
    }

    /// The upper end of the share's 95% interval, by Wilson's formula.
    pub fn most(&self) -> f64 {
        wilson(self.share, self.rows as f64, 1.96)
    }
}

impl Extraction {
    pub(super) fn of_nothing(method: Method, access: Access, queries: u64, outputs: Reading) -> Self {
        Self {
            method,
            access,
            exact: false,
            queries,
            verification_queries: 0,
            hidden_units: 0,
            hidden_layers: Vec::new(),
            outputs,
            measures: Measures::default(),
            ending: Ending::Budget,
            reason: String::new(),
            distilled: None,
            copy: Copied::Nothing,
            failure: None,
        }
    }

    pub fn is_a_copy(&self, least: f64) -> bool {
        self.exact || self.measures.agreement.is_some_and(|agreement| agreement.is_a_copy(least))
    }

    /// Whether the copy's outputs do not depend on its inputs.
    pub fn is_blank(&self) -> bool {
        match &self.copy {
            Copied::Nothing => true,
            Copied::Recovered(stolen) => stolen.is_blank(),
            Copied::Trained(_) => false,
        }
    }

    /// Whether the victim failed, and not the attack.
    pub fn is_broken(&self) -> bool {
        matches!(self.ending, Ending::OracleFailed | Ending::NotFinite)
    }

    /// Whether an exact attack ended because the model allows none, with no close copy to show.
    pub fn calls_for_distillation(&self) -> bool {
        let is_unsuited = matches!(
            self.ending,
            Ending::Smooth | Ending::Noisy | Ending::Quantised | Ending::TooDeep | Ending::Saturated
        );
        let falls_short = self.measures.agreement.map_or(is_unsuited, |agreement| agreement.share < 0.99);
        !self.exact && !self.is_broken() && self.ending != Ending::Budget && falls_short
    }

    /// The better of an exact attack's copy and one that was then trained, with the queries of both.
    pub fn or_trained(self, trained: Self) -> Self {
        let (queries, verification_queries) =
            (self.queries + trained.queries, self.verification_queries + trained.verification_queries);
        let share = |own: &Self| own.measures.agreement.map(|agreement| agreement.share);
        let error = |own: &Self| own.measures.max_relative_error.unwrap_or(f64::INFINITY);
        let is_worse = share(&trained).map_or(error(&trained) > error(&self), |own| Some(own) < share(&self));
        let (ending, reason) = (self.ending, self.reason.clone());
        let best = if trained.is_blank() || (is_worse && !self.is_blank()) { self } else { trained };
        Self { queries, verification_queries, ending, reason, ..best }
    }

    /// What was recovered, in a few words.
    pub fn describe(&self) -> String {
        let widths: Vec<String> = self.hidden_layers.iter().map(usize::to_string).collect();
        let shape = match &self.distilled {
            Some(distilled) => format!("{}, trained on the answers", distilled.student.name()),
            None if widths.is_empty() => "linear".to_owned(),
            None => format!("{} hidden units", widths.join(" and ")),
        };
        let constant = if self.access.has_values() { "" } else { " but for a constant" };
        match self.measures.agreement {
            _ if self.exact => format!("an exact copy{constant} ({shape})"),
            Some(Agreement { share, majority, .. }) => {
                format!(
                    "a copy ({shape}) that agrees on {:.1}% of the real rows (a constant answer: {:.1}%)",
                    100.0 * share,
                    100.0 * majority
                )
            }
            None => format!("an inexact copy ({shape})"),
        }
    }
}
