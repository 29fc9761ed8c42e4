//! Every attack that one attacker's view allows, as a score for each record. More suggests a member.

use rayon::prelude::*;
use schemars::JsonSchema;
use serde::Serialize;
use weightspill_learn::Result;

use super::learned::{self, Lesson};
use super::shadows::Shadow;
use super::{Records, Signal, calibrated};

/// The most answers that thresholds and the classifier are learnt from.
const MOST_LESSONS: usize = 40_000;

type Metric = fn(&Signal) -> f64;

const METRICS: [(&str, Metric); 4] = [
    ("loss", |signal| signal.likelihood),
    ("confidence", |signal| signal.likelihood.exp()),
    ("entropy", |signal| signal.entropy),
    ("modified-entropy", |signal| signal.modified_entropy),
];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Attacker {
    /// Runs the file's weights in floats, and reads the scores before any softmax.
    File,
    /// Sees the outputs as the device gives them.
    Device,
}

pub struct Scored {
    pub name: &'static str,
    pub scores: Vec<f64>,
    /// The true less the false positive rate, under a threshold for each class that was chosen on other answers.
    pub per_class_advantage: Option<f64>,
}

impl Scored {
    pub fn new(name: &'static str, scores: Vec<f64>) -> Self {
        Self { name, scores, per_class_advantage: None }
    }
}

/// The shadows' answers for records that are picked by their values, so that the order of the rows does not matter.
pub fn lessons_of_shadows(shadows: &[Shadow], records: &Records) -> Vec<Lesson> {
    let order = records.by_fingerprint();
    let pairs = shadows.iter().flat_map(|shadow| order.iter().map(move |&record| (shadow, record)));
    let lesson = |(shadow, record): (&Shadow, usize)| Lesson {
        signal: shadow.signals[record],
        class: records.classes[record],
        is_member: shadow.is_member[record],
    };
    pairs.take(MOST_LESSONS).map(lesson).collect()
}

/// The attacks that need no more than the target's answers. With no `lessons`, each half of the records takes its
/// thresholds from the other.
pub fn on_answers(target: &[Signal], records: &Records, lessons: &[Lesson], seed: u64) -> Result<Vec<Scored>> {
    let Some(classes) = records.class_count() else {
        return Ok(vec![Scored::new("loss", target.iter().map(METRICS[0].1).collect())]);
    };
    let of_half = |half: bool| {
        let rows = (0..records.count()).step_by(records.count().div_ceil(2 * MOST_LESSONS));
        let lesson = |row: usize| Lesson {
            signal: target[row],
            class: records.classes[row],
            is_member: row < records.members(),
        };
        rows.filter(|&row| records.halves[row] == half).map(lesson).collect::<Vec<_>>()
    };
    let halves = lessons.is_empty().then(|| [true, false].map(of_half));
    let metric = |&(name, metric): &(&'static str, Metric)| {
        let learn = |lessons: &[Lesson]| learned::thresholds(lessons, classes, metric);
        let thresholds =
            halves.as_ref().map_or_else(|| vec![learn(lessons); 2], |own| vec![learn(&own[0]), learn(&own[1])]);
        let scores: Vec<f64> = target.iter().map(metric).collect();
        let is_accepted =
            |&row: &usize| scores[row] >= thresholds[usize::from(records.halves[row])][records.classes[row]];
        let [hits, alarms] = [0..records.members(), records.members()..records.count()]
            .map(|rows| rows.clone().filter(is_accepted).count() as f64 / rows.len() as f64);
        Scored { name, scores, per_class_advantage: Some(hits - alarms) }
    };
    let mut scored: Vec<Scored> = METRICS.par_iter().map(metric).collect();
    scored.insert(0, Scored::new("correctness", target.iter().map(|signal| signal.is_correct.into()).collect()));
    if !lessons.is_empty() {
        scored.push(Scored::new("learned", learned::classify(lessons, target, &records.classes, classes, seed)?));
    }
    Ok(scored)
}

/// Those that need shadows of the same records.
pub fn on_shadows(target: &[Signal], shadows: &[Shadow], classifies: bool) -> Vec<Scored> {
    let [online, offline] = calibrated::lira(target, shadows);
    let mut scored = vec![Scored::new("lira-online", online), Scored::new("lira-offline", offline)];
    scored.extend(classifies.then(|| Scored::new("rmia", calibrated::rmia(target, shadows))));
    scored.push(Scored::new("attack-r", calibrated::attack_r(target, shadows)));
    scored
}
