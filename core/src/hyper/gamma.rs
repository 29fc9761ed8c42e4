//! The width of a kernel that the file does not state.

use crate::search::minimise;
use crate::{Real, Result};

const STRIDE: f64 = 0.25;
/// The scan covers `e^±8` around its start.
const STRIDES: i32 = 32;

/// The `gamma` near `typical` with the least `misfit`, such as the residual of [`super::closed_form`] there.
///
/// The misfit often has several dips, and the true one is narrow, so each is refined.
pub fn search(mut misfit: impl FnMut(f64) -> Result<f64>, typical: f64) -> Result<f64> {
    let mut cost = |ln_gamma: f64| misfit(Real::exp(ln_gamma));
    let place = |stride: i32| Real::ln(typical) + STRIDE * f64::from(stride);
    let (mut before, mut here) = (f64::INFINITY, cost(place(-STRIDES))?);
    let mut best = (place(-STRIDES), here);
    for stride in -STRIDES..=STRIDES {
        let after = if stride < STRIDES { cost(place(stride + 1))? } else { f64::INFINITY };
        if here < before && here <= after {
            let dip = minimise(&mut cost, (place(stride - 1), place(stride + 1)), 1e-11)?;
            best = if dip.1 < best.1 { dip } else { best };
        }
        (before, here) = (here, after);
    }
    Ok(Real::exp(best.0))
}
