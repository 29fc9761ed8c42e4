//! The gate: which checks must resist, at what lines, and with which exceptions.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::Args;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weightspill_audit::hyperparameters::Lines;
use weightspill_audit::{Check, Finding, Verdict, extraction, membership, poisoning, reconstruction};

use crate::render::Audit;
use crate::subject::Origin;

pub const COMMENTED: &str = include_str!("policy.toml");

#[derive(Args)]
pub struct PolicyFlag {
    /// The lines and the denied checks; `init` writes one
    #[arg(long, value_name = "FILE.toml", help_heading = "Options")]
    policy: Option<PathBuf>,
}

/// A number from `LOW` to `HIGH`, checked where it is read so that an error has its line.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
struct Within<const LOW: u32, const HIGH: u32>(f64);

impl<const LOW: u32, const HIGH: u32> TryFrom<f64> for Within<LOW, HIGH> {
    type Error = String;

    fn try_from(value: f64) -> Result<Self, String> {
        (value > LOW.into() && value <= HIGH.into())
            .then_some(Self(value))
            .ok_or(format!("{value} is not above {LOW} and at most {HIGH}, in this key's unit"))
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Words(String);

impl TryFrom<String> for Words {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        (!text.trim().is_empty()).then_some(Self(text)).ok_or("this may not be empty")
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    pub deny: Vec<Check>,
    hyperparameters: Hyperparameters,
    extraction: Extraction,
    membership: Membership,
    reconstruction: Reconstruction,
    poisoning: Poisoning,
    #[serde(rename = "exception")]
    exceptions: Vec<Exception>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Hyperparameters {
    leaks_within_factor: Option<toml::Spanned<Within<1, 1000>>>,
    resisted_beyond_factor: Option<toml::Spanned<Within<1, 1_000_000>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Extraction {
    leaks_at_agreement_percent: Option<Within<1, 100>>,
    budget_queries: Option<std::num::NonZeroU64>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Reconstruction {
    leaks_above_ssim: Option<Within<0, 1>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Membership {
    leaks_above_auc: Option<toml::Spanned<Within<0, 1>>>,
    leaks_above_tpr_percent: Option<toml::Spanned<Within<0, 100>>>,
    at_fpr_percent: Option<toml::Spanned<Within<0, 50>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Poisoning {
    share_percent: Option<Within<0, 50>>,
    leaks_at_error_points: Option<Within<0, 100>>,
}

/// It holds whatever the verdict. One for `inconclusive` alone would let a model pass on less data.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Exception {
    check: Check,
    /// The end of a path, or a model's whole SHA-256.
    model: Words,
    reason: Words,
}

#[derive(Serialize, JsonSchema)]
pub struct Gate {
    pub passed: bool,
    pub denied: Vec<Check>,
    /// The denied checks that did not end as resisted, and have no exception.
    pub failed: Vec<Check>,
    pub excepted: Vec<Excepted>,
}

#[derive(Serialize, JsonSchema)]
pub struct Excepted {
    pub check: Check,
    pub reason: String,
}

impl PolicyFlag {
    pub fn path(&self) -> Option<&PathBuf> {
        self.policy.as_ref()
    }

    pub fn read(&self) -> Result<Policy> {
        let Some(path) = &self.policy else { return Ok(Policy::default()) };
        let file = crate::settings::Settings::read(path)?;
        let policy: Policy = file.parse()?;
        // A failed export would otherwise turn the gate off.
        if file.parse::<toml::Table>()?.is_empty() {
            bail!(
                "{}: this policy has no keys; write one with `weightspill init`, or state `deny = []`",
                path.display()
            );
        }
        let (Lines { pinned, hidden }, own) = (policy.lines(), &policy.hyperparameters);
        if hidden < pinned * pinned {
            let span = own
                .resisted_beyond_factor
                .as_ref()
                .map(toml::Spanned::span)
                .or(own.leaks_within_factor.as_ref().map(toml::Spanned::span));
            bail!(file.error(
                span,
                &format!(
                    "an interval that leaks can be {} wide, so resisted_beyond_factor must be at least that",
                    pinned * pinned
                )
            ));
        }
        let (lines, own) = (policy.membership_lines(), &policy.membership);
        if lines.auc <= 0.5 {
            bail!(file.error(
                own.leaks_above_auc.as_ref().map(toml::Spanned::span),
                "guessing has an AUC of 0.5, so this must be above that"
            ));
        }
        if lines.tpr <= lines.fpr {
            let span = own
                .leaks_above_tpr_percent
                .as_ref()
                .map(toml::Spanned::span)
                .or(own.at_fpr_percent.as_ref().map(toml::Spanned::span));
            let [tpr, fpr] = [lines.tpr, lines.fpr].map(weightspill_audit::percent);
            bail!(file.error(span, &format!("these are percentages, and {tpr} of members at {fpr} false positives is no more than guessing finds")));
        }
        Ok(policy)
    }
}

impl Exception {
    fn covers(&self, origin: &Origin) -> bool {
        let (name, wanted) = (origin.name(), self.model.0.replace('\\', "/"));
        Path::new(&name).ends_with(wanted.trim_start_matches("./"))
            || matches!(origin, Origin::File(source) if source.sha256.eq_ignore_ascii_case(&wanted))
    }
}

impl Policy {
    pub fn lines(&self) -> Lines {
        let Hyperparameters { leaks_within_factor: pinned, resisted_beyond_factor: hidden } = &self.hyperparameters;
        Lines {
            pinned: pinned.as_ref().map_or(Lines::USUAL.pinned, |own| own.get_ref().0),
            hidden: hidden.as_ref().map_or(Lines::USUAL.hidden, |own| own.get_ref().0),
        }
    }

    pub fn least_agreement(&self) -> f64 {
        self.extraction.leaks_at_agreement_percent.map_or(extraction::USUAL_AGREEMENT, |percent| percent.0 / 100.0)
    }

    pub fn membership_lines(&self) -> membership::Lines {
        let (Membership { leaks_above_auc, leaks_above_tpr_percent, at_fpr_percent }, usual) =
            (&self.membership, membership::Lines::USUAL);
        membership::Lines {
            auc: leaks_above_auc.as_ref().map_or(usual.auc, |own| own.get_ref().0),
            tpr: leaks_above_tpr_percent.as_ref().map_or(usual.tpr, |own| own.get_ref().0 / 100.0),
            fpr: at_fpr_percent.as_ref().map_or(usual.fpr, |own| own.get_ref().0 / 100.0),
        }
    }

    pub fn poisoning_lines(&self) -> poisoning::Lines {
        poisoning::Lines {
            share: self.poisoning.share_percent.map_or(poisoning::Lines::USUAL.share, |own| own.0 / 100.0),
            rise: self.poisoning.leaks_at_error_points.map_or(poisoning::Lines::USUAL.rise, |own| own.0 / 100.0),
        }
    }

    pub fn least_ssim(&self) -> f64 {
        self.reconstruction.leaks_above_ssim.map_or(reconstruction::USUAL_SSIM, |line| line.0)
    }

    pub fn budget(&self) -> Option<u64> {
        self.extraction.budget_queries.map(u64::from)
    }

    pub fn gate(&self, origin: &Origin, findings: &[Finding]) -> Gate {
        let denied: Vec<Check> = Check::ALL.into_iter().filter(|check| self.deny.contains(check)).collect();
        let (mut failed, mut excepted) = (Vec::new(), Vec::new());
        for &check in denied.iter().filter(|&&check| {
            !findings.iter().any(|finding| finding.check == check && finding.verdict == Verdict::Resisted)
        }) {
            match self.exceptions.iter().find(|exception| exception.check == check && exception.covers(origin)) {
                Some(exception) => excepted.push(Excepted { check, reason: exception.reason.0.clone() }),
                None => failed.push(check),
            }
        }
        Gate { passed: failed.is_empty(), denied, failed, excepted }
    }

    pub fn unused_exceptions(&self, audits: &[Audit]) -> Vec<String> {
        let is_used = |exception: &&Exception| {
            audits.iter().any(|audit| {
                exception.covers(&audit.model) && audit.gate.excepted.iter().any(|own| own.check == exception.check)
            })
        };
        let unused = self.exceptions.iter().filter(|exception| !is_used(exception));
        unused
            .map(|exception| {
                format!(
                    "The exception for {} on {} was not needed here.",
                    <&str>::from(exception.check),
                    exception.model.0
                )
            })
            .collect()
    }
}
