//! The steps of training one network, or one stack of them. A step depends on the seed and its own number alone, so
//! training goes on from a checkpoint exactly as it would have.

use std::time::{Duration, Instant};

use candle_core::Tensor;
use weightspill_model::checkpoint::{Checkpoint, Store};
use weightspill_model::graph::{Graph, NodeId};
use weightspill_model::progress::Progress;

use super::defences::Defender;
use super::examples::{random_for, shuffled};
use super::learner::refill;
use super::{Job, Learner, Trained};
use crate::{Backend, Error, Result, Wanted, flat};

/// Reading the loss makes a GPU wait, so it is read once in this many steps.
const STEPS_BETWEEN_CHECKS: u64 = 25;
/// A loss this many times the first has diverged.
const DIVERGED: f32 = 1e3;

pub(super) struct Trainer<'a> {
    job: &'a Job<'a>,
    seeds: &'a [u64],
    learner: Learner<'a>,
    scores: usize,
    /// The epoch, and each network's order of rows in it.
    orders: (u64, Vec<Vec<usize>>),
    /// Where batches need no change, the inputs and targets on the processor.
    resident: Option<[Tensor; 2]>,
    /// The first step's loss, once it is read.
    first_loss: Option<f32>,
    defender: Option<Defender<'a>>,
    /// Whether the network is already trained, so that its batch normalisation stays as it is.
    is_tuning: bool,
}

impl<'a> Trainer<'a> {
    pub fn new(
        job: &'a Job,
        graphs: &'a [Graph],
        (variables, is_tuning): (&[NodeId], bool),
        seeds: &'a [u64],
        backend: &Backend,
    ) -> Result<Self> {
        let Job { settings, examples, .. } = job;
        let mut learner = Learner::new(graphs, variables, settings.rule, backend)?;
        learner.is_relative = settings.is_relative;
        let defender = settings.defence.map(|own| Defender::new(own, job, variables, seeds[0], backend)).transpose()?;
        let is_resident =
            !settings.flip && settings.crop == 0 && (!backend.has_kernels() || settings.batch >= examples.rows());
        let resident = is_resident.then(|| (*examples).clone().into_tensors(backend)).transpose()?;
        Ok(Self {
            job,
            seeds,
            learner,
            scores: graphs[0].link().1,
            orders: (u64::MAX, Vec::new()),
            resident,
            first_loss: None,
            defender,
            is_tuning,
        })
    }

    fn batch(&mut self) -> candle_core::Result<[Tensor; 2]> {
        let (Job { settings, examples, .. }, step, backend) = (self.job, self.learner.steps, &self.learner.backend);
        let (count, each) = (examples.rows(), settings.steps_an_epoch(examples.rows()));
        if let (Some(whole), 1, 1) = (&self.resident, each, self.seeds.len()) {
            return Ok(whole.clone());
        }
        if self.orders.0 != step / each {
            self.orders = (
                step / each,
                self.seeds.iter().map(|&seed| shuffled(count, &mut random_for(seed, 1, step / each))).collect(),
            );
        }
        // Batches are as even as can be: a last one of a single row would have no variance to normalise by.
        let [first, end] = [step % each, step % each + 1].map(|turn| (turn * count as u64 / each) as usize);
        if let Some([inputs, targets]) = &self.resident {
            let rows = backend.places(self.orders.1.iter().flat_map(|order| &order[first..end]).copied())?;
            return Ok([inputs.index_select(&rows, 0)?, targets.index_select(&rows, 0)?]);
        }
        let own = self.orders.1.iter().zip(self.seeds).map(|(order, &seed)| {
            let mut batch = examples.select(&order[first..end]);
            batch.augment(settings.flip, settings.crop, &mut random_for(seed, 2, step));
            batch
        });
        let joined = own.reduce(|mut all, next| {
            all.inputs.extend(next.inputs);
            all.targets.extend(next.targets);
            all
        });
        joined.expect("there is a seed").into_tensors(backend)
    }

    /// The batch's mean loss.
    fn step(&mut self) -> candle_core::Result<Tensor> {
        let ([inputs, targets], Job { settings, examples, .. }) = (self.batch()?, self.job);
        let (wanted, rows) = (if self.is_tuning { Wanted::Variables } else { Wanted::Training }, inputs.dim(0)? as f64);
        let rate = settings.rate_at(self.learner.steps, examples.rows());
        if let Some(defender) = &mut self.defender {
            return defender.step(&mut self.learner, [inputs, targets], wanted, rate)? / rows;
        }
        let tape = self.learner.runner.record(&inputs, self.scores, wanted)?;
        let [loss, slopes] = settings.loss.evaluate(&tape.results, &targets, self.seeds.len() as f64 / rows)?;
        self.learner.descend(tape, &slopes, rate)?;
        loss / rows
    }

    pub fn run(mut self, key: &str, store: &dyn Store, progress: &Progress) -> Result<Vec<Trained>> {
        if let Some(Checkpoint { step, arrays }) = store.load(key).map_err(Error::Store)? {
            let mut arrays = arrays.into_iter();
            self.learner.restore(step, &mut arrays)?;
            refill(self.defender.iter_mut().flat_map(Defender::state), &mut arrays, &self.learner.backend)?;
            self.first_loss = arrays.flatten().next();
        }
        let (resumed, total) = (self.learner.steps, self.job.settings.steps(self.job.examples.rows()));
        let (began, mut saved, mut unread) = (Instant::now(), Instant::now(), Vec::new());
        progress.advance(resumed);
        while self.learner.steps < total {
            unread.push(self.step()?);
            progress.advance(1);
            let step = self.learner.steps;
            let is_due = store.is_due(saved.elapsed(), false) || (step == total && store.is_due(began.elapsed(), true));
            if is_due || step == total || step.is_multiple_of(STEPS_BETWEEN_CHECKS) {
                self.check(&flat(&Tensor::stack(&std::mem::take(&mut unread), 0)?)?)?;
            }
            if is_due {
                let state = self
                    .learner
                    .state()
                    .chain(self.defender.iter_mut().flat_map(Defender::state))
                    .map(|tensor| flat(tensor))
                    .chain([Ok(Vec::from_iter(self.first_loss))]);
                let checkpoint = Checkpoint { step, arrays: state.collect::<candle_core::Result<_>>()? };
                store.save(key, &checkpoint).map_err(Error::Store)?;
                saved = Instant::now();
            }
        }
        let graphs = self.learner.graphs(!self.is_tuning)?;
        if !graphs.iter().all(Graph::is_finite) {
            return Err(Error::Diverged(total, f32::NAN));
        }
        let reference_time = self.defender.map_or(Duration::ZERO, |own| own.reference_time);
        Ok(graphs.into_iter().map(|graph| Trained { graph, resumed, reference_time }).collect())
    }

    fn check(&mut self, losses: &[f32]) -> Result<()> {
        let first = *self.first_loss.get_or_insert(losses[0]);
        let wild = losses.iter().find(|&&loss| !loss.is_finite() || loss > DIVERGED * first.max(1.0));
        wild.map_or(Ok(()), |&loss| Err(Error::Diverged(self.learner.steps, loss)))
    }
}
