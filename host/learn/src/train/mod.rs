//! Training networks: one to a thread on the CPU, and dense ones as one stack on a GPU.

mod architectures;
mod defences;
mod examples;
mod learner;
mod loss;
mod optimiser;
mod score;
mod settings;
mod start;
mod trainer;

use std::time::Duration;

use weightspill_model::checkpoint::Store;
use weightspill_model::graph::{Graph, NodeId, Op};
use weightspill_model::progress::Progress;

pub use architectures::{Architecture, Family};

pub use defences::{Defence, DefenceKind, PAST_ALPHA, gini, sensitivities};
pub use examples::{Examples, Normalise, Scaling, random_for, shuffled};
pub(crate) use learner::{Learner, refill};
pub use loss::Loss;
pub use optimiser::{Optimiser, Rule};
pub use score::Score;
pub use settings::{Schedule, Settings, TUNING_EPOCHS};
pub use start::{Biases, Init, Start};
use trainer::Trainer;

use crate::shards::in_queues;
use crate::{Backend, Key, Result};

#[derive(Clone, Copy)]
pub struct Job<'a> {
    /// The architecture. Its own weights are not read.
    pub graph: &'a Graph,
    pub start: Start,
    pub settings: Settings,
    pub examples: &'a Examples,
    /// Rows that are not trained on, which some defences compare the others with.
    pub reference: Option<&'a Examples>,
    /// How each network is trained on, once `settings` have run their course.
    pub tuning: Option<Settings>,
}

pub struct Trained {
    pub graph: Graph,
    /// The steps that a checkpoint already held.
    pub resumed: u64,
    /// Spent on PAST's passes over the reference rows.
    pub reference_time: Duration,
}

/// About how many bytes it takes to train a network on batches of this many rows.
pub(crate) fn bytes_to_train(graph: &Graph, rule: Rule, batch: usize) -> u64 {
    let copies = |node: &weightspill_model::graph::Node| match node.op {
        Op::Constant(_) => 5 + rule.moments() as u64,
        Op::Reshape => 0,
        _ => batch as u64 * 3 / 2,
    };
    graph.nodes.iter().map(|node| 4 * node.size() as u64 * copies(node)).sum()
}

/// What tuning changes: what any file can hold again. Biases that are all zero may not be in the file at all.
pub fn tunable(graph: &Graph) -> Vec<NodeId> {
    let layers = graph.trained().map(|(layer, _)| &graph.nodes[layer]).filter(|layer| layer.op.is_layer());
    let is_set = |&node: &NodeId| graph.constant(node).is_some_and(|own| own.values.iter().any(|&value| value != 0.0));
    let mut variables: Vec<NodeId> = layers.flat_map(|layer| &layer.inputs[1..]).copied().filter(is_set).collect();
    variables.sort_unstable();
    variables.dedup();
    variables
}

impl<'a> Job<'a> {
    pub fn new(graph: &'a Graph, start: Start, settings: Settings, examples: &'a Examples) -> Self {
        Self { graph, start, settings, examples, reference: None, tuning: None }
    }

    /// A hash of the settings and the rows.
    pub fn key(&self) -> Key {
        let with_rows = |key: Key, rows: &Examples| key.with(&rows.inputs).with(&rows.targets);
        self.reference
            .into_iter()
            .fold(with_rows(Key::new("training").with(&self.settings.numbers()), self.examples), with_rows)
    }

    /// How many such networks there is room for.
    fn room(&self, backend: &Backend) -> Result<usize> {
        backend.room_for(bytes_to_train(self.graph, self.settings.rule, self.settings.batch.min(self.examples.rows())))
    }

    /// How many to train side by side.
    pub fn at_once(&self, backend: &Backend) -> Result<usize> {
        let room = self.room(backend)?;
        Ok(if backend.has_kernels() { room.div_ceil(2).min(rayon::current_num_threads()) } else { 1 })
    }

    /// Trains on from the graph's own weights.
    pub fn tune(&self, seed: u64, backend: &Backend, store: &dyn Store) -> Result<Trained> {
        self.room(backend)?;
        let key = self.key().with(b"tuning").with(&[seed]).with_graph(self.graph).finish();
        let (progress, seeds) = (Progress::start("tuning steps", self.settings.steps(self.examples.rows())), [seed]);
        let trainer =
            Trainer::new(self, std::slice::from_ref(self.graph), (&tunable(self.graph), true), &seeds, backend)?;
        Ok(trainer.run(&key, store, &progress)?.swap_remove(0))
    }

    /// One network for each seed.
    pub fn run(&self, seeds: &[u64], backend: &Backend, store: &dyn Store) -> Result<Vec<Trained>> {
        self.run_from(&|seed| self.start.draw(self.graph, seed), seeds, backend, store)
    }

    /// The same, from the weights that `draw` gives for a seed.
    pub fn run_from(
        &self,
        draw: &(dyn Fn(u64) -> Graph + Sync),
        seeds: &[u64],
        backend: &Backend,
        store: &dyn Store,
    ) -> Result<Vec<Trained>> {
        let (Self { graph, settings, .. }, rows) = (self, self.examples.rows());
        let weights: u64 = graph.trained().map(|(_, weights)| 4 * weights.values.len() as u64).sum();
        Backend::CPU.room_for(weights.saturating_mul(seeds.len() as u64))?;
        let room = self.room(backend)?;
        let is_plain = |op: &Op| {
            matches!(op, Op::Input | Op::Constant(_) | Op::Dense | Op::Reshape | Op::Sigmoid | Op::Tanh | Op::Softmax)
        };
        let stacks =
            !backend.has_kernels() && settings.defence.is_none() && graph.nodes.iter().all(|node| is_plain(&node.op));
        let groups: Vec<&[u64]> = seeds.chunks(if stacks { room.div_ceil(2).min(256) } else { 1 }).collect();
        let progress = Progress::start("steps", settings.steps(rows).saturating_mul(groups.len() as u64));
        let (shared, variables) = (self.key(), self.start.variables(graph));
        let tune = |(own, &seed): (Trained, &u64)| match self.tuning {
            Some(settings) => {
                let tuned = Job { graph: &own.graph, settings, ..*self }.tune(seed, backend, store)?;
                Ok(Trained { resumed: own.resumed + tuned.resumed, ..tuned })
            }
            None => Ok(own),
        };
        let train = |seeds: &&[u64]| {
            let graphs: Vec<Graph> = seeds.iter().map(|&seed| draw(seed)).collect();
            let numbers: Vec<u64> = variables.iter().map(|&node| node as u64).collect();
            let key = shared.clone().with(seeds).with(&numbers).with_graph(&graphs[0]).finish();
            let trained =
                Trainer::new(self, &graphs, (&variables, false), seeds, backend)?.run(&key, store, &progress)?;
            trained.into_iter().zip(*seeds).map(tune).collect::<Result<Vec<_>>>()
        };
        let at_once = self.at_once(backend)?;
        Ok(in_queues(&groups, at_once, train)?.into_iter().flatten().collect())
    }
}
