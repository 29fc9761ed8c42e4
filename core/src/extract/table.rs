//! The memory that holds the copy. The rows past its units hold the cells of the line being searched, which become
//! units in place; what lies past those is lent to whichever step needs it.

use super::cell::{CELL_FIELDS, Cell};
use super::replica::{PLANE_FIELDS, Plane, Replica};
use crate::algebra::{add_scaled, scale};
use crate::{Matrix, Real};

pub(super) struct Table<'a, T> {
    inputs: usize,
    stride: usize,
    linear: &'a mut [T],
    memory: &'a mut [T],
    /// The rows for units and cells together.
    pub capacity: usize,
    pub units: usize,
    /// The error of the linear part's gradient.
    pub linear_tilt: T,
}

pub(super) const fn stride(inputs: usize, outputs: usize) -> usize {
    inputs + if PLANE_FIELDS + outputs > CELL_FIELDS { PLANE_FIELDS + outputs } else { CELL_FIELDS }
}

impl<'a, T: Real> Table<'a, T> {
    pub fn new(inputs: usize, linear: &'a mut [T], memory: &'a mut [T], capacity: usize) -> Self {
        linear.fill(T::zero());
        let stride = stride(inputs, linear.len() / (inputs + 1));
        Self { inputs, stride, linear, memory, capacity, units: 0, linear_tilt: T::zero() }
    }

    pub fn copy(&self) -> Replica<'_, T> {
        view(self.linear, self.inputs, &self.memory[..self.units * self.stride], self.stride)
    }

    /// The copy, and the memory past the rows for units and cells.
    pub fn lend(&mut self) -> (Replica<'_, T>, &mut [T]) {
        let (rows, spare) = self.memory.split_at_mut(self.capacity * self.stride);
        (view(self.linear, self.inputs, &rows[..self.units * self.stride], self.stride), spare)
    }

    /// The copy, and all the memory past it. No line is being searched.
    pub fn lend_all(&mut self) -> (Replica<'_, T>, &mut [T]) {
        let (rows, spare) = self.memory.split_at_mut(self.units * self.stride);
        (view(self.linear, self.inputs, rows, self.stride), spare)
    }

    /// The same, for good.
    pub fn finish(self) -> (Replica<'a, T>, &'a mut [T]) {
        let (rows, spare) = self.memory.split_at_mut(self.units * self.stride);
        (view(self.linear, self.inputs, rows, self.stride), spare)
    }

    /// The vectors of this many cells, and the memory past the rows.
    pub fn lend_beside_cells(&mut self, cells: usize) -> (Matrix<'_, T>, Matrix<'_, T>, &mut [T]) {
        let (rows, spare) = self.memory.split_at_mut(self.capacity * self.stride);
        let rows = Matrix::new(rows, self.stride).take_rows(self.units..self.units + cells);
        (rows.take_columns(0..self.inputs), rows.take_columns(self.inputs..self.stride), spare)
    }

    /// Where in the memory of [`Self::lend_all`] a step left a number.
    pub fn lent(&self, place: usize) -> T {
        self.memory[self.units * self.stride + place]
    }

    /// A unit's normal, or a cell's gradient.
    pub fn vector(&self, row: usize) -> &[T] {
        &self.memory[row * self.stride..][..self.inputs]
    }

    pub fn vector_mut(&mut self, row: usize) -> &mut [T] {
        &mut self.memory[row * self.stride..][..self.inputs]
    }

    fn fields(&self, row: usize) -> &[T] {
        &self.memory[row * self.stride..][self.inputs..self.stride]
    }

    fn fields_mut(&mut self, row: usize) -> &mut [T] {
        &mut self.memory[row * self.stride..][self.inputs..self.stride]
    }

    pub fn cell(&self, row: usize) -> Cell<T> {
        Cell::load(self.fields(row))
    }

    pub fn set_cell(&mut self, row: usize, cell: Cell<T>) {
        cell.store(self.fields_mut(row));
    }

    pub fn plane(&self, row: usize) -> Plane<T> {
        Plane::load(self.fields(row))
    }

    pub fn set_plane(&mut self, row: usize, plane: Plane<T>) {
        plane.store(self.fields_mut(row));
    }

    pub fn weights_mut(&mut self, row: usize) -> &mut [T] {
        let outputs = self.linear.len() / (self.inputs + 1);
        &mut self.fields_mut(row)[PLANE_FIELDS..][..outputs]
    }

    /// Makes a row whose normal is in place a unit with one weight.
    pub fn set_unit(&mut self, row: usize, plane: Plane<T>, weight: T) {
        self.set_plane(row, plane);
        self.discard(row);
        self.weights_mut(row)[plane.output] = weight;
    }

    /// One output's `l`, and then its `c`.
    pub fn linear_mut(&mut self, output: usize) -> &mut [T] {
        &mut self.linear[output * (self.inputs + 1)..][..=self.inputs]
    }

    /// Leaves a row with no weights, which [`Self::pack`] then removes.
    pub fn discard(&mut self, row: usize) {
        self.weights_mut(row).fill(T::zero());
    }

    /// Keeps as units those of the first `rows` rows that have weights.
    pub fn pack(&mut self, rows: usize) {
        self.units = 0;
        for row in 0..rows {
            if self.weights_mut(row).iter().any(|weight| !weight.is_zero()) {
                self.memory.copy_within(row * self.stride..(row + 1) * self.stride, self.units * self.stride);
                self.units += 1;
            }
        }
    }

    /// Makes a unit face the other way, and leaves the function as it was.
    pub fn turn(&mut self, unit: usize) {
        let plane = self.plane(unit);
        let (normal, fields) = self.memory[unit * self.stride..][..self.stride].split_at_mut(self.inputs);
        for (linear, &weight) in self.linear.chunks_exact_mut(self.inputs + 1).zip(&fields[PLANE_FIELDS..]) {
            add_scaled(&mut linear[..self.inputs], weight, normal);
            linear[self.inputs] += weight * plane.bias;
        }
        scale(normal, -T::one());
        Plane { bias: -plane.bias, ..plane }.store(fields);
    }
}

fn view<'a, T>(linear: &'a [T], inputs: usize, rows: &'a [T], stride: usize) -> Replica<'a, T> {
    Replica { linear: Matrix::new(linear, inputs + 1), rows: Matrix::new(rows, stride) }
}
