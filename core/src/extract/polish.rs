//! Measuring again what was measured badly: far out, between narrow cells, or on an output that hardly uses it.

use super::attack::Attack;
use super::crossing::Found;
use super::differences::Purpose;
use super::ending::{Ending, Step};
use super::replica::Unit;
use crate::Real;
use crate::algebra::Algebra;

impl<T: Real, A: Algebra<T>> Attack<'_, '_, T, A> {
    /// The error that a gradient measured at a well-chosen point stays under.
    pub(super) fn attainable(&self) -> T {
        let (multiple, least) = if self.has_gradients() { (16.0, 1e-11) } else { (100.0, 3e-8) };
        let rounding = (T::of(multiple) * self.probe.interface.precision).max(T::of(least)) * self.probe.steepness;
        rounding.max(T::of(4.0) * self.probe.floor.gradient)
    }

    /// Whether a unit's error, in an output, is more than need be.
    fn is_blunt(&self, unit: Unit<T>, output: usize) -> bool {
        let [tilt, shift] = [unit.plane.tilt, unit.plane.shift].map(|error| unit.weights[output].abs() * error);
        let usual_shift = self.attainable() * (self.region.scale() + self.probe.interface.offset);
        tilt > self.attainable()
            || (self.probe.has_values() && shift > T::of(12.0) * usual_shift.max(self.probe.floor.value))
    }

    /// Measures again each blunt unit that has been confirmed fewer times than this.
    pub(super) fn polish(&mut self, confirmations: usize) -> Step {
        for index in 0..self.table.units {
            let unit = self.table.copy().unit(index);
            if unit.plane.confirmations < confirmations && self.is_own(index) && self.is_blunt(unit, self.target) {
                self.remeasure(index)?;
                self.judge_depth()?;
            }
        }
        self.table.pack(self.table.units);
        Ok(())
    }

    /// Measures each unit on the output that depends on it most, where that helps. Returns whether any was.
    pub(super) fn sharpen(&mut self) -> Step<bool> {
        let (target, mut sharpened) = (self.target, false);
        for index in 0..self.table.units {
            let unit = self.table.copy().unit(index);
            let size = |output: usize| unit.weights[output].abs();
            let heaviest = self.every_output().fold(0, |best, next| if size(next) > size(best) { next } else { best });
            if size(heaviest) > T::of(2.0) * size(unit.plane.output) && self.is_blunt(unit, heaviest) {
                self.target = heaviest;
                let found = self.remeasure(index);
                self.target = target;
                sharpened |= found? != Found::Unreachable;
            }
        }
        self.table.pack(self.table.units);
        Ok(sharpened)
    }

    /// With every plane known, differences of values can be wide. Returns whether the copy changed.
    pub(super) fn finish_from_values(&mut self, round: usize) -> Step<bool> {
        let has_blunt_units = self.table.copy().units().any(|unit| self.is_blunt(unit, self.target));
        let mut is_changed = round == 0 && has_blunt_units;
        self.polish(round + 2)?;
        // Blunt units hide weak ones from the checks, but not from a line.
        for _ in 0..if has_blunt_units { 4 } else { 0 } {
            self.explore();
            let length = self.aim_at_point();
            is_changed |= if self.region.is_free() { self.search_line()? } else { self.search([T::zero(), length])? };
        }
        // Wide steps cross planes, so every output's weights must be known.
        Ok(is_changed | (round == 0 && self.has_one_output() && self.anchor_widely()?))
    }

    /// Measures a blunt linear part again, far from every plane. Returns whether it did.
    pub(super) fn anchor_widely(&mut self) -> Step<bool> {
        if self.has_gradients() || self.table.units == 0 || self.table.linear_tilt < self.attainable() {
            return Ok(false);
        }
        self.point.copy_from_slice(self.base);
        (0..12).for_each(|_| self.clear_planes(None));
        self.anchor(self.every_output(), self.region.scale())
    }

    /// A linear model's inputs may differ widely in scale, so from values each gets the step that suits it.
    pub(super) fn widen_linear_model(&mut self) -> Step {
        if self.has_gradients() || self.table.units > 0 {
            return Ok(());
        }
        let rise = T::of(if self.probe.reading.saturates() { 1.5 } else { 1e9 });
        let most = T::of(1e4) * self.region.scale();
        self.point.copy_from_slice(self.base);
        self.differentiate(Purpose::Anchor, |slope| (rise / slope).min(most))?;
        if self.find_mismatch(self.every_output(), 8)? { Err(Ending::Unsettled) } else { Ok(()) }
    }
}
