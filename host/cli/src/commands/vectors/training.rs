//! The vectors that pin training to PyTorch's, on any backend.

use anyhow::{Result, bail, ensure};
use weightspill_core::algebra::{distance, largest_size};
use weightspill_learn::train::{Architecture, Examples, Job, Loss, Rule, Settings, Start};
use weightspill_learn::{Backend, Precision, Runner, Wanted, flat, run_rows};
use weightspill_model::Link;
use weightspill_model::checkpoint::Forgetful;
use weightspill_vectors::schema::Training;

use crate::settings::by_name;

/// Of the largest expected value: for a forward pass, for steps of training, and for one gradient, in which a unit that
/// lies within rounding of its kink counts wholly or not at all.
const TOLERANCES: [f32; 3] = [1e-4, 5e-3, 2e-2];
const MOST_ROWS_AND_STEPS: usize = 64;

/// From -1 to 1, by the generator's integer hash of each place.
fn pattern(salt: usize, count: usize, factor: f32) -> Vec<f32> {
    let mix = |bits: u32, (shift, factor): (u32, u32)| (bits ^ (bits >> shift)).wrapping_mul(factor);
    let bits = |place: u32| {
        [(16, 0x7feb_352d), (15, 0x846c_a68b)]
            .into_iter()
            .fold(place.wrapping_add((salt as u32).wrapping_mul(0x9e37_79b9)), mix)
    };
    (0..count as u32).map(|place| factor * ((bits(place) >> 8) as f32 / (1 << 23) as f32 - 1.0)).collect()
}

fn compare(what: &str, found: &[f32], expected: &[f32], tolerance: f32) -> Result<()> {
    ensure!(
        found.len() == expected.len(),
        "its {what} has {} values, and {} were expected",
        found.len(),
        expected.len()
    );
    let allowed = tolerance * largest_size(expected);
    match found
        .iter()
        .zip(expected)
        .find(|(found, expected)| !found.is_finite() || (*found - *expected).abs() > allowed)
    {
        Some((found, expected)) => bail!("its {what} has {found}, and {expected} was expected"),
        None => Ok(()),
    }
}

pub fn check(vector: &Training, backend: &Backend) -> Result<()> {
    let &Training { rows, outputs, steps, ref axes, .. } = vector;
    ensure!(
        [rows, steps].iter().all(|count| (1..=MOST_ROWS_AND_STEPS).contains(count)),
        "it needs 1 to {MOST_ROWS_AND_STEPS} rows and steps"
    );
    let blank = Architecture::usual(by_name(&vector.architecture)?).build(axes, outputs, Link::None)?;
    let (mut graph, start, width) = (blank.clone(), Start::default(), blank.nodes[0].size());
    let variables = start.variables(&blank);
    for (index, (layer, weights)) in blank.trained().enumerate() {
        let ([own, biases], count) = ([1, 2].map(|place| blank.nodes[layer].inputs[place]), weights.values.len());
        let units = blank.nodes[biases].size();
        graph.set_values(own, pattern(2 * index + 1, count, (3.0 * units as f32 / count as f32).sqrt()));
        graph.set_values(biases, pattern(2 * index + 2, units, if variables.contains(&biases) { 0.1 } else { 0.0 }));
    }
    let inputs = pattern(1000, rows * width, 1.0);
    let tape = Runner::new(&graph, Precision::Float, backend)?.record(
        &backend.tensor(inputs.clone(), (rows, width))?,
        graph.output(),
        Wanted::Inputs,
    )?;
    compare("forward pass", &flat(&tape.results)?, &vector.scores, TOLERANCES[0])?;
    let slopes = tape.pull_back(&backend.tensor(pattern(1001, rows * outputs, 1.0), (rows, outputs))?)?.swap_remove(0);
    let (slopes, sampled) = (slopes.as_ref().map_or(Ok(vec![0.0]), flat)?, vector.input_gradient.len());
    let slopes: Vec<f32> = (0..sampled).map(|index| slopes[index * slopes.len() / sampled]).collect();
    compare("gradient in the inputs", &slopes, &vector.input_gradient, TOLERANCES[2])?;

    let loss = by_name(&vector.loss)?;
    let mark = |place: usize| {
        f32::from(if outputs == 1 { place % 2 == 1 } else { place / outputs % outputs == place % outputs })
    };
    let targets = if loss == Loss::Squared {
        pattern(1002, rows * outputs, 1.0)
    } else {
        (0..rows * outputs).map(mark).collect()
    };
    let examples = Examples { inputs, targets, axes: axes.clone(), outputs };
    let rule =
        Rule { optimiser: by_name(&vector.optimiser)?, momentum: vector.momentum, weight_decay: vector.weight_decay };
    let settings = Settings {
        loss,
        rule,
        rate: vector.rate,
        schedule: by_name(&vector.schedule)?,
        epochs: steps as u64,
        batch: rows,
        ..Settings::default()
    };
    let job = Job::new(&blank, start, settings, &examples);
    let trained = job.run_from(&|_| graph.clone(), &[0], backend, &Forgetful)?.swap_remove(0).graph;
    let moved: Vec<f32> =
        trained.trained().zip(graph.trained()).map(|((_, new), (_, old))| distance(&new.values, &old.values)).collect();
    compare("change in the layers", &moved, &vector.moved, TOLERANCES[1])?;
    compare(
        "trained forward pass",
        &run_rows(&trained, trained.output(), &examples.inputs, backend)?,
        &vector.trained_scores,
        TOLERANCES[1],
    )
}

#[test]
fn the_operators_that_a_gpu_runs_pass_too() {
    for vector in weightspill_vectors::golden().unwrap().training {
        check(&vector, &Backend::PORTABLE).unwrap_or_else(|error| panic!("{}: {error}", vector.name));
    }
}
