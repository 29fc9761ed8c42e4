//! A random search over the four settings, which drops the poorer half of its trials three times on the way.

use std::sync::Mutex;
use std::time::Instant;

use schemars::JsonSchema;
use serde::Serialize;
use weightspill_model::checkpoint::Checkpoint;
use weightspill_model::progress::Progress;

use super::trial::{Settings, Trial};
use super::{Plan, Problem};
use crate::shards::Shards;
use crate::train::{random_for, refill};
use crate::{Error, Key, Result, flat};

/// The shares of the steps, in eighths, after which the trials are ranked.
const RUNGS: [u64; 4] = [1, 2, 4, 8];

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "ReconstructionTrial")]
pub struct Tried {
    #[serde(flatten)]
    pub settings: Settings,
    pub steps: u64,
    /// What it was ranked by, where less is better; `null` if it diverged.
    pub misfit: Option<f64>,
}

/// The steps that a search takes in all.
pub(super) fn total_steps(trials: usize, steps: u64) -> u64 {
    let of_rung =
        |(rung, eighths): (usize, &u64)| trials.div_ceil(1 << rung) as u64 * (steps * eighths.div_ceil(2) / 8);
    RUNGS.iter().enumerate().map(of_rung).sum()
}

/// The best trial, and every trial from the best.
pub(super) fn search(
    problem: &Problem,
    plan: &Plan,
    [candidates, steps]: [usize; 2],
    misfit: &(dyn Fn(&Trial) -> Result<f64> + Sync),
    (key, shards): (Key, Shards),
) -> Result<(Trial, Vec<Tried>)> {
    let (steps, backend, store) = (steps as u64, &problem.objective.backend, shards.store);
    let (mut alive, mut tried, progress) =
        (Vec::new(), Vec::new(), Progress::start("steps", total_steps(plan.trials, steps)));
    for number in 0..plan.trials as u64 {
        alive.push((number, Trial::of_noise(problem, candidates, &mut random_for(plan.seed, 4, number))?, 0.0));
    }
    for eighths in RUNGS {
        let (end, key_of) = (steps * eighths / 8, |number: u64| key.clone().with(&[number, eighths]));
        let keys: Vec<String> = alive.iter().map(|own| key_of(own.0).with(b"finished").finish()).collect();
        let running: Vec<_> = alive.iter_mut().map(Mutex::new).collect();
        let advance = |shard: usize| {
            let (number, trial, _) = &mut **running[shard].lock().expect("each shard has its own");
            let (key, mut saved) = (key_of(*number).finish(), Instant::now());
            if let Some(Checkpoint { step, arrays }) = store.load(&key).map_err(Error::Store)? {
                refill(trial.states.iter_mut().flatten(), &mut arrays.into_iter(), backend)?;
                progress.advance(step.saturating_sub(std::mem::replace(&mut trial.steps, step)));
            }
            let arrays = |trial: &Trial| trial.states.iter().flatten().map(flat).collect::<candle_core::Result<_>>();
            while trial.steps < end {
                trial.step(problem, (2.0 - 2.0 * trial.steps as f32 / steps as f32).min(1.0))?;
                progress.advance(1);
                if store.is_due(saved.elapsed(), false) {
                    store
                        .save(&key, &Checkpoint { step: trial.steps, arrays: arrays(trial)? })
                        .map_err(Error::Store)?;
                    saved = Instant::now();
                }
            }
            Ok(arrays(trial)?)
        };
        let finished = shards.all(&keys, if backend.has_kernels() { usize::MAX } else { 1 }, &advance)?;
        for ((_, trial, score), arrays) in alive.iter_mut().zip(finished) {
            refill(trial.states.iter_mut().flatten(), &mut arrays.into_iter(), backend)?;
            progress.advance(end - std::mem::replace(&mut trial.steps, end));
            *score = Some(misfit(trial)?).filter(|score| score.is_finite()).unwrap_or(f64::INFINITY);
        }
        alive.sort_by(|a, b| a.2.total_cmp(&b.2));
        let kept = if eighths == 8 { 0 } else { alive.len().div_ceil(2) };
        let report = |(_, trial, score): &(u64, Trial, f64)| Tried {
            settings: trial.settings,
            steps: trial.steps,
            misfit: score.is_finite().then_some(*score),
        };
        tried.splice(0..0, alive[kept..].iter().map(report));
        alive.truncate(kept.max(1));
    }
    Ok((alive.swap_remove(0).1, tried))
}
