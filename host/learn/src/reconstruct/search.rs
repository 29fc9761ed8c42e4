//! A random search over the four settings, which drops the poorer half of its trials three times on the way.

use rayon::prelude::*;
use schemars::JsonSchema;
use serde::Serialize;
use weightspill_model::checkpoint::{Checkpoint, Store};
use weightspill_model::progress::Progress;

use super::trial::{Settings, Trial};
use super::{Plan, Problem};
use crate::train::random_for;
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
    (key, store): (Key, &dyn Store),
) -> Result<(Trial, Vec<Tried>)> {
    let (steps, backend) = (steps as u64, &problem.objective.backend);
    let (mut alive, mut tried, progress) =
        (Vec::new(), Vec::new(), Progress::start("steps", total_steps(plan.trials, steps)));
    for number in 0..plan.trials as u64 {
        alive.push((number, Trial::of_noise(problem, candidates, &mut random_for(plan.seed, 4, number))?, 0.0));
    }
    for eighths in RUNGS {
        let advance = |(number, trial, score): &mut (u64, Trial, f64)| {
            let (key, end) = (key.clone().with(&[*number, eighths]).finish(), steps * eighths / 8);
            if let Some(Checkpoint { step, arrays }) = store.load(&key).map_err(Error::Store)? {
                for (tensor, values) in trial.states.iter_mut().flatten().zip(arrays) {
                    *tensor = backend.tensor(values, tensor.shape())?;
                }
                progress.advance(step.saturating_sub(std::mem::replace(&mut trial.steps, step)));
            }
            let (began, mut saved) = (std::time::Instant::now(), std::time::Instant::now());
            while trial.steps < end {
                trial.step(problem, (2.0 - 2.0 * trial.steps as f32 / steps as f32).min(1.0))?;
                progress.advance(1);
                if saved.elapsed() >= store.interval()
                    || (trial.steps == end && began.elapsed() >= store.interval() / 30)
                {
                    let arrays = trial.states.iter().flatten().map(flat).collect::<candle_core::Result<_>>()?;
                    store.save(&key, &Checkpoint { step: trial.steps, arrays }).map_err(Error::Store)?;
                    saved = std::time::Instant::now();
                }
            }
            *score = Some(misfit(trial)?).filter(|score| score.is_finite()).unwrap_or(f64::INFINITY);
            Ok::<_, Error>(())
        };
        alive.par_iter_mut().with_min_len(if backend.has_kernels() { 1 } else { plan.trials }).try_for_each(advance)?;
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
