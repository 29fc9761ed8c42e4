//! A finding as text.

use weightspill_audit::extraction::{self, Extraction};
use weightspill_audit::{Details, Finding, Verdict, count, figure_with_interval, hyperparameters};

use crate::output::Page;

pub fn write_finding(finding: &Finding, page: &mut Page) {
    page.heading(&format!("{}: {}", <&str>::from(finding.check), <&str>::from(finding.verdict).to_uppercase()));
    page.line(
        if matches!(finding.verdict, Verdict::Leaks | Verdict::Resisted) { "  found" } else { "  why" },
        &finding.summary,
    );
    match &finding.details {
        Details::Hyperparameters(details) => write_hyperparameters(details, &finding.summary, page),
        Details::Extraction(details) => write_extraction(details, page),
        Details::Disclosure(_) => {}
    }
    if finding.verdict != Verdict::NotRun {
        page.line("  attacker", finding.attacker);
        page.line("  line", finding.line);
    }
    finding.notes.iter().for_each(|note| page.line("  note", note));
    page.line("  next", &finding.advice);
}

fn write_hyperparameters(details: &hyperparameters::Details, summary: &str, page: &mut Page) {
    let shown = |value: &hyperparameters::Interval| {
        figure_with_interval(value.estimate, value.low, value.high.unwrap_or(f64::INFINITY))
    };
    for (convention, parameters) in &details.parameters {
        let each = parameters.iter().map(|(name, value)| format!("{name} {}", shown(value)));
        let values = each.collect::<Vec<_>>().join(", ");
        if !summary.contains(&values) {
            page.line(&format!("  {convention}"), values);
        }
    }
    for layer in &details.layers {
        let (name, value) =
            if summary.contains("pytorch") { ("weight_decay", &layer.weight_decay) } else { ("l2", &layer.l2) };
        page.line("  layer", format!("{name} {} in {:.60}", shown(value), layer.name));
    }
    if let Some(method) = details.method {
        let intercept = details.intercept.map_or(String::new(), |mode| format!("; intercept {mode}"));
        let weights = details.class_weights.map_or(String::new(), |scheme| format!("; class weights {scheme}"));
        page.line("  method", format!("{method}{intercept}{weights}"));
    }
}

fn write_extraction(details: &extraction::Details, page: &mut Page) {
    for attack in &details.attacks {
        let (access, cost) = (attack.extraction.access.name(), attack.cost(details.queries_per_second));
        let outcome = match &attack.extraction {
            extraction if extraction.exact => "exact".to_owned(),
            extraction if extraction.copy.is_blank() => format!("nothing, as {}", extraction.reason),
            extraction => format!("{}, as {}", extraction.describe(), extraction.reason),
        };
        page.line("  access", format!("{access}: {outcome}; {cost}"));
    }
}

pub fn write_measures(label: &str, extraction: &Extraction, page: &mut Page) {
    let measures = &extraction.measures;
    if let Some(error) = measures.max_relative_error {
        let real = measures
            .agreement
            .map_or(String::new(), |agreement| format!(" and {} real rows", count(agreement.rows as u64)));
        page.line(label, format!("at most {error:.1e} of the outputs' range, on fresh inputs{real}"));
    }
}
