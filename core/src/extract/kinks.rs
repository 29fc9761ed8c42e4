//! Searching a line, and turning its kinks into units.

use super::attack::Attack;
use super::cell::{Cell, Gap, Meeting, stretch};
use super::crossing::Found;
use super::ending::{Ending, Step};
use super::line::Cells;
use super::noise::stands_out;
use super::replica::Plane;
use crate::Real;
use crate::algebra::{Algebra, add_scaled, distance, dot, norm, scale};

/// A line this long each way meets all but one plane in a million.
pub(super) const WHOLE_LINE: f64 = 1e6;

impl<T: Real, A: Algebra<T>> Attack<'_, '_, T, A> {
    /// Searches a random line through the base, as far as the victim can be read. Returns whether the copy changed.
    pub(super) fn search_line(&mut self) -> Step<bool> {
        self.region.typical(&mut self.random, T::one(), self.direction);
        self.search_both_ways()
    }

    pub(super) fn search_both_ways(&mut self) -> Step<bool> {
        let length = if self.probe.reading.saturates() { T::of(40.0) * self.horizon } else { T::of(WHOLE_LINE) };
        self.search([-length, length])
    }

    /// Lays the line through `point`, and returns its place on it.
    pub(super) fn aim_at_point(&mut self) -> T {
        self.direction.copy_from_slice(self.point);
        add_scaled(self.direction, -T::one(), self.base);
        let length =
            (norm(self.direction) / (T::of_count(self.inputs()).sqrt() * self.region.scale())).max(T::epsilon());
        scale(self.direction, length.recip());
        length
    }

    /// Searches the line in `direction`, between two places. Returns whether the copy changed.
    pub(super) fn search(&mut self, span: [T; 2]) -> Step<bool> {
        let mut cells = Cells { first: self.table.units, count: 0 };
        let searched = match self.has_gradients() {
            true => self.intersect(&mut cells, span),
            false => self.profile(&mut cells, span),
        };
        if searched.is_err() && self.has_gradients() {
            // Nothing more will be learnt, and a guess at each gap makes a closer copy than none.
            self.close_open_gaps(cells);
        }
        let corrected = searched.and_then(|()| self.revisit_known_planes(cells));
        let added = self.keep_kinks(cells);
        if self.is_full() {
            self.table.units -= 1;
            return corrected.and(Err(Ending::Full));
        }
        Ok(corrected? || added)
    }

    /// Where a gap's kink is, unless the values say that it is not in the gap.
    fn locate(&self, left: &Cell<T>, right: &Cell<T>) -> Option<Meeting<T>> {
        let (low, high, meeting) = (left.last.place, right.first.place, left.meet(right, self.region.scale()));
        let middle = Meeting { place: (low + high) / T::of(2.0), noise: (high - low) * meeting.bend.abs(), ..meeting };
        if !self.probe.has_values() {
            return Some(middle);
        }
        let place = meeting.place.max(low).min(high);
        let is_inside = !stands_out((meeting.place - place) * meeting.bend, meeting.noise) && meeting.place.is_finite();
        is_inside.then_some(if middle.noise < meeting.noise { middle } else { Meeting { place, ..meeting } })
    }

    /// A kink at a known plane means that its unit is wrong, so that unit is measured again.
    fn revisit_known_planes(&mut self, cells: Cells) -> Step<bool> {
        let mut corrected = false;
        for row in cells.first..cells.first + cells.count {
            let left = self.table.cell(row);
            let Some(next) = left.next.filter(|_| left.gap == Gap::Kink) else { continue };
            let right = self.table.cell(next);
            let middle = (left.last.place + right.first.place) / T::of(2.0);
            let place = self.locate(&left, &right).map_or(middle, |meeting| meeting.place);
            let jump = distance(self.table.vector(row), self.table.vector(next));
            let width = (right.first.place - left.last.place).min(T::of(3e-3) * stretch(place)) * self.region.scale();
            self.go_to(place);
            for known in 0..cells.first {
                let unit = self.table.copy().unit(known);
                if unit.height(self.point).abs() > self.vicinity(unit.plane, self.point) + width {
                    continue;
                }
                let along = dot(self.table.vector(next), unit.normal) - dot(self.table.vector(row), unit.normal);
                let is_parallel = along.abs() > T::of(0.99) * jump;
                let is_changed = !matches!(self.remeasure(known)?, Found::Confirmed | Found::Unreachable);
                if is_changed || is_parallel {
                    self.table.set_cell(row, Cell { gap: Gap::Dropped, ..left });
                }
                corrected |= is_changed;
                self.go_to(place);
            }
        }
        Ok(corrected)
    }

    /// Replaces each cell's row with the unit of the gap after it. Returns whether there are any.
    pub(super) fn keep_kinks(&mut self, cells: Cells) -> bool {
        let (mut current, mut added) = ((cells.count > 0).then_some(cells.first), false);
        while let Some(row) = current {
            let left = self.table.cell(row);
            current = left.next;
            match current.filter(|_| left.gap == Gap::Kink).and_then(|next| self.unit_between(row, next)) {
                Some((plane, weight)) => {
                    self.table.vector_mut(row).copy_from_slice(self.jump);
                    self.table.set_unit(row, plane, weight);
                    added = true;
                }
                None => self.table.discard(row),
            }
        }
        self.table.pack(cells.first + cells.count);
        // Units that cancel in every gradient still each add their rounding.
        let weights = self.table.copy().units().map(|unit| unit.weights[self.target]);
        self.probe.steepness = self.probe.steepness.max(weights.fold(T::zero(), T::hypot) * T::of(0.7));
        added
    }

    /// Leaves the unit's normal in `jump`.
    fn unit_between(&mut self, row: usize, next: usize) -> Option<(Plane<T>, T)> {
        let (left, right) = (self.table.cell(row), self.table.cell(next));
        self.jump.copy_from_slice(self.table.vector(next));
        add_scaled(self.jump, -T::one(), self.table.vector(row));
        let (size, noise) = (norm(self.jump), left.tilt.hypot(right.tilt));
        // A blunt unit hides others. From values, one between narrow cells is left for a later line.
        let significance = T::of(if self.has_gradients() {
            4.0
        } else if self.slack > T::one() {
            10.0
        } else {
            40.0
        });
        let meeting =
            self.locate(&left, &right).filter(|_| size > (significance * noise).max(self.attainable() / T::of(8.0)))?;
        let outwards = if meeting.place > T::zero() { T::one() } else { -T::one() };
        let weight = size * meeting.bend.signum();
        scale(self.jump, outwards / weight);
        self.go_to(meeting.place);
        let tilt = noise / size;
        let shift = meeting.noise / size + tilt * (stretch(meeting.place) - T::one()) * self.region.scale();
        Some((Plane::new(-dot(self.jump, self.point), [tilt, shift], self.target), weight))
    }
}
