//! The range of `λ` for a linear model under hinge loss.
//!
//! The paper drops rows that lie on the margin, but an optimum normally has some, each pulling with an unknown
//! share `β` in `[0, 1]` of its full weight. So `λ a = v + Σ β_i z_i`, where `z = y x` and `v` sums the rows inside
//! the margin. The least and greatest `λ` that some `β` balances are two linear programs.

use super::weighted::Problem;
use super::{Block, Penalty, Range, Role, RowLoss, Rows};
use crate::algebra::{add_scaled, dot};
use crate::error::require_shape;
use crate::scratch::carve;
use crate::{Matrix, Real, Result};

/// One score's equations: `|λ slope_j - inside_j - Σ β_i undecided_ij| ≤ λ slack_j + pad_j` for each `j`.
#[derive(Clone, Copy, Debug)]
pub struct Balance<'a> {
    /// The penalty's derivative in each parameter, at `λ = 1`.
    pub slopes: &'a [f64],
    /// The most by which storage can have moved each slope.
    pub slacks: &'a [f64],
    /// Room for rounding in each sum over the rows; infinite where there is no equation.
    pub pads: &'a [f64],
    /// `Σ y x`, over the rows that are surely inside the margin.
    pub inside: &'a [f64],
    /// `y x`, for each row that may lie on the margin. Its `β` is from 0 to 1.
    pub undecided: Matrix<'a, f64>,
}

/// A solver of linear programs, which a host supplies.
pub trait BalanceSolver {
    /// The least and greatest `λ ≥ 0` that balance, if any does. The greatest may be infinite.
    fn extremes(&self, balance: &Balance) -> Option<(f64, f64)>;
}

/// What [`range`] found.
#[derive(Clone, Copy, Debug)]
pub struct HingeFit {
    /// The penalty's strength. A range that reaches zero is typical of separable rows.
    pub strength: Range,
    /// How far from the margin rows had to be allowed, beyond rounding: large where training stopped early.
    pub tolerance: f64,
    /// The rows that may lie on the margin.
    pub undecided: usize,
    /// How many would lie that near by chance, were this no hinge optimum.
    pub undecided_by_chance: f64,
    /// How many equations there were to balance.
    pub equations: usize,
    /// The mean squared length of the rows on or inside the margin.
    pub row_size: f64,
}

/// The values that [`range`] needs, with room for this many undecided rows a score. It gives up on more.
pub const fn memory(inputs: usize, undecided_rows: usize) -> usize {
    (4 + undecided_rows) * (inputs + 1)
}

/// Raises the tolerance from 1e-6 to 0.03 until the equations balance. The penalty has one term.
pub fn range(
    solver: &impl BalanceSolver,
    rows: &dyn Rows<f64>,
    loss: RowLoss<f64>,
    problem: Problem,
    inputs: usize,
    scratch: &mut [f64],
) -> Result<Option<HingeFit>> {
    require_shape(problem.penalty != Penalty::ElasticNet && problem.stored.len().is_multiple_of(inputs + 1))?;
    let mut balancer = Balancer { solver, rows, loss, problem, width: inputs + 1, scratch };
    for half_decade in -12..=-3 {
        let tolerance = libm::pow(10.0, f64::from(half_decade) / 2.0);
        let Some(narrow) = balancer.fit(tolerance)? else { continue };
        // The first tolerance that balances is a lower bound on the solver's own.
        let wide = balancer.fit(3.0 * tolerance)?.unwrap_or(narrow);
        let mut fit = HingeFit { strength: narrow.strength.covering(wide.strength), ..narrow };
        // Dual coordinate descent raises a multiplier by about 1/|x|² an epoch. Stopped after its usual thousand,
        // it looks like the optimum of whatever C it had reached, and only rows on the margin tell them apart.
        if !fit.is_distinctive() && fit.row_size > 500.0 * fit.strength.estimate {
            fit.strength.low = 0.0;
        }
        return Ok(Some(fit));
    }
    Ok(None)
}

struct Balancer<'a, S> {
    solver: &'a S,
    rows: &'a dyn Rows<f64>,
    loss: RowLoss<'a, f64>,
    problem: Problem<'a>,
    width: usize,
    scratch: &'a mut [f64],
}

impl<S: BalanceSolver> Balancer<'_, S> {
    /// The scores share nothing but `λ`, so each is solved alone and their ranges are intersected.
    fn fit(&mut self, tolerance: f64) -> Result<Option<HingeFit>> {
        let strength = Range { estimate: 0.0, low: 0.0, high: f64::INFINITY };
        let mut fit =
            HingeFit { strength, tolerance, undecided: 0, undecided_by_chance: 0.0, equations: 0, row_size: 0.0 };
        for output in 0..self.problem.stored.len() / self.width {
            let Some((low, high)) = self.extremes(output, &mut fit)? else { return Ok(None) };
            (fit.strength.low, fit.strength.high) = (fit.strength.low.max(low), fit.strength.high.min(high));
        }
        let Range { low, high, .. } = fit.strength;
        fit.strength.estimate = if high.is_finite() { low.midpoint(high) } else { low };
        let term = usize::from(self.problem.penalty == Penalty::L2);
        let parameters = self.problem.roles.iter().zip(self.problem.stored);
        let penalty: f64 = parameters.map(|(role, &value)| role.penalty_slopes(value)[term] * value).sum();
        // Any weights with no row inside their margin balance at λ = 0, which proves nothing.
        Ok((low <= high && high * penalty > 0.01).then_some(fit))
    }

    fn extremes(&mut self, output: usize, fit: &mut HingeFit) -> Result<Option<(f64, f64)>> {
        /// The distance from the margin over which the density of rows is taken.
        const NEARBY: f64 = 0.5;
        let (width, part) = (self.width, output * self.width..(output + 1) * self.width);
        let outputs = self.problem.stored.len() / width;
        let (stored, steps) = (&self.problem.stored[part.clone()], &self.problem.steps[part.clone()]);
        let ([slopes, slacks, pads, inside], undecided) = carve(self.scratch, [width; 4])?;
        pads.fill(0.0);
        inside.fill(0.0);
        let (mut count, mut pulling, room) = (0, 0.0, undecided.len() / width);
        self.rows.visit(&mut |block: Block<f64>| {
            block.require_whole()?;
            require_shape(block.features.columns() + 1 == width)?;
            for (row, features) in block.features.each_row().enumerate() {
                let (sign, class_weight) = self.loss.target(block.targets.row(row), output, outputs)?;
                let pull = sign * class_weight * block.weight(row);
                let gap = sign * (dot(features, &stored[..width - 1]) + stored[width - 1]) - 1.0;
                let blur: f64 = features.iter().zip(steps).map(|(x, step)| x.abs() * step).sum();
                let band = fit.tolerance + (blur + steps[width - 1]) / 2.0;
                if gap.abs() < band + NEARBY {
                    fit.undecided_by_chance += band / (band + NEARBY);
                }
                let sum = if gap < -band {
                    &mut *inside
                } else if gap <= band {
                    count += 1;
                    let Some(own) = undecided.get_mut((count - 1) * width..count * width) else { continue };
                    own.fill(0.0);
                    own
                } else {
                    continue;
                };
                add_scaled(&mut sum[..width - 1], pull, features);
                sum[width - 1] += pull;
                pulling += 1.0;
                pads.iter_mut().zip(features.iter().chain(&[1.0])).for_each(|(pad, x)| *pad += (pull * x) * (pull * x));
            }
            Ok(())
        })?;
        if count > room {
            return Ok(None);
        }
        fit.row_size = fit.row_size.max(pads.iter().sum::<f64>() / pulling);
        for (index, &role) in self.problem.roles[part].iter().enumerate() {
            let term = usize::from(self.problem.penalty == Penalty::L2);
            slopes[index] = role.penalty_slopes(stored[index])[term];
            slacks[index] = match self.problem.penalty {
                Penalty::L2 => role.penalty_slopes(steps[index] / 2.0)[1],
                _ => role.penalty_slopes(f64::from(u8::from(stored[index] == 0.0)))[0],
            };
            fit.equations += usize::from(role != Role::Silent && pads[index] > 0.0);
            // A scaler's statistics are stored in f32 too.
            pads[index] = if role == Role::Silent { f64::INFINITY } else { 1e-6 * Real::sqrt(pads[index]) };
        }
        fit.undecided += count;
        let undecided = Matrix::new(&undecided[..count * width], width);
        Ok(self.solver.extremes(&Balance { slopes, slacks, pads, inside, undecided }))
    }
}

impl HingeFit {
    /// Whether this fit would be a coincidence for weights that some other loss had trained: far more rows lie on
    /// the margin than chance puts there, or too few do to balance the equations by their own freedom.
    pub fn is_distinctive(&self) -> bool {
        let (seen, expected) = (self.undecided as f64, self.undecided_by_chance.max(1e-12));
        // The Chernoff bound on a Poisson tail.
        let surprise = if seen > 2.0 * expected { seen * Real::ln(seen / expected) - seen + expected } else { 0.0 };
        surprise > 7.0 || (self.undecided + 3 <= self.equations && self.strength.pins_within(1.1))
    }
}
