//! A kernel SVM with a free intercept, by moving pairs of coefficients (Fan, Chen and Lin's second-order choice).

use weightspill_core::Matrix;
use weightspill_core::algebra::add_scaled;
use weightspill_model::vectorised;

use crate::{Error, Result};

const MOST_MOVES: usize = 20_000_000;
/// This often, rows that are held at a bound and far from leaving it are set aside, if half of them are.
const SHRINKING: usize = 100;
const LANES: usize = 8;

/// The coefficients and then the intercept. `ceilings` has each row's `C`, with its class's sign; zero leaves it out.
pub(crate) fn solve(kernel: Matrix<f64>, ceilings: &[f64], tolerance: f64) -> Result<Vec<f64>> {
    let signs = ceilings.iter().map(|ceiling| ceiling.signum()).collect();
    let (mut dual, mut moves) = (Dual::new(kernel, ceilings, vec![0.0; ceilings.len()], signs), MOST_MOVES);
    let [lowest, highest] = dual.settle(tolerance, &mut moves)?;
    let intercept = [highest.midpoint(lowest), highest, lowest].into_iter().find(|intercept| intercept.is_finite());
    dual.coefficients.push(intercept.unwrap_or(0.0));
    Ok(dual.coefficients)
}

/// The problem on some rows. Each list runs over just those, so that every search is along vectors.
struct Dual<'a> {
    kernel: Matrix<'a, f64>,
    diagonal: Vec<f64>,
    ceilings: &'a [f64],
    coefficients: Vec<f64>,
    /// A row's sign, less its score without the intercept.
    shortfalls: Vec<f64>,
    /// Zero where a coefficient can rise, and where it can fall; else infinite. Adding these leaves no branch to guess.
    barriers: [Vec<f64>; 2],
}

/// The place of the first largest value.
#[inline(always)]
fn first_largest(values: &[f64]) -> usize {
    let (blocks, rest) = values.as_chunks::<LANES>();
    let mut lanes = [f64::NEG_INFINITY; LANES];
    for block in blocks {
        for lane in 0..LANES {
            lanes[lane] = if block[lane] > lanes[lane] { block[lane] } else { lanes[lane] };
        }
    }
    let top = lanes.iter().chain(rest).fold(f64::NEG_INFINITY, |top, &value| if value > top { value } else { top });
    let has_top = |block: &[f64; LANES]| block.iter().fold(false, |has, &value| has | (value == top));
    let first = LANES * blocks.iter().position(has_top).unwrap_or(blocks.len());
    values[first..].iter().position(|&value| value == top).map_or(0, |place| first + place)
}

impl<'a> Dual<'a> {
    fn new(kernel: Matrix<'a, f64>, ceilings: &'a [f64], coefficients: Vec<f64>, shortfalls: Vec<f64>) -> Self {
        let (count, diagonal) = (ceilings.len(), (0..ceilings.len()).map(|row| kernel.row(row)[row]).collect());
        let barriers = [vec![0.0; count], vec![0.0; count]];
        let mut dual = Self { kernel, diagonal, ceilings, coefficients, shortfalls, barriers };
        (0..count).for_each(|row| dual.set(row, dual.coefficients[row]));
        dual
    }

    /// The least and the greatest that a coefficient may be.
    fn bounds(&self, row: usize) -> [f64; 2] {
        [self.ceilings[row].min(0.0), self.ceilings[row].max(0.0)]
    }

    fn set(&mut self, row: usize, value: f64) {
        let [low, high] = self.bounds(row);
        self.coefficients[row] = value;
        [self.barriers[0][row], self.barriers[1][row]] =
            [value < high, value > low].map(|can| if can { 0.0 } else { f64::INFINITY });
    }

    /// Moves pairs until no row that can rise falls shorter than one that can fall, and gives those two shortfalls.
    fn settle(&mut self, tolerance: f64, moves: &mut usize) -> Result<[f64; 2]> {
        let mut merits = vec![0.0; self.ceilings.len()];
        for turn in 0.. {
            let (rising, highest) = self.extreme::<0>(&mut merits);
            let (falling, gain) = self.partner(rising, highest, &mut merits);
            let gap = highest - self.shortfalls[falling];
            // The best pair's gap is at most the widest, which is then worth finding.
            if gain <= 0.0 || gap <= tolerance || turn % SHRINKING == SHRINKING - 1 {
                let lowest = -self.extreme::<1>(&mut merits).1;
                if gain <= 0.0 || highest <= lowest + tolerance {
                    return Ok([lowest, highest]);
                }
                if turn % SHRINKING == SHRINKING - 1 && self.settle_part([lowest, highest], tolerance, moves)? {
                    continue;
                }
            }
            *moves = moves.checked_sub(1).ok_or(Error::NoConvergence)?;
            self.move_pair(rising, falling, gain / gap);
        }
        Err(Error::NoConvergence)
    }

    /// The row that can rise with the greatest shortfall, and that. On side 1, the one that can fall with the greatest
    /// excess.
    fn extreme<const SIDE: usize>(&self, merits: &mut [f64]) -> (usize, f64) {
        let mut row = 0;
        vectorised(
            #[inline(always)]
            || {
                for ((merit, shortfall), barrier) in merits.iter_mut().zip(&self.shortfalls).zip(&self.barriers[SIDE]) {
                    *merit = if SIDE == 0 { *shortfall } else { -shortfall } - barrier;
                }
                row = first_largest(merits);
            },
        );
        (row, merits[row])
    }

    /// The row whose fall gains most with that rise, and its gap squared over their curvature.
    fn partner(&self, rising: usize, highest: f64, merits: &mut [f64]) -> (usize, f64) {
        let (own, mut row) = (self.diagonal[rising] + 1e-12, 0);
        vectorised(
            #[inline(always)]
            || {
                let rows = self
                    .shortfalls
                    .iter()
                    .zip(&self.barriers[1])
                    .zip(self.diagonal.iter().zip(self.kernel.row(rising)));
                for (merit, ((shortfall, barrier), (diagonal, shared))) in merits.iter_mut().zip(rows) {
                    let gap = highest - shortfall - barrier;
                    *merit = gap * gap.abs() / (own + diagonal - 2.0 * shared).abs();
                }
                row = first_largest(merits);
            },
        );
        (row, merits[row])
    }

    fn move_pair(&mut self, rising: usize, falling: usize, wanted: f64) {
        let ([_, high], [low, _]) = (self.bounds(rising), self.bounds(falling));
        let (up, down) = (high - self.coefficients[rising], self.coefficients[falling] - low);
        let step = wanted.min(up).min(down);
        // Bounds are met exactly, since they are what gives `C` away and what makes a row no support vector.
        self.set(rising, if step == up { high } else { self.coefficients[rising] + step });
        self.set(falling, if step == down { low } else { self.coefficients[falling] - step });
        vectorised(
            #[inline(always)]
            || {
                let differences = self.kernel.row(rising).iter().zip(self.kernel.row(falling));
                for (shortfall, (up, down)) in self.shortfalls.iter_mut().zip(differences) {
                    *shortfall -= step * (up - down);
                }
            },
        );
    }

    /// Where at most half of the rows may still move, settles those as a problem of their own, which fits a nearer
    /// cache. Says whether it did.
    fn settle_part(&mut self, [lowest, highest]: [f64; 2], tolerance: f64, moves: &mut usize) -> Result<bool> {
        let may_move = |&row: &usize| {
            self.shortfalls[row] - self.barriers[0][row] >= lowest
                || self.shortfalls[row] + self.barriers[1][row] <= highest
        };
        let rows: Vec<usize> = (0..self.ceilings.len()).filter(may_move).collect();
        if 2 * rows.len() > self.ceilings.len() {
            return Ok(false);
        }
        let pick = |values: &[f64]| rows.iter().map(|&row| values[row]).collect::<Vec<f64>>();
        let (kernel, ceilings) =
            (rows.iter().map(|&row| pick(self.kernel.row(row))).collect::<Vec<_>>().concat(), pick(self.ceilings));
        let mut part =
            Dual::new(Matrix::new(&kernel, rows.len()), &ceilings, pick(&self.coefficients), pick(&self.shortfalls));
        part.settle(tolerance, moves)?;
        for (&row, &value) in rows.iter().zip(&part.coefficients) {
            if value != self.coefficients[row] {
                add_scaled(&mut self.shortfalls, self.coefficients[row] - value, self.kernel.row(row));
                self.set(row, value);
            }
        }
        Ok(true)
    }
}
