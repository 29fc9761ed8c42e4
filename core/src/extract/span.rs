//! Small symmetric systems, and coordinates along a set of normals.

use crate::algebra::{Algebra, add_scaled, dot, solve_lower, solve_upper};
use crate::{Matrix, Real};

/// Replaces each row of `rights` with its solution. A ridge at the level of rounding leaves an unknown that no
/// equation names at zero. False if even that does not factor.
pub(super) fn solve_normal_equations<T: Real>(
    algebra: impl Algebra<T>,
    gram: &mut [T],
    size: usize,
    rights: &mut [T],
) -> bool {
    let ridge = T::one() + T::epsilon() * T::of_count(4 * size);
    for diagonal in gram.iter_mut().step_by(size + 1) {
        *diagonal = if *diagonal > T::zero() { *diagonal * ridge } else { T::one() };
    }
    let is_factored = algebra.cholesky(gram, size).is_ok();
    for right in rights.chunks_exact_mut(size).filter(|_| is_factored) {
        solve_lower(Matrix::new(gram, size), right);
        solve_upper(Matrix::new(gram, size), right);
    }
    is_factored
}

/// Independent normals, with their Gram matrix factored.
#[derive(Clone, Copy)]
pub(super) struct Span<'a, T> {
    normals: Matrix<'a, T>,
    factor: Matrix<'a, T>,
}

impl<'a, T: Real> Span<'a, T> {
    /// `None` if they are none, or dependent. `gram` has room for the square of their number.
    pub fn new(algebra: impl Algebra<T>, normals: Matrix<'a, T>, gram: &'a mut [T]) -> Option<Self> {
        let size = normals.rows();
        if size == 0 || size > normals.columns() {
            return None;
        }
        algebra.dot_rows(gram, normals, normals);
        algebra.cholesky(gram, size).ok()?;
        let least = T::epsilon().sqrt().max(T::of(1e-4)) * T::of(10.0);
        gram.iter()
            .step_by(size + 1)
            .all(|&pivot| pivot > least)
            .then(|| Self { normals, factor: Matrix::new(gram, size) })
    }

    fn solve(&self, values: &mut [T]) {
        solve_lower(self.factor, values);
        solve_upper(self.factor, values);
    }

    /// The shortest point that has these products with the normals, which it overwrites.
    pub fn lift(&self, products: &mut [T], point: &mut [T]) {
        self.solve(products);
        point.fill(T::zero());
        self.normals.each_row().zip(&*products).for_each(|(normal, &factor)| add_scaled(point, factor, normal));
    }

    /// The multiples of the normals whose sum is nearest to a gradient.
    pub fn expand(&self, gradient: &[T], multiples: &mut [T]) {
        self.normals.each_row().zip(&mut *multiples).for_each(|(normal, multiple)| *multiple = dot(normal, gradient));
        self.solve(multiples);
    }

    /// The most that a multiple changes with a change of length one in the gradient.
    pub fn magnification(&self, scratch: &mut [T]) -> T {
        let diagonal = (0..scratch.len()).map(|index| {
            scratch.fill(T::zero());
            scratch[index] = T::one();
            self.solve(scratch);
            scratch[index]
        });
        diagonal.fold(T::one(), T::max).sqrt()
    }
}
