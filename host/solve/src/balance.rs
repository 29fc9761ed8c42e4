use microlp::{ComparisonOp, OptimizationDirection, Problem};
use weightspill_core::Matrix;
use weightspill_core::algebra::{norm, scale};
use weightspill_core::hyper::hinge::{Balance, BalanceSolver};

use crate::interior::Program;

/// Past this many entries, a sparse simplex method takes minutes over a dense program.
const MOST_FOR_SIMPLEX: usize = 10_000;

/// Solves the hinge estimator's linear programs: small ones exactly with `microlp`, and large ones from the inside.
#[derive(Clone, Copy, Debug)]
pub struct Simplex;

impl BalanceSolver for Simplex {
    fn extremes(&self, balance: &Balance) -> Option<(f64, f64)> {
        let bounds = bounds_one_equation_at_a_time(balance)?;
        let (rows, equations) = (balance.undecided.rows(), balance.slopes.len());
        if rows * equations > MOST_FOR_SIMPLEX && rows <= 6 * equations && bounds.1.is_finite() {
            return from_the_inside(balance, bounds);
        }
        let least = extreme(balance, bounds, OptimizationDirection::Minimize)?;
        let greatest = match bounds.1.is_finite() {
            true => extreme(balance, bounds, OptimizationDirection::Maximize)?,
            false => f64::INFINITY,
        };
        Some((least.min(greatest), greatest))
    }
}

/// Each equation as two inequalities `λ slope + Σ β_i (sign · undecided_ij) ≤ limit`: (`j`, sign, slope, limit).
fn inequalities(balance: &Balance) -> impl Iterator<Item = (usize, f64, f64, f64)> {
    let equations = (0..balance.slopes.len()).filter(|&j| balance.pads[j].is_finite());
    equations.flat_map(move |j| {
        [1.0, -1.0].map(|side| {
            (j, -side, side * balance.slopes[j] - balance.slacks[j], side * balance.inside[j] + balance.pads[j])
        })
    })
}

/// Lets each inequality choose its own `β`. That rules out most wrong objectives without a linear program.
fn bounds_one_equation_at_a_time(balance: &Balance) -> Option<(f64, f64)> {
    let (mut low, mut high) = (0.0f64, f64::INFINITY);
    for (j, sign, slope, limit) in inequalities(balance) {
        let room = limit - balance.undecided.each_row().map(|row| (sign * row[j]).min(0.0)).sum::<f64>();
        if slope > 0.0 {
            high = high.min(room / slope);
        } else if slope < 0.0 {
            low = low.max(room / slope);
        } else if room < 0.0 {
            return None;
        }
    }
    (low <= high).then_some((low, high))
}

fn extreme(balance: &Balance, (low, high): (f64, f64), direction: OptimizationDirection) -> Option<f64> {
    let mut problem = Problem::new(direction);
    let strength = problem.add_var(1.0, (low, high));
    let shares: Vec<_> = balance.undecided.each_row().map(|_| problem.add_var(0.0, (0.0, 1.0))).collect();
    for (j, sign, slope, limit) in inequalities(balance) {
        // The solver's tolerance is absolute, so each row is put in units that make its pad well above that.
        let unit = if balance.pads[j] > 0.0 { 1e5 * balance.pads[j] } else { 1.0 };
        let pulls = shares.iter().zip(balance.undecided.each_row()).map(|(&share, row)| (share, sign * row[j] / unit));
        let terms = [(strength, slope / unit)].into_iter().chain(pulls).filter(|&(_, factor)| factor != 0.0);
        problem.add_constraint(terms, ComparisonOp::Le, limit / unit);
    }
    Some(problem.solve().ok()?.into_solution().ok()?.objective())
}

/// The program's first unknown is where `λ` lies between its bounds.
fn from_the_inside(balance: &Balance, (low, high): (f64, f64)) -> Option<(f64, f64)> {
    let (mut rows, mut limits, mut tolerances) = (Vec::new(), Vec::new(), Vec::new());
    for (j, sign, slope, limit) in inequalities(balance) {
        let mut row: Vec<f64> =
            [slope * (high - low)].into_iter().chain(balance.undecided.each_row().map(|row| sign * row[j])).collect();
        let length = norm(&row).max(1e-100);
        scale(&mut row, length.recip());
        rows.extend(row);
        limits.push(((limit - slope * low) / length).min(1e6));
        tolerances.push(0.05 * balance.pads[j] / length + 1e-12);
    }
    let program =
        Program { rows: Matrix::new(&rows, balance.undecided.rows() + 1), limits: &limits, tolerances: &tolerances };
    let [least, greatest] =
        [program.least(1.0)?, -program.least(-1.0).unwrap_or(-1.0)].map(|share| low + share * (high - low));
    Some((least.min(greatest), greatest))
}

#[cfg(test)]
mod tests {
    use weightspill_core::Random;
    use weightspill_core::algebra::dot;

    use super::*;

    #[test]
    fn both_methods_find_the_same_ends() {
        for (seed, rows) in (0..12).zip([10, 28, 30, 45].into_iter().cycle()) {
            let mut random = Random::new(seed);
            let mut draw = |count: usize| (0..count).map(|_| random.signed::<f64>()).collect::<Vec<_>>();
            let (slopes, undecided, shares) =
                (draw(30), draw(30 * rows), draw(rows).iter().map(|share| share.abs()).collect::<Vec<_>>());
            let pull = |j: usize| dot(&undecided[j..].iter().step_by(30).copied().collect::<Vec<_>>(), &shares);
            // Every third is off balance.
            let inside: Vec<f64> = (0..30)
                .map(|j| 7.0 * slopes[j] - pull(j) + if seed % 3 == 0 { (j as f64).sin() } else { 0.0 })
                .collect();
            let balance = Balance {
                slopes: &slopes,
                slacks: &[1e-7; 30],
                pads: &[1e-5; 30],
                inside: &inside,
                undecided: Matrix::new(&undecided, 30),
            };
            let found = bounds_one_equation_at_a_time(&balance).and_then(|bounds| from_the_inside(&balance, bounds));
            match (found, Simplex.extremes(&balance)) {
                (Some(found), Some(exact)) => {
                    assert!((found.0 - exact.0).abs() + (found.1 - exact.1).abs() < 1e-4, "{found:?}, {exact:?}")
                }
                (found, exact) => assert!(found == exact && seed % 3 == 0, "{found:?}, {exact:?}"),
            }
        }
    }
}
