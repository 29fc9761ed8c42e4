//! The `extraction` check: can the model be copied by asking it?

mod attack;
mod chain;
mod conclusion;
mod distill;
mod frame;
mod measure;
mod normalised;
mod outcome;
mod stolen;

use schemars::JsonSchema;
use serde::Serialize;
use weightspill_core::extract::Access;

pub use attack::{Failure, Plan, Victim, extract, judge_remote};
pub use chain::chain;
pub use distill::{Distilled, Distilling, USUAL_QUERIES, distill};
pub use measure::{Agreement, Measures};
pub use outcome::{Copied, Extraction, Method};
pub use stolen::Stolen;

use conclusion::conclude;

use crate::chart::{Axis, Chart, Stroke};
use crate::figures::{count, duration};
use crate::{Check, Finding, Verdict};

/// The share of real rows on which a copy must agree, unless a policy says.
pub const USUAL_AGREEMENT: f64 = 0.9;

#[derive(Clone, Copy)]
pub struct Options<'a> {
    /// For where no exact attack gives a copy.
    pub distilling: &'a Distilling<'a>,
    /// The real rows that judge such a copy.
    pub holdout: &'a [f64],
    /// The attacker's queries, if the owner stated them.
    pub budget: Option<u64>,
    /// Why the rows seem not to be of the model's kind.
    pub doubt: Option<&'a str>,
    pub queries_per_second: f64,
    pub least_agreement: f64,
    /// Whether to attack again with fewer queries, for a plot.
    pub draws: bool,
}

#[derive(Debug, Default, Serialize, JsonSchema)]
#[schemars(rename = "ExtractionDetails")]
pub struct Details {
    pub queries_per_second: f64,
    /// One for each kind of access that the victim offers, and then any distillations.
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

impl Attack {
    fn new(extraction: Extraction, budget: u64, options: &Options) -> Self {
        let (seconds, leaks) =
            (extraction.queries as f64 / options.queries_per_second, extraction.is_a_copy(options.least_agreement));
        Self { extraction, budget, seconds, leaks }
    }

    pub fn cost(&self, rate: f64) -> String {
        format!("{} queries, {} at {rate} a second", count(self.extraction.queries), duration(self.seconds))
    }
}

impl Details {
    /// The closest copy that has its intercepts.
    pub fn closest(&self) -> Option<&Extraction> {
        let error = |extraction: &&Extraction| extraction.measures.max_relative_error.unwrap_or(f64::INFINITY);
        let copies = self
            .attacks
            .iter()
            .map(|attack| &attack.extraction)
            .filter(|own| own.access.has_values() && own.distilled.is_none());
        copies.min_by(|a, b| error(a).total_cmp(&error(b)))
    }
}

fn attacker(access: Access, has_rows: bool) -> &'static str {
    match access {
        Access::Value if has_rows => "can ask for the model's outputs, and has real inputs without labels",
        Access::Label => "can ask for the model's class, and has real inputs without labels",
        _ if has_rows => "can ask for the gradients of the model's outputs, and has real inputs without labels",
        Access::Value => "can ask for the model's outputs, and knows the range of its inputs",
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
    let has_rows = details.attacks.iter().any(|attack| attack.extraction.distilled.is_some());
    let (attacker, advice, details) =
        (attacker(access, has_rows), advice.to_owned(), crate::Details::Extraction(details));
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
        samples: None,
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
    let mut attempt = |details: &mut Details, plan: &Plan, mut extraction: Extraction| {
        match extraction.failure.take() {
            // A wrapper with no gradients may well stop when it is asked for one.
            Some(failure) if failure.is_unoffered || extraction.queries < 50 && plan.access.has_gradients() => {
                failures.push((plan.access, failure.message))
            }
            Some(failure) => return Err(failure.message),
            None => details.attacks.push(Attack::new(extraction, plan.budget, &options)),
        }
        Ok(())
    };
    for plan in plans.iter().filter(|plan| plan.access != Access::Label) {
        attempt(&mut details, plan, extract(victim, plan).map_err(|error| error.to_string())?)?;
    }
    let answered: Vec<Access> = details.attacks.iter().map(|attack| attack.extraction.access).collect();
    // Gradients alone add nothing to gradients with outputs.
    let is_tried = |plan: &&Plan| match plan.access {
        Access::Label => true,
        Access::GradientOnly if answered.contains(&Access::Gradient) => false,
        access => answered.contains(&access),
    };
    for plan in plans.iter().filter(is_tried).filter(|_| !options.holdout.is_empty()) {
        if !details.attacks.iter().any(|attack| attack.leaks) {
            let plan = Plan {
                budget: options.budget.unwrap_or(plan.budget.clamp(USUAL_QUERIES / 10, USUAL_QUERIES)),
                holdout: options.holdout,
                ..*plan
            };
            attempt(
                &mut details,
                &plan,
                distill(victim, &plan, options.distilling).map_err(|error| error.to_string())?,
            )?;
        }
    }
    if details.attacks.is_empty() && !failures.is_empty() {
        return Err(failures.swap_remove(0).1);
    }
    let charts = options.draws.then(|| {
        [against_queries(victim, plans, &details.attacks), agreements(victim, plans, &details.attacks, &options)]
    });
    let (verdict, access, summary, advice) = conclude(&details, &options);
    let mut finding = finding(verdict, access, summary, &advice, details, options.least_agreement);
    finding.notes.extend(failures.iter().map(|(access, message)| format!("No {} access: {message}.", access.name())));
    finding.charts.extend(charts.into_iter().flatten().filter(|chart| !chart.series.is_empty()));
    Ok(finding)
}

fn agreements(victim: &mut dyn Victim, plans: &[Plan], attacks: &[Attack], options: &Options) -> Chart {
    let up = Axis::linear("real rows on which it agrees, %").marked("leaks over this", 100.0 * options.least_agreement);
    let mut chart = Chart::new("A trained copy as queries grow", Axis::log("queries"), up);
    let point = |own: &Extraction| Some([own.queries.max(1) as f64, 100.0 * own.measures.agreement?.share]);
    let how = Distilling { work: options.distilling.work / 4.0, ..options.distilling.clone() };
    for (group, last) in
        attacks.iter().map(|attack| &attack.extraction).filter(|own| own.distilled.is_some()).enumerate()
    {
        let Some(plan) = plans.iter().find(|plan| plan.access == last.access) else { continue };
        let earlier = [100, 10].into_iter().filter_map(|part| {
            point(
                &distill(victim, &Plan { budget: last.queries / part, holdout: options.holdout, ..*plan }, &how)
                    .ok()?,
            )
        });
        chart.add(last.access.name(), group, Stroke::Solid, earlier.chain(point(last)));
    }
    chart
}

fn against_queries(victim: &mut dyn Victim, plans: &[Plan], attacks: &[Attack]) -> Chart {
    let mut chart = Chart::new(
        "The copy's error as queries grow",
        Axis::log("queries"),
        Axis::log("error, over the outputs' range"),
    );
    let point = |own: &Extraction| Some([own.queries.max(1) as f64, own.measures.max_relative_error?.max(1e-16)]);
    for (group, Attack { extraction: last, .. }) in
        attacks.iter().enumerate().filter(|(_, own)| own.extraction.method != Method::Distill)
    {
        // An attack that came nowhere near has no progress to show.
        let came_near = last.measures.max_relative_error.is_some_and(|error| error < 0.5);
        let Some(plan) = plans.iter().find(|plan| came_near && plan.access == last.access) else { continue };
        let budgets = [0.05, 0.15, 0.3, 0.5, 0.75].map(|share| (share * last.queries as f64) as u64);
        let earlier = budgets.into_iter().filter_map(|budget| {
            point(&extract(victim, &Plan { budget, verify: plan.verify.min(200), ..*plan }).ok()?)
        });
        chart.add(last.access.name(), group, Stroke::Solid, earlier.chain(point(last)));
    }
    chart
}
