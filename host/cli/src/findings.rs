//! A finding as labelled lines.

use weightspill_audit::extraction::{self, Extraction};
use weightspill_audit::{Details, Finding, Verdict, count, figure_with_interval, hyperparameters, reconstruction};

use crate::output::Page;

type Lines = Vec<(&'static str, String)>;

pub fn write_finding(finding: &Finding, page: &mut Page) {
    page.heading(&format!("{}: {}", <&str>::from(finding.check), <&str>::from(finding.verdict).to_uppercase()));
    evidence(finding)
        .into_iter()
        .chain([("next", finding.advice.clone())])
        .for_each(|(label, text)| page.line(&format!("  {label}"), text));
}

pub fn evidence(finding: &Finding) -> Lines {
    let mut lines = vec![(
        if matches!(finding.verdict, Verdict::Leaks | Verdict::Resisted) { "found" } else { "why" },
        finding.summary.clone(),
    )];
    lines.extend(match &finding.details {
        Details::Hyperparameters(details) => of_hyperparameters(details, &finding.summary),
        Details::Extraction(details) => of_extraction(details),
        Details::Reconstruction(details) if finding.verdict != Verdict::NotRun => of_reconstruction(details),
        Details::Disclosure(_) | Details::Reconstruction(_) => Vec::new(),
    });
    if finding.verdict != Verdict::NotRun {
        lines.extend([("attacker", finding.attacker.to_owned()), ("line", finding.line.clone())]);
    }
    lines.extend(finding.notes.iter().map(|note| ("note", note.clone())));
    lines
}

fn of_hyperparameters(details: &hyperparameters::Details, summary: &str) -> Lines {
    let shown = |value: &hyperparameters::Interval| {
        figure_with_interval(value.estimate, value.low, value.high.unwrap_or(f64::INFINITY))
    };
    let mut lines = Vec::new();
    for (&convention, parameters) in &details.parameters {
        let values =
            parameters.iter().map(|(name, value)| format!("{name} {}", shown(value))).collect::<Vec<_>>().join(", ");
        lines.extend((!summary.contains(&values)).then_some((convention, values)));
    }
    for layer in &details.layers {
        let (name, value) =
            if summary.contains("pytorch") { ("weight_decay", &layer.weight_decay) } else { ("l2", &layer.l2) };
        lines.push(("layer", format!("{name} {} in {:.60}", shown(value), layer.name)));
    }
    if let Some(method) = details.method {
        let intercept = details.intercept.map_or(String::new(), |mode| format!("; intercept {mode}"));
        let weights = details.class_weights.map_or(String::new(), |scheme| format!("; class weights {scheme}"));
        lines.push(("method", format!("{method}{intercept}{weights}")));
    }
    lines
}

fn of_extraction(details: &extraction::Details) -> Lines {
    let line = |attack: &extraction::Attack| {
        let outcome = match &attack.extraction {
            extraction if extraction.exact => "exact".to_owned(),
            extraction if extraction.is_blank() => format!("nothing, as {}", extraction.reason),
            extraction if extraction.distilled.is_some() => extraction.describe(),
            extraction => format!("{}, as {}", extraction.describe(), extraction.reason),
        };
        (
            "access",
            format!("{}: {outcome}; {}", attack.extraction.access.name(), attack.cost(details.queries_per_second)),
        )
    };
    details.attacks.iter().map(line).collect()
}

fn of_reconstruction(details: &reconstruction::Details) -> Lines {
    let reconstruction::ByAttack { unmixing, kkt, inversion, first_layer } = details.by_attack;
    let rows: Vec<String> =
        details.recovery.pairs.iter().take(12).map(|pair| format!("{} ({:.2})", pair.row, pair.ssim)).collect();
    let mut lines = vec![
        ("attacks", format!("unmixing alone brings back {unmixing}, and the KKT attack {kkt}")),
        ("baselines", format!("model inversion brings back {inversion}, and the first layer's weights {first_layer}")),
    ];
    lines.extend((!rows.is_empty()).then(|| ("best rows", rows.join(", "))));
    lines
}

pub fn write_measures(label: &str, extraction: &Extraction, page: &mut Page) {
    let measures = &extraction.measures;
    if let Some(error) = measures.max_relative_error {
        let real = measures
            .agreement
            .map_or(String::new(), |agreement| format!(" and {} real rows", count(agreement.rows as u64)));
        let inputs = real
            .strip_prefix(" and ")
            .filter(|_| extraction.distilled.is_some())
            .map_or(format!("fresh inputs{real}"), str::to_owned);
        page.line(label, format!("at most {error:.1e} of the outputs' range, on {inputs}"));
    }
}
