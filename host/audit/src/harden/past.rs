//! PAST on a shipped network: a few more epochs under its adaptive L1 penalty.

use std::time::Instant;

use rayon::prelude::*;
use schemars::JsonSchema;
use serde::Serialize;
use weightspill_learn::Backend;
use weightspill_learn::train::{Defence, DefenceKind, Examples, Job, Loss, Settings, Start, gini, tunable};
use weightspill_model::checkpoint::Forgetful;
use weightspill_model::graph::Graph;
use weightspill_model::{Change, Dataset, Labels, Model};

use super::{Error, Result};
use crate::chart::{Axis, Chart, Stroke};
use crate::data_fit::DataFit;
use crate::membership::{Performance, Reading, Records};
use crate::statistics::Roc;

/// A search starts from these strengths, and moves up or down by at most so many such pairs.
const FIRST_LAMBDAS: [f32; 2] = [1e-3, 3e-3];
const MOST_MOVES: usize = 2;

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub model: &'a Model,
    /// Rows that did not train it, which steer the penalty.
    pub reference: &'a Dataset,
    /// The training rows and other held-out ones, which choose the strength. The model comes to favour the reference
    /// rows, so those cannot.
    pub records: &'a Records<'a>,
    /// All of the tuning but its loss and its defence.
    pub settings: Settings,
    pub alpha: f32,
    /// `None` searches.
    pub lambda: Option<f32>,
    /// The most accuracy that may be lost.
    pub max_loss: f64,
    pub seed: u64,
    pub backend: &'a Backend,
    /// The model as its file reads once this change is written to it, or why it cannot be.
    pub write: &'a (dyn Fn(&Change) -> std::result::Result<Model, String> + Sync),
}

/// A model's standing, on its members and some non-members.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Standing {
    /// On the non-members.
    pub accuracy: f64,
    pub train_accuracy: f64,
    /// The loss attack's, at its best threshold.
    pub advantage: f64,
    /// The non-members' mean loss less the members'.
    pub loss_gap: f64,
    /// How few of the weights hold their total size, from 0 to 1.
    pub gini: f64,
    /// The harmonic mean of the accuracy and one less the advantage.
    pub p1: f64,
}

pub fn p1(accuracy: f64, advantage: f64) -> f64 {
    2.0 * accuracy * (1.0 - advantage) / (accuracy + 1.0 - advantage).max(1e-300)
}

impl Standing {
    /// From each record's scores.
    pub fn of_scores(graph: &Graph, scores: &[f64], records: &Records) -> Self {
        let (signals, members) = (Reading::Scores.signals(scores, records), records.members());
        let truth = records.truth();
        let Performance { train, holdout } = Performance::of([(&signals[..], &truth[..])].into_iter(), records);
        let advantage = Roc::new(signals.iter().map(|signal| signal.likelihood).zip(truth)).advantage();
        let [inside, outside] = [&signals[..members], &signals[members..]]
            .map(|own| -own.iter().map(|signal| signal.likelihood).sum::<f64>() / own.len() as f64);
        Self {
            accuracy: holdout,
            train_accuracy: train,
            advantage,
            loss_gap: outside - inside,
            gini: gini(graph),
            p1: p1(holdout, advantage),
        }
    }

    pub fn of(model: &Model, records: &Records) -> Result<Self> {
        let [members, others] = records.sets.map(|set| DataFit::of_holdout(model, set));
        Ok(Self::of_scores(&graph_of(model)?, &records.pool([&members?.scores, &others?.scores]), records))
    }
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "PastTrial")]
pub struct Trial {
    pub lambda: f32,
    /// `null` if the tuning diverged.
    pub standing: Option<Standing>,
    /// Of the whole tuning, and of its passes over the reference rows.
    pub seconds: f64,
    pub reference_seconds: f64,
    #[serde(skip)]
    pub change: Change,
    #[serde(skip)]
    pub settings: Settings,
}

pub struct Search {
    pub before: Standing,
    pub trials: Vec<Trial>,
    /// The one with the least advantage within the limit, if any has less than before.
    pub chosen: Option<usize>,
}

fn graph_of(model: &Model) -> Result<Graph> {
    model.body.graph().ok_or(Error::Inapplicable("past tunes a network's weights, and this is a kernel model".into()))
}

pub fn search(request: &Request) -> Result<Search> {
    let Request { model, reference, records, seed, backend, .. } = *request;
    let train = records.sets[0];
    let graph = graph_of(model)?;
    if !matches!(train.labels, Labels::Classes(_)) {
        return Err(Error::Inapplicable("past is for classifiers".into()));
    }
    let [examples, others] =
        [train, reference].map(|rows| Examples::of(model, rows, graph.nodes[0].shape[1..].to_vec()));
    // A file that cannot take new weights is refused before the work.
    let mut nudged = graph.clone();
    for node in tunable(&graph) {
        nudged.set_values(
            node,
            graph.constant(node).iter().flat_map(|own| own.values.iter().map(|value| 0.9 * value)).collect(),
        );
    }
    (request.write)(&Change::Retrain(nudged)).map_err(Error::Inapplicable)?;

    let job = Job { reference: Some(&others), ..Job::new(&graph, Start::LIKE, request.settings, &examples) };
    let trial = |&lambda: &f32| {
        let defence = Some(Defence { kind: DefenceKind::Past, strength: lambda, shape: request.alpha });
        let (settings, began) =
            (Settings { loss: Loss::of(&graph, true), defence, ..request.settings }, Instant::now());
        let mut trial =
            Trial { lambda, standing: None, seconds: 0.0, reference_seconds: 0.0, change: Change::None, settings };
        match (Job { settings, ..job }).tune(seed, backend, &Forgetful) {
            Err(weightspill_learn::Error::Diverged(..)) if request.lambda.is_none() => {}
            tuned => {
                let tuned = tuned?;
                (trial.seconds, trial.reference_seconds) =
                    (began.elapsed().as_secs_f64(), tuned.reference_time.as_secs_f64());
                trial.change = Change::Retrain(tuned.graph);
                trial.standing =
                    Some(Standing::of(&(request.write)(&trial.change).map_err(Error::Inapplicable)?, records)?);
            }
        }
        Ok(trial)
    };
    let before = Standing::of(model, records)?;
    let is_within =
        |trial: &Trial| trial.standing.is_some_and(|own| own.accuracy >= before.accuracy - request.max_loss);
    // In pairs whatever the threads, so that the result does not depend on them.
    let together = 3 - job.at_once(backend)?.min(2);
    let tried = |lambdas: &[f32]| lambdas.par_iter().with_min_len(together).map(trial).collect::<Result<Vec<_>>>();
    let mut trials = tried(&request.lambda.map_or(FIRST_LAMBDAS.into(), |lambda| vec![lambda]))?;
    for moves in (0..=MOST_MOVES).take_while(|_| request.lambda.is_none()) {
        let strongest = trials.iter().rposition(is_within);
        let is_bracketed = strongest.is_some_and(|place| place + 1 < trials.len());
        let (from, factors) = match strongest {
            Some(place) if is_bracketed => (place, [1.45, 2.1]),
            _ if moves == MOST_MOVES => break,
            Some(place) => (place, [3.0, 9.0]),
            None => (0, [1.0 / 9.0, 1.0 / 3.0]),
        };
        let rounded = |factor: f32| format!("{:.1e}", factor * trials[from].lambda).parse().expect("it is a number");
        trials.extend(tried(&factors.map(rounded))?);
        trials.sort_by(|a, b| a.lambda.total_cmp(&b.lambda));
        if is_bracketed {
            break;
        }
    }
    let advantage = |place: &usize| trials[*place].standing.map_or(1.0, |own| own.advantage);
    let helps =
        |place: &usize| request.lambda.is_some() || (is_within(&trials[*place]) && advantage(place) < before.advantage);
    let chosen = (0..trials.len()).filter(helps).min_by(|a, b| advantage(a).total_cmp(&advantage(b)));
    Ok(Search { before, trials, chosen })
}

impl Search {
    pub fn trade_off(&self, max_loss: f64) -> Chart {
        let across = Axis::linear("held-out accuracy, %").marked("limit", 100.0 * (self.before.accuracy - max_loss));
        let mut chart = Chart::new("What PAST hides, and its cost", across, Axis::linear("loss attack's advantage, %"));
        let point = |own: Standing| [100.0 * own.accuracy, 100.0 * own.advantage];
        chart.add(
            "PAST, by lambda",
            0,
            Stroke::Solid,
            self.trials.iter().filter_map(|trial| trial.standing).map(point),
        );
        chart.add("as shipped", 1, Stroke::None, [point(self.before)]);
        chart
    }
}
