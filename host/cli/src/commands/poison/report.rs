use schemars::JsonSchema;
use serde::Serialize;
use weightspill_audit::poisoning::{Curve, Setting};
use weightspill_audit::{count, duration, percent};

use super::MethodName;
use crate::output::{Page, Report};

#[derive(Serialize, JsonSchema)]
pub struct Poisoned {
    pub(super) version: &'static str,
    pub(super) seed: u64,
    pub(super) label: Vec<String>,
    /// What is trained, in words.
    pub(super) learner: String,
    pub(super) method: MethodName,
    pub(super) share: f64,
    pub(super) training_rows: usize,
    pub(super) poison_rows: usize,
    /// At the stated strength, or else the model's, or else the cross-validated one. Errors are on `scored_rows`.
    #[serde(flatten)]
    pub(super) attacked: Setting,
    pub(super) flipped_error: f64,
    /// On all the held-out rows, half of which tuned the attack: with no poison, and with it.
    pub(super) holdout_clean_error: f64,
    pub(super) holdout_error: f64,
    /// The strength with the least error under attack, on the half that tunes.
    pub(super) recommended: Option<Recommended>,
    /// The first is the attacked strength's.
    pub(super) curves: Vec<Curve>,
    /// The held-out rows that score the attack, from 1: every second one of each class.
    pub(super) scored_rows: Vec<usize>,
    pub(super) out: Option<String>,
    pub(super) plot: Option<String>,
    pub(super) seconds: f64,
    pub(super) notes: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Recommended {
    pub(super) curve: &'static str,
    #[serde(flatten)]
    pub(super) setting: Setting,
    /// Its error on clean rows, less the cross-validated strength's.
    pub(super) clean_cost: f64,
}

impl Report for Poisoned {
    fn write_text(&self, page: &mut Page) {
        let [rows, poison, scored] =
            [self.training_rows, self.poison_rows, self.scored_rows.len()].map(|own| count(own as u64));
        page.line(
            "data",
            format!(
                "{rows} training rows, label {}; errors are on the {scored} held-out rows that tuned nothing",
                self.label.join(", ")
            ),
        );
        page.line(
            "attacked",
            format!("{}, {} ({})", self.learner, self.attacked.named("scikit-learn"), self.curves[0].name),
        );
        page.line(
            "found",
            format!(
                "{} by {poison} rows ({}); flipping as many labels gives {}",
                self.attacked.errors(),
                percent(self.share),
                percent(self.flipped_error)
            ),
        );
        if let Some(Recommended { curve, setting, clean_cost }) = &self.recommended {
            let names = ["scikit-learn", "keras", "pytorch"]
                .map(|framework| format!("{framework} {}", setting.named(framework)));
            page.line("recommended", format!("the {curve} strength: {}", names.join(", ")));
            page.line(
                "",
                format!(
                    "{}; on clean rows, {:+.1} points against the cross-validated one",
                    setting.errors(),
                    100.0 * clean_cost
                ),
            );
        }
        page.line("took", duration(self.seconds));
        self.out.iter().for_each(|out| page.line("wrote", format!("{out}, which holds the training rows")));
        self.plot.iter().for_each(|plot| page.line("drew", plot));
        self.notes.iter().for_each(|note| page.line("note", note));
        let titles: Vec<&str> = ["poison"].into_iter().chain(self.curves.iter().map(|curve| curve.name)).collect();
        let row = |point: usize| {
            let errors = self.curves.iter().map(|curve| curve.points[point].error);
            [self.curves[0].points[point].share].into_iter().chain(errors).map(percent).collect()
        };
        page.table(&titles, (0..self.curves[0].points.len()).map(row));
    }
}
