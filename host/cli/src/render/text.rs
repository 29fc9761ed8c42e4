use super::{Audit, Audits};
use crate::findings::write_finding;
use crate::output::{Page, Report};

impl Report for Audit {
    fn write_text(&self, page: &mut Page) {
        page.line(
            "model",
            self.title() + &self.description.as_ref().map_or(String::new(), |description| format!(": {description}")),
        );
        self.inputs().into_iter().for_each(|(label, text)| page.line(label, text));
        self.findings.iter().for_each(|finding| write_finding(finding, page));
        let closing: Vec<_> =
            self.gate_lines().into_iter().chain(self.notes.iter().map(|note| ("note", note.clone()))).collect();
        closing.first().into_iter().for_each(|_| page.gap());
        closing.into_iter().for_each(|(label, text)| page.line(label, text));
    }
}

impl Report for Audits {
    fn write_text(&self, page: &mut Page) {
        for audit in &self.audits {
            audit.write_text(page);
            page.gap();
        }
        self.errors.iter().for_each(|unread| page.line("ERROR", &unread.error));
        self.notes.iter().for_each(|note| page.line("note", note));
        let outcome = self.outcome().unwrap_or_default();
        page.line(
            "summary",
            format!(
                "{} model(s) audited, and {} file(s) with no model skipped. {outcome}",
                self.audits.len(),
                self.skipped.len()
            )
            .trim_end(),
        );
        if let Some(first) = self.audits.first() {
            let titles: Vec<&str> =
                ["model"].into_iter().chain(first.findings.iter().map(|finding| finding.check.into())).collect();
            let row = |audit: &Audit| {
                [audit.model.name()]
                    .into_iter()
                    .chain(audit.findings.iter().map(|finding| <&str>::from(finding.verdict).to_owned()))
                    .collect()
            };
            page.table(&titles, self.audits.iter().map(row));
        }
    }
}
