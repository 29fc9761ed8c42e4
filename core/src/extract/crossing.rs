//! Measuring a known unit again, at another point of its plane. That sharpens it, removes one that two close kinks
//! had made up, and tells a first layer, whose planes are flat, from later ones, whose planes bend.

use super::attack::Attack;
use super::ending::Step;
use super::noise::{Noise, stands_out};
use super::profile::are_in_line;
use super::replica::Plane;
use crate::Real;
use crate::algebra::{Algebra, add_scaled, blend, dot, norm, scale};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Found {
    Confirmed,
    /// The plane is there, with another weight.
    Reweighted,
    /// The plane is not there. The unit has no weights left, and awaits packing.
    Gone,
    /// No point of the plane could be read.
    Unreachable,
}

/// The victim's change across a plane, less the copy's: `jump · (x - pivot) + offset`.
struct Crossing<T> {
    offset: T,
    /// Whether the victim is constant on both sides.
    is_level: bool,
    noise: Noise<T>,
}

impl<T: Real, A: Algebra<T>> Attack<'_, '_, T, A> {
    /// How far from a plane a point must be for its side to be certain.
    pub(super) fn vicinity(&self, plane: Plane<T>, point: &[T]) -> T {
        let reach = self.reach(point);
        (T::of(6.0) * plane.blur(reach)).max(reach * self.probe.interface.precision.sqrt())
    }

    pub(super) fn remeasure(&mut self, unit: usize) -> Step<Found> {
        let (mut found, mut spread) = (Found::Unreachable, self.usual_spread());
        let (is_own, before) =
            (self.table.plane(unit).output == self.target, self.table.weights_mut(unit)[self.target]);
        for _ in 0..6 {
            if !self.has_gradients() {
                self.seek_room(unit, spread)?;
            }
            let crossing = if self.place_on_plane(unit, spread) { self.cross(unit)? } else { None };
            let Some(crossing) = crossing else {
                spread /= T::of(2.0);
                continue;
            };
            let is_level = crossing.is_level;
            match self.apply(unit, crossing) {
                // Behind a second layer that is all off, no plane shows.
                Some(Found::Gone) if is_level => found = Found::Gone,
                Some(settled) => {
                    found = settled;
                    break;
                }
                // An unknown plane may have lain between the two sides, but hardly twice.
                None if found == Found::Gone => break,
                None => found = Found::Gone,
            }
        }
        match found {
            Found::Confirmed => self.doubts = self.doubts.saturating_sub(1),
            Found::Reweighted => {
                let change = (self.table.weights_mut(unit)[self.target] / before - T::one()).abs();
                self.doubts += if is_own && change > T::of(0.02) { 3 } else { 0 };
            }
            Found::Gone => {
                self.table.discard(unit);
                self.doubts += if before.abs() > T::of(0.005) * self.probe.steepness { 2 } else { 0 };
            }
            Found::Unreachable => self.table.set_plane(
                unit,
                Plane { confirmations: self.table.plane(unit).confirmations + 1, ..self.table.plane(unit) },
            ),
        }
        Ok(found)
    }

    /// Trying a point costs a few values and using it two gradients' worth, so this tries several. It leaves the
    /// random draws about to repeat the best.
    fn seek_room(&mut self, unit: usize, spread: T) -> Step {
        let mut best = (T::zero(), self.random.clone());
        for _ in 0..8 {
            let (draws, mut room) = (self.random.clone(), self.widest_useful_step(self.base).min(self.region.scale()));
            if !self.place_on_plane(unit, spread) {
                continue;
            }
            let enough = room / T::of(7.0);
            for side in [T::one(), -T::one()] {
                let gap = self.step_aside(unit, side)?;
                let centre = self.values(self.only_target())?.filter(|_| room > best.0);
                let clearing = gap.zip(centre).map(|(gap, centre)| self.clearing(gap.min(room), centre)).transpose()?;
                room = clearing.flatten().map_or(T::zero(), |clearing| clearing.radius);
            }
            if room > best.0 {
                best = (room, draws);
            }
            if room > enough {
                break;
            }
        }
        self.random = if best.0 > T::zero() { best.1 } else { self.random.fork() };
        Ok(())
    }

    /// How far from the base, as a share of the region's scale, typical points can be read.
    pub(super) fn usual_spread(&self) -> T {
        (self.horizon / self.region.scale()).min(T::one())
    }

    /// Puts `point` at a random place near the base.
    pub(super) fn wander(&mut self, spread: T) {
        self.region.typical(&mut self.random, T::one(), self.point);
        if self.probe.reading.saturates() {
            if self.region.is_free() {
                add_scaled(self.point, T::one(), self.base);
            }
            blend(self.point, T::one() - spread, self.base);
        }
    }

    /// Moves `point` to a height above a unit's plane, or as near to that as the region allows. Uses `slope`.
    pub(super) fn climb(&mut self, unit: usize, height: T) {
        let unit = self.table.copy().unit(unit);
        let start = unit.height(self.point);
        self.slope.copy_from_slice(self.point);
        self.region.push(self.slope, unit.normal, (height - start).signum(), (height - start).abs());
        let share = (height - start) / (unit.height(self.slope) - start);
        blend(self.point, if share.is_finite() { share.min(T::one()) } else { T::zero() }, self.slope);
    }

    /// Puts `pivot` at a random point of a unit's plane.
    fn place_on_plane(&mut self, unit: usize, spread: T) -> bool {
        self.wander(spread);
        for _ in 0..if self.has_gradients() { 3 } else { 12 } {
            self.climb(unit, T::zero());
            self.steer();
            if !self.has_gradients() {
                self.clear_planes(Some(unit));
            }
        }
        self.climb(unit, T::zero());
        self.pivot.copy_from_slice(self.point);
        let unit = self.table.copy().unit(unit);
        unit.height(self.pivot).abs() < self.vicinity(unit.plane, self.pivot)
    }

    /// Nudges `point` away from the known planes, so that wide steps from it cross none.
    pub(super) fn clear_planes(&mut self, except: Option<usize>) {
        let copy = self.table.copy();
        let crowding = (T::of_count(copy.inputs()) / T::of_count(2 * copy.width().max(1))).min(T::one());
        let share = if self.region.is_box() { T::of(0.3) } else { self.usual_spread() };
        let margin = share * crowding * self.region.scale();
        for (_, unit) in copy.units().enumerate().filter(|(index, _)| Some(*index) != except) {
            let height = unit.height(self.point);
            if height.abs() < margin {
                add_scaled(self.point, height.signum() * margin - height, unit.normal);
            }
        }
        self.region.clamp(self.point);
        if !self.region.is_free() {
            blend(self.point, T::of(0.05), self.base);
        }
    }

    /// Puts `point` clear of a unit's plane on one side of `pivot`, and returns by how much.
    fn step_aside(&mut self, index: usize, side: T) -> Step<Option<T>> {
        let vicinity = self.vicinity(self.table.plane(index), self.pivot);
        let near = T::of(1.5) * vicinity;
        let gap = match self.has_gradients() {
            true => near,
            false => self.straight_gap(index, side * near, side * self.widest_gap(index).max(near))?,
        };
        self.point.copy_from_slice(self.pivot);
        self.climb(index, side * gap);
        Ok((side * self.table.copy().unit(index).height(self.point) >= vicinity).then_some(gap))
    }

    /// Asks on both sides of `pivot`.
    fn cross(&mut self, index: usize) -> Step<Option<Crossing<T>>> {
        let mut crossing = Crossing { offset: T::zero(), is_level: true, noise: Noise::none() };
        self.jump.fill(T::zero());
        for side in [T::one(), -T::one()] {
            let Some(gap) = self.step_aside(index, side)? else { return Ok(None) };
            crossing.noise = crossing.noise.and(self.crossed_errors(index));
            let Some(sample) = self.gradient(gap)? else { return Ok(None) };
            add_scaled(self.jump, side, self.slope);
            crossing.offset += side * (sample.value + dot(self.slope, self.pivot) - dot(self.slope, self.point));
            self.negate_victims_gradient();
            crossing.is_level &= !stands_out(norm(self.slope), sample.noise.gradient);
            let Noise { value, gradient } = sample.local;
            crossing.noise = crossing
                .noise
                .and(Noise { value: value + gradient * gap / T::of_count(self.inputs()).sqrt(), gradient });
        }
        Ok(Some(crossing))
    }

    /// Differences of values want room: up to half way to the next known plane.
    fn widest_gap(&self, index: usize) -> T {
        let (copy, wanted) = (self.table.copy(), self.widest_useful_step(self.pivot).min(self.region.scale()));
        let normal = copy.unit(index).normal;
        let others = copy.units().enumerate().filter(|(other, _)| *other != index);
        let clearance = others.map(|(_, unit)| (unit.height(self.pivot) / dot(unit.normal, normal)).abs() / T::of(2.0));
        let gap = clearance.fold(wanted, T::min);
        if self.probe.reading.saturates() { gap.min(self.probe.steepness.recip()) } else { gap }
    }

    /// Shrinks a gap until no unknown plane lies between `near` and it. Both are heights on one side.
    fn straight_gap(&mut self, index: usize, near: T, mut far: T) -> Step<T> {
        let mut mark = |height: T| {
            self.point.copy_from_slice(self.pivot);
            self.climb(index, height);
            let place = self.table.copy().unit(index).height(self.point);
            self.mark_here(place)
        };
        while far.abs() > T::of(2.0) * near.abs() {
            match [mark(near)?, mark((near + far) / T::of(2.0))?, mark(far)?] {
                [Some(near), Some(middle), Some(end)]
                    if middle.place != end.place && are_in_line(near, middle, end) =>
                {
                    break;
                }
                _ => far /= T::of(2.0),
            }
        }
        Ok(far.abs())
    }

    /// The errors of the other known units that switch between `pivot` and `point`.
    fn crossed_errors(&self, index: usize) -> Noise<T> {
        let reach = self.reach(self.pivot);
        let others = self.table.copy().units().enumerate().filter(|(other, _)| *other != index).map(|(_, unit)| unit);
        others.filter(|unit| unit.height(self.pivot) * unit.height(self.point) < T::zero()).fold(
            Noise::none(),
            |noise, unit| {
                let error = Noise { value: unit.plane.blur(reach), gradient: unit.plane.tilt };
                noise.and(error.times(unit.weights[self.target].abs()))
            },
        )
    }

    /// Updates a unit from a crossing. `None` if there is a kink at another angle or place.
    fn apply(&mut self, index: usize, Crossing { offset, noise, .. }: Crossing<T>) -> Option<Found> {
        let (unit, reach) = (self.table.copy().unit(index), self.reach(self.pivot));
        let (plane, old) = (unit.plane, unit.weights[self.target]);
        let change = dot(self.jump, unit.normal);
        let weight = old + change;
        self.slope.copy_from_slice(self.jump);
        add_scaled(self.slope, -change, unit.normal);
        let (aside, heavier) = (norm(self.slope), weight.abs().max(old.abs()));
        let has_moved = self.probe.has_values() && stands_out(offset, noise.value.hypot(heavier * plane.blur(reach)));
        let allowed = noise.gradient.hypot(heavier * plane.tilt);
        if has_moved || stands_out(aside, allowed) {
            return None;
        }
        let is_own = plane.output == self.target;
        if is_own && !stands_out(weight, noise.gradient / T::of(2.0)) && stands_out(old, noise.gradient) {
            return Some(Found::Gone);
        }
        let mut plane = Plane { confirmations: plane.confirmations + 1, ..plane };
        let tilt = noise.gradient / weight.abs();
        let shift = match self.probe.has_values() {
            true => noise.value / weight.abs() + tilt * (reach - self.region.scale()),
            false => plane.blur(reach),
        };
        let measured = Plane { tilt, shift, output: self.target, ..plane };
        if tilt < plane.tilt || measured.blur(self.region.scale()) < plane.blur(self.region.scale()) {
            let height = if self.probe.has_values() { offset + old * unit.height(self.pivot) } else { T::zero() };
            add_scaled(self.jump, old, unit.normal);
            let weight = norm(self.jump) * weight.signum();
            scale(self.jump, weight.recip());
            plane = Plane { bias: height / weight - dot(self.jump, self.pivot), ..measured };
            self.table.vector_mut(index).copy_from_slice(self.jump);
            self.table.weights_mut(index)[self.target] = weight;
        } else if stands_out(change, allowed) {
            self.table.weights_mut(index)[self.target] = weight;
        }
        self.table.set_plane(index, plane);
        Some(if stands_out(change, allowed) { Found::Reweighted } else { Found::Confirmed })
    }
}
