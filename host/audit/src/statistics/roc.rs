//! The ROC of some scores. Tied scores enter as one block, since no threshold splits them.

use rayon::prelude::*;

pub struct Roc {
    /// From the highest score: each row's place, and whether it is a positive.
    ranked: Vec<(f64, u32, bool)>,
    /// What each threshold accepts, from one that accepts nothing.
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Step {
    pub positives: usize,
    pub negatives: usize,
}

impl Step {
    fn rows(self) -> usize {
        self.positives + self.negatives
    }
}

impl Roc {
    /// A score that is no number counts as the lowest.
    pub fn new(rows: impl Iterator<Item = (f64, bool)>) -> Self {
        let mut ranked: Vec<_> =
            rows.zip(0..).map(|((score, is_positive), row)| (score.max(f64::MIN) + 0.0, row, is_positive)).collect();
        ranked.par_sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
        let (mut steps, mut step) = (vec![Step::default()], Step::default());
        for tied in ranked.chunk_by(|a, b| a.0 == b.0) {
            let positives = tied.iter().filter(|row| row.2).count();
            step = Step { positives: step.positives + positives, negatives: step.negatives + tied.len() - positives };
            steps.push(step);
        }
        Self { ranked, steps }
    }

    pub fn all(&self) -> Step {
        self.steps[self.steps.len() - 1]
    }

    /// The true and the false positive rate.
    pub fn rates(&self, step: Step) -> [f64; 2] {
        [step.positives as f64 / self.all().positives as f64, step.negatives as f64 / self.all().negatives as f64]
    }

    /// The chance that a positive outscores a negative, with ties counting half.
    pub fn auc(&self) -> f64 {
        let doubled =
            |[from, to]: &[Step; 2]| ((to.negatives - from.negatives) * (to.positives + from.positives)) as f64;
        self.steps.array_windows().map(doubled).sum::<f64>() / (2 * self.all().positives * self.all().negatives) as f64
    }

    /// Each row's place, and the share of the other side that it is ranked rightly against: DeLong's components.
    pub fn placements(&self) -> impl Iterator<Item = (usize, f64)> {
        self.steps.array_windows().flat_map(|&[from, to]| {
            let ([above, before], [with, after]) = (self.rates(from), self.rates(to));
            let shares = [above.midpoint(with), 1.0 - before.midpoint(after)];
            self.ranked[from.rows()..to.rows()].iter().map(move |row| (row.1 as usize, shares[usize::from(row.2)]))
        })
    }

    /// The most by which the true positive rate exceeds the false one.
    pub fn advantage(&self) -> f64 {
        self.steps.iter().map(|&step| self.rates(step)).fold(0.0, |most, [hits, misses]| (hits - misses).max(most))
    }

    /// The last step that accepts at most this many negatives, and the one after it.
    pub fn around(&self, negatives: usize) -> [Step; 2] {
        let next = self.steps.partition_point(|step| step.negatives <= negatives);
        [self.steps[next - 1], self.steps[next.min(self.steps.len() - 1)]]
    }

    /// The least score that a step accepts.
    pub fn threshold(&self, step: Step) -> Option<f64> {
        step.rows().checked_sub(1).map(|last| self.ranked[last].0)
    }

    /// The rows that a step accepts, from the highest score.
    pub fn accepted(&self, step: Step) -> impl Iterator<Item = usize> {
        self.ranked[..step.rows()].iter().map(|row| row.1 as usize)
    }
}
