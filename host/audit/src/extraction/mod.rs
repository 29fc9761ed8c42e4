//! The `extraction` check: can the model be copied by asking it?

mod attack;
mod chain;
mod frame;
mod measure;
mod normalised;
mod stolen;

use serde::Serialize;
use weightspill_core::extract::Access;

pub use attack::{Extraction, Failure, Plan, Victim, extract, judge_remote};
pub use chain::chain;
pub use measure::{Agreement, Measures};
pub use stolen::Stolen;

use crate::figures::{count, duration};
use crate::{Check, Finding, Verdict};

const LINE: &str = "leaks if, within the query budget, a copy is exact, or agrees on 90% of real held-out rows and on \
                    clearly more than one constant answer does";
const LEAST_AGREEMENT: f64 = 0.9;

#[derive(Debug, Default, Serialize)]
pub struct Details {
    pub queries_per_second: f64,
    /// One for each kind of access that the victim offers.
    pub attacks: Vec<Attack>,
}

#[derive(Debug, Serialize)]
pub struct Attack {
    #[serde(flatten)]
    pub extraction: Extraction,
    pub budget: u64,
    /// The attack's queries at the given rate.
    pub seconds: f64,
    pub leaks: bool,
}

impl Agreement {
    /// Enough to count as a copy. The rows must show, beyond their own noise, that it beats the constant answer.
    pub fn is_a_copy(&self) -> bool {
        let gain = (self.share - self.majority) * self.rows as f64;
        let disputed = (2.0 - self.share - self.majority) * self.rows as f64;
        self.share >= LEAST_AGREEMENT && gain > 2.0 * disputed.sqrt()
    }
}

impl Extraction {
    pub fn is_a_copy(&self) -> bool {
        self.exact || self.measures.agreement.is_some_and(|agreement| agreement.is_a_copy())
    }

    /// What was recovered, in a few words.
    pub fn describe(&self) -> String {
        let widths: Vec<String> = self.hidden_layers.iter().map(usize::to_string).collect();
        let shape =
            if widths.is_empty() { "linear".to_owned() } else { format!("{} hidden units", widths.join(" and ")) };
        let constant = if self.access.has_values() { "" } else { " but for a constant" };
        match self.measures.agreement {
            _ if self.exact => format!("an exact copy{constant} ({shape})"),
            Some(Agreement { share, majority, .. }) => {
                format!(
                    "a copy ({shape}) that agrees on {:.1}% of the real rows, where one constant answer does on {:.1}%",
                    100.0 * share,
                    100.0 * majority
                )
            }
            None => format!("an inexact copy ({shape})"),
        }
    }
}

impl Attack {
    pub fn cost(&self, rate: f64) -> String {
        format!("{} queries, {} at {rate} a second", count(self.extraction.queries), duration(self.seconds))
    }
}

impl Details {
    /// The closest copy that has its intercepts.
    pub fn closest(&self) -> Option<&Extraction> {
        let error = |extraction: &&Extraction| extraction.measures.max_relative_error.unwrap_or(f64::INFINITY);
        let copies =
            self.attacks.iter().map(|attack| &attack.extraction).filter(|extraction| extraction.access.has_values());
        copies.min_by(|a, b| error(a).total_cmp(&error(b)))
    }
}

fn attacker(access: Access) -> &'static str {
    match access {
        Access::Value => "can ask for the model's outputs, and knows the range of its inputs",
        Access::Label => "can ask for the model's class, and knows the range of its inputs",
        Access::Gradient => "can ask for the model's outputs and their gradients, and knows the range of its inputs",
        Access::GradientOnly => "can ask for the gradients of the model's outputs, and knows the range of its inputs",
    }
}

fn finding(verdict: Verdict, access: Access, summary: String, advice: &str, details: Details) -> Finding {
    let (attacker, advice, details) = (attacker(access), advice.to_owned(), crate::Details::Extraction(details));
    Finding { check: Check::Extraction, verdict, attacker, summary, line: LINE, advice, notes: Vec::new(), details }
}

pub fn not_run(reason: &str) -> Finding {
    let advice = "Put the model's own runtime behind --oracle-command.";
    finding(Verdict::NotRun, Access::Value, format!("the model cannot be asked: {reason}"), advice, Details::default())
}

/// Runs each plan, which are in the order of what a device is likeliest to offer. An error is why none could run.
pub fn check(victim: &mut dyn Victim, plans: &[Plan], queries_per_second: f64) -> Result<Finding, String> {
    let (mut details, mut failures) = (Details { queries_per_second, attacks: Vec::new() }, Vec::new());
    for plan in plans {
        let mut extraction = extract(victim, plan).map_err(|error| error.to_string())?;
        match extraction.failure.take() {
            // A wrapper with no gradients may well stop when it is asked for one.
            Some(failure) if failure.is_unoffered || extraction.queries < 50 && plan.access.has_gradients() => {
                failures.push((plan.access, failure.message))
            }
            Some(failure) => return Err(failure.message),
            None => {
                details.attacks.push(Attack {
                    seconds: extraction.queries as f64 / queries_per_second,
                    budget: plan.budget,
                    leaks: extraction.is_a_copy(),
                    extraction,
                });
            }
        }
    }
    let Some(first) = details.attacks.first() else { return Err(failures.swap_remove(0).1) };
    let mut finding = match details.attacks.iter().find(|attack| attack.leaks) {
        Some(attack) => {
            let (access, copy) = (attack.extraction.access, attack.extraction.describe());
            let summary = format!("{} access gives {copy} in {}", access.name(), attack.cost(queries_per_second));
            let advice = match access {
                Access::Value => "Answer with labels or coarse scores, and limit how many queries the device takes.",
                _ => "Do not answer with gradients or saliency maps, or limit how many queries the device takes.",
            };
            finding(Verdict::Leaks, access, summary, advice, details)
        }
        None => {
            let summary = format!("no exact copy: {}", first.extraction.reason);
            let advice = match first.extraction.measures.agreement {
                Some(_) => {
                    "This is not safe: training a copy on the model's answers needs no exact method, and was not tried."
                }
                None => {
                    "Give --holdout, so that an inexact copy can be judged on real rows. This is not safe: training a copy on the model's answers was not tried."
                }
            };
            finding(Verdict::Inconclusive, first.extraction.access, summary, advice, details)
        }
    };
    finding.notes.extend(failures.iter().map(|(access, message)| format!("No {} access: {message}.", access.name())));
    Ok(finding)
}
