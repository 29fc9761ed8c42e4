//! For a pull request's comment or a job's summary.

use super::{Audits, answer, question};
use crate::output::printable;

/// Text that no renderer takes for markup, a link or a mention.
fn plain(text: &str) -> String {
    let escaped = |letter: char| match letter {
        '<' => "&lt;".to_owned(),
        '@' => "@&#8203;".to_owned(),
        '\\' | '`' | '*' | '_' | '[' | ']' | '>' | '|' | '#' | '!' | '&' | '~' | '$' => format!("\\{letter}"),
        _ => letter.to_string(),
    };
    printable(text).chars().map(escaped).collect::<String>().replace("://", "\\://").replace("www.", "www\\.")
}

pub fn markdown(audits: &Audits) -> String {
    let mut lines = vec!["# weightspill audit".to_owned()];
    lines.extend(audits.outcome().map(|outcome| format!("\n**{outcome}**")));
    lines.extend(audits.errors.iter().map(|unread| format!("\n**Error:** {}", plain(&unread.error))));
    for audit in &audits.audits {
        lines.push(format!(
            "\n## {}\n\n| Question | Answer | Found | What to do |\n|---|---|---|---|",
            plain(&audit.title())
        ));
        lines.extend(audit.findings.iter().map(|finding| {
            format!(
                "| {} | **{}** | {} | {} |",
                question(finding.check),
                answer(finding.verdict),
                plain(&finding.summary),
                plain(&finding.advice)
            )
        }));
        lines.push(String::new());
        let facts = audit.gate_lines().into_iter().chain(audit.inputs());
        lines.extend(
            facts.map(|(label, text)| format!("- {}: {}", if label.is_empty() { "note" } else { label }, plain(&text))),
        );
    }
    lines.extend(audits.notes.iter().map(|note| format!("\nNote: {}", plain(note))));
    lines.join("\n") + &format!("\n\nweightspill {}, seed {}\n", audits.version, audits.seed)
}
