//! One data set and architecture under the paper's six-way split: a target and a shadow, each with rows to train on,
//! to test on and for a defence to refer to.

use weightspill_audit::harden::past::{Standing, p1};
use weightspill_audit::membership::attacks::{lessons_of_shadows, on_answers};
use weightspill_audit::membership::{Figures, Reading, Records, Shadow, label_only};
use weightspill_learn::run_rows;
use weightspill_learn::train::{
    Architecture, Defence, Examples, Job, Normalise, Scaling, Settings, Start, random_for, sensitivities, shuffled,
};
use weightspill_model::graph::Graph;
use weightspill_model::{Dataset, Link, Model};

use crate::images::{Bench, sample_of};
use crate::study::{Error, Result};

pub const ATTACKS: [&str; 7] =
    ["loss", "confidence", "entropy", "modified-entropy", "learned", "correctness", "label-only"];

struct Side {
    /// To train on, to test on, and to refer to.
    rows: [Examples; 3],
    data: [Dataset; 3],
}

pub struct Lab<'a> {
    pub name: String,
    bench: Bench<'a>,
    graph: Graph,
    settings: Settings,
    pub tuning_epochs: u64,
    /// The target's, and the shadow's.
    sides: [Side; 2],
}

/// A target with its shadow, and what the attacks find.
pub struct Trained {
    pub defence: Option<Defence>,
    pub graphs: [Graph; 2],
    pub standing: Standing,
    /// For each of [`ATTACKS`]. All but the last take their thresholds from the shadow.
    pub advantages: Vec<f64>,
    /// The loss attack's, in telling the reference rows from the test rows.
    pub reference_advantage: f64,
}

impl Trained {
    /// Under the strongest attack.
    pub fn p1(&self) -> f64 {
        p1(self.standing.accuracy, self.advantages.iter().copied().fold(0.0, f64::max))
    }

    pub fn mean_advantage(&self) -> f64 {
        crate::study::mean(self.advantages.iter().copied())
    }
}

impl<'a> Lab<'a> {
    /// Each sixth has at most `most` of the rows.
    pub fn new(
        name: String,
        bench: Bench<'a>,
        (all, most): (&Examples, usize),
        architecture: &Architecture,
        settings: Settings,
        tuning_epochs: u64,
    ) -> Result<Self> {
        let (order, each) = (shuffled(all.rows(), &mut random_for(bench.seed, 16, 0)), most.min(all.rows() / 6));
        if each < 50 {
            return Err(Error::Unfit(name, "the six-way split needs at least 300 rows".to_owned()));
        }
        let scaling = Scaling::fit(&all.inputs, &all.axes, 1.0, Normalise::Standardise);
        let side = |first: usize| {
            let rows = [0, 1, 2].map(|part| {
                let mut rows = all.select(&order[(first + part) * each..][..each]);
                scaling.apply(&mut rows.inputs);
                rows
            });
            Side { data: rows.each_ref().map(|rows| sample_of(rows).to_dataset()), rows }
        };
        let graph = architecture.build(&all.axes, all.outputs, Link::None)?;
        Ok(Self { name, bench, graph, settings, tuning_epochs, sides: [side(0), side(3)] })
    }

    fn job<'b>(&'b self, side: usize, graph: &'b Graph, settings: Settings) -> Job<'b> {
        let [train, _, reference] = &self.sides[side].rows;
        Job { reference: Some(reference), ..Job::new(graph, Start::default(), settings, train) }
    }

    /// How many networks fit side by side.
    pub fn at_once(&self) -> Result<usize> {
        Ok(self.job(0, &self.graph, self.settings).at_once(self.bench.backend)?)
    }

    /// From the start under this defence or, given a trained pair, for so many more epochs. `None` if it diverges.
    pub fn train(&self, defence: Option<Defence>, from: Option<(&Trained, u64)>) -> Result<Option<Trained>> {
        let Bench { seed, backend, store, .. } = self.bench;
        let train = |side: usize| match from {
            Some((base, epochs)) => {
                let settings = Settings { defence, epochs, ..self.settings.tuning() };
                self.job(side, &base.graphs[side], settings).tune(seed + side as u64, backend, store)
            }
            None => Ok(self
                .job(side, &self.graph, Settings { defence, ..self.settings })
                .run(&[seed + side as u64], backend, store)?
                .swap_remove(0)),
        };
        match train(0).and_then(|target| Ok([target.graph, train(1)?.graph])) {
            Err(weightspill_learn::Error::Diverged(..)) => Ok(None),
            graphs => self.attack(defence, graphs?).map(Some),
        }
    }

    fn attack(&self, defence: Option<Defence>, graphs: [Graph; 2]) -> Result<Trained> {
        let Bench { seed, backend, .. } = self.bench;
        let run = |side: usize, inputs: &[f32]| {
            run_rows(&graphs[side], graphs[side].output(), inputs, backend)
                .map(|own| own.into_iter().map(f64::from).collect::<Vec<_>>())
        };
        let answers = |side: usize, members: usize| {
            let Side { rows, data } = &self.sides[side];
            let scores = [run(side, &rows[members].inputs)?, run(side, &rows[1].inputs)?].concat();
            Ok::<_, Error>((Records::of_all([&data[members], &data[1]], seed), scores))
        };
        let [(records, scores), (shadow_records, shadow_scores), (referred, referred_scores)] =
            [answers(0, 0)?, answers(1, 0)?, answers(0, 2)?];
        let is_member = records.truth();
        let shadow =
            Shadow { signals: Reading::Scores.signals(&shadow_scores, &shadow_records), is_member: &is_member };
        let (signals, axes) = (Reading::Scores.signals(&scores, &records), &self.sides[0].rows[0].axes);
        let scored = on_answers(&signals, &records, &lessons_of_shadows(&[shadow], &shadow_records), seed)?;
        let mut ask = |rows: &Dataset| {
            run(0, &rows.rows_from(0).flatten().map(|&value| value as f32).collect::<Vec<_>>())
                .map_err(|error| error.to_string())
        };
        let model = Model::stand_in(axes.iter().product(), 1, axes.clone());
        let right = label_only::right_copies(&records, (&model, axes), (&mut ask, Reading::Scores), &signals, seed);
        let right = right.map_err(|reason| Error::Unfit(self.name.clone(), reason))?;
        let advantage = |name: &&str| match scored.iter().find(|own| own.name == *name) {
            Some(own) => own.per_class_advantage.unwrap_or_else(|| {
                own.scores
                    .iter()
                    .zip(&is_member)
                    .filter(|(score, _)| **score > 0.0)
                    .map(|(_, &is_member)| if is_member { 1.0 } else { -1.0 })
                    .sum::<f64>()
                    / records.members() as f64
            }),
            None => Figures::of(&right, &records.units, &[], 1).advantage,
        };
        Ok(Trained {
            defence,
            standing: Standing::of_scores(&graphs[0], &scores, &records),
            advantages: ATTACKS.iter().map(advantage).collect(),
            reference_advantage: Standing::of_scores(&graphs[0], &referred_scores, &referred).advantage,
            graphs,
        })
    }

    /// The target's, from the largest.
    pub fn sensitivities(&self, trained: &Trained) -> Result<Vec<f32>> {
        let [train, test, _] = &self.sides[0].rows;
        let mut sizes = sensitivities(&trained.graphs[0], [train, test], self.settings.loss, self.bench.backend)
            .map_err(weightspill_learn::Error::from)?;
        sizes.sort_unstable_by(|a, b| b.total_cmp(a));
        Ok(sizes)
    }
}
