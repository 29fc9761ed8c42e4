//! Holding a copy to its victim on inputs that the attack never saw.

use schemars::JsonSchema;
use serde::Serialize;
use weightspill_core::Random;
use weightspill_core::algebra::{class_of, largest_size};
use weightspill_core::extract::{Oracle, Reading, Refusal, Region, Replica};

use super::frame::Frame;
use super::stolen::Stolen;

/// A regressor's copy agrees on a row where it is within this share of the outputs' standard deviation.
const CLOSE: f64 = 0.1;

/// Errors are the largest difference over the outputs' range. Each is `None` where the outputs did not vary.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Measures {
    /// On random inputs, and on any real rows.
    pub max_relative_error: Option<f64>,
    /// Far out, or in the corners of a box, where a missing unit is likeliest to show.
    pub edge_error: Option<f64>,
    pub agreement: Option<Agreement>,
}

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Agreement {
    pub rows: usize,
    /// The share of the real rows on which the copy answers as the victim does.
    pub share: f64,
    /// The share on which one constant answer does.
    pub majority: f64,
}

pub(super) struct Fresh<'a> {
    /// How many random inputs to draw.
    pub count: usize,
    pub real: &'a [f64],
    pub seed: u64,
    pub frame: &'a Frame,
    /// The copy's first layer, in the frame.
    pub planes: Replica<'a, f64>,
    pub classifies: bool,
    /// Whether each score is known only up to a constant.
    pub is_floating: bool,
}

/// The victim's answers and the copy's, `width` to a row.
pub(super) struct Answers {
    pub truth: Vec<f64>,
    pub copied: Vec<f64>,
    pub width: usize,
}

impl Answers {
    fn column(&self, output: usize) -> impl Iterator<Item = f64> + Clone {
        self.truth.iter().skip(output).step_by(self.width).copied()
    }

    fn ends(&self, output: usize) -> [f64; 2] {
        self.column(output).fold([f64::MAX, f64::MIN], |[low, high], value| [low.min(value), high.max(value)])
    }

    fn difference(&self) -> f64 {
        let differences = self.truth.iter().zip(&self.copied).map(|(truth, copied)| (truth - copied).abs());
        differences.max_by(f64::total_cmp).map_or(0.0, |largest| if largest.is_finite() { largest } else { f64::MAX })
    }

    /// The largest difference over the outputs' range.
    pub fn relative_error(&self) -> Option<f64> {
        let range = range(std::slice::from_ref(self));
        (range > 0.0).then(|| (self.difference() / range).min(f64::MAX))
    }

    /// How far each of the copy's outputs usually falls short.
    pub fn offsets(&self) -> Vec<f64> {
        let copied = |output| self.copied.iter().skip(output).step_by(self.width);
        let of_output =
            |output| median(self.column(output).zip(copied(output)).map(|(truth, copied)| truth - copied).collect());
        (0..self.width).map(of_output).collect()
    }

    pub fn shift(&mut self, offsets: &[f64]) {
        self.copied.iter_mut().zip(offsets.iter().cycle()).for_each(|(copied, offset)| *copied += offset);
    }

    pub fn agreement(&self, classifies: bool, reading: Reading) -> Agreement {
        let rows = self.truth.len() / self.width;
        let pairs = || self.truth.chunks_exact(self.width).zip(self.copied.chunks_exact(self.width));
        let threshold = if reading == Reading::Sigmoid { 0.5 } else { 0.0 };
        let class = |row: &[f64]| class_of(row, threshold);
        let (agreeing, constant) = if classifies {
            let mut counts = vec![0; self.width.max(2)];
            pairs().for_each(|(truth, _)| counts[class(truth)] += 1);
            (
                pairs().filter(|(truth, copied)| class(truth) == class(copied)).count(),
                counts.into_iter().max().unwrap_or(0),
            )
        } else {
            let medians: Vec<f64> = (0..self.width).map(|output| median(self.column(output).collect())).collect();
            let deviation = |(output, median): (usize, &f64)| {
                (self.column(output).map(|value| (value - median).powi(2)).sum::<f64>() / rows as f64).sqrt()
            };
            let allowed = CLOSE * largest_size(&medians.iter().enumerate().map(deviation).collect::<Vec<_>>());
            let is_close = |truth: &[f64], other: &[f64]| {
                truth.iter().zip(other).all(|(truth, other)| (truth - other).abs() <= allowed)
            };
            (
                pairs().filter(|(truth, copied)| is_close(truth, copied)).count(),
                pairs().filter(|(truth, _)| is_close(truth, &medians)).count(),
            )
        };
        Agreement { rows, share: agreeing as f64 / rows as f64, majority: constant as f64 / rows as f64 }
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    let middle = values.len() / 2;
    *values.select_nth_unstable_by(middle, f64::total_cmp).1
}

/// The widest range of any one output, over some sets of answers.
fn range(sets: &[Answers]) -> f64 {
    let of_output = |output| {
        let [low, high] = sets
            .iter()
            .filter(|set| !set.truth.is_empty())
            .map(|set| set.ends(output))
            .fold([f64::MAX, f64::MIN], |all, own| [all[0].min(own[0]), all[1].max(own[1])]);
        high - low
    };
    (0..sets[0].width).map(of_output).fold(0.0, f64::max)
}

/// Where the oracle gives no values, this compares the gradients of each output in turn.
fn compare(oracle: &mut dyn Oracle<f64>, copy: &Stolen, points: &[f64]) -> Result<Answers, Refusal> {
    let interface = oracle.interface();
    let mut values = vec![0.0; points.len() / interface.inputs * interface.outputs];
    if points.is_empty() {
        return Ok(Answers { truth: Vec::new(), copied: Vec::new(), width: 1 });
    }
    if interface.access.has_values() {
        oracle.ask(points, &mut values, None)?;
        return Ok(Answers { truth: values, copied: copy.answer(points, None), width: interface.outputs });
    }
    let [mut truth, mut copied] = [(); 2].map(|()| vec![0.0; points.len()]);
    let share = interface.inputs * (points.len() / interface.inputs).div_ceil(interface.outputs).max(1);
    for (output, (points, (truth, copied))) in
        points.chunks(share).zip(truth.chunks_mut(share).zip(copied.chunks_mut(share))).enumerate()
    {
        oracle.ask(
            points,
            &mut values[..points.len() / interface.inputs * interface.outputs],
            Some((output, truth)),
        )?;
        copy.answer(points, Some((output, copied)));
    }
    Ok(Answers { truth, copied, width: 1 })
}

pub(super) fn measure(oracle: &mut dyn Oracle<f64>, copy: &Stolen, fresh: &Fresh) -> Result<Measures, Refusal> {
    let interface = oracle.interface();
    let (region, inputs, mut random) = (Region::of(&interface), interface.inputs, Random::new(!fresh.seed));
    let edges = fresh.count / if region.is_free() { 8 } else { 2 };
    let (mut points, mut pair) = (vec![0.0; fresh.count * inputs], random.fork());
    for (turn, point) in points.chunks_exact_mut(inputs).enumerate() {
        if turn >= edges {
            region.typical(&mut random, 1.0, point);
        } else if region.is_free() {
            region.typical(
                &mut random,
                [4.0, 30.0, if copy.reading.saturates() { 10.0 } else { 1000.0 }][turn % 3],
                point,
            );
        } else {
            pair = if turn.is_multiple_of(2) { random.fork() } else { pair };
            region.extreme(pair.clone(), turn, fresh.planes, point);
        }
    }
    fresh.frame.place(&mut points);
    let (edge, typical) = points.split_at(edges * inputs);
    let mut sets = [compare(oracle, copy, typical)?, compare(oracle, copy, fresh.real)?, compare(oracle, copy, edge)?];

    let has_values = interface.access.has_values();
    if fresh.is_floating && has_values {
        let offsets = sets[0].offsets();
        sets.iter_mut().for_each(|set| set.shift(&offsets));
    }
    // Random inputs can all fall in one class, where probabilities hardly vary.
    let shared = copy.reading.saturates().then(|| range(&sets));
    let [typical, real, edge] = sets.each_ref().map(|set| {
        let range = if has_values {
            shared.unwrap_or_else(|| range(std::slice::from_ref(set)))
        } else {
            largest_size(&set.truth)
        };
        (range > 0.0 && !set.truth.is_empty()).then(|| (set.difference() / range).min(f64::MAX))
    });
    Ok(Measures {
        max_relative_error: typical.into_iter().chain(real).reduce(f64::max),
        edge_error: edge,
        agreement: (has_values && !fresh.real.is_empty()).then(|| sets[1].agreement(fresh.classifies, copy.reading)),
    })
}
