//! Trying the copy at fresh points.

use core::ops::Range;

use super::Reading;
use super::attack::{Attack, Sample, reach};
use super::differences::MOST_BATCHED;
use super::ending::{Ending, Step};
use super::noise::{MARGIN, Noise, stands_out};
use super::probe::ask;
use crate::algebra::{Algebra, add_scaled, blend, dot, norm};
use crate::{Random, Real};

/// What one fresh point showed.
enum Trial {
    Agrees,
    /// This output does not.
    Differs(usize),
    Saturated,
}

impl<T: Real, A: Algebra<T>> Attack<'_, '_, T, A> {
    /// Asks until `patience` points in a row agree. If one does not, it is left in `point` with its output as target.
    pub(super) fn find_mismatch(&mut self, outputs: Range<usize>, patience: usize) -> Step<bool> {
        let (inputs, width) = (self.inputs(), self.probe.interface.outputs);
        let room = (self.table.lend().1.len() / (inputs + width)).min(MOST_BATCHED);
        let (mut agreed, mut asked) = (0, 0);
        self.check_error = T::zero();
        while agreed < patience {
            // The rest of a batch is wasted after a mismatch, so batches grow as one gets less likely.
            let count = if self.probe.has_values() { (agreed / 8).clamp(1, room).min(patience - agreed) } else { 1 };
            for row in 0..count {
                self.explore();
                self.table.lend().1[row * inputs..][..inputs].copy_from_slice(self.point);
            }
            if self.probe.has_values() {
                let (points, answers) = self.table.lend().1[..count * (inputs + width)].split_at_mut(count * inputs);
                ask(self.probe.oracle, points, answers, None)?;
            }
            for row in 0..count {
                let spare = self.table.lend().1;
                self.point.copy_from_slice(&spare[row * inputs..][..inputs]);
                let trial = if self.probe.has_values() {
                    self.probe.scores.copy_from_slice(&spare[count * inputs + row * width..][..width]);
                    self.try_values(outputs.clone())
                } else {
                    self.try_gradient(outputs.start + asked % outputs.len())?
                };
                let distance = self.reach(self.point) - self.region.scale();
                match trial {
                    Trial::Saturated if distance > T::of(2.0) * self.horizon => {}
                    Trial::Saturated => self.horizon = distance.min(self.horizon) / T::of(1.6),
                    Trial::Agrees => {
                        self.horizon = self.horizon.max(T::of(1.15) * distance).min(T::of(1e4) * self.region.scale());
                        agreed += 1;
                    }
                    Trial::Differs(output) => {
                        self.target = output;
                        return Ok(true);
                    }
                }
            }
            asked += count;
            if asked > 64 + 8 * patience {
                return Err(Ending::Saturated);
            }
        }
        Ok(false)
    }

    fn try_values(&mut self, outputs: Range<usize>) -> Trial {
        let side = self.probe.scores[self.target] - T::of(0.5);
        let Some(local) = self.probe.read_own(self.point) else { return self.try_side(side) };
        let Sample { noise, .. } = self.subtract(local, outputs.clone(), false);
        let noise = noise.and(self.linear_noise());
        let noise = if self.has_gradients() { noise } else { noise.times(self.slack) };
        // Fitted weights have errors of their own.
        let noise = if outputs.len() > 1 { T::of(4.0) * noise.value } else { noise.value };
        let size = |output: usize| self.probe.scores[output].abs();
        let worst = outputs.reduce(|worst, next| if size(next) > size(worst) { next } else { worst }).unwrap_or(0);
        if stands_out(size(worst), noise) {
            return Trial::Differs(if stands_out(size(self.target), noise) { self.target } else { worst });
        }
        // Rounding alone is about the precision times the scores' range.
        let scores_per_output =
            if self.probe.reading.saturates() { self.probe.steepness * self.region.scale() } else { T::zero() };
        let rounding = local.value / self.probe.calibration.max(T::one());
        self.note_error(size(worst) * scores_per_output.max(T::one()), rounding);
        Trial::Agrees
    }

    /// A saturated sigmoid still shows which side of its boundary a point is on.
    fn try_side(&mut self, side: T) -> Trial {
        if !matches!(self.probe.reading, Reading::Sigmoid | Reading::Pair) || side.abs() < T::of(0.499) {
            return Trial::Saturated;
        }
        self.probe.scores.fill(T::zero());
        self.table.copy().subtract((self.point, T::zero()), self.only_target(), self.probe.scores, None);
        if self.probe.scores[self.target] * side > T::zero() { Trial::Differs(self.target) } else { Trial::Saturated }
    }

    fn try_gradient(&mut self, output: usize) -> Step<Trial> {
        let target = core::mem::replace(&mut self.target, output);
        let sample = self.gradient(T::zero());
        self.target = target;
        let Some(Sample { local, noise, .. }) = sample? else { return Ok(Trial::Saturated) };
        let noise = noise.and(self.linear_noise());
        if stands_out(norm(self.slope), noise.gradient * T::of(if output == target { 1.0 } else { 4.0 })) {
            return Ok(Trial::Differs(output));
        }
        self.note_error(norm(self.slope), local.gradient / self.slack);
        Ok(Trial::Agrees)
    }

    /// The linear part's error, and no less than is worth chasing.
    fn linear_noise(&self) -> Noise<T> {
        let tilt = self.table.linear_tilt.max(self.attainable() / T::of(MARGIN));
        Noise { value: tilt * self.reach(self.point), gradient: tilt }
    }

    fn note_error(&mut self, error: T, rounding: T) {
        if error > T::zero() {
            self.check_error = self.check_error.max(self.probe.interface.precision * error / rounding);
        }
    }

    /// Puts `point` where a missing unit is likely to be on, and the victim readable.
    pub(super) fn explore(&mut self) {
        if self.turn.is_multiple_of(2) {
            self.pair = self.random.fork();
        }
        self.region.extreme(Random::clone(&self.pair), self.turn, self.table.copy(), self.point);
        self.turn += 1;
        if self.probe.reading.saturates() && self.turn.is_multiple_of(7) {
            // The base may be far from the usual inputs.
            self.region.typical(&mut self.random, T::one(), self.point);
        } else if self.probe.reading.saturates() {
            if self.region.is_free() {
                add_scaled(self.point, T::one(), self.base);
            }
            let distance = reach(&self.region, self.base, self.point) - self.region.scale();
            blend(self.point, (T::one() - self.horizon / distance).max(T::zero()), self.base);
            (0..3).for_each(|_| self.steer());
        }
    }

    /// A sigmoid can be read only near its decision boundary, so this moves `point` towards the copy's. Uses `slope`.
    pub(super) fn steer(&mut self) {
        if matches!(self.probe.reading, Reading::Sigmoid | Reading::Pair) {
            self.slope.fill(T::zero());
            self.probe.scores.fill(T::zero());
            self.table.copy().subtract(
                (self.point, T::zero()),
                self.only_target(),
                self.probe.scores,
                Some(self.slope),
            );
            let score = self.probe.scores[self.target];
            let step = (score - score.max(T::of(-2.5)).min(T::of(2.5))) / dot(self.slope, self.slope);
            // Where the copy is nearly level, a Newton step would leave for infinity.
            if step.abs() * norm(self.slope) < T::of(4.0) * self.reach(self.point) * T::of_count(self.inputs()).sqrt() {
                add_scaled(self.point, -step, self.slope);
                self.region.clamp(self.point);
            }
        }
    }
}
