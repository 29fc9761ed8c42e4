//! A kernel SVM with a free intercept, by moving pairs of coefficients (Fan, Chen and Lin's second-order choice).

use weightspill_core::Matrix;

use crate::{Error, Result};

const MOST_MOVES: usize = 20_000_000;
/// This often, rows that are held at a bound and far from leaving it are set aside.
const SHRINKING: usize = 300;

/// The coefficients and then the intercept. `ceilings` has each row's `C`, with its class's sign; zero leaves it out.
pub(crate) fn solve(kernel: Matrix<f64>, ceilings: &[f64], tolerance: f64) -> Result<Vec<f64>> {
    let count = ceilings.len();
    let diagonal: Vec<f64> = (0..count).map(|row| kernel.row(row)[row]).collect();
    // A row's shortfall is its sign less its score without the intercept.
    let (mut coefficients, mut shortfalls): (_, Vec<f64>) =
        (vec![0.0; count], ceilings.iter().map(|ceiling| ceiling.signum()).collect());
    let all = || (0..count).filter(|&row| ceilings[row] != 0.0).collect::<Vec<_>>();
    // Zero where a coefficient can rise, and where it can fall; else infinite. Adding these leaves no branch to guess.
    let barrier = |row: usize, value: f64| {
        [value < ceilings[row].max(0.0), value > ceilings[row].min(0.0)]
            .map(|can| if can { 0.0 } else { f64::INFINITY })
    };
    let (mut active, mut is_whole, mut barriers): (_, _, Vec<_>) =
        (all(), true, (0..count).map(|row| barrier(row, 0.0)).collect());
    for turn in 0..MOST_MOVES {
        let room =
            |row: usize| [ceilings[row].max(0.0) - coefficients[row], coefficients[row] - ceilings[row].min(0.0)];
        let (mut rising, mut highest) = (0, f64::NEG_INFINITY);
        for &row in &active {
            if shortfalls[row] - barriers[row][0] > highest {
                (rising, highest) = (row, shortfalls[row]);
            }
        }
        let (own, mut lowest, mut best) = (kernel.row(rising), f64::INFINITY, (0, 0.0, 1.0));
        for &row in &active {
            let (shortfall, curvature) =
                (shortfalls[row] + barriers[row][1], diagonal[rising] + diagonal[row] - 2.0 * own[row] + 1e-12);
            let gap = highest - shortfall;
            lowest = if shortfall < lowest { shortfall } else { lowest };
            if gap * gap.abs() * best.2 > best.1 * best.1 * curvature.abs() {
                best = (row, gap, curvature.abs());
            }
        }
        let is_settled = highest <= lowest + tolerance;
        if is_settled && is_whole {
            coefficients.push(
                [highest.midpoint(lowest), highest, lowest]
                    .into_iter()
                    .find(|intercept| intercept.is_finite())
                    .unwrap_or(0.0),
            );
            return Ok(coefficients);
        }
        if is_settled {
            (active, is_whole) = (all(), true);
            continue;
        }
        let (falling, gap, curvature) = best;
        let (up, down) = (room(rising)[0], room(falling)[1]);
        let step = (gap / curvature).min(up).min(down);
        if turn % SHRINKING == SHRINKING - 1 {
            active.retain(|&row| {
                (room(row)[0] > 0.0 && shortfalls[row] >= lowest) || (room(row)[1] > 0.0 && shortfalls[row] <= highest)
            });
            is_whole = false;
        }
        // Bounds are met exactly, since they are what gives `C` away and what makes a row no support vector.
        coefficients[rising] = if step == up { ceilings[rising].max(0.0) } else { coefficients[rising] + step };
        coefficients[falling] = if step == down { ceilings[falling].min(0.0) } else { coefficients[falling] - step };
        [rising, falling].into_iter().for_each(|row| barriers[row] = barrier(row, coefficients[row]));
        let differences = own.iter().zip(kernel.row(falling));
        shortfalls.iter_mut().zip(differences).for_each(|(shortfall, (up, down))| *shortfall -= step * (up - down));
    }
    Err(Error::NoConvergence)
}
