//! Finding the kinks on a line from values and gradients, by intersecting tangents.
//!
//! One query at the intersection proves nothing: two kinks of opposite sign put it inside an end cell, where value
//! and gradient both match. So a gap is closed from both sides, unless the guides vouch for it.

use super::attack::Attack;
use super::cell::{Cell, Gap, Mark, halve, share, stretch};
use super::ending::{Ending, Step};
use super::noise::stands_out;
use crate::Real;
use crate::algebra::{Algebra, distance, dot};

/// A line is left after this many, since a deep victim has no end of them.
pub(super) const MOST_KINKS: usize = 512;
/// With fewer cells, proving each gap costs less than guides do.
const LEAST_GUIDED: usize = 14;

/// The cells found on a line. They lie in the table's rows past its units, linked in order.
#[derive(Clone, Copy)]
pub(super) struct Cells {
    pub first: usize,
    pub count: usize,
}

/// What to do about a gap.
enum Move<T> {
    Close(Gap),
    /// Ask beside the intersection.
    Aim(T),
    Bisect(T),
}

impl<T: Real, A: Algebra<T>> Attack<'_, '_, T, A> {
    /// Searches from `low`, which is at most zero, to `high`.
    pub(super) fn intersect(&mut self, cells: &mut Cells, [low, high]: [T; 2]) -> Step {
        self.place_ends(cells, [low, high])?;
        let mut is_guided = low < T::zero() && self.probe.has_values() && self.has_room_for_guides(0);
        let (mut guides_asked, mut judged, mut guides_agree) = (false, 0, false);
        let (mut kinks, mut faint) = (0, 0);
        // Every move shrinks a gap, and this is far more of them than any gap needs.
        for _ in 0..200 * self.table.capacity {
            is_guided &= self.has_room_for_guides(cells.count);
            if is_guided && cells.count >= LEAST_GUIDED && judged != cells.count {
                if !guides_asked {
                    guides_asked = true;
                    self.ask_guides()?;
                }
                (judged, guides_agree) = (cells.count, self.guides_agree(*cells));
            }
            let Some((row, urgency)) = self.choose_gap(*cells, is_guided).filter(|_| kinks < MOST_KINKS) else { break };
            if guides_agree && urgency.is_finite() {
                self.close_open_gaps(*cells);
                break;
            }
            match self.next_move(row) {
                Move::Close(gap) => {
                    self.table.set_cell(row, Cell { gap, ..self.table.cell(row) });
                    let next = self.table.cell(row).next.unwrap_or(row);
                    let jump = distance(self.table.vector(row), self.table.vector(next));
                    (kinks, faint) = (kinks + 1, faint + usize::from(jump < T::of(1e-3) * self.probe.steepness));
                    // A curve passes for ever more kinks, each barely above the noise.
                    if faint > 32 && 4 * faint > 3 * kinks {
                        cells.count = 0;
                        return Err(Ending::Smooth);
                    }
                }
                Move::Aim(place) | Move::Bisect(place) => self.ask_in_gap(cells, row, place)?,
            }
        }
        Ok(())
    }

    pub(super) fn place_ends(&mut self, cells: &mut Cells, [low, high]: [T; 2]) -> Step {
        let mut previous: Option<usize> = None;
        for place in [low, T::zero(), high].into_iter().skip(usize::from(low.is_zero())) {
            let cell = if place.is_zero() { self.base_cell() } else { self.cell_at(place)? };
            match previous {
                Some(row) if self.likeness(row, &cell, self.table.cell(row).last).is_some() && !place.is_zero() => {
                    self.table.set_cell(row, Cell { last: cell.last, ..self.table.cell(row) });
                }
                Some(row) if self.likeness(row, &cell, self.table.cell(row).last).is_some() => {
                    // The base's gradient is the better known.
                    self.table.vector_mut(row).copy_from_slice(self.slope);
                    self.table.set_cell(row, Cell { first: self.table.cell(row).first, ..cell });
                }
                _ => previous = Some(self.insert(cells, previous, cell)?),
            }
        }
        Ok(())
    }

    /// The residual vanishes at the base, so that takes no query. Leaves the gradient in `slope`.
    pub(super) fn base_cell(&mut self) -> Cell<T> {
        let (least, tilt) = (self.probe.least_noise(self.base), self.table.linear_tilt);
        self.slope.fill(T::zero());
        let mark = Mark { place: T::zero(), value: T::zero(), noise: least.value.hypot(tilt * self.region.scale()) };
        Cell::at(mark, T::zero(), least.gradient.max(tilt))
    }

    /// Leaves the gradient in `slope`.
    fn cell_at(&mut self, place: T) -> Step<Cell<T>> {
        self.go_to(place);
        Ok(self.gradient(T::zero())?.map_or(Cell::hole(place), |sample| {
            let mark = Mark { place, value: sample.value, noise: sample.noise.value };
            Cell::at(mark, dot(self.slope, self.direction), sample.noise.gradient)
        }))
    }

    /// Adds a cell, whose gradient is in `slope`, after another.
    pub(super) fn insert(&mut self, cells: &mut Cells, after: Option<usize>, mut cell: Cell<T>) -> Step<usize> {
        let row = cells.first + cells.count;
        if row == self.table.capacity {
            return Err(Ending::Full);
        }
        if let Some(after) = after {
            let earlier = self.table.cell(after);
            cell.next = earlier.next;
            self.table.set_cell(after, Cell { next: Some(row), ..earlier });
        }
        self.table.vector_mut(row).copy_from_slice(self.slope);
        self.table.set_cell(row, cell);
        cells.count += 1;
        Ok(row)
    }

    /// If the newest sample lies in a cell, how far its gradient is from the cell's.
    fn likeness(&self, row: usize, sample: &Cell<T>, facing: Mark<T>) -> Option<T> {
        let cell = self.table.cell(row);
        if cell.is_hole() || sample.is_hole() {
            return (cell.is_hole() && sample.is_hole()).then_some(T::zero());
        }
        let difference = distance(self.table.vector(row), self.slope);
        let is_level = !self.probe.has_values() || cell.reaches(facing, sample.first, self.region.scale());
        (is_level && !stands_out(difference, cell.tilt.hypot(sample.tilt))).then_some(difference)
    }

    pub(super) fn ask_in_gap(&mut self, cells: &mut Cells, row: usize, place: T) -> Step {
        let (sample, left) = (self.cell_at(place)?, self.table.cell(row));
        let next = left.next.unwrap_or(row);
        let right = self.table.cell(next);
        match (self.likeness(row, &sample, left.last), self.likeness(next, &sample, right.first)) {
            (None, None) => drop(self.insert(cells, Some(row), sample)?),
            (Some(own), other) if other.is_none_or(|other| own <= other) => {
                self.table.set_cell(row, Cell { last: sample.last, ..left });
            }
            _ => self.table.set_cell(next, Cell { first: sample.first, ..right }),
        }
        Ok(())
    }

    /// Each cell but the last, with its row and the cell after it.
    pub(super) fn gaps(&self, cells: Cells) -> impl Iterator<Item = (usize, Cell<T>, Cell<T>)> {
        let rows = core::iter::successors((cells.count > 0).then_some(cells.first), |&row| self.table.cell(row).next);
        rows.filter_map(|row| Some((row, self.table.cell(row), self.table.cell(self.table.cell(row).next?))))
    }

    /// The open gap to work on, and its urgency, which is infinite where no guide can stand in for that.
    fn choose_gap(&self, cells: Cells, is_guided: bool) -> Option<(usize, T)> {
        let mut open = self.gaps(cells).filter(|(_, left, _)| left.gap == Gap::Open);
        if !is_guided {
            return open.next().map(|(row, ..)| (row, T::infinity()));
        }
        let urgency = |(row, left, right): (usize, Cell<T>, Cell<T>)| {
            let width = share(left.last.place, right.first.place);
            let urgency = match self.next_move(row) {
                Move::Aim(_) if cells.count < LEAST_GUIDED => width,
                // Tangents from so far away place a kink badly.
                Move::Aim(place) if right.first.place - left.last.place > T::of(10.0) * stretch(place) => T::infinity(),
                Move::Aim(_) => {
                    let meeting = left.meet(&right, self.region.scale()).place;
                    let nearer = (meeting - left.last.place).min(right.first.place - meeting);
                    let is_half_proven = nearer < T::of(0.01) * (right.first.place - left.last.place);
                    width.sqrt() * left.suspicion * T::of(if is_half_proven { 0.3 } else { 1.0 })
                }
                _ => T::infinity(),
            };
            (row, urgency)
        };
        open.map(urgency).reduce(|best, next| if next.1 > best.1 { next } else { best })
    }

    fn next_move(&self, row: usize) -> Move<T> {
        let left = self.table.cell(row);
        let right = self.table.cell(left.next.unwrap_or(row));
        let (low, high) = (left.last.place, right.first.place);
        let (width, stretch) = (high - low, stretch(low.abs().min(high.abs())));
        let middle = halve(low, high);
        let bisect_down_to = |resolution: T, gap| match width > resolution && low < middle && middle < high {
            true => Move::Bisect(middle),
            false => Move::Close(gap),
        };
        if left.is_hole() || right.is_hole() {
            let extent = low.abs().max(high.abs());
            return bisect_down_to(T::of(0.2) * extent.max(T::of(1e-3)), Gap::Dropped);
        }
        let finest = stretch * (T::of(8.0) * self.probe.interface.precision).max(T::of(1e-10));
        if !self.probe.has_values() {
            return bisect_down_to(finest, Gap::Kink);
        }
        let meeting = left.meet(&right, self.region.scale());
        let blur = |noise: T| noise / meeting.bend.abs();
        let resolution =
            blur(T::of(2.0) * left.last.noise.min(right.first.noise)).min(T::of(1e-3) * stretch).max(finest);
        let offset = blur(meeting.noise).max(resolution);
        let is_inside = |place: T, margin: T| low + margin * offset < place && place < high - margin * offset;
        if width <= T::of(2.5) * resolution {
            return Move::Close(Gap::Kink);
        }
        let longer_side = if meeting.place - low > high - meeting.place { -offset } else { offset };
        let aims = [meeting.place + longer_side, meeting.place - longer_side];
        match aims.into_iter().find(|&place| is_inside(place, T::of(0.2))) {
            Some(place) if is_inside(meeting.place, T::of(-0.5)) => Move::Aim(place),
            _ => bisect_down_to(resolution, Gap::Kink),
        }
    }

    /// Takes each gap that is still open for one kink.
    pub(super) fn close_open_gaps(&mut self, cells: Cells) {
        for row in cells.first..cells.first + cells.count {
            let cell = self.table.cell(row);
            if cell.gap == Gap::Open {
                self.table.set_cell(row, Cell { gap: Gap::Kink, ..cell });
            }
        }
    }
}
