//! SARIF 2.1.0, for code-scanning services. A check that resisted gives no result.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use weightspill_audit::{Check, Finding, Verdict};

use super::{Audit, Audits, question};
use crate::subject::Origin;

const NOT_IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

fn locations(path: &str) -> Value {
    let uri = utf8_percent_encode(path.trim_start_matches("./"), NOT_IN_A_PATH).to_string();
    json!([{"physicalLocation": {"artifactLocation": {"uri": if uri.starts_with('/') { format!("file://{uri}") } else { uri }}}}])
}

/// Square brackets would start a link.
fn message(text: &str) -> Value {
    json!({"text": text.replace('[', "\\[").replace(']', "\\]")})
}

fn result(audit: &Audit, finding: &Finding) -> Value {
    let (check, verdict): (&str, &str) = (finding.check.into(), finding.verdict.into());
    let level = match finding.verdict {
        _ if audit.gate.denied.contains(&finding.check) => "error",
        Verdict::Leaks => "warning",
        _ => "note",
    };
    let exceptions = audit.gate.excepted.iter().filter(|own| own.check == finding.check);
    json!({
        "ruleId": check,
        "level": level,
        "message": message(&format!("{verdict}: {}. {}", finding.summary, finding.advice)),
        "locations": if let Origin::File(source) = &audit.model { locations(&source.path) } else { json!([{"logicalLocations": [{"name": audit.model.name()}]}]) },
        "suppressions": exceptions.map(|own| json!({"kind": "external", "justification": own.reason})).collect::<Value>(),
        "properties": {"verdict": verdict},
    })
}

pub fn sarif(audits: &Audits) -> String {
    let rules =
        Check::ALL.map(|check| json!({"id": <&str>::from(check), "shortDescription": {"text": question(check)}}));
    let findings = audits.audits.iter().flat_map(|audit| audit.findings.iter().map(move |finding| (audit, finding)));
    let results = findings
        .filter(|(_, finding)| finding.verdict != Verdict::Resisted)
        .map(|(audit, finding)| result(audit, finding));
    let errors = audits.errors.iter().map(
        |unread| json!({"level": "error", "message": message(&unread.error), "locations": locations(&unread.path)}),
    );
    let run = json!({
        "tool": {"driver": {"name": "weightspill", "version": audits.version, "rules": rules}},
        "invocations": [{"executionSuccessful": audits.errors.is_empty(), "toolExecutionNotifications": errors.collect::<Value>()}],
        "results": results.collect::<Value>(),
    });
    format!(
        "{:#}\n",
        json!({"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]})
    )
}
