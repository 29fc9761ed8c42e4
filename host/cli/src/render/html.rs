//! One page that needs no network and no script.

use std::path::PathBuf;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use maud::{DOCTYPE, Html, html};
use weightspill_audit::{Finding, Verdict};
use weightspill_formats::{encode_png, hash_file};

use super::{Audit, Audits, answer, question};
use crate::findings::{evidence, table};
use crate::plot;
use crate::subject::Origin;

/// Even text that got through as markup could then neither run nor fetch.
const NOTHING_FROM_OUTSIDE: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";

fn facts<L: AsRef<str>>(lines: impl IntoIterator<Item = (L, String)>) -> Html {
    html! { dl { @for (label, text) in lines { dt { (label.as_ref()) } dd { (text) } } } }
}

fn badge(verdict: Verdict) -> Html {
    html! { strong class={ "verdict " (<&str>::from(verdict)) } { (answer(verdict)) } }
}

fn verdicts(number: usize, audit: &Audit) -> Html {
    html! {
        h3 { (audit.title()) }
        (facts(audit.gate_lines()))
        @for finding in &audit.findings {
            div class={ "card " (<&str>::from(finding.verdict)) } {
                p { a href={ "#" (<&str>::from(finding.check)) "-" (number) } { (question(finding.check)) } " " (badge(finding.verdict)) }
                p.sentence { (finding.summary) }
                p { b { "What to do. " } (finding.advice) }
            }
        }
    }
}

fn section(number: usize, finding: &Finding) -> Html {
    let check: &str = finding.check.into();
    html! {
        section id={ (check) "-" (number) } {
            h3 { span.sentence { (check) } " " (badge(finding.verdict)) }
            (facts(evidence(finding)))
            @if let [titles, rows @ ..] = &table(finding)[..] {
                div.wide { table {
                    tr { @for title in titles { th { (title) } } }
                    @for row in rows { tr { @for cell in row { td { (cell) } } } }
                } }
            }
            div.plots { @for chart in &finding.charts { figure role="img" aria-label=(chart.title) { (Html::from_already_escaped(plot::svg(chart))) } } }
            @if let Some(picture) = &finding.samples {
                figure {
                    img alt="Rebuilt images, each above its training image" src={ "data:image/png;base64," (BASE64_STANDARD.encode(encode_png(picture))) };
                    figcaption { "Rebuilt images, each above its training image. This page holds training data." }
                }
            }
        }
    }
}

/// As it was typed, but for the owner's own values, which a reviewer need not have.
fn command() -> String {
    let words: Vec<String> = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    let shown = |(place, word): (usize, &String)| {
        let is_secret = word.starts_with("--true-value=") || (place > 0 && words[place - 1] == "--true-value");
        let word =
            word.rsplit_once('=').filter(|_| is_secret).map_or(word.clone(), |(name, _)| format!("{name}=SECRET"));
        shlex::try_quote(&word).map(Into::into).unwrap_or_default()
    };
    ["weightspill".to_owned()].into_iter().chain(words.iter().enumerate().map(shown)).collect::<Vec<_>>().join(" ")
}

/// `files` are the inputs besides the models.
pub fn html<'a>(audits: &Audits, files: impl Iterator<Item = &'a PathBuf>) -> Result<String> {
    let sources = audits
        .audits
        .iter()
        .filter_map(|audit| if let Origin::File(source) = &audit.model { Some(source) } else { None });
    let mut hashes: Vec<(String, String)> = Vec::new();
    for source in sources {
        hashes.push((source.path.clone(), hash_file(&source.file)?));
        hashes.extend(source.container.map(|_| (source.place.clone(), source.sha256.clone())));
    }
    for path in files {
        hashes.push((path.display().to_string(), hash_file(path)?));
    }
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(NOTHING_FROM_OUTSIDE);
                link rel="icon" href="data:,";
                title { "weightspill audit" @if let [only] = &audits.audits[..] { ": " (only.model.name()) } }
                style { (Html::from_already_escaped_const(include_str!("report.css"))) }
            }
            body {
                h1 { "What " @if audits.audits.len() == 1 { "this model gives" } @else { "these models give" } " away" }
                @if let Some(outcome) = audits.outcome().filter(|_| audits.audits.len() + audits.errors.len() > 1) { p { b { (outcome) } } }
                @for unread in &audits.errors { p.card.leaks { b { "Not audited. " } (unread.error) } }
                h2 { "Verdicts" }
                @for (number, audit) in audits.audits.iter().enumerate() { (verdicts(number, audit)) }
                @for note in &audits.notes { p { (note) } }
                @for (number, audit) in audits.audits.iter().enumerate() {
                    h2 { "Evidence" @if audits.audits.len() > 1 { " for " (audit.title()) } }
                    (facts(audit.description.clone().map(|description| ("model", description)).into_iter().chain(audit.inputs())))
                    @for finding in &audit.findings { (section(number, finding)) }
                }
                section {
                    h2 { "To repeat this" }
                    p { "weightspill " (audits.version) ", seed " (audits.seed) "." }
                    pre { (command()) }
                    @for (name, hash) in &hashes { p { (name) br; code { "SHA-256 " (hash) } } }
                }
            }
        }
    };
    Ok(page.into_string())
}
