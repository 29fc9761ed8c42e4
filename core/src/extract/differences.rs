//! Gradients from values alone, by the widest differences that stay clear of kinks.

use core::ops::Range;

use super::attack::{Attack, Sample};
use super::ending::Step;
use super::noise::{Noise, stands_out};
use super::probe::ask;
use super::replica::{Plane, Replica};
use crate::algebra::{Algebra, largest_size};
use crate::{Random, Real};

/// Steps are not widened past what gives a gradient this relative error, since wider ones meet more kinks.
const FINE_ENOUGH: f64 = 3e-10;
pub(super) const MOST_BATCHED: usize = 256;

/// What differences are taken for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// The target's residual gradient.
    Slope,
    /// That, and to make every output's linear part right at the point.
    Anchor,
}

/// A radius within which the residual is straight, and its slope along one direction.
pub(super) struct Clearing<T> {
    pub radius: T,
    /// Replays the direction's signs.
    direction: Random,
    rise: T,
}

impl<T: Real, A: Algebra<T>> Attack<'_, '_, T, A> {
    pub(super) fn widest_useful_step(&self, point: &[T]) -> T {
        let Attack { probe, region, .. } = self;
        let size = region.scale() + largest_size(point) + probe.interface.offset;
        let noise = probe.interface.precision * size + probe.floor.value / probe.steepness.max(T::min_positive_value());
        let lost = if probe.reading.saturates() { T::of(8.0) } else { T::one() };
        lost * noise * T::of_count(point.len()).sqrt() / T::of(FINE_ENOUGH)
    }

    /// The target's residual at `point`, with its gradient in `slope`. `None` where no sound one was had.
    pub(super) fn gradient_from_values(&mut self, room: T, purpose: Purpose) -> Step<Option<Sample<T>>> {
        let Some(centre) = self.values(self.only_target())? else { return Ok(None) };
        let Some(Clearing { radius, direction, mut rise }) = self.clearing(room, centre)? else { return Ok(None) };
        // One input moves a unit's height by only a share of what all of them together do.
        let largest_part = self.table.copy().units().map(|unit| largest_size(unit.normal)).reduce(T::max);
        let widening = largest_part.map_or(T::of_count(self.inputs()).sqrt() / T::of(12.0), T::recip);
        let mut step = (radius * widening.max(T::of(0.5))).min(self.widest_useful_step(self.point));
        for _ in 0..4 {
            let tilt = self.differentiate(purpose, |_| step)?;
            let mut signs = direction.clone();
            let predicted = self.slope.iter().fold(T::zero(), |sum, &slope| sum + slope * signs.sign());
            let is_sound = |tilt: &T| !stands_out(predicted - rise, tilt.hypot(centre.local.value / radius));
            if let Some(gradient) = tilt.filter(is_sound) {
                let error = Noise { value: T::zero(), gradient };
                return Ok(Some(Sample { local: centre.local.and(error), noise: centre.noise.and(error), ..centre }));
            }
            if purpose == Purpose::Anchor {
                rise -= predicted;
            }
            step /= T::of(6.0);
        }
        Ok(None)
    }

    /// Shrinks a radius until the residual is straight in two random directions.
    pub(super) fn clearing(&mut self, room: T, centre: Sample<T>) -> Step<Option<Clearing<T>>> {
        let to_wall = self.point.iter().flat_map(|&value| self.region.room(value)).fold(room, T::min);
        let (mut radius, mut is_second) = (to_wall.min(self.widest_useful_step(self.point)), false);
        for _ in 0..if radius > T::zero() { 24 } else { 0 } {
            let direction = self.random.fork();
            let sides =
                self.value_beside(direction.clone(), radius)?.zip(self.value_beside(direction.clone(), -radius)?);
            let is_straight = |((ahead, noise), (behind, other)): &((T, T), (T, T))| {
                !stands_out(*ahead + *behind - centre.value - centre.value, T::of(2.0) * centre.local.value)
                    && noise.max(*other) <= T::of(4.0) * centre.local.value + T::min_positive_value()
            };
            match sides.filter(is_straight) {
                Some(((ahead, _), (behind, _))) if is_second => {
                    return Ok(Some(Clearing { radius, direction, rise: (ahead - behind) / (radius + radius) }));
                }
                Some(_) => is_second = true,
                None => (radius, is_second) = (radius / T::of(2.5), false),
            }
        }
        Ok(None)
    }

    /// The target's residual and its noise, with each input moved up or down by `radius`.
    pub(super) fn value_beside(&mut self, mut signs: Random, radius: T) -> Step<Option<(T, T)>> {
        let (target, (copy, spare)) = (self.only_target(), self.table.lend());
        let moved = &mut spare[..self.point.len()];
        moved.iter_mut().zip(&*self.point).for_each(|(moved, &value)| *moved = value + radius * signs.sign());
        self.region.clamp(moved);
        Ok(self.probe.values(moved)?.map(|noise| {
            copy.subtract((moved, T::zero()), target, self.probe.scores, None);
            (self.probe.scores[self.target], noise.value)
        }))
    }

    /// One query an input, in batches, at a step that may depend on the input's slope in the linear part. Leaves the
    /// target's gradient in `slope` and returns its error; `None` if a query was saturated.
    pub(super) fn differentiate(&mut self, purpose: Purpose, step: impl Fn(T) -> T) -> Step<Option<T>> {
        let (inputs, width) = (self.inputs(), self.probe.interface.outputs);
        let outputs = if purpose == Purpose::Anchor { self.every_output() } else { self.only_target() };
        let Some(centre) = self.probe.values(self.point)? else { return Ok(None) };
        for index in 0..self.table.units {
            let held = self.table.copy().unit(index).height(self.point);
            self.table.set_plane(index, Plane { held, ..self.table.plane(index) });
        }
        let batch = (self.table.lend().1.len() / (inputs + width)).min(MOST_BATCHED);
        let (mut squares, mut is_whole) = (T::zero(), true);
        for start in (0..inputs).step_by(batch) {
            let count = batch.min(inputs - start);
            let (copy, spare) = self.table.lend();
            let (answers, points) = spare[..count * (inputs + width)].split_at_mut(count * width);
            for (input, moved) in (start..).zip(points.chunks_exact_mut(inputs)) {
                let steepest = outputs.clone().map(|output| copy.linear(output).0[input].abs()).fold(T::zero(), T::max);
                let ([down, up], step) = (self.region.room(self.point[input]), step(steepest));
                moved.copy_from_slice(self.point);
                moved[input] += if up >= down { step } else { -step };
                self.region.clamp(&mut moved[input..=input]);
            }
            ask(self.probe.oracle, points, answers, None)?;
            let rows = points.chunks_exact(inputs).zip(answers.chunks_exact_mut(width));
            for (input, (moved, scores)) in (start..).zip(rows) {
                let step = moved[input] - self.point[input];
                match self.probe.read(moved, scores).filter(|_| !step.is_zero()) {
                    Some(noise) => {
                        squares += (noise.value.hypot(centre.value) / step).powi(2);
                        outputs
                            .clone()
                            .for_each(|output| scores[output] = (scores[output] - self.probe.scores[output]) / step);
                        subtract_secant(copy, (input, step), outputs.clone(), scores);
                    }
                    None => {
                        scores.fill(T::zero());
                        is_whole = false;
                    }
                }
                self.slope[input] = scores[self.target];
            }
            for place in 0..if purpose == Purpose::Anchor { count * width } else { 0 } {
                let slope = self.table.lend().1[place];
                self.table.linear_mut(place % width)[start + place / width] += slope;
            }
        }
        if purpose == Purpose::Anchor {
            self.table.copy().subtract((self.point, T::zero()), outputs.clone(), self.probe.scores, None);
            outputs.for_each(|output| self.table.linear_mut(output)[inputs] += self.probe.scores[output]);
        }
        Ok(is_whole.then(|| squares.sqrt()))
    }
}

/// Takes from `slopes` the copy's own over a step of one input, from where each unit's height is held.
fn subtract_secant<T: Real>(copy: Replica<T>, (input, step): (usize, T), outputs: Range<usize>, slopes: &mut [T]) {
    outputs.clone().for_each(|output| slopes[output] -= copy.linear(output).0[input]);
    for unit in copy.units() {
        let (before, part) = (unit.plane.held, unit.normal[input]);
        let after = before + step * part;
        let slope = match (before > T::zero(), after > T::zero()) {
            (false, false) => continue,
            (true, true) => part,
            _ => (after.max(T::zero()) - before.max(T::zero())) / step,
        };
        outputs.clone().for_each(|output| slopes[output] -= unit.weights[output] * slope);
    }
}
