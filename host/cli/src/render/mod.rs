//! Audits, and each form that they are shown in.

mod html;
mod markdown;
mod sarif;
mod text;

use schemars::JsonSchema;
use serde::Serialize;
use weightspill_audit::{Check, Finding, Verdict};

use crate::data::DataReport;
use crate::policy::Gate;
use crate::subject::Origin;
pub use html::html;
pub use markdown::markdown;
pub use sarif::sarif;

/// The audit of one model.
#[derive(Serialize, JsonSchema)]
pub struct Audit {
    pub version: &'static str,
    pub seed: u64,
    /// Where any network was trained.
    pub backend: &'static str,
    pub model: Origin,
    #[serde(skip)]
    pub description: Option<String>,
    pub train: Option<DataReport>,
    pub holdout: Option<DataReport>,
    pub findings: Vec<Finding>,
    pub gate: Gate,
    pub notes: Vec<String>,
}

/// The audits of several files, or of a folder.
#[derive(Serialize, JsonSchema)]
pub struct Audits {
    pub version: &'static str,
    pub seed: u64,
    /// Whether every file was read, and every model passed the gate.
    pub passed: bool,
    pub audits: Vec<Audit>,
    pub errors: Vec<Unread>,
    /// Files that might have held a model, and did not.
    pub skipped: Vec<String>,
    pub notes: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Unread {
    pub path: String,
    pub error: String,
}

impl Audits {
    pub fn new(seed: u64, audits: Vec<Audit>) -> Self {
        let (version, passed) = (env!("CARGO_PKG_VERSION"), audits.iter().all(|audit| audit.gate.passed));
        Self { version, seed, passed, audits, errors: Vec::new(), skipped: Vec::new(), notes: Vec::new() }
    }

    /// `None` where nothing is denied, and nothing went wrong.
    fn outcome(&self) -> Option<String> {
        let failed = self.audits.iter().filter(|audit| !audit.gate.passed).count();
        let gate = self
            .audits
            .iter()
            .any(|audit| !audit.gate.denied.is_empty())
            .then(|| format!("{} of {} models pass the gate.", self.audits.len() - failed, self.audits.len()));
        let unread = (!self.errors.is_empty()).then(|| format!("{} file(s) could not be audited.", self.errors.len()));
        gate.into_iter().chain(unread).reduce(|gate, unread| format!("{gate} {unread}"))
    }
}

fn names(checks: &[Check]) -> String {
    checks.iter().map(|&check| <&str>::from(check)).collect::<Vec<_>>().join(", ")
}

impl Audit {
    /// With where in its file the model is.
    fn title(&self) -> String {
        if let Origin::File(source) = &self.model {
            format!("{} ({})", source.path, source.place)
        } else {
            self.model.name()
        }
    }

    /// Labelled lines on the data.
    fn inputs(&self) -> Vec<(&'static str, String)> {
        let mut lines = Vec::new();
        for (label, data) in [("training data", &self.train), ("held-out data", &self.holdout)] {
            let Some(DataReport { paths, fit }) = data else { continue };
            let score = fit.score.as_ref().map_or(String::new(), |score| format!("; {score}"));
            let scaler = if fit.matches_scaler == Some(true) { "; their means are the scaler's" } else { "" };
            lines.push((
                label,
                format!("{}: {} rows, label {}{score}{scaler}", paths.join(" + "), fit.rows, fit.label.join(", ")),
            ));
            lines.extend(fit.recoded.iter().map(|recoded| ("", format!("labels read as {recoded}"))));
        }
        lines.extend(self.holdout.iter().flat_map(|holdout| &holdout.fit.doubt).map(|doubt| ("", doubt.clone())));
        lines
    }

    /// Labelled lines on the gate; none where nothing is denied.
    fn gate_lines(&self) -> Vec<(&'static str, String)> {
        let Gate { passed, denied, failed, excepted } = &self.gate;
        let outcome = if *passed {
            format!("PASSED; denied: {}", names(denied))
        } else {
            format!("FAILED, since these did not resist: {}", names(failed))
        };
        let exceptions =
            excepted.iter().map(|own| ("exception", format!("{}: {}", <&str>::from(own.check), own.reason)));
        (!denied.is_empty()).then_some(("gate", outcome)).into_iter().chain(exceptions).collect()
    }
}

/// What a check asks.
fn question(check: Check) -> &'static str {
    match check {
        Check::Hyperparameters => "Can the training settings be read from the weights?",
        Check::Disclosure => "Does the file simply state what it should not?",
        Check::Extraction => "Can the model be copied by asking it questions?",
        Check::Membership => "Can someone tell which records trained the model?",
        Check::Poisoning => "Can a few bad training rows spoil the model?",
        Check::Reconstruction => "Can training images be rebuilt from the weights?",
    }
}

fn answer(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Leaks => "Yes: it leaks",
        Verdict::Resisted => "No: it resisted",
        Verdict::Inconclusive => "Could not tell, which is not safe",
        Verdict::NotRun => "Not checked",
    }
}
