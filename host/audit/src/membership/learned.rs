//! What an attacker learns from models whose members it knows: a classifier, and a threshold for each class.

use weightspill_learn::train::{Architecture, Examples, Family, Job, Normalise, Scaling, Settings, Start};
use weightspill_learn::{Backend, Result, run_rows};
use weightspill_model::Link;
use weightspill_model::checkpoint::Forgetful;

use super::Signal;
use crate::statistics::Roc;

/// With more, a class is not told to the classifier.
const MOST_CLASSES: usize = 100;

/// One model's answer for one record whose membership is known.
#[derive(Clone, Copy)]
pub struct Lesson {
    pub signal: Signal,
    pub class: usize,
    pub is_member: bool,
}

fn features(signal: &Signal, class: usize, classes: usize) -> impl Iterator<Item = f32> + use<> {
    let stretched = [signal.likelihood, signal.entropy, signal.modified_entropy].map(|own| (1e-9 - own.min(0.0)).ln());
    let values = [signal.margin.asinh(), signal.likelihood.exp(), signal.entropy, signal.is_correct.into()];
    let told = (0..if classes <= MOST_CLASSES { classes } else { 0 }).map(move |own| f32::from(own == class));
    values.into_iter().chain(stretched).map(|value| value as f32).chain(told)
}

/// Shokri et al.'s attack, as one small network that is told the class. It gives each record's log odds.
pub fn classify(
    lessons: &[Lesson],
    target: &[Signal],
    of_records: &[usize],
    classes: usize,
    seed: u64,
) -> Result<Vec<f64>> {
    let mut inputs: Vec<f32> = lessons.iter().flat_map(|own| features(&own.signal, own.class, classes)).collect();
    let mut asked: Vec<f32> =
        target.iter().zip(of_records).flat_map(|(own, &class)| features(own, class, classes)).collect();
    let axes = vec![inputs.len() / lessons.len()];
    let scaling = Scaling::fit(&inputs, &axes, 1.0, Normalise::Standardise);
    [&mut inputs, &mut asked].into_iter().for_each(|rows| scaling.apply(rows));
    let graph = Architecture { hidden: vec![32], ..Architecture::usual(Family::Mlp) }.build(&axes, 1, Link::None)?;
    let examples =
        Examples { inputs, targets: lessons.iter().map(|own| own.is_member.into()).collect(), axes, outputs: 1 };
    let settings = Settings {
        rate: 5e-3,
        batch: 256,
        epochs: (200_000 / lessons.len()).clamp(5, 100) as u64,
        ..Settings::default()
    };
    let trained = Job::new(&graph, Start::default(), settings, &examples).run(&[seed], &Backend::CPU, &Forgetful)?;
    Ok(run_rows(&trained[0].graph, graph.output(), &asked, &Backend::CPU)?.into_iter().map(f64::from).collect())
}

/// For each class, the score from which a record counts as a member, with the most balanced accuracy on the lessons.
pub fn thresholds(lessons: &[Lesson], classes: usize, score: fn(&Signal) -> f64) -> Vec<f64> {
    let mut by_class = vec![Vec::new(); classes];
    lessons.iter().for_each(|own| by_class[own.class].push((score(&own.signal), own.is_member)));
    let best = |rows: Vec<(f64, bool)>| {
        let roc = Roc::new(rows.into_iter());
        let gain = |step| roc.rates(step).into_iter().reduce(|hits, misses| hits - misses).unwrap_or(0.0);
        let step = roc.steps.iter().copied().reduce(|best, own| if gain(own) > gain(best) { own } else { best });
        step.and_then(|step| roc.threshold(step)).unwrap_or(f64::INFINITY)
    };
    by_class.into_iter().map(best).collect()
}
