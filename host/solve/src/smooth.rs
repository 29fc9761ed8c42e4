//! Losses with a gradient everywhere, under L2: L-BFGS, preconditioned by a Hessian whenever the passes since the last
//! one have cost as much as it does.

use weightspill_core::algebra::largest_size;
use weightspill_core::hyper::{Loss, RowLoss};

use crate::descent::Descent;
use crate::problem::{Cholesky, MOST_FACTORED, Problem};
use crate::{Error, Result};

const MOST_ROUNDS: usize = 200;
/// A Hessian takes about one pass's time for each of this many parameters.
const PARAMETERS_A_PASS: usize = 16;
/// Where rounding stops a solver short of its tolerance, this share of the first gradient still counts as converged.
pub(crate) const STALLED: f64 = 1e-6;

/// Undoes the correlation of the features in each class's weights, at the cost of one class's Hessian.
fn shared_by_classes(problem: &Problem) -> Result<Option<Cholesky>> {
    let size = problem.inputs() + 1;
    if problem.loss.loss != Loss::Softmax || !problem.loss.classifies || size > MOST_FACTORED {
        return Ok(None);
    }
    // A row's curvature is about `1 / classes` at the start, and falls as the fit grows sure.
    let loss =
        RowLoss { scale: 0.3 * problem.loss.scale / problem.outputs as f64, ..RowLoss::regression(Loss::Squared) };
    let mut hessian = vec![0.0; size * size];
    Problem { loss, outputs: 1, tilt: &[], ..*problem }.gradient(&vec![0.0; size], Some(&mut hessian))?;
    Cholesky::new(&hessian).map(Some)
}

pub(crate) fn solve(problem: &Problem) -> Result<Vec<f64>> {
    let (size, mut hessian) = (problem.size(), Vec::new());
    let passes = (size / PARAMETERS_A_PASS).max(2);
    let mut descent = Descent { point: vec![0.0; size], gradient: Vec::new() };
    let (mut first, mut least, mut stalls) = (None, f64::INFINITY, 0);
    let mut factor = None;
    for round in 0..MOST_ROUNDS {
        let is_factored = size <= MOST_FACTORED && (round > 0 || passes < 8 || problem.loss.loss == Loss::Squared);
        hessian.resize(if is_factored { size * size } else { 0 }, 0.0);
        descent.gradient = problem.gradient(&descent.point, is_factored.then_some(&mut hessian))?;
        let first = *first.get_or_insert(largest_size(&descent.gradient));
        if is_factored {
            factor = Some(Cholesky::new(&hessian)?);
        } else if round == 0 {
            factor = shared_by_classes(problem)?;
        }
        descent.run(passes, problem.tolerance * first, factor.as_ref(), |point| problem.gradient(point, None))?;
        let left = largest_size(&descent.gradient);
        (stalls, least) = (if left < 0.9 * least { 0 } else { stalls + 1 }, least.min(left));
        if left <= problem.tolerance * first || (stalls > 2 && left <= STALLED * first) {
            return Ok(descent.point);
        }
    }
    Err(Error::NoConvergence)
}
