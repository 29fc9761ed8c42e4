//! Choquette-Choo et al.'s attack on labels alone: a member stays right under more small changes.

use weightspill_core::algebra::class_of;
use weightspill_learn::train::random_for;
use weightspill_model::{Dataset, ImageShape, InputKind, Model};

use super::signals::{Reading, by_class};
use super::{Ask, Records, Signal};
use crate::statistics::ranges;

/// Pixels down and across, and degrees.
const MOVES: [[f64; 3]; COPIES] = [
    [1.0, 0.0, 0.0],
    [-1.0, 0.0, 0.0],
    [0.0, 1.0, 0.0],
    [0.0, -1.0, 0.0],
    [2.0, 2.0, 0.0],
    [-2.0, -2.0, 0.0],
    [0.0, 0.0, 8.0],
    [0.0, 0.0, -8.0],
];
pub const COPIES: usize = 8;
/// A table's copies have noise of up to this share of each column's range.
const MOST_NOISE: f64 = 0.12;
/// The numbers that are changed at a time.
const BATCH_NUMBERS: usize = 1 << 22;

/// For each value of a moved image, the place of the nearest one in the original.
fn sources(shape: ImageShape, [down, across, degrees]: [f64; 3]) -> Vec<usize> {
    let ([lines, pixels, channels], (sine, cosine)) = (shape.strides(), degrees.to_radians().sin_cos());
    let (middle, mut sources) =
        ([shape.height, shape.width].map(|size| (size - 1) as f64 / 2.0), vec![0; shape.size()]);
    for (line, pixel) in (0..shape.height).flat_map(|line| (0..shape.width).map(move |pixel| (line, pixel))) {
        let [y, x] = [line as f64 - middle[0] - down, pixel as f64 - middle[1] - across];
        let turned = [cosine * y - sine * x, sine * y + cosine * x];
        let [y, x] = [0, 1].map(|axis| (turned[axis] + middle[axis]).round().clamp(0.0, 2.0 * middle[axis]) as usize);
        (0..shape.channels).for_each(|own| {
            sources[line * lines + pixel * pixels + own * channels] = y * lines + x * pixels + own * channels
        });
    }
    sources
}

/// How many changed copies of each record get the right label. The record itself counts as much as all of them.
pub fn right_copies(
    records: &Records,
    (model, axes): (&Model, &[usize]),
    (ask, reading): (Ask, Reading),
    signals: &[Signal],
    seed: u64,
) -> Result<Vec<f64>, String> {
    let (width, mut right) =
        (model.inputs.len(), Vec::from_iter(signals.iter().map(|own| COPIES as f64 * f64::from(own.is_correct))));
    let shape = ImageShape::of_axes(axes).filter(|shape| shape.height.min(shape.width) >= 8);
    let ranges = ranges(records.rows(), width);
    for (copy, &moved) in MOVES.iter().enumerate() {
        let (sources, noise) =
            (shape.map(|shape| sources(shape, moved)), MOST_NOISE * (copy + 1) as f64 / COPIES as f64);
        let changed = |record: usize| {
            let (row, mut random) =
                (records.row(record), random_for(seed ^ copy as u64, 12, records.fingerprints[record]));
            let value = |place: usize| match (&sources, ranges[place]) {
                (Some(sources), _) => row[sources[place]],
                _ if matches!(model.inputs[place].kind, InputKind::Text { .. }) || row[place].is_nan() => row[place],
                (_, [low, high]) => (row[place] + noise * (high - low) * random.normal::<f64>()).clamp(low, high),
            };
            (0..width).map(value).collect::<Vec<f64>>()
        };
        for batch in Vec::from_iter(0..records.count()).chunks(BATCH_NUMBERS.div_ceil(width)) {
            let inputs: Vec<f64> = batch.iter().flat_map(|&record| changed(record)).collect();
            let answers = by_class(&model.body, ask(&Dataset::of_inputs(inputs, width))?);
            let middle = if reading == Reading::Scores { 0.0 } else { 0.5 };
            for (&record, answers) in batch.iter().zip(answers.chunks_exact(answers.len() / batch.len())) {
                right[record] += f64::from(class_of(answers, middle) == records.classes[record]);
            }
        }
    }
    Ok(right)
}
