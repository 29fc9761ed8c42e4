//! The other outputs. With the planes known from one of them, each is linear in its weights.

use super::attack::Attack;
use super::ending::{Ending, Step};
use super::span::solve_normal_equations;
use crate::algebra::{Algebra, add_scaled, dot};
use crate::scratch::carve;
use crate::{Matrix, Real};

impl<T: Real, A: Algebra<T>> Attack<'_, '_, T, A> {
    /// Corrects the weights of every output but the target by least squares on the residual.
    pub(super) fn fit_outputs(&mut self) -> Step {
        let (units, outputs) = (self.table.units, self.probe.interface.outputs);
        if units == 0 {
            return Ok(());
        }
        self.table.lend_all().1[..units * (units + outputs + 1)].fill(T::zero());
        if self.probe.has_values() {
            self.gather_values()?
        } else {
            self.gather_gradients()?
        }
        let (gram, rights) = self.table.lend_all().1.split_at_mut(units * units);
        if !solve_normal_equations(self.algebra, gram, units, &mut rights[..outputs * units]) {
            return Err(Ending::Unsettled);
        }
        for (output, unit) in self.probe.free_outputs().flat_map(|output| (0..units).map(move |unit| (output, unit))) {
            let correction = self.table.lent(units * (units + output) + unit);
            if output != self.target && output != self.table.plane(unit).output {
                self.table.weights_mut(unit)[output] += correction;
            }
        }
        Ok(())
    }

    /// Puts `point` where a unit is on by at least this share of a wide margin or, for none, only just.
    fn switch_on(&mut self, index: usize, spread: T, share: T) {
        self.wander(spread);
        let (unit, margin) = (
            self.table.copy().unit(index),
            if self.region.is_box() { T::of_count(self.inputs()).sqrt() } else { T::of(3.0) },
        );
        let height = (share * margin * self.region.scale()).max(T::of(2.0) * self.vicinity(unit.plane, self.point));
        if unit.height(self.point) < height || share.is_zero() {
            self.climb(index, height);
        }
    }

    /// One answer gives an equation for every output. Each unit gets a point that shows it well, and then another.
    fn gather_values(&mut self) -> Step {
        let (units, outputs) = (self.table.units, self.probe.interface.outputs);
        // Crowded planes are told apart only close to them.
        let is_crowded = 2 * units > self.inputs();
        for turn in 0..if is_crowded { 4 } else { 2 } * units + 8 {
            let (mut spread, mut share) =
                (self.usual_spread(), if turn < units { self.usual_spread() } else { T::zero() });
            for _ in 0..5 {
                match turn < units || (is_crowded && turn < 2 * units) {
                    true => self.switch_on(turn % units, spread, share),
                    false if self.region.is_box() && !is_crowded && spread == self.usual_spread() => self.explore(),
                    false => self.wander(spread),
                }
                let Some(sample) = self.values(self.every_output())? else {
                    (spread, share) = (spread / T::of(2.0), share / T::of(4.0));
                    continue;
                };
                let weight = self.probe.interface.precision / sample.local.value.max(T::min_positive_value().sqrt());
                let (copy, spare) = self.table.lend_all();
                let ([gram, rights, heights], _) =
                    carve(spare, [units * units, outputs * units, units]).or(Err(Ending::Full))?;
                copy.units()
                    .zip(&mut *heights)
                    .for_each(|(unit, height)| *height = weight * unit.height(self.point).max(T::zero()));
                self.algebra.add_symmetric(gram, Matrix::new(heights, units), Matrix::new(heights, units));
                for (right, &residual) in rights.chunks_exact_mut(units).zip(&*self.probe.scores) {
                    add_scaled(right, weight * residual, heights);
                }
                break;
            }
        }
        Ok(())
    }

    /// One gradient gives an equation for every input, so a few points do, if they show every unit.
    fn gather_gradients(&mut self) -> Step {
        let (units, outputs, target) = (self.table.units, self.probe.interface.outputs, self.target);
        let drawn = 4 + 6 * units / self.inputs();
        for turn in 0..drawn + units {
            match turn.checked_sub(drawn) {
                None => self.explore(),
                Some(unit) if self.table.lent(unit * (units + 1)).is_zero() => self.switch_on(unit, T::one(), T::one()),
                Some(unit) if 2 * units > self.inputs() => self.switch_on(unit, T::one(), T::zero()),
                Some(_) => continue,
            }
            for output in self.probe.free_outputs().filter(|&output| output != target) {
                self.target = output;
                let asked = self.gradient(T::zero());
                self.target = target;
                asked?;
                let (copy, spare) = self.table.lend_all();
                for (unit, right) in copy.units().zip(&mut spare[units * (units + output)..]) {
                    *right +=
                        if unit.height(self.point) > T::zero() { dot(unit.normal, self.slope) } else { T::zero() };
                }
            }
            let (copy, spare) = self.table.lend_all();
            let ([gram, _, heights], _) =
                carve(spare, [units * units, outputs * units, units]).or(Err(Ending::Full))?;
            copy.units().zip(&mut *heights).for_each(|(unit, height)| *height = unit.height(self.point));
            let active = || (0..units).filter(|&unit| heights[unit] > T::zero());
            for (row, column) in active()
                .flat_map(|row| active().take_while(move |&column| column <= row).map(move |column| (row, column)))
            {
                gram[row * units + column] += dot(copy.unit(row).normal, copy.unit(column).normal);
            }
        }
        Ok(())
    }
}
