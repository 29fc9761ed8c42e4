//! The `extraction` check: can the model be copied by asking it?

mod attack;
mod chain;
mod frame;
mod measure;
mod normalised;
mod stolen;

use schemars::JsonSchema;
use serde::Serialize;
use weightspill_core::extract::Access;

pub use attack::{Extraction, Failure, Plan, Victim, extract, judge_remote};
pub use chain::chain;
pub use measure::{Agreement, Measures};
pub use stolen::Stolen;

use crate::chart::{Axis, Chart, Stroke};
use crate::figures::{count, duration};
use crate::{Check, Finding, Verdict};

/// The share of real rows on which a copy must agree, unless a policy says.
pub const USUAL_AGREEMENT: f64 = 0.9;

#[derive(Clone, Copy)]
pub struct Options {
    pub queries_per_second: f64,
    pub least_agreement: f64,
    /// Whether to attack again with fewer queries, for a plot.
    pub draws: bool,
}

#[derive(Debug, Default, Serialize, JsonSchema)]
#[schemars(rename = "ExtractionDetails")]
pub struct Details {
    pub queries_per_second: f64,
    /// One for each kind of access that the victim offers.
    pub attacks: Vec<Attack>,
}

#[derive(Debug, Serialize, JsonSchema)]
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
    pub fn is_a_copy(&self, least: f64) -> bool {
        let gain = (self.share - self.majority) * self.rows as f64;
        let disputed = (2.0 - self.share - self.majority) * self.rows as f64;
        self.share >= least && gain > 2.0 * disputed.sqrt()
    }
}

impl Extraction {
    pub fn is_a_copy(&self, least: f64) -> bool {
        self.exact || self.measures.agreement.is_some_and(|agreement| agreement.is_a_copy(least))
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

fn finding(
    verdict: Verdict,
    access: Access,
    summary: String,
    advice: &str,
    details: Details,
    least_agreement: f64,
) -> Finding {
    let line = format!(
        "leaks if, within the query budget, a copy is exact, or agrees on {}% of real held-out rows and on clearly more than one constant answer does",
        (100.0 * least_agreement) as f32
    );
    let (attacker, advice, details) = (attacker(access), advice.to_owned(), crate::Details::Extraction(details));
    Finding {
        check: Check::Extraction,
        verdict,
        attacker,
        summary,
        line,
        advice,
        notes: Vec::new(),
        details,
        charts: Vec::new(),
    }
}

pub fn not_run(reason: &str) -> Finding {
    let advice = "Put the model's own runtime behind --oracle-command.";
    finding(
        Verdict::NotRun,
        Access::Value,
        format!("the model cannot be asked: {reason}"),
        advice,
        Details::default(),
        USUAL_AGREEMENT,
    )
}

/// Runs each plan, which are in the order of what a device is likeliest to offer. An error is why none could run.
pub fn check(victim: &mut dyn Victim, plans: &[Plan], options: Options) -> Result<Finding, String> {
    let queries_per_second = options.queries_per_second;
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
                    leaks: extraction.is_a_copy(options.least_agreement),
                    extraction,
                });
            }
        }
    }
    let Some(first) = details.attacks.first() else { return Err(failures.swap_remove(0).1) };
    let chart = options.draws.then(|| against_queries(victim, plans, &details.attacks));
    let mut finding = match details.attacks.iter().find(|attack| attack.leaks) {
        Some(attack) => {
            let (access, copy) = (attack.extraction.access, attack.extraction.describe());
            let summary = format!("{} access gives {copy} in {}", access.name(), attack.cost(queries_per_second));
            let advice = match access {
                Access::Value => "Answer with labels or coarse scores, and limit how many queries the device takes.",
                _ => "Do not answer with gradients or saliency maps, or limit how many queries the device takes.",
            };
            finding(Verdict::Leaks, access, summary, advice, details, options.least_agreement)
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
            finding(Verdict::Inconclusive, first.extraction.access, summary, advice, details, options.least_agreement)
        }
    };
    finding.notes.extend(failures.iter().map(|(access, message)| format!("No {} access: {message}.", access.name())));
    finding.charts.extend(chart.filter(|chart| !chart.series.is_empty()));
    Ok(finding)
}

fn against_queries(victim: &mut dyn Victim, plans: &[Plan], attacks: &[Attack]) -> Chart {
    let mut chart = Chart::new(
        "The copy's error as queries grow",
        Axis::log("queries"),
        Axis::log("error, over the outputs' range"),
    );
    let point = |own: &Extraction| Some([own.queries.max(1) as f64, own.measures.max_relative_error?.max(1e-16)]);
    for (group, Attack { extraction: last, .. }) in attacks.iter().enumerate() {
        let Some(plan) = plans.iter().find(|plan| plan.access == last.access) else { continue };
        let budgets = [0.05, 0.15, 0.3, 0.5, 0.75].map(|share| (share * last.queries as f64) as u64);
        let earlier = budgets.into_iter().filter_map(|budget| {
            point(&extract(victim, &Plan { budget, verify: plan.verify.min(200), ..*plan }).ok()?)
        });
        chart.add(last.access.name(), group, Stroke::Solid, earlier.chain(point(last)));
    }
    chart
}
