use microlp::{ComparisonOp, OptimizationDirection, Problem};
use weightspill_core::hyper::hinge::{Balance, BalanceSolver};

/// Solves the hinge estimator's linear programs with `microlp`.
#[derive(Clone, Copy, Debug)]
pub struct Simplex;

impl BalanceSolver for Simplex {
    fn extremes(&self, balance: &Balance) -> Option<(f64, f64)> {
        let bounds = bounds_one_equation_at_a_time(balance)?;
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
