//! A kernel SVM with a free intercept, by moving pairs of coefficients (Fan, Chen and Lin's second-order choice).

use rayon::prelude::*;
use weightspill_core::Matrix;
use weightspill_core::algebra::add_scaled;
use weightspill_core::model::Kernel;
use weightspill_model::{BLOCK_ROWS, KernelMachine, Layer, vectorised};

use crate::kernel::matrix;
use crate::{Error, Faer, Result};

const MOST_MOVES: usize = 20_000_000;
/// This often, rows that are held at a bound and far from leaving it are set aside, if half of them are.
const SHRINKING: usize = 100;
/// The most rows that are settled together. Their matrix takes 75 MB.
const MOST_WORKING: usize = 3072;
const LANES: usize = 8;

/// The coefficients and then the intercept. `ceilings` has each row's `C`, with its class's sign; zero leaves it out.
///
/// The rows that are furthest from balance are settled together, again and again, so no larger matrix is held.
pub(crate) fn solve(kernel: Kernel, rows: Matrix<f64>, ceilings: &[f64], tolerance: f64) -> Result<Vec<f64>> {
    let signs = ceilings.iter().map(|ceiling| ceiling.signum()).collect();
    let (mut all, mut moves) = (Dual::new(ceilings, vec![0.0; ceilings.len()], signs), MOST_MOVES);
    let features = |places: &[usize]| places.iter().flat_map(|&row| rows.row(row)).copied().collect::<Vec<f64>>();
    let (taken, mut merits) =
        (Vec::from_iter((0..ceilings.len()).filter(|&row| ceilings[row] != 0.0)), vec![0.0; ceilings.len()]);
    let is_whole = taken.len() <= MOST_WORKING;
    let [lowest, highest] = loop {
        let (lowest, highest) = (-all.extreme::<1>(&mut merits).1, all.extreme::<0>(&mut merits).1);
        if highest <= lowest + tolerance {
            break [lowest, highest];
        }
        let working = if is_whole { taken.clone() } else { all.least_balanced(taken.clone()) };
        let (own, limits) = (features(&working), pick(ceilings, &working));
        let (values, mut part) = (matrix(kernel, Matrix::new(&own, rows.columns()))?, all.part(&working, &limits));
        let within = if is_whole { tolerance } else { tolerance.max(0.03 * (highest - lowest)) };
        let ends = part.settle(Matrix::new(&values, working.len()), within, &mut moves)?;
        let (moved, changes): (Vec<usize>, Vec<f64>) = all.take(&working, &part).into_iter().unzip();
        if is_whole {
            break ends;
        }
        let change =
            KernelMachine::new(kernel, features(&moved), Layer::new(&changes, &[0.0]).ok_or(Error::NoConvergence)?);
        all.shortfalls.par_chunks_mut(BLOCK_ROWS).enumerate().try_for_each(|(block, shortfalls)| {
            let rows = rows.take_rows(block * BLOCK_ROWS..(block + 1) * BLOCK_ROWS);
            change.scores(Faer, rows).map(|scores| add_scaled(shortfalls, -1.0, &scores))
        })?;
    };
    let intercept = [highest.midpoint(lowest), highest, lowest].into_iter().find(|own| own.is_finite());
    Ok([all.coefficients, vec![intercept.unwrap_or(0.0)]].concat())
}

fn pick(values: &[f64], rows: &[usize]) -> Vec<f64> {
    rows.iter().map(|&row| values[row]).collect()
}

/// The problem on some rows. Each list runs over just those, so that every search is along vectors.
struct Dual<'a> {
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
    fn new(ceilings: &'a [f64], coefficients: Vec<f64>, shortfalls: Vec<f64>) -> Self {
        let count = ceilings.len();
        let mut dual = Self { ceilings, coefficients, shortfalls, barriers: [vec![0.0; count], vec![0.0; count]] };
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
    fn settle(&mut self, kernel: Matrix<f64>, tolerance: f64, moves: &mut usize) -> Result<[f64; 2]> {
        let diagonal: Vec<f64> = (0..kernel.rows()).map(|row| kernel.row(row)[row]).collect();
        let mut merits = vec![0.0; diagonal.len()];
        for turn in 0.. {
            let (rising, highest) = self.extreme::<0>(&mut merits);
            let (falling, gain) = self.partner(rising, [&diagonal, kernel.row(rising)], &mut merits);
            let gap = highest - self.shortfalls[falling];
            // The best pair's gap is at most the widest, which is then worth finding.
            if gain <= 0.0 || gap <= tolerance || turn % SHRINKING == SHRINKING - 1 {
                let lowest = -self.extreme::<1>(&mut merits).1;
                if gain <= 0.0 || highest <= lowest + tolerance {
                    return Ok([lowest, highest]);
                }
                if turn % SHRINKING == SHRINKING - 1 && self.settle_part(kernel, [lowest, highest], tolerance, moves)? {
                    continue;
                }
            }
            *moves = moves.checked_sub(1).ok_or(Error::NoConvergence)?;
            self.move_pair(kernel, rising, falling, gain / gap);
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
    fn partner(&self, rising: usize, [diagonal, shared]: [&[f64]; 2], merits: &mut [f64]) -> (usize, f64) {
        let (own, highest, mut row) = (diagonal[rising] + 1e-12, self.shortfalls[rising] - self.barriers[0][rising], 0);
        vectorised(
            #[inline(always)]
            || {
                let rows = self.shortfalls.iter().zip(&self.barriers[1]).zip(diagonal.iter().zip(shared));
                for (merit, ((shortfall, barrier), (diagonal, shared))) in merits.iter_mut().zip(rows) {
                    let gap = highest - shortfall - barrier;
                    *merit = gap * gap.abs() / (own + diagonal - 2.0 * shared).abs();
                }
                row = first_largest(merits);
            },
        );
        (row, merits[row])
    }

    fn move_pair(&mut self, kernel: Matrix<f64>, rising: usize, falling: usize, wanted: f64) {
        let ([_, high], [low, _]) = (self.bounds(rising), self.bounds(falling));
        let (up, down) = (high - self.coefficients[rising], self.coefficients[falling] - low);
        let step = wanted.min(up).min(down);
        // Bounds are met exactly, since they are what gives `C` away and what makes a row no support vector.
        self.set(rising, if step == up { high } else { self.coefficients[rising] + step });
        self.set(falling, if step == down { low } else { self.coefficients[falling] - step });
        vectorised(
            #[inline(always)]
            || {
                let differences = kernel.row(rising).iter().zip(kernel.row(falling));
                for (shortfall, (up, down)) in self.shortfalls.iter_mut().zip(differences) {
                    *shortfall -= step * (up - down);
                }
            },
        );
    }

    /// Where at most half of the rows may still move, settles those as a problem of their own, which fits a nearer
    /// cache. Says whether it did.
    fn settle_part(
        &mut self,
        kernel: Matrix<f64>,
        [lowest, highest]: [f64; 2],
        tolerance: f64,
        moves: &mut usize,
    ) -> Result<bool> {
        let may_move = |&row: &usize| {
            self.shortfalls[row] - self.barriers[0][row] >= lowest
                || self.shortfalls[row] + self.barriers[1][row] <= highest
        };
        let rows: Vec<usize> = (0..self.ceilings.len()).filter(may_move).collect();
        if 2 * rows.len() > self.ceilings.len() {
            return Ok(false);
        }
        let (mut values, ceilings) = (Vec::with_capacity(rows.len() * rows.len()), pick(self.ceilings, &rows));
        rows.iter().for_each(|&row| values.extend(rows.iter().map(|&other| kernel.row(row)[other])));
        let mut part = self.part(&rows, &ceilings);
        part.settle(Matrix::new(&values, rows.len()), tolerance, moves)?;
        for (row, change) in self.take(&rows, &part) {
            add_scaled(&mut self.shortfalls, -change, kernel.row(row));
        }
        Ok(true)
    }

    /// The problem on these rows, with the others held.
    fn part<'b>(&self, rows: &[usize], ceilings: &'b [f64]) -> Dual<'b> {
        Dual::new(ceilings, pick(&self.coefficients, rows), pick(&self.shortfalls, rows))
    }

    /// Takes a part's coefficients, and gives each row that moved with its change.
    fn take(&mut self, rows: &[usize], part: &Dual) -> Vec<(usize, f64)> {
        let changes = rows.iter().zip(&part.coefficients).map(|(&row, value)| (row, value - self.coefficients[row]));
        let changes = changes.filter(|&(_, change)| change != 0.0).collect();
        rows.iter().zip(&part.coefficients).for_each(|(&row, &value)| self.set(row, value));
        changes
    }

    /// Of these rows, those that most want to rise and those that most want to fall.
    fn least_balanced(&self, mut rows: Vec<usize>) -> Vec<usize> {
        let mut chosen = Vec::new();
        for (barriers, sign) in self.barriers.iter().zip([1.0, -1.0]) {
            let merit = |row: usize| sign * self.shortfalls[row] - barriers[row];
            rows.select_nth_unstable_by(MOST_WORKING / 2, |&a, &b| merit(b).total_cmp(&merit(a)).then(a.cmp(&b)));
            chosen.extend(rows.drain(..MOST_WORKING / 2));
        }
        chosen.sort_unstable();
        chosen
    }
}
