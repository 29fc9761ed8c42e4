//! Rows' products with each other, for a run of problems in which only the last rows move.

use weightspill_core::Matrix;
use weightspill_core::algebra::Algebra;

use crate::Faer;

#[derive(Default)]
pub(super) struct Products {
    rows: Vec<f64>,
    values: Vec<f64>,
}

impl Products {
    /// Its lower triangle holds them.
    pub fn of(&mut self, rows: Matrix<f64>) -> Matrix<'_, f64> {
        let (count, width) = (rows.rows(), rows.columns());
        let each = self.rows.chunks_exact(width).zip(rows.each_row());
        let same =
            if self.values.len() == count * count { each.take_while(|(old, new)| old == new).count() } else { 0 };
        self.rows.truncate(same * width);
        self.values.resize(count * count, 0.0);
        if same < count {
            let moved = rows.take_rows(same..count);
            moved.each_row().for_each(|row| self.rows.extend_from_slice(row));
            Faer.dot_rows(&mut self.values[same * count..], moved, rows);
        }
        Matrix::new(&self.values, count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn products_follow_the_rows_that_move() {
        let mut products = Products::default();
        for (rows, expected) in [
            (&[1.0, 2.0, 3.0, 4.0][..], &[5.0, 11.0, 25.0][..]),
            (&[1.0, 2.0, 0.0, 1.0], &[5.0, 2.0, 1.0]),
            (&[2.0, 2.0, 0.0, 1.0], &[8.0, 2.0, 1.0]),
            (&[2.0, 2.0, 0.0, 1.0, 1.0, 0.0], &[8.0, 2.0, 1.0, 2.0, 0.0, 1.0]),
        ] {
            let found = products.of(Matrix::new(rows, 2));
            assert_eq!(Vec::from_iter((0..found.rows()).flat_map(|row| found.row(row)[..=row].to_vec())), expected);
        }
    }
}
