//! Defences against membership inference, as changes to a step of training.

mod adversary;
mod objectives;
mod penalty;

use std::time::{Duration, Instant};

use candle_core::{Tensor, Var};
use serde::{Deserialize, Serialize};
use weightspill_core::algebra::class_of;
use weightspill_model::graph::NodeId;

use adversary::Adversary;
use objectives::Batch;
use penalty::Penalty;
pub use penalty::{gini, sensitivities};

use super::{Examples, Job, Learner, Loss, random_for};
use crate::{Backend, Error, Result, Wanted, flat};

/// How sharply PAST's penalty falls on sensitive weights, unless the user says.
pub const PAST_ALPHA: f32 = 1.5;
/// The adversary learns alone for this many epochs.
const PLAIN_EPOCHS: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum DefenceKind {
    L1,
    L2,
    Dropout,
    LabelSmoothing,
    ConfidencePenalty,
    #[serde(alias = "relaxloss")]
    RelaxLoss,
    #[serde(alias = "mixup+mmd")]
    MixupMmd,
    #[serde(alias = "advreg")]
    Adversarial,
    /// `λ Σ γ^α |θ|`
    #[serde(skip_deserializing)]
    Past,
    /// `λ Σ γ^α θ²`
    #[serde(skip_deserializing)]
    AdaptiveL2,
    /// The loss gap itself as a penalty, which trains on the reference rows.
    #[serde(skip_deserializing)]
    LossGap,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Defence {
    pub kind: DefenceKind,
    /// The weight of its term. For dropout and label smoothing a share, and for RelaxLoss the loss to stay at.
    pub strength: f32,
    /// PAST's `α`, or the most that RelaxLoss leaves to the true class.
    pub shape: f32,
}

impl DefenceKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::L1 => "L1",
            Self::L2 => "L2",
            Self::Dropout => "dropout",
            Self::LabelSmoothing => "label smoothing",
            Self::ConfidencePenalty => "confidence penalty",
            Self::RelaxLoss => "RelaxLoss",
            Self::MixupMmd => "Mixup+MMD",
            Self::Adversarial => "AdvReg",
            Self::Past => "PAST",
            Self::AdaptiveL2 => "adaptive L2",
            Self::LossGap => "loss gap",
        }
    }

    pub fn needs_reference(self) -> bool {
        matches!(self, Self::MixupMmd | Self::Adversarial | Self::Past | Self::AdaptiveL2 | Self::LossGap)
    }

    /// At its usual setting, for this many classes.
    pub fn usual(self, classes: usize) -> Defence {
        let (strength, shape) = match self {
            Self::L1 => (1e-4, 0.0),
            Self::L2 => (5e-3, 0.0),
            Self::Dropout => (0.5, 0.0),
            Self::LabelSmoothing | Self::ConfidencePenalty => (0.1, 0.0),
            // Of two classes, the other already has all that the true one lacks.
            Self::RelaxLoss if classes == 2 => (0.3, 0.7),
            Self::RelaxLoss => (1.0, 1.0),
            Self::MixupMmd => (3.0, 0.0),
            Self::Adversarial | Self::LossGap => (1.0, 0.0),
            Self::Past | Self::AdaptiveL2 => (1e-3, PAST_ALPHA),
        };
        Defence { kind: self, strength, shape }
    }
}

pub(super) struct Defender<'a> {
    defence: Defence,
    job: &'a Job<'a>,
    seed: u64,
    penalty: Option<Penalty>,
    adversary: Option<Adversary>,
    /// The reference rows of each class.
    by_class: Vec<Vec<usize>>,
    pub reference_time: Duration,
}

impl<'a> Defender<'a> {
    pub fn new(defence: Defence, job: &'a Job, variables: &[NodeId], seed: u64, backend: &Backend) -> Result<Self> {
        use DefenceKind::*;
        let (kind, classes) = (defence.kind, job.examples.outputs.max(2));
        let is_penalty = matches!(kind, L1 | L2 | Past | AdaptiveL2);
        let has_later_dense = job
            .graph
            .trained()
            .skip(1)
            .any(|(node, _)| job.graph.nodes[node].op == weightspill_model::graph::Op::Dense);
        let lacks = [
            (kind.needs_reference() && job.reference.is_none(), "reference rows that are not trained on"),
            (
                !is_penalty && kind != Dropout && job.settings.loss != Loss::CrossEntropy,
                "a classifier with one label a row",
            ),
            (kind == Dropout && !has_later_dense, "a dense layer after the first layer"),
        ];
        if let Some((_, what)) = lacks.into_iter().find(|(is_lacking, _)| *is_lacking) {
            return Err(Error::DefenceNeeds(kind.name(), what));
        }
        let mut by_class = vec![Vec::new(); classes];
        for rows in job.reference.iter() {
            (0..rows.rows()).for_each(|row| by_class[class_of(rows.target(row), 0.5)].push(row));
        }
        let penalty = is_penalty.then(|| Penalty::new(defence, job.graph, variables, backend)).transpose()?;
        let adversary = (kind == Adversarial).then(|| Adversary::new(classes, seed, backend)).transpose()?;
        Ok(Self { defence, job, seed, penalty, adversary, by_class, reference_time: Duration::ZERO })
    }

    /// All that it would need to go on from here.
    pub fn state(&mut self) -> impl Iterator<Item = &mut Tensor> {
        self.penalty.iter_mut().flat_map(Penalty::state).chain(self.adversary.iter_mut().flat_map(Adversary::state))
    }

    fn reference(&self) -> &'a Examples {
        self.job.reference.expect("a defence that needs them was refused without")
    }

    /// The batch, and after it any rows that the defence compares it with.
    fn widened(
        &self,
        [inputs, targets]: [Tensor; 2],
        step: u64,
        backend: &Backend,
    ) -> candle_core::Result<[Tensor; 2]> {
        let mut random = random_for(self.seed, 8, step);
        if !matches!(self.defence.kind, DefenceKind::MixupMmd | DefenceKind::Adversarial | DefenceKind::LossGap) {
            return Ok([inputs, targets]);
        }
        let alike = |target: &[f32]| match &self.by_class[class_of(target, 0.5)][..] {
            [] => random.below(self.reference().rows()),
            rows => rows[random.below(rows.len())],
        };
        let rows: Vec<usize> = flat(&targets)?.chunks_exact(self.job.examples.outputs).map(alike).collect();
        let ([other_inputs, other_targets], share) =
            (self.reference().select(&rows).into_tensors(backend)?, 0.5 + 0.5 * random.signed::<f64>());
        let joined = |own: Tensor, others: Tensor| match self.defence.kind {
            DefenceKind::MixupMmd => {
                Tensor::cat(&[((&own * share)? + (own.roll(1, 0)? * (1.0 - share))?)?, own, others], 0)
            }
            _ => Tensor::cat(&[own, others], 0),
        };
        Ok([joined(inputs, other_inputs)?, joined(targets, other_targets)?])
    }

    /// Takes one step, and gives the batch's summed loss without the defence.
    pub fn step(
        &mut self,
        learner: &mut Learner,
        batch: [Tensor; 2],
        wanted: Wanted,
        rate: f32,
    ) -> candle_core::Result<Tensor> {
        let (Job { graph, settings, examples, .. }, step, rows) = (self.job, learner.steps, batch[0].dim(0)?);
        let (Defence { kind, strength, .. }, each) = (self.defence, settings.steps_an_epoch(examples.rows()));
        if matches!(kind, DefenceKind::Past | DefenceKind::AdaptiveL2) && step.is_multiple_of(each) {
            let gradient = |rows: &Examples| penalty::mean_gradient(learner, graph, rows, settings.loss);
            let began = Instant::now();
            let outside = gradient(self.reference())?;
            self.reference_time += began.elapsed();
            // Later epochs have the members' gradient from their own steps.
            let inside = (step == 0).then(|| gradient(&examples.sample(self.reference().rows()))).transpose()?;
            self.penalty.iter_mut().try_for_each(|penalty| penalty.adapt(inside.as_deref(), &outside, each))?;
        }
        learner.runner.dropout = (kind == DefenceKind::Dropout).then(|| (strength, random_for(self.seed, 9, step)));
        let [inputs, targets] = self.widened(batch, step, &learner.backend)?;
        let tape = learner.runner.record(&inputs, graph.link().1, wanted)?;
        let [loss, mut slopes] = settings.loss.evaluate(
            &tape.results.narrow(0, 0, rows)?,
            &targets.narrow(0, 0, rows)?,
            1.0 / rows as f64,
        )?;
        if self.penalty.is_none() && kind != DefenceKind::Dropout {
            let scores = Var::from_tensor(&tape.results)?;
            let batch = Batch::new(&scores, &targets)?;
            let objective = match &mut self.adversary {
                Some(adversary) => {
                    let weight = if step / each < PLAIN_EPOCHS { 0.0 } else { strength.into() };
                    (batch.part(0, rows)?.loss()? + (adversary.play(&batch, rows, step)? * weight)?)?
                }
                None => batch.objective(self.defence, rows, step / each, examples.axes.len() > 1)?,
            };
            slopes = objective.backward()?.remove(&scores).expect("each objective depends on the scores").detach();
        }
        let mut gradients = tape.pull_back(&slopes)?;
        self.penalty.iter_mut().try_for_each(|penalty| penalty.add_to(&mut gradients, &learner.runner))?;
        learner.descend_along(gradients, tape, rate)?;
        Ok(loss)
    }
}
