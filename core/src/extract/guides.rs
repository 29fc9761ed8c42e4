//! Testing every gap of a line at once. Taking each for one kink predicts the gradient anywhere; where that fails at
//! a few points off the line, the misfit points at the gaps that hold several. Most gaps then need no proof.

use super::attack::Attack;
use super::cell::{Cell, Gap};
use super::ending::Step;
use super::line::Cells;
use super::noise::stands_out;
use crate::algebra::{Algebra, add_scaled, distance, norm};
use crate::scratch::carve;
use crate::{Matrix, Real};

/// A gap with two kinks passes each guide half the time.
const GUIDES: usize = 24;
/// Far enough out that biases favour neither state of a unit.
const SPREAD: f64 = 30.0;
/// With fewer inputs, planes that cross a line together stay together off it.
const LEAST_INPUTS: usize = 8;
/// Judging the gaps takes time in proportion to the cells' numbers, after every query.
const MOST_NUMBERS: usize = 1 << 18;

pub(super) const fn memory(inputs: usize, cells: usize) -> usize {
    GUIDES * (3 * inputs + 2 * cells) + cells
}

impl<T: Real, A: Algebra<T>> Attack<'_, '_, T, A> {
    pub(super) fn has_room_for_guides(&mut self, cells: usize) -> bool {
        let (inputs, capacity) = (self.inputs(), self.table.capacity);
        inputs >= LEAST_INPUTS
            && !self.probe.reading.saturates()
            && cells * inputs <= MOST_NUMBERS
            && self.table.lend().1.len() >= memory(inputs, capacity)
    }

    /// Keeps each guide's place from the base, and then each one's gradient, in the spare memory.
    pub(super) fn ask_guides(&mut self) -> Step {
        let inputs = self.inputs();
        for guide in 0..GUIDES {
            self.region.typical(&mut self.random, T::of(SPREAD), self.point);
            self.table.lend().1[guide * inputs..][..inputs].copy_from_slice(self.point);
            add_scaled(self.point, T::one(), self.base);
            self.gradient(T::zero())?;
            self.table.lend().1[(GUIDES + guide) * inputs..][..inputs].copy_from_slice(self.slope);
        }
        Ok(())
    }

    /// Whether one kink a gap explains every guide's gradient. Sets each gap's suspicion.
    pub(super) fn guides_agree(&mut self, cells: Cells) -> bool {
        let (algebra, inputs, count, scale) = (self.algebra, self.inputs(), cells.count, self.region.scale());
        let (gradients, fields, spare) = self.table.lend_beside_cells(count);
        let (block, grid) = (GUIDES * inputs, GUIDES * count);
        let Ok(([places, answers, misfits, products, uses, suspicions], _)) =
            carve(spare, [block, block, block, grid, grid, count])
        else {
            return false;
        };
        let gaps = (0..count).filter_map(|left| {
            let cell = Cell::load(fields.row(left));
            let right = cell.next? - cells.first;
            Some((left, right, cell, Cell::load(fields.row(right))))
        });

        algebra.dot_rows(products, Matrix::new(places, inputs), gradients);
        uses.fill(T::zero());
        let mut tilt = T::zero();
        for (left, right, cell, next) in gaps.clone().filter(|gap| gap.2.gap != Gap::Dropped) {
            let meeting = cell.meet(&next, scale);
            // A unit is on where it is on the far side of its kink from the base.
            let outwards = if next.first.place > T::zero() { T::one() } else { -T::one() };
            for (uses, products) in uses.chunks_exact_mut(count).zip(products.chunks_exact(count)) {
                if outwards * ((products[right] - products[left]) / meeting.bend - meeting.place) > T::zero() {
                    uses[right] += outwards;
                    uses[left] -= outwards;
                }
            }
            tilt = tilt.hypot(cell.tilt);
        }
        algebra.multiply(misfits, Matrix::new(uses, count), gradients);
        add_scaled(misfits, -T::one(), answers);
        let agrees = misfits.chunks_exact(inputs).all(|misfit| !stands_out(norm(misfit), tilt));

        algebra.dot_rows(products, Matrix::new(misfits, inputs), gradients);
        for (left, right, ..) in gaps {
            let jump = distance(gradients.row(left), gradients.row(right)).max(T::min_positive_value().sqrt());
            let along = |products: &[T]| ((products[right] - products[left]) / jump).powi(2);
            suspicions[left] = products.chunks_exact(count).map(along).fold(T::zero(), |sum, part| sum + part);
        }
        for index in 0..count {
            let suspicion = self.table.lend().1[3 * block + 2 * grid + index];
            self.table.set_cell(cells.first + index, Cell { suspicion, ..self.table.cell(cells.first + index) });
        }
        agrees
    }
}
