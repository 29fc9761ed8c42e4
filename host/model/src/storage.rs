//! The grid on which a layer's parameters were stored, found from their values.
//!
//! Rounded weights are usually saved as floats, so the file's type says little. Each grid that the values lie on is
//! scored by how unlikely that would be by chance, and the best is taken.

use std::fmt;

use weightspill_core::Matrix;
use weightspill_core::defend::Rounding;

/// The log odds by which a grid must beat chance.
const EVIDENCE_NEEDED: f64 = 7.0;
/// Integer grids are sought up to this many steps, and at the 16-bit limit.
const MOST_STEPS: u32 = 4095;

#[derive(Clone, Debug, PartialEq)]
pub struct Storage {
    /// The float type that holds every value.
    float: Rounding,
    /// One grid for the layer, or one an output.
    weights: Vec<Rounding>,
    intercepts: Rounding,
    keeps_extremes: bool,
}

#[derive(Clone, Copy)]
struct Candidate {
    grid: Rounding,
    evidence: f64,
    ends_at_largest: bool,
}

impl Storage {
    pub(crate) fn detect(weights: Matrix<f64>, intercepts: &[f64]) -> Self {
        let all = || weights.each_row().flatten();
        let mut chosen = vec![best_grid(all(), None, true)];
        if weights.rows() > 1 {
            // A first row on no grid settles it, and saves searching the others.
            let on_grid = |row: &[f64]| Some(best_grid(row.iter(), None, true)).filter(|found| found.ends_at_largest);
            let live =
                |row: &[f64]| if row.iter().all(|&weight| weight == 0.0) { Some(chosen[0]) } else { on_grid(row) };
            let by_row: Vec<_> = weights.each_row().map(live).collect::<Option<_>>().unwrap_or_default();
            let evidence = by_row.iter().filter(|found| found.ends_at_largest).map(|found| found.evidence).sum::<f64>();
            if !by_row.is_empty() && !chosen[0].ends_at_largest && evidence > chosen[0].evidence {
                chosen = by_row;
            }
        }
        Self {
            float: float_type(all()),
            intercepts: best_grid(intercepts.iter(), Some(chosen[0].grid), false).grid,
            keeps_extremes: chosen.iter().any(|found| found.ends_at_largest),
            weights: chosen.iter().map(|found| found.grid).collect(),
        }
    }

    /// Whether the weights are on a grid coarser than `f32`.
    pub fn is_rounded(&self) -> bool {
        !matches!(self.weights[0], Rounding::F32 | Rounding::F64)
    }

    /// Whether the grid ends at the largest weight, as symmetric integer quantisation does. The scale is then
    /// usually that weight over 127, and gives it away unrounded.
    pub fn keeps_extremes(&self) -> bool {
        self.keeps_extremes
    }

    /// The float type that holds the weights.
    pub fn float(&self) -> Rounding {
        self.float
    }

    /// The grid of one output's weights.
    pub fn grid(&self, output: usize) -> Rounding {
        self.weights[output.min(self.weights.len() - 1)]
    }

    pub(crate) fn steps(&self, parameters: Matrix<f64>, exact_extremes: bool) -> Vec<f64> {
        let weights = parameters.take_columns(0..parameters.columns() - 1);
        let largest = |values: &[f64]| values.iter().fold(0.0f64, |largest, value| largest.max(value.abs()));
        let overall = weights.each_row().map(largest).fold(0.0, f64::max);
        // A float's spacing vanishes at zero, but the arithmetic that trained it was no finer than this.
        let step = |grid: Rounding, value: f64| grid.step(value.abs().max(overall * 1e-4));
        let mut steps = Vec::with_capacity(parameters.rows() * parameters.columns());
        for (output, row) in weights.each_row().enumerate() {
            steps.extend(row.iter().map(|&weight| step(self.grid(output), weight)));
            steps.push(step(self.intercepts, parameters.row(output)[row.len()]));
        }
        if exact_extremes && self.keeps_extremes {
            let group = parameters.columns() * parameters.rows() / self.weights.len();
            for (steps, values) in steps.chunks_mut(group).zip(parameters.layout().0.chunks(group)) {
                let weights = || (0..group).filter(|index| (index + 1) % parameters.columns() != 0);
                let top = weights().map(|index| values[index].abs()).fold(0.0, f64::max);
                // Where several weights round to the end, the file does not say which was the largest.
                if let [only] = weights().filter(|&index| values[index].abs() == top).collect::<Vec<_>>()[..] {
                    steps[only] = 4.0 * self.float.step(top);
                }
            }
        }
        steps
    }
}

fn float_type<'a>(mut values: impl Iterator<Item = &'a f64>) -> Rounding {
    if values.all(|&value| Rounding::F32.round(value) == value) { Rounding::F32 } else { Rounding::F64 }
}

/// The best grid for some values; `expected` is one that needs no evidence of its own.
fn best_grid<'a>(values: impl Iterator<Item = &'a f64>, expected: Option<Rounding>, any_step: bool) -> Candidate {
    let mut sizes: Vec<f64> = values.map(|value| value.abs()).filter(|&size| size > 0.0 && size.is_finite()).collect();
    let float = float_type(sizes.iter());
    let precision = 2.0 * float.step(1.0);
    let lies_on = |grid: Rounding, sizes: &[f64]| {
        let tolerance = if matches!(grid, Rounding::F16 | Rounding::Bf16) { 0.0 } else { precision };
        sizes.iter().all(|&size| (grid.round(size) - size).abs() <= tolerance * size)
    };
    let largest = sizes.iter().copied().fold(0.0, f64::max);
    let power_of_two = |bits: i32| Rounding::Multiples((largest.log2().floor() - f64::from(bits)).exp2());
    let fixed = [Rounding::F16, Rounding::Bf16].into_iter().chain((0..=15).map(Rounding::Decimals));
    let fixed = fixed.chain((3..=15).map(Rounding::Digits)).chain((0..16).map(power_of_two));
    // Where a few values fit several grids, decimals are the likeliest.
    let rarity = |grid| if matches!(grid, Rounding::Decimals(_)) { 0.0 } else { 2.5 };
    let mut grids: Vec<_> = fixed.map(|grid| (grid, EVIDENCE_NEEDED + rarity(grid), None)).collect();
    grids.extend(expected.map(|grid| (grid, -1e-9, None)));
    if any_step {
        let count = |steps: u32| (Rounding::Multiples(largest / f64::from(steps)), steps);
        // Counts are tried in order, so the first that fits is the coarsest.
        let found = (1..=MOST_STEPS).chain([32767]).map(count).find(|&(grid, _)| lies_on(grid, &sizes));
        let cost = |steps: u32| if steps == 127 { 4.0 } else { EVIDENCE_NEEDED + f64::from(steps).ln() };
        grids.extend(found.map(|(grid, steps)| (grid, cost(steps), Some(steps))));
    }
    grids.retain(|&(grid, ..)| lies_on(grid, &sizes));
    if !grids.is_empty() {
        // Equal values are one coincidence, not several.
        sizes.sort_unstable_by(f64::total_cmp);
        sizes.dedup();
    }
    let score = |(grid, cost, steps): (Rounding, f64, Option<u32>)| {
        // A step taken from the largest value fits that value by construction.
        let tested = &sizes[..sizes.len().saturating_sub(usize::from(steps.is_some()))];
        let surprise: f64 = tested.iter().map(|&size| (grid.step(size) / (2.0 * precision * size)).ln().max(0.0)).sum();
        let ends_at_largest = steps.is_some_and(|steps| steps >= 7 && (steps + 1).is_power_of_two());
        Candidate { grid, evidence: surprise - cost, ends_at_largest }
    };
    let plain = Candidate { grid: float, evidence: 0.0, ends_at_largest: false };
    grids.into_iter().map(score).fold(plain, |best, next| if next.evidence > best.evidence { next } else { best })
}

impl fmt::Display for Storage {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.weights[0] {
            _ if self.weights.len() > 1 => write!(out, "an integer grid for each output"),
            Rounding::F64 => write!(out, "f64"),
            Rounding::F32 => write!(out, "f32"),
            Rounding::F16 => write!(out, "f16"),
            Rounding::Bf16 => write!(out, "bf16"),
            Rounding::Decimals(1) => write!(out, "1 decimal"),
            Rounding::Decimals(places) => write!(out, "{places} decimals"),
            Rounding::Digits(digits) => write!(out, "{digits} significant digits"),
            Rounding::Multiples(step) => write!(out, "an integer grid of step {step:.3e}"),
        }
    }
}
