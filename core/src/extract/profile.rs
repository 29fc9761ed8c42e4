//! Finding the kinks on a line from values alone. Halving finds its straight pieces; one gradient in the middle of
//! each then serves the units on both sides of it.

use super::attack::Attack;
use super::cell::{Cell, Gap, Mark, halve, share};
use super::ending::{Ending, Step};
use super::line::{Cells, MOST_KINKS};
use super::noise::stands_out;
use super::replica::Unit;
use crate::Real;
use crate::algebra::{Algebra, dot};

/// More halvings than lead from a whole line to the finest stretch.
const DEPTH: usize = 40;
/// A piece's ends can creep this many times their noise past a kink.
const CREEP: f64 = 6.0;
/// Over the narrowest piece that is worth a gradient, the steepest slope rises this many times that noise.
const SLIVER: f64 = 600.0;

/// The pieces so far, from left to right.
struct Pieces<T> {
    growing: Option<Cell<T>>,
    /// Stretches that show no clear kink. A kink leaves a few, and a curve nothing else.
    scraps: usize,
    kinks: usize,
}

pub(super) fn are_in_line<T: Real>(left: Mark<T>, middle: Mark<T>, right: Mark<T>) -> bool {
    // Measured from the nearer end, which limits cancellation.
    let is_left = (middle.place - left.place).abs() < (right.place - middle.place).abs();
    let (near, far) = if is_left { (left, right) } else { (right, left) };
    let share = (middle.place - near.place) / (far.place - near.place);
    let ends = near.noise + share * (far.noise - near.noise);
    !stands_out(middle.value - near.value - share * (far.value - near.value), middle.noise.hypot(ends))
}

impl<T: Real, A: Algebra<T>> Attack<'_, '_, T, A> {
    pub(super) fn profile(&mut self, cells: &mut Cells, span: [T; 2]) -> Step {
        let mut divided = self.divide(cells, span);
        if matches!(divided, Err(Ending::Smooth | Ending::Full)) {
            // Units that cancel each other add more rounding than their sum suggests, which looks like many kinks.
            (self.probe.calibration, cells.count) = (self.probe.calibration * T::of(8.0), 0);
            divided = self.divide(cells, span);
        }
        if matches!(divided, Ok(()) | Err(Ending::Full)) {
            self.measure_pieces(*cells)?;
        }
        divided
    }

    fn divide(&mut self, cells: &mut Cells, [low, high]: [T; 2]) -> Step {
        let finest = (T::of(4.0) * self.probe.interface.precision).max(T::of(1e-7));
        let (mut left, base) = (self.readable_end(low)?, self.readable_end(T::zero())?);
        let (mut pending, mut depth) = ([base; DEPTH], 1 + usize::from(left.place < T::zero()));
        pending[0] = self.readable_end(high)?;
        let mut pieces = Pieces { growing: None, scraps: 0, kinks: 0 };
        while depth > 0 && pieces.kinks < MOST_KINKS {
            let right = pending[depth - 1];
            let growing = pieces.growing.filter(|piece| piece.last.place == left.place);
            let continues = growing.filter(|piece| are_in_line(piece.first, left, right));
            // A longer reach than this would make that test too blunt.
            let is_extension =
                continues.is_some_and(|piece| right.place - left.place < T::of(2.0) * (left.place - piece.first.place));
            let is_divisible = share(left.place, right.place) > finest && depth < DEPTH;
            match if is_divisible && !is_extension { self.mark(halve(left.place, right.place))? } else { None } {
                Some(middle) if !are_in_line(left, middle, right) => {
                    if share(left.place, right.place) > T::of(1e-3) {
                        // A unit that is only just on shows its weight in no value, but rounds all the same.
                        let slope = (right.value - middle.value) / ((right.place - middle.place) * self.region.scale());
                        self.probe.steepness = self.probe.steepness.max(slope.abs() / T::of(3.0));
                    }
                    (pending[depth], depth) = (middle, depth + 1);
                    continue;
                }
                None if !is_extension => pieces.scraps += 1,
                _ if continues.is_some() => pieces.growing = continues.map(|piece| Cell { last: right, ..piece }),
                _ => {
                    self.keep_piece(cells, &mut pieces)?;
                    pieces.growing = Some(Cell { last: right, ..Cell::at(left, T::zero(), T::infinity()) });
                }
            }
            if pieces.scraps > 64 + 12 * (pieces.kinks + self.table.units) {
                return Err(Ending::Smooth);
            }
            (left, depth) = (right, depth - 1);
        }
        self.keep_piece(cells, &mut pieces)
    }

    /// Its noise leaves out the copy's errors, which bend the residual only at known planes.
    pub(super) fn mark_here(&mut self, place: T) -> Step<Option<Mark<T>>> {
        let sample = self.values(self.only_target())?;
        Ok(sample.map(|sample| Mark { place, value: sample.value, noise: sample.local.value }))
    }

    fn mark(&mut self, place: T) -> Step<Option<Mark<T>>> {
        self.go_to(place);
        self.mark_here(place)
    }

    /// The mark at a place or, where the victim is saturated, nearer the base.
    fn readable_end(&mut self, mut place: T) -> Step<Mark<T>> {
        for _ in 0..24 {
            if let Some(mark) = self.mark(place)? {
                // Units that are off at the base add to the noise, and no gradient has shown them yet.
                self.probe.steepness = self.probe.steepness.max(mark.value.abs() / self.reach(self.point));
                return Ok(mark);
            }
            place /= T::of(2.0);
        }
        Err(Ending::Saturated)
    }

    /// Makes the growing piece a cell. Until gradients are taken, an open gap is one that holds a new kink.
    fn keep_piece(&mut self, cells: &mut Cells, pieces: &mut Pieces<T>) -> Step {
        let Some(mut piece) = pieces.growing.take() else { return Ok(()) };
        let width = piece.last.place - piece.first.place;
        piece.slope = (piece.last.value - piece.first.value) / width;
        [&mut piece.first, &mut piece.last].into_iter().for_each(|mark| mark.noise *= T::of(CREEP));
        let noise = piece.first.noise.min(piece.last.noise);
        let is_sliver = self.probe.steepness * self.region.scale() * width < T::of(SLIVER) * noise;
        // Between a true plane and the copy's, the residual has that unit's whole gradient.
        self.go_to(piece.first.place);
        if self.planes_along(width).any(|(_, stays_near)| stays_near) || (is_sliver && self.probe.floor.value.is_zero())
        {
            pieces.scraps += 1;
            return Ok(());
        }
        let mut last = cells.count.checked_sub(1).map(|index| cells.first + index);
        if let Some(row) = last {
            let before = self.table.cell(row);
            let is_new = self.is_new_kink(&before, &piece);
            *(if is_new { &mut pieces.kinks } else { &mut pieces.scraps }) += 1;
            self.table.set_cell(row, Cell { gap: if is_new { Gap::Open } else { Gap::Dropped }, ..before });
            if !is_new && (row == cells.first || self.table.cell(row - 1).gap == Gap::Dropped) {
                // No kink needs the cell before.
                (cells.count, last) = (cells.count - 1, (row > cells.first).then(|| row - 1));
                last.into_iter().for_each(|row| self.table.set_cell(row, Cell { next: None, ..self.table.cell(row) }));
            }
        }
        self.insert(cells, last, Cell { gap: Gap::Dropped, ..piece }).map(drop)
    }

    /// Whether two pieces bend by more than their noise, and the errors of any known unit between them, account for.
    fn is_new_kink(&mut self, left: &Cell<T>, right: &Cell<T>) -> bool {
        let slope_noise = |cell: &Cell<T>| cell.first.noise.max(cell.last.noise) / (cell.last.place - cell.first.place);
        self.go_to(left.last.place);
        let known = self.planes_along(right.first.place - left.last.place);
        let errors = known.map(|(unit, _)| unit.weights[self.target] * unit.plane.tilt * self.region.scale());
        stands_out(right.slope - left.slope, errors.fold(slope_noise(left).hypot(slope_noise(right)), T::hypot))
    }

    /// The known units whose planes a stretch of the line from `point` comes near, and whether it stays so.
    fn planes_along(&self, length: T) -> impl Iterator<Item = (Unit<'_, T>, bool)> {
        let reach = self.reach(self.point);
        self.table.copy().units().filter_map(move |unit| {
            let (before, vicinity) = (unit.height(self.point), T::of(3.0) * unit.plane.blur(reach));
            let after = before + length * dot(unit.normal, self.direction);
            let is_near = before.min(after) < vicinity && before.max(after) > -vicinity;
            is_near.then_some((unit, before.abs().max(after.abs()) < vicinity))
        })
    }

    fn measure_pieces(&mut self, cells: Cells) -> Step {
        let mut follows_kink = false;
        for row in cells.first..cells.first + cells.count {
            let piece = self.table.cell(row);
            let is_needed = core::mem::replace(&mut follows_kink, piece.gap == Gap::Open) || follows_kink;
            let (low, high) = (piece.first.place, piece.last.place);
            let tilt = if !is_needed {
                None
            } else if low <= T::zero() && T::zero() <= high {
                Some(self.base_cell().tilt)
            } else {
                let middle = halve(low, high);
                self.go_to(middle);
                self.gradient((middle - low).min(high - middle) * self.region.scale())?
                    .map(|sample| sample.local.gradient)
            };
            let Some(tilt) = tilt else { continue };
            self.table.vector_mut(row).copy_from_slice(self.slope);
            self.table.set_cell(row, Cell { tilt, ..piece });
            let before = (row > cells.first).then(|| self.table.cell(row - 1));
            if let Some(before) = before.filter(|before| before.gap == Gap::Open && !before.is_hole()) {
                self.table.set_cell(row - 1, Cell { gap: Gap::Kink, ..before });
            }
        }
        Ok(())
    }
}
