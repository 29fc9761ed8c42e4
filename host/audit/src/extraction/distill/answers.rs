//! Turning what a victim said into what a student learns: its scores where they can be read back, and else its
//! probabilities.

use weightspill_core::algebra::class_of;
use weightspill_core::extract::Reading;
use weightspill_learn::train::Loss;

/// A probability below this is rounding, in single precision.
const LEAST: f64 = 1e-30;
/// A single probability's score is known only this far out.
const MOST_SCORE: f64 = 15.0;

/// How a victim's outputs are to be understood.
#[derive(Clone, Copy)]
pub(super) struct Meaning {
    pub reading: Reading,
    pub loss: Loss,
    /// The victim's outputs, and the student's.
    pub widths: [usize; 2],
    /// Whether only each answer's class counts.
    is_label: bool,
    /// The value of a single output above which the class is the second.
    threshold: f64,
}

impl Meaning {
    /// From rows of `width` outputs. `is_published` keeps to the paper's cross-entropy.
    pub fn of(values: &[f64], width: usize, is_label: bool, classifies: bool, is_published: bool) -> Self {
        let rows = || values.chunks_exact(width);
        let within = |low: f64, high: f64| values.iter().all(|value| (low..=high).contains(value));
        let sum_to_one = |term: fn(f64) -> f64, slack: f64| {
            rows().all(|row| (row.iter().map(|&value| term(value)).sum::<f64>() - 1.0).abs() < slack)
        };
        // Noise may have been added to probabilities.
        let are_shares = !values.is_empty()
            && within(-0.25, 1.25)
            && if width == 1 { classifies } else { sum_to_one(|value| value, 0.3) };
        let are_numbered =
            is_label && width == 1 && values.iter().all(|value| value.fract() == 0.0) && within(0.0, 999.0);
        let classes =
            if are_numbered { values.iter().fold(0.0, |most: f64, &value| most.max(value)) as usize + 1 } else { 0 };
        let own = if classes > 2 { classes } else { width };
        let reading = match own {
            1 if are_shares || is_label => Reading::Sigmoid,
            _ if are_shares || is_label => Reading::Softmax,
            2.. if !values.is_empty() && sum_to_one(f64::exp, 2e-3) => Reading::LogSoftmax,
            _ => Reading::Scores,
        };
        let ends = values.iter().filter(|&&value| value == 0.0 || (width == 1 && value == 1.0)).count();
        let are_fine = within(0.0, 1.0) && 20 * ends <= values.len() && (width == 1 || sum_to_one(|value| value, 1e-5));
        let is_coarse = is_label || (are_shares && !are_fine) || (is_published && classifies);
        let loss = if is_coarse { Loss::CrossEntropy } else { Loss::Squared };
        Self {
            reading,
            loss,
            widths: [width, own],
            is_label,
            threshold: if are_shares || are_numbered { 0.5 } else { 0.0 },
        }
    }

    /// The class of one of the victim's answers.
    pub fn class(&self, row: &[f64]) -> usize {
        match row {
            [number] if self.widths[1] > 1 => (number.max(0.0) as usize).min(self.widths[1] - 1),
            _ => class_of(row, self.threshold),
        }
    }

    pub fn targets(&self, row: &[f64]) -> Vec<f64> {
        let (mut targets, width) = (row.to_vec(), self.widths[1]);
        match (self.reading, self.loss) {
            _ if self.is_label => {
                return (0..width)
                    .map(|output| f64::from(self.class(row) == output + usize::from(width == 1)))
                    .collect();
            }
            (Reading::Scores, Loss::Squared) => {}
            (Reading::Scores | Reading::LogSoftmax, Loss::CrossEntropy) => {
                if width == 1 { Reading::Sigmoid } else { Reading::Softmax }.apply(&mut targets)
            }
            (_, Loss::CrossEntropy) => {
                let total =
                    if width == 1 { 1.0 } else { row.iter().map(|value| value.max(0.0)).sum::<f64>().max(LEAST) };
                targets.iter_mut().for_each(|value| *value = (*value / total).clamp(0.0, 1.0));
            }
            (Reading::Sigmoid, _) => targets[0] = (row[0] / (1.0 - row[0])).ln().clamp(-MOST_SCORE, MOST_SCORE),
            (reading, _) => {
                targets
                    .iter_mut()
                    .filter(|_| reading != Reading::LogSoftmax)
                    .for_each(|value| *value = value.max(LEAST).ln());
                let mean = targets.iter().sum::<f64>() / width as f64;
                targets.iter_mut().for_each(|value| *value -= mean);
            }
        }
        targets
    }

    /// What turns an output's gradient into that of its score, or of its logarithm; `None` where nothing is left of it.
    pub fn gradient_factor(&self, output: f64) -> Option<f64> {
        match self.reading {
            Reading::Scores | Reading::LogSoftmax => Some(1.0),
            Reading::Sigmoid => (output > LEAST && output < 1.0 - 1e-6).then(|| (output * (1.0 - output)).recip()),
            _ => (output > LEAST && output <= 1.0).then(|| output.recip()),
        }
    }

    /// Whether the outputs hide what the scores share.
    pub fn is_softmax(&self) -> bool {
        matches!(self.reading, Reading::Softmax | Reading::LogSoftmax)
    }
}
