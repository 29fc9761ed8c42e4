//! A linear model under hinge loss and L2: Mehrotra's interior-point method, whose steps do not grow with `C`.
//!
//! Each row has a share of its weight that pulls (`pull`) and the rest (`spare`), and a margin that is over one
//! (`excess`) or under it (`shortfall`). At the optimum `pull · excess` and `spare · shortfall` are zero.

use weightspill_core::Matrix;
use weightspill_core::algebra::{add_scaled, dot, largest_size};
use weightspill_core::hyper::{Block, Loss, RowLoss};
use weightspill_core::model::Linear;

use crate::interior::reach;
use crate::problem::{Cholesky, Problem};
use crate::{Error, Faer, Result};

const MOST_STEPS: usize = 200;

/// `[pull, spare, excess, shortfall]`, or changes to them.
type Row = [f64; 4];

fn gap([pull, spare, excess, shortfall]: Row) -> f64 {
    pull * excess + spare * shortfall
}

fn moved(row: &Row, change: &Row, share: f64) -> Row {
    std::array::from_fn(|part| row[part] + share * change[part])
}

pub(crate) fn solve(problem: &Problem) -> Result<Vec<f64>> {
    if problem.strengths[0] > 0.0 {
        return Err(Error::Unsupported("hinge loss with an L1 penalty"));
    }
    let width = problem.inputs() + 1;
    problem.require_factorable(width, "features")?;
    let one = |(output, pulls): (usize, &Vec<f64>)| {
        let tilt = problem.tilt.get(output * width..(output + 1) * width).unwrap_or_default();
        solve_one(&Problem { outputs: 1, tilt, loss: RowLoss::regression(Loss::Squared), ..*problem }, pulls)
    };
    Ok(problem.pulls()?.iter().enumerate().map(one).collect::<Result<Vec<_>>>()?.concat())
}

/// `squares` has a squared loss, whose weighted passes give the products with the rows that are needed.
fn solve_one(squares: &Problem, pulls: &[f64]) -> Result<Vec<f64>> {
    let (size, features, count) = (squares.size(), squares.rows.features, pulls.len());
    let signs: Vec<f64> = pulls.iter().map(|pull| pull.signum()).collect();
    let margins = |parameters: &[f64]| {
        let mut scores = vec![0.0; count];
        Linear::new(parameters, size - 1)?.scores(Faer, features, &mut scores)?;
        Ok::<_, Error>(scores.iter().zip(&signs).map(|(score, sign)| score * sign).collect::<Vec<_>>())
    };
    let mut rows: Vec<Row> =
        pulls.iter().map(|pull| 0.5 * pull.abs() + 1e-30).map(|half| [half, half, 1.0, 2.0]).collect();
    let (mut point, mut hessian, zeros) = (vec![0.0; size], vec![0.0; size * size], vec![0.0; size]);
    let mut best = (f64::INFINITY, point.clone());
    for _ in 0..MOST_STEPS {
        let own = margins(&point)?;
        let weights: Vec<f64> =
            rows.iter().map(|[pull, spare, excess, shortfall]| (shortfall / spare + excess / pull).recip()).collect();
        // Newton's equations for the parameters are a weighted least-squares problem's, on these targets.
        let gradient = |asked: &[f64], hessian: Option<&mut [f64]>| {
            let target = |row: usize| signs[row] * (own[row] + asked[row] + rows[row][0] / weights[row]);
            let targets: Vec<f64> = (0..count).map(target).collect();
            let rows = Block { weights: &weights, ..Block::new(features, Matrix::new(&targets, 1)) };
            Problem { rows, ..*squares }.gradient(&point, hessian)
        };
        let (total_gap, scale) =
            (rows.iter().copied().map(gap).sum::<f64>(), rows.iter().map(|row| row[0]).sum::<f64>());
        let imbalance = largest_size(&gradient(&vec![0.0; count], Some(&mut hessian))?);
        let pull_size = squares.strengths[1] * largest_size(&point[..size - 1]) + 1e-3 * scale;
        let left = (total_gap / (scale + squares.strengths[1] * dot(&point, &point))).max(imbalance / pull_size);
        if left < best.0 {
            best = (left, point.clone());
        }
        // Past its best, rounding in the ever more unequal weights takes over.
        if left <= squares.tolerance || (best.0 <= crate::smooth::STALLED && left > best.0) {
            break;
        }
        let factor = Cholesky::new(&hessian)?;
        // Towards these products for each row.
        let step_to = |products: &[[f64; 2]]| {
            let asked: Vec<f64> = (0..count)
                .map(|row| 1.0 - own[row] + products[row][0] / rows[row][0] - products[row][1] / rows[row][1])
                .collect();
            let mut step = zeros.clone();
            add_scaled(&mut step, -1.0, &gradient(&asked, None)?);
            factor.solve(&mut step);
            let change = |(row, margin): (usize, &f64)| {
                let ([pull, spare, excess, shortfall], [first, second]) = (rows[row], products[row]);
                let more = weights[row] * (asked[row] - margin);
                [more, -more, (first - excess * more) / pull - excess, (second + shortfall * more) / spare - shortfall]
            };
            let changes: Vec<Row> = margins(&step)?.iter().enumerate().map(change).collect();
            Ok::<_, Error>((step, changes))
        };
        let (_, straight) = step_to(&vec![[0.0; 2]; count])?;
        let share = reach(rows.as_flattened(), straight.as_flattened());
        let reached: f64 = rows.iter().zip(&straight).map(|(row, change)| gap(moved(row, change, share))).sum();
        let aim = (reached / total_gap).powi(3) * total_gap / (2 * count) as f64;
        let corrected: Vec<_> = straight
            .iter()
            .map(|[pull, spare, excess, shortfall]| [aim - pull * excess, aim - spare * shortfall])
            .collect();
        let (step, changes) = step_to(&corrected)?;
        let share = 0.995 * reach(rows.as_flattened(), changes.as_flattened());
        add_scaled(&mut point, share, &step);
        rows.iter_mut().zip(&changes).for_each(|(row, change)| *row = moved(row, change, share));
    }
    if best.0 <= squares.tolerance.max(crate::smooth::STALLED) { Ok(best.1) } else { Err(Error::NoConvergence) }
}
