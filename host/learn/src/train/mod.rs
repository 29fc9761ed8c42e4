//! Training networks: one to a thread on the CPU, and dense ones as one stack on a GPU.

mod architectures;
mod examples;
mod learner;
mod loss;
mod optimiser;
mod score;
mod settings;
mod start;
mod trainer;

use rayon::prelude::*;
use weightspill_model::checkpoint::Store;
use weightspill_model::graph::{Graph, Op};
use weightspill_model::progress::Progress;

pub use architectures::{Architecture, Family};

pub use examples::{Examples, Normalise, Scaling, random_for, shuffled};
pub(crate) use learner::Learner;
pub use loss::Loss;
pub use optimiser::{Optimiser, Rule};
pub use score::{Score, class_of};
pub use settings::{Schedule, Settings};
pub use start::{Biases, Init, Start};
use trainer::Trainer;

use crate::{Backend, Key, Result};

pub struct Job<'a> {
    /// The architecture. Its own weights are not read.
    pub graph: &'a Graph,
    pub start: Start,
    pub settings: Settings,
    pub examples: &'a Examples,
}

pub struct Trained {
    pub graph: Graph,
    /// The steps that a checkpoint already held.
    pub resumed: u64,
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

impl Job<'_> {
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
        let (Self { graph, settings, examples, .. }, rows) = (self, self.examples.rows());
        let weights: u64 = graph.trained().map(|(_, weights)| 4 * weights.values.len() as u64).sum();
        Backend::CPU.room_for(weights.saturating_mul(seeds.len() as u64))?;
        let room = backend.room_for(bytes_to_train(graph, settings.rule, settings.batch.min(rows)))?;
        let is_plain = |op: &Op| {
            matches!(op, Op::Input | Op::Constant(_) | Op::Dense | Op::Reshape | Op::Sigmoid | Op::Tanh | Op::Softmax)
        };
        let stacks = !backend.has_kernels() && graph.nodes.iter().all(|node| is_plain(&node.op));
        let groups: Vec<&[u64]> = seeds.chunks(if stacks { room.div_ceil(2).min(256) } else { 1 }).collect();
        let progress = Progress::start("steps", settings.steps(rows).saturating_mul(groups.len() as u64));
        let shared = Key::new("training").with(&settings.numbers()).with(&examples.inputs).with(&examples.targets);
        let train = |seeds: &&[u64]| {
            let graphs: Vec<Graph> = seeds.iter().map(|&seed| draw(seed)).collect();
            let variables: Vec<u64> = self.start.variables(graph).iter().map(|&node| node as u64).collect();
            let key = shared.clone().with(seeds).with(&variables).with_graph(&graphs[0]).finish();
            let (graphs, resumed) = Trainer::new(self, &graphs, seeds, backend)?.run(&key, store, &progress)?;
            Ok(graphs.into_iter().map(|graph| Trained { graph, resumed }).collect::<Vec<_>>())
        };
        let at_once = if backend.has_kernels() { room.div_ceil(2).min(rayon::current_num_threads()) } else { 1 };
        // A few long queues, since a thread that waits within a step would otherwise start on every other network.
        let queues = groups.par_chunks(groups.len().div_ceil(at_once).max(1));
        let trained = queues.map(|queue| queue.iter().map(train).collect()).collect::<Result<Vec<Vec<_>>>>()?;
        Ok(trained.into_iter().flatten().flatten().collect())
    }
}
