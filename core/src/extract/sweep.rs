//! The attack's main loop: ask at fresh points, and search the way to any at which the copy is wrong.

use super::Access;
use super::attack::Attack;
use super::crossing::Found;
use super::ending::{Ending, Step};
use super::region::MOST_LISTED;
use crate::Real;
use crate::algebra::Algebra;

/// The most that tolerances are widened before the attack gives up.
const MOST_SLACK: f64 = 500.0;
/// Each round but the first finds units that the outputs before had no weight on.
const MOST_ROUNDS: usize = 24;

impl<T: Real, A: Algebra<T>> Attack<'_, '_, T, A> {
    pub(super) fn run(&mut self) -> Step {
        self.survey()?;
        if self.region.is_free() && !self.probe.reading.saturates() {
            match self.probe.interface.access {
                // Far out, parallel planes are one, and with few inputs many are nearly so.
                Access::GradientOnly if self.inputs() > 2 => self.search_far_line()?,
                _ => drop(self.search_line()?),
            }
        }
        for round in 0..MOST_ROUNDS {
            let swept = self.sweep(if round == 0 { 0 } else { self.table.units });
            if self.has_one_output() || !matches!(swept, Ok(()) | Err(Ending::Unsettled | Ending::Full)) {
                return swept.and_then(|()| self.widen_linear_model());
            }
            self.fit_outputs()?;
            swept?;
            if self.settle_outputs()? {
                return self.widen_linear_model();
            }
            self.explain()?;
        }
        Err(Ending::Unsettled)
    }

    pub(super) fn has_one_output(&self) -> bool {
        self.probe.free_outputs().count() == 1
    }

    /// Whether every output agrees, once fitted. If not, `point` is where the new target does not.
    fn settle_outputs(&mut self) -> Step<bool> {
        if self.sharpen()? | self.anchor_widely()? {
            self.fit_outputs()?;
        }
        let target = self.target;
        if !self.find_mismatch(self.every_output(), self.patience(0))? {
            return Ok(true);
        }
        if self.target == target {
            return Ok(false);
        }
        // A fit works on the residual, so another mends its rounding. What stays is a missing unit.
        self.target = target;
        self.fit_outputs()?;
        Ok(!self.find_mismatch(self.every_output(), self.patience(0))?)
    }

    /// Until the target agrees at a run of fresh points. `settled` units were known before.
    fn sweep(&mut self, settled: usize) -> Step {
        let mut finishes = 0;
        for _ in 0..64 + 8 * self.table.capacity {
            self.polish(1)?;
            let patience = self.patience(self.table.units.saturating_sub(settled));
            if self.find_mismatch(self.only_target(), patience)? {
                self.explain()?;
            } else if self.has_gradients() || finishes == 3 || !self.finish_from_values(finishes)? {
                return Ok(());
            } else {
                finishes += 1;
            }
        }
        Err(Ending::Unsettled)
    }

    /// How many fresh points in a row must agree, after finding this many units. A line through open space meets
    /// every plane, but in a box the more units there are, the likelier one is on in a corner alone.
    pub(super) fn patience(&self, units: usize) -> usize {
        match (self.region.is_free(), self.region.is_box()) {
            (true, _) if self.probe.reading.saturates() => 24 + 2 * units.min(100),
            // A gradient shows only the cell that it is in, and a value costs far less than a unit.
            (true, _) => match self.probe.interface.access {
                Access::Gradient => 8,
                Access::GradientOnly => 24,
                _ => 48,
            },
            (_, true) if self.inputs() <= MOST_LISTED && units > 0 => (2 << self.inputs()).max(16),
            (_, true) if units == 0 => 48,
            (_, true) => 400 + (2 * units).min(200),
            _ => 2 * self.inputs() + 16,
        }
    }

    /// Searches the way to `point`, where the copy is wrong.
    fn explain(&mut self) -> Step {
        let length = self.aim_at_point();
        self.spot_check()?;
        if self.search([T::zero(), length])? {
            return self.judge_depth();
        }
        // The difference lay where the victim cannot be read, or it is noisier than was thought.
        self.horizon = (self.horizon / T::of(1.5)).max(self.region.scale() / self.probe.steepness.max(T::one()));
        self.slack *= T::of(if self.probe.reading.saturates() { 1.1 } else { 1.5 });
        if self.slack > T::of(MOST_SLACK) { Err(Ending::Unsettled) } else { Ok(()) }
    }

    /// In one hidden layer a unit is the same all along its plane.
    fn spot_check(&mut self) -> Step {
        let confirmed = self.table.copy().units().filter(|unit| unit.plane.confirmations > 0).count();
        let is_trusted = self.doubts == 0 && confirmed >= 6;
        for unit in (0..self.table.units).rev().filter(|_| !is_trusted) {
            if self.table.plane(unit).confirmations == 0 && self.is_own(unit) {
                if matches!(self.remeasure(unit)?, Found::Confirmed | Found::Unreachable) {
                    break;
                }
                self.judge_depth()?;
            }
        }
        self.table.pack(self.table.units);
        Ok(())
    }

    pub(super) fn is_own(&self, unit: usize) -> bool {
        self.table.plane(unit).output == self.target
    }

    pub(super) fn judge_depth(&mut self) -> Step {
        // A function of one input has one hidden layer, however it was built.
        if self.doubts > 14 && self.inputs() > 1 { Err(Ending::TooDeep) } else { Ok(()) }
    }
}
