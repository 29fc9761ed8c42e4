//! Which way each unit faces. The function is the same either way, but only the true signs leave no linear part.

use super::attack::Attack;
use super::span::solve_normal_equations;
use crate::Real;
use crate::algebra::{Algebra, dot, norm};

impl<T: Real, A: Algebra<T>> Attack<'_, '_, T, A> {
    /// It takes no queries, and is the last step: units are no longer off at the base.
    pub(super) fn settle_signs(&mut self) {
        let (units, inputs) = (self.table.units, self.inputs());
        if units == 0 || units > inputs * self.probe.free_outputs().count() {
            return;
        }
        // The linear part is the sum of the units that are truly on at the base.
        let (copy, spare) = self.table.lend_all();
        let (gram, turns) = spare[..units * (units + 1)].split_at_mut(units * units);
        self.algebra.dot_rows(gram, copy.normals(), copy.normals());
        for ((unit, row), turn) in copy.units().zip(gram.chunks_exact_mut(units)).zip(&mut *turns) {
            row.iter_mut().zip(copy.units()).for_each(|(entry, other)| *entry *= dot(unit.weights, other.weights));
            let parts = unit
                .weights
                .iter()
                .enumerate()
                .map(|(output, &weight)| weight * dot(unit.normal, copy.linear(output).0));
            *turn = parts.fold(T::zero(), |sum, part| sum - part);
        }
        if !solve_normal_equations(self.algebra, gram, units, turns) {
            return;
        }
        for unit in 0..units {
            if self.table.lent(units * units + unit) > T::of(0.5) {
                self.table.turn(unit);
            }
        }
        let precision = self.probe.interface.precision;
        let least = if self.has_gradients() { 1e-10 } else { 1e-7 };
        let negligible = self.probe.steepness * (T::of(200.0) * precision).max(T::of(least));
        if self.every_output().all(|output| norm(self.table.copy().linear(output).0) < negligible) {
            for output in self.every_output() {
                let (slopes, constant) = self.table.linear_mut(output).split_at_mut(inputs);
                constant[0] += dot(slopes, self.base);
                slopes.fill(T::zero());
            }
        }
    }
}
