//! A finding as labelled lines.

use weightspill_audit::extraction::{self, Extraction};
use weightspill_audit::{
    Details, Finding, Verdict, count, figure_with_interval, hyperparameters, membership, percent, poisoning,
    reconstruction,
};

use crate::output::Page;

type Lines = Vec<(&'static str, String)>;

pub fn write_finding(finding: &Finding, page: &mut Page) {
    page.heading(&format!("{}: {}", <&str>::from(finding.check), <&str>::from(finding.verdict).to_uppercase()));
    evidence(finding)
        .into_iter()
        .chain([("next", finding.advice.clone())])
        .for_each(|(label, text)| page.line(&format!("  {label}"), text));
    if let [titles, rows @ ..] = &table(finding)[..] {
        page.table(&titles.iter().map(String::as_str).collect::<Vec<_>>(), rows.to_vec());
    }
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
        Details::Membership(details) => of_membership(details),
        Details::Poisoning(details) => of_poisoning(details),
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
        let (l2, decay) = (shown(&layer.l2), shown(&layer.weight_decay));
        lines.push(("layer", format!("l2 {l2}, or weight_decay {decay}, in {:.60}", layer.name)));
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

fn of_membership(details: &membership::Details) -> Lines {
    let Some(target) = details.target else { return Vec::new() };
    let groups =
        details.groups.map_or(String::new(), |[inside, outside]| format!(", in {inside} and {outside} groups"));
    let [members, others] = [details.members, details.non_members].map(|rows| count(rows as u64));
    let mut lines =
        vec![("records", format!("{members} members and {others} others{groups}")), ("target", target.to_string())];
    lines.extend(
        details.shadows.iter().map(|own| ("shadows", format!("{}; {}, {}", own.performance, own.count, own.training))),
    );
    let unmeasured = details.attacks.iter().filter(|own| own.name.ends_with("loss")).filter_map(|attack| {
        let rate = attack.figures.tpr_at_fpr.iter().find(|rate| rate.tpr.is_none())?;
        Some(format!("{} at {}% FPR: {}", attack.name, 100.0 * rate.fpr, rate.not_measurable.as_ref()?))
    });
    lines.extend(
        Some(unmeasured.collect::<Vec<_>>().join("; ")).filter(|own| !own.is_empty()).map(|own| ("unmeasured", own)),
    );
    lines.extend(details.most_exposed.iter().map(|own| {
        let rows: Vec<String> = own.rows.iter().map(usize::to_string).collect();
        ("exposed", format!("training rows {}, by the {} attack", rows.join(", "), own.attack))
    }));
    lines
}

/// A finding's figures as a table with its titles first; empty for most.
pub fn table(finding: &Finding) -> Vec<Vec<String>> {
    let Details::Membership(membership::Details { attacks, .. }) = &finding.details else { return Vec::new() };
    let shares =
        |[share, low, high]: [f64; 3]| format!("{:.1} ({:.1}-{:.1})", 100.0 * share, 100.0 * low, 100.0 * high);
    let row = |membership::Attack { name, figures, .. }: &membership::Attack| {
        let rate = |rate: &membership::Rate| Some(shares([rate.tpr?, rate.tpr_low?, rate.tpr_high?]));
        let auc = format!("{:.3} ({:.3}-{:.3})", figures.auc, figures.auc_low, figures.auc_high);
        let rates = figures.tpr_at_fpr.iter().map(|own| rate(own).unwrap_or("not measurable".to_owned()));
        [name.clone(), auc, shares([figures.advantage, figures.advantage_low, figures.advantage_high])]
            .into_iter()
            .chain(rates)
            .collect()
    };
    let titles = attacks.first().map(|first| {
        let rates = first.figures.tpr_at_fpr.iter().map(|rate| format!("TPR % at {}% FPR", 100.0 * rate.fpr));
        ["attack", "AUC", "advantage %"].map(str::to_owned).into_iter().chain(rates).collect()
    });
    titles.into_iter().chain(attacks.iter().map(row)).collect()
}

fn of_poisoning(details: &poisoning::Details) -> Lines {
    let robust = details.robust.iter().map(|own| {
        let names = own.parameters.keys().map(|framework| format!("{framework} {}", own.named(framework)));
        ("learnt", format!("{}: {}", names.collect::<Vec<_>>().join(", "), own.errors()))
    });
    robust
        .chain(
            details
                .flipped_error
                .map(|error| ("baseline", format!("flipping as many labels gives {}", percent(error)))),
        )
        .collect()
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
