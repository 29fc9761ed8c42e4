//! Losses with a gradient everywhere, under L2: L-BFGS, preconditioned by a Hessian whenever the passes since the last
//! one have cost as much as it does.

use weightspill_core::algebra::largest_size;
use weightspill_core::hyper::Loss;

use crate::descent::Descent;
use crate::problem::{Cholesky, MOST_FACTORED, Problem};
use crate::{Error, Result, classes};

const MOST_ROUNDS: usize = 200;
const ROUNDS_BY_CLASS: usize = 5;
/// A Hessian takes about one pass's time for each of this many parameters.
const PARAMETERS_A_PASS: usize = 16;
/// Where rounding stops a solver short of its tolerance, this share of the first gradient still counts as converged.
pub(crate) const STALLED: f64 = 1e-6;

pub(crate) fn solve(problem: &Problem) -> Result<Vec<f64>> {
    let (size, mut hessian) = (problem.size(), Vec::new());
    let passes = (size / PARAMETERS_A_PASS).max(2);
    let mut descent = Descent { point: vec![0.0; size], gradient: Vec::new() };
    let (mut first, mut least, mut stalls) = (None, f64::INFINITY, 0);
    let (width, mut factor) = (problem.inputs() + 1, None);
    let by_class = problem.loss.loss == Loss::Softmax && problem.loss.classifies && width <= MOST_FACTORED;
    // With many classes, each one's own Hessian is tried for some rounds before the whole.
    let apart =
        if by_class && problem.outputs >= 8 && passes >= 8 && size * width <= 1 << 27 { ROUNDS_BY_CLASS } else { 0 };
    for round in 0..MOST_ROUNDS {
        let is_factored = size <= MOST_FACTORED && (round > apart || passes < 8 || problem.loss.loss == Loss::Squared);
        hessian.resize(if is_factored { size * size } else { 0 }, 0.0);
        descent.gradient = problem.gradient(&descent.point, is_factored.then_some(&mut hessian))?;
        let first = *first.get_or_insert(largest_size(&descent.gradient));
        if is_factored {
            factor = Some(Cholesky::new(&hessian)?.into_preconditioner());
        } else if round == 0 && by_class {
            factor = Some(classes::shared(problem)?);
        } else if apart > 0 {
            factor = Some(classes::separate(problem, &descent.point)?);
        }
        let passes = if apart > 0 && !is_factored { passes.min((10 << round.min(3)) + width / 16) } else { passes };
        descent.run(passes, problem.tolerance * first, factor.as_ref(), |point| problem.gradient(point, None))?;
        let left = largest_size(&descent.gradient);
        (stalls, least) = (if left < 0.9 * least { 0 } else { stalls + 1 }, least.min(left));
        if left <= problem.tolerance * first || (stalls > 2 && left <= STALLED * first) {
            return Ok(descent.point);
        }
    }
    Err(Error::NoConvergence)
}
