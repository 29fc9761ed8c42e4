use crate::{Error, Real, Result};

/// Solves equations `b + a·λ = 0` in up to two unknowns, taking them one at a time.
///
/// It keeps the triangle of a QR factorisation, so the residual stays accurate in `f32`.
#[derive(Clone, Copy, Debug)]
pub struct LeastSquares<T> {
    used: [bool; 2],
    triangle: [[T; 3]; 3],
    equations: usize,
}

/// The answer of [`LeastSquares`]. An unknown that is not used is zero throughout.
#[derive(Clone, Copy, Debug)]
pub struct Solution<T> {
    /// The unknowns.
    pub value: [T; 2],
    /// The inverse of `A'A`.
    pub inverse: [[T; 2]; 2],
    /// The length of `b + Aλ`.
    pub residual: T,
    /// The length of `Aλ`.
    pub signal: T,
    /// Equations less unknowns.
    pub spare: usize,
}

impl<T: Real> LeastSquares<T> {
    /// No equations yet, in the unknowns marked as used.
    pub fn new(used: [bool; 2]) -> Self {
        Self { used, triangle: [[T::zero(); 3]; 3], equations: 0 }
    }

    /// Takes one equation.
    pub fn add(&mut self, a: [T; 2], b: T) {
        let [first, second] = [0, 1].map(|index| if self.used[index] { a[index] } else { T::zero() });
        self.rotate_in([first, second, b]);
        self.equations += 1;
    }

    /// Pulls the unknowns towards zero by this share of their precision, so that collinear ones still solve.
    pub(crate) fn damp(&mut self, share: T) {
        let [[first, cross, _], [_, second, _], _] = self.triangle;
        self.rotate_in([share * first, T::zero(), T::zero()]);
        self.rotate_in([T::zero(), share * hypot(cross, second), T::zero()]);
    }

    fn rotate_in(&mut self, mut row: [T; 3]) {
        for (index, kept) in self.triangle.iter_mut().enumerate() {
            if row[index] == T::zero() {
                continue;
            }
            let length = hypot(kept[index], row[index]);
            let (cosine, sine) = (kept[index] / length, row[index] / length);
            for (kept, new) in kept.iter_mut().zip(&mut row).skip(index) {
                (*kept, *new) = (cosine * *kept + sine * *new, cosine * *new - sine * *kept);
            }
        }
    }

    /// The unknowns that leave the least residual.
    pub fn solve(&self) -> Result<Solution<T>> {
        if !self.triangle.iter().flatten().all(|value| value.is_finite()) {
            return Err(Error::NotFinite);
        }
        let [[first, cross, first_b], [_, second, second_b], [_, _, residual]] = self.triangle;
        let independent = [first > T::zero(), second > cross.abs() * T::epsilon() * T::of(64.0)];
        if (0..2).any(|index| self.used[index] && !independent[index]) {
            return Err(Error::Underdetermined);
        }
        let invert = |used: bool, pivot: T| if used { pivot.recip() } else { T::zero() };
        let (first, second) = (invert(self.used[0], first), invert(self.used[1], second));
        let cross = -first * cross * second;
        Ok(Solution {
            value: [-(first * first_b + cross * second_b), -(second * second_b)],
            inverse: [[first * first + cross * cross, cross * second], [cross * second, second * second]],
            residual,
            signal: hypot(first_b, second_b),
            spare: self.equations.saturating_sub(self.used.iter().filter(|&&used| used).count()),
        })
    }
}

impl<T: Real> Solution<T> {
    /// The residual over the part of `b` that the unknowns explain: near zero for the right objective.
    pub fn misfit(&self) -> T {
        self.residual / self.signal.max(T::min_positive_value())
    }
}

fn hypot<T: Real>(x: T, y: T) -> T {
    let (small, large) = if x.abs() < y.abs() { (x, y.abs()) } else { (y, x.abs()) };
    if large == T::zero() {
        return small;
    }
    large * (T::one() + (small / large) * (small / large)).sqrt()
}
