//! Searches along one variable.

use crate::Result;

/// Golden-section search for a minimum between `low` and `high`: its place and value.
pub(crate) fn minimise(
    mut cost: impl FnMut(f64) -> Result<f64>,
    (mut low, mut high): (f64, f64),
    tolerance: f64,
) -> Result<(f64, f64)> {
    const SHRINK: f64 = 0.618_033_988_749_894_9;
    let mut probe = |at: f64| cost(at).map(|value| (at, value));
    let mut left = probe(high - SHRINK * (high - low))?;
    let mut right = probe(low + SHRINK * (high - low))?;
    while high - low > tolerance {
        if left.1 < right.1 {
            (high, right) = (right.0, left);
            left = probe(high - SHRINK * (high - low))?;
        } else {
            (low, left) = (left.0, right);
            right = probe(low + SHRINK * (high - low))?;
        }
    }
    Ok(if left.1 < right.1 { left } else { right })
}

/// Bisects for the point between `inside` and `outside` at which `holds` stops being true.
pub(crate) fn boundary(
    mut holds: impl FnMut(f64) -> Result<bool>,
    mut inside: f64,
    mut outside: f64,
    tolerance: f64,
) -> Result<f64> {
    while (outside - inside).abs() > tolerance {
        let middle = inside.midpoint(outside);
        *(if holds(middle)? { &mut inside } else { &mut outside }) = middle;
    }
    Ok(inside)
}
