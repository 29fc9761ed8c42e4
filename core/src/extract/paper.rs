//! The baselines: Algorithm 1 of Milli, Schmidt, Dragan and Hardt, "Model Reconstruction from Model Explanations",
//! and a tuned bisection in place of its first half. They need one output, no biases and independent units.

use super::attack::Attack;
use super::cell::{halve, share};
use super::differences::Purpose;
use super::ending::{Ending, Step};
use super::kinks::WHOLE_LINE;
use super::line::Cells;
use super::noise::stands_out;
use super::replica::Plane;
use super::span::Span;
use crate::Real;
use crate::algebra::{Algebra, add_scaled, distance, dot, norm, scale};
use crate::scratch::carve;

/// Theorem 2's chance of failure, and its bound on how far from parallel two units are.
const FAILURE: f64 = 0.1;
const SEPARATION: f64 = 0.5;

impl<T: Real, A: Algebra<T>> Attack<'_, '_, T, A> {
    fn begin_baseline(&mut self) -> Step {
        if !self.region.is_free() || self.probe.interface.outputs != 1 {
            return Err(Ending::AssumptionsBroken);
        }
        self.region.typical(&mut self.random, T::one(), self.base);
        self.region.typical(&mut self.random, T::one(), self.direction);
        Ok(())
    }

    /// With Theorem 2's settings for up to this many units. No gradient is asked for twice in a row.
    pub(super) fn run_published(&mut self, units: usize) -> Step {
        self.begin_baseline()?;
        let count = units as f64;
        let length = T::of(4.0 * count / (core::f64::consts::PI * FAILURE));
        let mut resolution = SEPARATION * libm::pow(FAILURE / (2.0 * libm::pow(3.0, 4.0 / 3.0) * count * count), 1.5);
        if !self.has_gradients() {
            // Appendix C's step is below the spacing of `f64`, so this takes the coarsest resolution that serves.
            resolution = FAILURE / (count * count);
        }
        let step = T::of(resolution * FAILURE * Real::sqrt(self.inputs() as f64) / (100.0 * count));
        let step = step.max(T::of(1e4) * self.probe.interface.precision);
        let (end, mut left) = (self.table.capacity - 1, -length);
        let end_noise = self.published_gradient(length, step)?;
        self.table.vector_mut(end).copy_from_slice(self.slope);
        let mut left_noise = self.published_gradient(left, step)?;
        self.pivot.copy_from_slice(self.slope);

        // `pivot` and `jump` hold the gradients at the bracket's ends, and the rows found lie past the table's units.
        let mut found = 0;
        while stands_out(distance(self.pivot, self.table.vector(end)), left_noise.hypot(end_noise)) {
            if found == units.min(end) {
                return Err(Ending::AssumptionsBroken);
            }
            let (mut right, mut right_noise) = (length, end_noise);
            self.jump.copy_from_slice(self.table.vector(end));
            let middle =
                |left: T, right: T| Some((left + right) / T::of(2.0)).filter(|&middle| left < middle && middle < right);
            while let Some(middle) = middle(left, right).filter(|_| right - left > T::of(resolution)) {
                let noise = self.published_gradient(middle, step)?;
                if stands_out(distance(self.pivot, self.slope), noise.hypot(left_noise)) {
                    (right, right_noise) = (middle, noise);
                    self.jump.copy_from_slice(self.slope);
                } else {
                    (left, left_noise) = (middle, noise);
                    self.pivot.copy_from_slice(self.slope);
                }
            }
            let row = self.table.vector_mut(found);
            row.copy_from_slice(self.jump);
            add_scaled(row, -T::one(), self.pivot);
            let size = norm(row);
            scale(row, size.recip());
            self.table.set_unit(found, Plane::new(T::zero(), [T::zero(); 2], 0), size);
            self.pivot.copy_from_slice(self.jump);
            (left, left_noise, found) = (right, right_noise, found + 1);
        }
        self.table.pack(found);
        self.recover_published_signs()
    }

    /// Puts the gradient at a place in `slope`, and returns its error.
    fn published_gradient(&mut self, place: T, step: T) -> Step<T> {
        self.go_to(place);
        if self.has_gradients() {
            return Ok(self.gradient(T::zero())?.ok_or(Ending::Saturated)?.local.gradient);
        }
        let steepness = self.probe.steepness;
        let noise = self.differentiate(Purpose::Slope, |_| step)?.ok_or(Ending::AssumptionsBroken)?;
        self.probe.steepness = steepness.max(norm(self.slope));
        Ok(if steepness.is_zero() { T::of(4.0) * noise } else { noise })
    }

    /// Shares every bracket, halves the one likeliest to hold a kink, and stops at one more gradient than units.
    pub(super) fn run_bisection(&mut self, units: usize) -> Step {
        self.begin_baseline()?;
        self.point.copy_from_slice(self.base);
        self.anchor(0..1, T::zero())?;
        let mut cells = Cells { first: 0, count: 0 };
        self.place_ends(&mut cells, [T::of(-WHOLE_LINE), T::of(WHOLE_LINE)])?;
        while cells.count <= units {
            let gaps = self.gaps(cells).map(|(row, left, right)| (row, left.last.place, right.first.place));
            let widest =
                gaps.reduce(|best, next| if share(next.1, next.2) > share(best.1, best.2) { next } else { best });
            let (row, low, high) =
                widest.filter(|gap| share(gap.1, gap.2) > T::of(1e-7)).ok_or(Ending::AssumptionsBroken)?;
            self.ask_in_gap(&mut cells, row, halve(low, high))?;
        }
        self.close_open_gaps(cells);
        self.keep_kinks(cells);
        self.table.linear_mut(0).fill(T::zero());
        (0..self.table.units)
            .for_each(|unit| self.table.set_plane(unit, Plane { bias: T::zero(), ..self.table.plane(unit) }));
        self.recover_published_signs()
    }

    /// Algorithm 1b. Points with every height 1, and one of them 2, stand in for its linear program: they share a
    /// cell, and make its system `I + 11'`.
    fn recover_published_signs(&mut self) -> Step {
        let (copy, spare) = self.table.lend_all();
        let units = copy.width();
        let ([gram, values, heights], _) = carve(spare, [units * units, 2 * units, units]).or(Err(Ending::Full))?;
        let span = Span::new(self.algebra, copy.normals(), gram).ok_or(Ending::AssumptionsBroken)?;
        for (side, values) in [T::one(), -T::one()].into_iter().zip(values.chunks_exact_mut(units)) {
            for (unit, value) in values.iter_mut().enumerate() {
                heights.fill(side);
                heights[unit] += side;
                span.lift(heights, self.point);
                *value = match self.probe.has_values() {
                    true => self.probe.outputs(self.point).map(|()| self.probe.scores[0])?,
                    false => self.probe.gradient(self.point, 0, self.slope).map(|_| dot(self.slope, self.point))?,
                };
            }
            let common = values.iter().fold(T::zero(), |sum, &value| sum + value) / T::of_count(units + 1);
            values.iter_mut().for_each(|value| *value -= common);
        }
        for unit in 0..units {
            let size = self.table.weights_mut(unit)[0].abs();
            let signs = [0, 1].map(|side| self.table.lent(units * (units + side) + unit) / size);
            let [facing, away] = signs.map(Real::rint);
            if facing.abs() + away.abs() != T::one() || (signs[0] - facing).abs() + (signs[1] - away).abs() > T::of(0.1)
            {
                return Err(Ending::AssumptionsBroken);
            }
            scale(self.table.vector_mut(unit), facing.abs() - away.abs());
            self.table.weights_mut(unit)[0] = (facing + away) * size;
        }
        Ok(())
    }
}
