//! The minimax attack of Carnerero-Cano et al.: projected ascent on the poison, and descent on the strength.

use rayon::prelude::*;
use weightspill_core::algebra::{blend, norm, scale};
use weightspill_learn::train::random_for;
use weightspill_model::Labels;
use weightspill_solve::Sample;
use weightspill_solve::bilevel::{Bilevel, Goal, Method};

use super::Result;
use super::arena::{Arena, Poison};
use crate::statistics::ranges;

/// The most distinct points.
const MOST_POINTS: usize = 48;
/// The first and the last step of a point, as a root mean square over its features, each measured in its own range.
const STEPS: [f64; 2] = [0.15, 0.006];
const MOMENTUM: f64 = 0.5;
/// The first and the last step in the strength's logarithm.
const STRENGTH_STEPS: [f64; 2] = [0.8, 0.05];

#[derive(Clone, Copy)]
pub struct Attack<'a> {
    pub arena: &'a Arena,
    pub method: Method,
    /// The steps of the two best starts. The others stop after a fifth of them.
    pub rounds: usize,
    /// As in the paper: this many rows are placed at a time, from one start and against the loss, and then held.
    pub batch: Option<usize>,
}

/// Which labels poison starts with.
#[derive(Clone, Copy, PartialEq)]
enum Labelling {
    /// Each point has a wrong one.
    Mixed,
    /// All have the first class, or the least target; and likewise the last.
    First,
    Last,
}

/// Each with its most points. Where a model can fit any single point, a few heavy ones do more harm than many.
const STARTS: [(Labelling, usize); 4] = [
    (Labelling::Mixed, MOST_POINTS),
    (Labelling::Mixed, 4),
    (Labelling::First, MOST_POINTS / 2),
    (Labelling::Last, MOST_POINTS / 2),
];

/// One start, on its way.
struct Climb<'a> {
    bilevel: Bilevel<'a>,
    poison: Option<Poison>,
    /// How many of the last points move.
    moving: usize,
    velocity: Vec<f64>,
    strength: f64,
    /// The trusted rows' error and loss, at their worst so far.
    best: ((f64, f64), Option<Poison>),
}

/// A wrong target in place of this one.
pub(super) fn flip(targets: &mut [f64], labels: &Labels, ranges: &[[f64; 2]], random: &mut weightspill_core::Random) {
    if let Labels::Classes(names) = labels {
        targets[0] = ((targets[0] as usize + 1 + random.below(names.len() - 1)) % names.len()) as f64;
    } else {
        targets.iter_mut().zip(ranges).for_each(|(own, [low, high])| *own = (low + high - *own).clamp(*low, *high));
    }
}

/// Moves one point up its slopes, within the bounds. The features' units do not matter to it.
fn ascend(point: &mut [f64], velocity: &mut [f64], slopes: &[f64], bounds: &[[f64; 2]], step: f64) {
    let free = |((&slope, &value), &[low, high]): ((&f64, &f64), &[f64; 2])| {
        if (value <= low && slope < 0.0) || (value >= high && slope > 0.0) { 0.0 } else { slope * (high - low) }
    };
    let mut direction: Vec<f64> = slopes.iter().zip(&*point).zip(bounds).map(free).collect();
    let size = norm(&direction).max(1e-150) / (point.len() as f64).sqrt();
    scale(&mut direction, size.recip());
    blend(velocity, 1.0 - MOMENTUM, &direction);
    for ((value, velocity), [low, high]) in point.iter_mut().zip(&*velocity).zip(bounds) {
        *value = (*value + step * (high - low) * velocity).clamp(*low, *high);
    }
}

impl<'a> Attack<'a> {
    pub const IMPLICIT: Method = Method::Implicit { tolerance: 0.1 };

    pub fn new(arena: &'a Arena) -> Self {
        Self { arena, method: Self::IMPLICIT, rounds: 40, batch: None }
    }

    fn goal(&self) -> Goal {
        if self.batch.is_some() { Goal::Loss } else { Goal::Error }
    }

    /// Copies of trusted rows, under other labels.
    fn start(&self, count: usize, labelling: Labelling, turn: u64) -> Sample {
        let Arena { tuning, train, bounds, seed, .. } = self.arena;
        let (width, mut random) = (train.labels.width(), random_for(*seed, 14, turn));
        let ends = ranges(train.block().targets.each_row(), width);
        let end = |[low, high]: [f64; 2], is_low: bool| if is_low { low } else { high };
        let is_low = |row: usize| tuning.targets[row * width] < ends[0][0].midpoint(ends[0][1]);
        // From both ends in turn, so that even a few points have both labels.
        let mut rows = tuning.alternating(seed ^ turn, is_low);
        if labelling != Labelling::Mixed && rows.iter().any(|&row| is_low(row) == (labelling == Labelling::Last)) {
            rows.retain(|&row| is_low(row) == (labelling == Labelling::Last));
        }
        let mut points = tuning.pick(&rows.iter().copied().cycle().take(count).collect::<Vec<_>>());
        for targets in points.targets.chunks_exact_mut(width) {
            if labelling == Labelling::Mixed && matches!(train.labels, Labels::Classes(_)) {
                flip(targets, &train.labels, &ends, &mut random);
                continue;
            }
            for (own, &range) in targets.iter_mut().zip(&ends) {
                let is_high = *own >= range[0].midpoint(range[1]);
                *own = end(range, labelling == Labelling::First || (labelling == Labelling::Mixed && is_high));
            }
        }
        points
            .features
            .iter_mut()
            .zip(bounds.iter().cycle())
            .for_each(|(value, [low, high])| *value = value.clamp(*low, *high));
        points
    }

    fn climb_from(&self, poison: Option<Poison>, moving: usize, strength: f64, goal: Goal) -> Climb<'a> {
        let bilevel = Bilevel::new(&self.arena.trainer, &self.arena.tuning, self.method, goal);
        let velocity = vec![0.0; moving * self.arena.train.width];
        Climb { bilevel, best: ((-1.0, 0.0), poison.clone()), poison, moving, velocity, strength }
    }

    /// Within `limits`, the strength descends meanwhile.
    fn advance(&self, climb: &mut Climb, rounds: std::ops::Range<usize>, limits: Option<[f64; 2]>) -> Result<()> {
        for round in rounds {
            let size = |[first, last]: [f64; 2]| first * (last / first).powf(round as f64 / self.rounds as f64);
            let rows = self.arena.steered(climb.poison.as_ref());
            let found = climb.bilevel.hypergradient(&rows, climb.moving, climb.strength)?;
            let harm = (self.arena.error(&found.layer, &self.arena.tuning)?, found.goal);
            if harm > climb.best.0 {
                climb.best = (harm, climb.poison.clone());
            }
            if let Some([low, high]) = limits {
                climb.strength =
                    (climb.strength * (-size(STRENGTH_STEPS) * found.ln_strength.signum()).exp()).clamp(low, high);
            }
            let Some(Poison { points, .. }) = &mut climb.poison else { continue };
            let (held, width) = (points.features.len() - found.rows.len(), points.width);
            let moving = points.features[held..].chunks_exact_mut(width).zip(climb.velocity.chunks_exact_mut(width));
            for ((point, velocity), slopes) in moving.zip(found.rows.chunks_exact(width)) {
                ascend(point, velocity, slopes, &self.arena.bounds, size(STEPS));
            }
        }
        Ok(())
    }

    /// The most harmful rows found against this strength. `known` is poison of no more rows, to start from too.
    pub fn worst(&self, count: usize, strength: f64, known: Option<&Poison>) -> Result<Poison> {
        let (batch, mut placed) = (self.batch.unwrap_or(count), None::<Poison>);
        let (starts, goal) = (self.batch.map_or(STARTS.to_vec(), |batch| vec![(Labelling::Mixed, batch)]), self.goal());
        for first in (0..count).step_by(batch) {
            let added = batch.min(count - first);
            let fresh = starts.iter().map(|&(labelling, most)| {
                let new = self.start(added.min(most), labelling, first as u64);
                let (moving, points) = (new.rows(), placed.as_ref().map_or(new.clone(), |own| own.points.joined(&new)));
                self.climb_from(Some(Poison { points, count: first + added }), moving, strength, goal)
            });
            let known = known
                .filter(|_| self.batch.is_none())
                .map(|own| self.climb_from(Some(Poison { count, ..own.clone() }), own.points.rows(), strength, goal));
            let mut climbs: Vec<Climb> = fresh.chain(known).collect();
            for (rounds, kept) in [(0..self.rounds / 5, 2), (self.rounds / 5..self.rounds + 1, 1)] {
                climbs.par_iter_mut().try_for_each(|climb| self.advance(climb, rounds.clone(), None))?;
                climbs.sort_by(|a, b| b.best.0.0.total_cmp(&a.best.0.0).then(b.best.0.1.total_cmp(&a.best.0.1)));
                climbs.truncate(kept);
            }
            placed = climbs.swap_remove(0).best.1;
        }
        Ok(placed.expect("there is a row to place"))
    }

    /// The strength within `limits` at which the game from this poison settles, and the poison there.
    pub fn learn(&self, poison: Option<&Poison>, strength: f64, limits: [f64; 2]) -> Result<(f64, Option<Poison>)> {
        let (moving, goal) = poison.map_or((0, Goal::Loss), |own| (own.points.rows(), self.goal()));
        let mut climb = self.climb_from(poison.cloned(), moving, strength, goal);
        self.advance(&mut climb, 0..self.rounds, Some(limits))?;
        Ok((climb.strength, climb.poison))
    }
}
