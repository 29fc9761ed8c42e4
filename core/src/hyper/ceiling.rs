//! A support vector machine's `C`, from its dual coefficients and no training data.
//!
//! No coefficient exceeds `C`, and a support vector inside the margin has exactly `C`. Class weights give each
//! class a ceiling of its own.

use crate::Real;

/// One dual coefficient.
#[derive(Clone, Copy, Debug)]
pub struct Support<T> {
    /// Its absolute value.
    pub size: T,
    /// `y f(x)` at its support vector, if that was computed.
    pub margin: Option<T>,
}

/// The largest coefficient of a class.
#[derive(Clone, Copy, Debug)]
pub struct Ceiling<T> {
    /// Its size, which `C` is at least.
    pub largest: T,
    /// How many coefficients have that size.
    pub ties: usize,
    /// Whether it is `C` itself.
    pub reached: bool,
    /// Whether the margins are those of a hinge-loss optimum: one below the ceiling, and at most one at it.
    pub margins_fit: bool,
    /// How far from one the margins are where they should not be.
    pub margin_error: T,
}

/// Reads the ceiling of one class's coefficients, stored on a grid that is `step` wide at the largest.
///
/// `blur` bounds the error that storage puts into a margin.
pub fn ceiling<T: Real>(supports: impl Iterator<Item = Support<T>> + Clone, step: T, blur: T) -> Ceiling<T> {
    let (zero, one) = (T::zero(), T::one());
    let largest = supports.clone().fold(zero, |largest, support| largest.max(support.size));
    let (mut ties, mut just_below) = (0, 0);
    let (mut free_error, mut deepest, mut highest) = (zero, zero, zero);
    for Support { size, margin } in supports.filter(|support| support.size > zero) {
        let off = margin.map_or(zero, |margin| margin - one);
        if largest - size < step * T::of(0.5) {
            ties += 1;
            (deepest, highest) = (deepest.max(-off), highest.max(off));
        } else {
            just_below += usize::from(largest - size < step * T::of(1.5));
            free_error = free_error.max(off.abs());
        }
    }
    // LIBSVM's default tolerance leaves margins 1e-3 apart; a looser one shows in the free vectors.
    let tolerance = (T::of(3.0) * free_error).max(T::of(2e-3)) + blur;
    let margin_error = free_error.max(highest);
    let margins_fit = margin_error < T::of(0.05) + blur;
    // Two can tie just because the signed coefficients sum to zero, and a coarse grid makes ties of its own.
    let tied = ties >= 3 + 4 * just_below;
    Ceiling { largest, ties, reached: tied || (margins_fit && deepest > tolerance), margins_fit, margin_error }
}
