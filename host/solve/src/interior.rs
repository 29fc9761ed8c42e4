//! Dense linear programs over a unit box, by Mehrotra's interior-point method.

use weightspill_core::Matrix;
use weightspill_core::algebra::{Algebra, add_scaled, dot};

use crate::Faer;
use crate::problem::Cholesky;

const MOST_STEPS: usize = 80;

/// `rows · x ≤ limits`, for `x` between 0 and 1. A row counts as met within its tolerance.
pub(crate) struct Program<'a> {
    pub rows: Matrix<'a, f64>,
    pub limits: &'a [f64],
    pub tolerances: &'a [f64],
}

/// The longest share of some changes, up to all, that keeps every value positive.
pub(crate) fn reach(values: &[f64], changes: &[f64]) -> f64 {
    values.iter().zip(changes).fold(1.0f64, |most, (value, change)| most.max(-change / value)).recip()
}

impl Program<'_> {
    /// The left-hand sides of the rows, then of `x ≤ 1` and `-x ≤ 0`.
    fn sides(&self, point: &[f64]) -> Vec<f64> {
        self.rows
            .each_row()
            .map(|row| dot(row, point))
            .chain(point.iter().copied())
            .chain(point.iter().map(|value| -value))
            .collect()
    }

    /// The transpose of [`Self::sides`], or of its first part.
    fn combined(&self, factors: &[f64]) -> Vec<f64> {
        let (size, (own, sides)) = (self.rows.columns(), factors.split_at(self.rows.rows()));
        let mut sum = vec![0.0; size];
        self.rows.each_row().zip(own).for_each(|(row, &factor)| add_scaled(&mut sum, factor, row));
        sides.chunks_exact(size).zip([1.0, -1.0]).for_each(|(side, sign)| add_scaled(&mut sum, sign, side));
        sum
    }

    /// A proven lower bound on `sign · x[0]`, as near the least as rounding allows. `None` if no point was found.
    pub fn least(&self, sign: f64) -> Option<f64> {
        let (count, size) = (self.rows.rows(), self.rows.columns());
        let limits = [self.limits, &vec![1.0; size], &vec![0.0; size]].concat();
        let (mut point, mut slacks, mut prices) = (vec![0.5; size], vec![1.0; limits.len()], vec![1.0; limits.len()]);
        let (mut bound, mut is_feasible) = (sign.min(0.0), false);
        for _ in 0..MOST_STEPS {
            let excess: Vec<f64> = self.sides(&point).iter().zip(&limits).map(|(side, limit)| side - limit).collect();
            is_feasible |= excess
                .iter()
                .zip(self.tolerances.iter().chain(std::iter::repeat(&1e-9)))
                .all(|(excess, tolerance)| excess <= tolerance);
            let mut costs = self.combined(&prices[..count]);
            costs[0] += sign;
            bound = bound.max(costs.iter().map(|cost| cost.min(0.0)).sum::<f64>() - dot(&prices[..count], self.limits));
            if bound > sign.max(0.0) + 1e-9
                || (is_feasible && (sign * point[0] - bound).abs() <= 1e-8 * point[0].abs() + 1e-12)
            {
                break;
            }
            let weights: Vec<f64> = prices.iter().zip(&slacks).map(|(price, slack)| price / slack).collect();
            let weighted: Vec<f64> = self
                .rows
                .each_row()
                .zip(&weights)
                .flat_map(|(row, weight)| row.iter().map(move |value| value * weight))
                .collect();
            let mut normal = vec![0.0; size * size];
            Faer.add_outer(&mut normal, size, Matrix::new(&weighted, size), self.rows);
            (0..size)
                .for_each(|index| normal[index * (size + 1)] += weights[count + index] + weights[count + size + index]);
            let Ok(factor) = Cholesky::new(&normal) else { break };
            // Towards these products of each slack and price.
            let step_to = |products: &[f64]| {
                let pushes: Vec<f64> = (0..limits.len())
                    .map(|row| -products[row] / slacks[row] - weights[row] * (excess[row] + slacks[row]))
                    .collect();
                let mut step = self.combined(&pushes);
                step[0] -= sign;
                factor.solve(&mut step);
                let looser: Vec<f64> = self
                    .sides(&step)
                    .iter()
                    .zip(excess.iter().zip(&slacks))
                    .map(|(side, (excess, slack))| -side - excess - slack)
                    .collect();
                let dearer = (0..limits.len())
                    .map(|row| products[row] / slacks[row] - prices[row] - weights[row] * looser[row])
                    .collect();
                [step, looser, dearer]
            };
            let [_, looser, dearer] = step_to(&vec![0.0; limits.len()]);
            let (shares, gap) = ([reach(&slacks, &looser), reach(&prices, &dearer)], dot(&slacks, &prices));
            let reached: f64 = (0..limits.len())
                .map(|row| (slacks[row] + shares[0] * looser[row]) * (prices[row] + shares[1] * dearer[row]))
                .sum();
            let aim = (reached / gap).powi(3) * gap / limits.len() as f64;
            let [step, looser, dearer] =
                step_to(&looser.iter().zip(&dearer).map(|(looser, dearer)| aim - looser * dearer).collect::<Vec<_>>());
            let shares = [reach(&slacks, &looser), reach(&prices, &dearer)].map(|share| 0.99 * share);
            add_scaled(&mut point, shares[0], &step);
            add_scaled(&mut slacks, shares[0], &looser);
            add_scaled(&mut prices, shares[1], &dearer);
        }
        (is_feasible && bound <= sign.max(0.0) + 1e-9).then_some(bound)
    }
}
