//! What one model's answer says of one record.

use rayon::prelude::*;
use weightspill_core::algebra::first_largest;
use weightspill_model::Body;

use super::Records;

/// The floor of each logarithm's argument.
const TINY: f64 = 1e-30;

/// With `p` the probabilities and `y` the true class. More of each suggests a member.
#[derive(Clone, Copy, Debug, Default)]
pub struct Signal {
    /// `ln p_y`; for a regression, less the mean squared error.
    pub likelihood: f64,
    /// `ln p_y - ln Σ_{k≠y} p_k`; for a regression, less the error's logarithm.
    pub margin: f64,
    /// `Σ p_k ln p_k`
    pub entropy: f64,
    /// `(1 - p_y) ln p_y + Σ_{k≠y} p_k ln(1 - p_k)`
    pub modified_entropy: f64,
    pub is_correct: bool,
}

/// What a model's answers are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reading {
    Scores,
    /// Multiples of this step; zero for floats.
    Probabilities(f64),
}

/// A kernel machine's scores for pairs of classes, as each class's narrowest win. Any other body's stay as they are.
pub fn by_class(body: &Body, scores: Vec<f64>) -> Vec<f64> {
    let Body::Kernel(machine) = body else { return scores };
    let sides = machine.sides();
    let [_, .., (_, Some(last))] = sides[..] else { return scores };
    let of_row = |scores: &[f64]| {
        let mut wins = vec![f64::INFINITY; last + 1];
        for (&score, &(first, second)) in scores.iter().zip(&sides) {
            wins[first] = wins[first].min(score);
            second.into_iter().for_each(|second| wins[second] = wins[second].min(-score));
        }
        wins
    };
    scores.chunks_exact(sides.len()).flat_map(of_row).collect()
}

impl Reading {
    /// Answers that all lie from 0 to 1 are probabilities.
    pub fn of(answers: &[f64], records: &Records) -> Self {
        if records.class_count().is_none() || !answers.iter().all(|answer| (0.0..=1.0 + 1e-6).contains(answer)) {
            return Self::Scores;
        }
        let least = answers.iter().copied().filter(|&answer| answer > 0.0).fold(1.0, f64::min);
        let is_grid =
            least > 1e-6 && answers.iter().all(|answer| (answer / least - (answer / least).round()).abs() < 1e-2);
        Self::Probabilities(if is_grid { least } else { 0.0 })
    }

    /// Replaces a row of answers with probabilities, and writes their logarithms.
    fn unpack(self, row: &mut Vec<f64>, logarithms: &mut Vec<f64>) {
        if let [only] = row[..] {
            row.insert(0, if self == Self::Scores { 0.0 } else { (1.0 - only).max(0.0) });
        }
        logarithms.clear();
        if let Self::Probabilities(step) = self {
            return logarithms.extend(row.iter().map(|own| own.max(step / 4.0).max(TINY).ln()));
        }
        let top = first_largest(row);
        logarithms.extend(row.iter().map(|score| (score - row[top]).max(-700.0)));
        row.iter_mut().zip(&*logarithms).for_each(|(own, below)| *own = below.exp());
        // Without the largest, so that a loss near zero keeps its digits.
        let rest: f64 = row[..top].iter().chain(&row[top + 1..]).sum();
        let total = rest.ln_1p();
        row.iter_mut()
            .zip(logarithms)
            .for_each(|(own, logarithm)| (*own, *logarithm) = (*own / (1.0 + rest), *logarithm - total));
    }

    fn signal(self, row: &mut Vec<f64>, logarithms: &mut Vec<f64>, class: usize) -> Signal {
        self.unpack(row, logarithms);
        let floor = if let Self::Probabilities(step) = self { (step / 4.0).max(TINY) } else { f64::MIN_POSITIVE };
        let others = || (0..row.len()).filter(|&own| own != class).map(|own| row[own]);
        let (likelihood, rest) = (logarithms[class], others().sum::<f64>());
        let short = if self == Self::Scores { rest } else { 1.0 - row[class] };
        Signal {
            likelihood,
            margin: likelihood - rest.max(floor).ln(),
            entropy: row.iter().zip(&*logarithms).map(|(own, logarithm)| own * logarithm).sum(),
            modified_entropy: short * likelihood + others().map(|own| own * (-own).ln_1p().max(TINY.ln())).sum::<f64>(),
            is_correct: first_largest(row) == class,
        }
    }

    /// Of each record's answers.
    pub fn signals(self, answers: &[f64], records: &Records) -> Vec<Signal> {
        self.signals_of(answers, records, false)
    }

    /// Of a shadow's scores, once they are answered as this reading's are.
    pub fn signals_of_scores(self, scores: &[f32], records: &Records) -> Vec<Signal> {
        self.signals_of(scores, records, true)
    }

    fn signals_of<T: Copy + Into<f64> + Sync>(self, answers: &[T], records: &Records, are_scores: bool) -> Vec<Signal> {
        let signal = |(row, logarithms): &mut (Vec<f64>, Vec<f64>), (record, answers): (usize, &[T])| {
            row.clear();
            row.extend(answers.iter().map(|&answer| answer.into()));
            if records.class_count().is_none() {
                let errors =
                    records.sets[0].targets(records.row(record)).iter().zip(&*row).map(|(y, f)| (y - f).powi(2));
                let error = errors.sum::<f64>() / row.len() as f64;
                return Signal { likelihood: -error, margin: -error.max(TINY).ln(), ..Signal::default() };
            }
            if let (Self::Probabilities(step), true) = (self, are_scores) {
                Self::Scores.unpack(row, logarithms);
                row.iter_mut().for_each(|own| {
                    *own = if step > 0.0 { (*own / step).round() * step } else { f64::from(*own as f32) }
                });
            }
            self.signal(row, logarithms, records.classes[record])
        };
        let rows = answers.par_chunks_exact(answers.len() / records.count()).enumerate().with_min_len(1024);
        rows.map_init(Default::default, signal).collect()
    }
}
