use super::Solution;
use crate::Real;

/// A spread that stands for no bound at all. Unlike infinity it can be multiplied by zero.
pub(super) const UNBOUNDED: f64 = 1e200;

/// A value with its 95% interval. `high` may be infinite.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Range {
    /// The likeliest value.
    pub estimate: f64,
    /// The lower end.
    pub low: f64,
    /// The upper end.
    pub high: f64,
}

impl Range {
    /// `estimate` give or take `margin`, for a quantity that cannot be negative.
    pub fn around(estimate: f64, margin: f64) -> Self {
        Self { estimate, low: (estimate - margin).max(0.0), high: estimate.max(0.0) + margin }
    }

    /// The range of the value times a positive factor.
    pub fn times(self, factor: f64) -> Self {
        Self { estimate: self.estimate * factor, low: self.low * factor, high: self.high * factor }
    }

    /// The range of one over the value.
    pub fn reciprocal(self) -> Self {
        Self { estimate: self.estimate.recip(), low: self.high.recip(), high: self.low.abs().recip() }
    }

    /// The same estimate, with an interval that also holds another's.
    pub fn covering(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high), ..self }
    }

    /// Whether both ends lie within `factor` of the estimate.
    pub fn pins_within(self, factor: f64) -> bool {
        self.low > 0.0 && self.low * factor >= self.estimate && self.high <= self.estimate * factor
    }

    /// Whether the ends lie more than `factor` apart.
    pub fn wider_than(self, factor: f64) -> bool {
        self.high > self.low * factor
    }
}

/// `λ1` and `λ2`, with an ellipse around them whose shadows are 95% intervals.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    /// The centre.
    pub value: [f64; 2],
    /// The interval of `c·λ` reaches `sqrt(c' spread c)` either way.
    pub spread: [[f64; 2]; 2],
}

impl Estimate {
    /// A closed form's estimate, with an interval that assumes nothing of its residual's cause.
    pub fn from_residual<T: Real>(solution: &Solution<T>) -> Self {
        let noise = solution.residual.widen().max(solution.signal.widen() * T::epsilon().widen() * 64.0);
        let variance = noise * noise / solution.spare.max(1) as f64;
        // With no spare equation there is no residual to judge by.
        let inflation = if solution.spare == 0 { UNBOUNDED } else { 9.0 + leftover_inflation(solution.spare) };
        Self {
            value: solution.value.map(T::widen),
            spread: solution.inverse.map(|row| row.map(|entry| entry.widen() * variance * inflation)),
        }
    }

    /// The range of `factors·λ`.
    pub fn combination(&self, factors: [f64; 2]) -> Range {
        let estimate = factors[0] * self.value[0] + factors[1] * self.value[1];
        let spread = self.product(factors, factors);
        // Written so that a spread which overflowed to NaN bounds nothing.
        Range::around(
            estimate,
            if spread < Real::sqrt(UNBOUNDED) { Real::sqrt(spread.max(0.0)) } else { f64::INFINITY },
        )
    }

    /// The range of `λ1 / (λ1 + λ2)`, by Fieller's method.
    pub fn l1_share(&self) -> Range {
        const FIRST: [f64; 2] = [1.0, 0.0];
        const BOTH: [f64; 2] = [1.0, 1.0];
        let total = self.value[0] + self.value[1];
        let share = self.value[0] / total;
        // The ends are share + t, where (t total)² is the spread of λ1 - (share + t)(λ1 + λ2).
        let off = [FIRST[0] - share, FIRST[1] - share];
        let (square, linear) = (total * total - self.product(BOTH, BOTH), self.product(off, BOTH));
        let estimate = share.clamp(0.0, 1.0);
        if square.is_nan() || square <= 0.0 {
            return Range { estimate: if share.is_nan() { 0.5 } else { estimate }, low: 0.0, high: 1.0 };
        }
        let root = Real::sqrt(linear * linear + square * self.product(off, off).max(0.0));
        let [low, high] = [-root, root].map(|root| (share + (root - linear) / square).clamp(0.0, 1.0));
        Range { estimate, low, high }
    }

    fn product(&self, left: [f64; 2], right: [f64; 2]) -> f64 {
        (0..4).map(|entry| left[entry / 2] * self.spread[entry / 2][entry % 2] * right[entry % 2]).sum()
    }
}

/// What a variance estimated from `spare` equations is multiplied by where a solver's leftover gradient caused it.
///
/// Leftover gradient along the penalty's own cannot be seen, so √2 times the whole residual is allowed for.
/// With very few equations the residual can be small by luck, and Student's t takes over.
pub(super) fn leftover_inflation(spare: usize) -> f64 {
    match spare {
        0 | 1 => 400.0,
        2 => 100.0,
        3 => 35.0,
        _ => (2.0 * spare as f64).max(20.0),
    }
}
