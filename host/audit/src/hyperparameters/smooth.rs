//! Fitting and ranking the candidates whose loss has a gradient everywhere.

use rayon::prelude::*;
use weightspill_core::hyper::identify::{Account, Ranking};
use weightspill_core::hyper::weighted::{self, Fit};
use weightspill_core::hyper::{Equations, FeatureMap, Loss, Penalty, Range, Solution, feasible, matrix_free};
use weightspill_core::{Error, Result};
use weightspill_solve::Faer;

use super::candidates::{Candidate, Criterion};
use super::conclusion::{conclude, conclude_plain};
use super::outcome::{Outcome, Recovery, Strengths};
use super::remembered::Remembered;
use super::target::{MOST_WEIGHTED, Screened, Target};

/// The multiplications in one round of one fit past which candidates are raced, and not all fitted.
const DEAR: usize = 100_000_000;
/// How far behind, in log probability, a criterion drops out of a race.
const BEATEN: f64 = 20.0;

/// The best account of the layer's weights among these criteria.
pub(super) fn recover(target: Target, criteria: &[Criterion]) -> Result<Outcome> {
    let mut screened = target.screen(criteria)?;
    let (size, rounded) = (target.layer.parameters().len(), target.layer.storage().is_rounded());
    let dear = size * size * (target.design.rows() + 30 * size) > DEAR;
    let misfit = |one: &Screened| one.plain.as_ref().ok().filter(|plain| plain.spare >= 10).map(Solution::misfit);
    let least_misfit = screened.iter().filter_map(misfit).fold(f64::INFINITY, f64::min);
    if size > MOST_WEIGHTED / 2 && rounded && least_misfit > 0.02 && may_be_dense_l2(target) {
        let outcome = recover_matrix_free(target, &screened)?;
        if size > MOST_WEIGHTED || outcome.is_decisive() {
            return Ok(outcome);
        }
    }
    // With many equations, weighing them does little for weights that are not rounded.
    if size > MOST_WEIGHTED || (dear && least_misfit < if rounded || size < 50 { 1e-4 } else { 0.02 }) {
        return conclude_plain(&screened, target.subject);
    }
    if dear && !rounded {
        screened.retain(|one| misfit(one).is_none_or(|misfit| misfit < 30.0 * least_misfit));
    }
    let groups: Vec<_> = screened.chunk_by(Screened::shares_criterion).collect();
    let fitted = if dear {
        race(target, groups)?
    } else {
        fit_all(target, groups.iter().map(|group| group.iter().collect()), weighted::ROUNDS)?
    };
    let (accounts, sources): (Vec<_>, Vec<_>) = fitted.iter().flat_map(Fitted::accounts).unzip();
    let Some(ranking) = Ranking::new(&accounts) else {
        return Err(screened.iter().find_map(|one| one.plain.err()).unwrap_or(Error::Singular));
    };
    let screened: Vec<_> = sources.iter().map(|source| source.screened).collect();
    let mut outcome = conclude(&ranking, &screened, "weighted least squares");
    if let Outcome::Found(recovery) = &mut outcome {
        recovery.width_is_inherent &= rounded && target.subject.options.trained_rows.is_none();
        let Candidate { objective, exact_extremes, .. } = screened[ranking.best()].candidate;
        if exact_extremes && (objective.loss, objective.penalty) != (Loss::Squared, Penalty::L2) {
            // The estimate rests on one weight, so an iterative solver's error in it cannot show in a residual.
            recovery.strengths = recovery.strengths.no_narrower_than(0.02);
        }
        if rounded && !dear && ranking.best_account().fit.noise_share < 0.5 && recovery.rivals.is_empty() {
            sharpen(target, sources[ranking.best()], recovery);
        }
    }
    Ok(outcome)
}

struct Fitted<'a> {
    screened: &'a Screened<'a>,
    fits: [Option<Fit>; 3],
    centre: Vec<f64>,
    ln_prior: f64,
}

impl Fitted<'_> {
    fn accounts(&self) -> impl Iterator<Item = (Account, &Self)> {
        let objective = self.screened.candidate.objective;
        let account =
            move |&fit: &Fit| Account { objective, fit: Fit { evidence: fit.evidence + self.ln_prior, ..fit } };
        self.fits.iter().flatten().map(move |fit| (account(fit), self))
    }

    fn evidence(&self) -> f64 {
        self.accounts().map(|(account, _)| account.fit.evidence).fold(f64::NEG_INFINITY, f64::max)
    }
}

/// Weighted least squares for each candidate. Those of a group share a criterion, and so their first pass.
fn fit_all<'s>(
    target: Target,
    groups: impl Iterator<Item = Vec<&'s Screened<'s>>>,
    rounds: usize,
) -> Result<Vec<Fitted<'s>>> {
    let fit_group = |group: Vec<&'s Screened>| {
        let equations = Remembered::new(target.equations(group[0].criterion), target.layer.parameters())?;
        let fit = |screened: &'s Screened| {
            let (candidate, mut centre) = (&screened.candidate, target.layer.parameters().to_vec());
            let mut scratch = vec![0.0; weighted::memory(centre.len()) + equations.memory(true)];
            let fits = target.with_problem(candidate, |problem| {
                weighted::fit(Faer, &equations, problem, rounds, &mut centre, &mut scratch)
            });
            // Evidence is the probability of a cell, and an exact extreme makes the cell smaller.
            let cell = |exact| target.layer.steps(exact).iter().map(|step| step.ln()).sum::<f64>();
            let ln_prior = candidate.ln_prior + cell(true) - cell(candidate.exact_extremes);
            Some(Fitted { screened, fits: fits.ok()?, centre, ln_prior })
        };
        Ok(group.into_par_iter().filter_map(fit).collect::<Vec<_>>())
    };
    let fitted = groups.collect::<Vec<_>>().into_par_iter().map(fit_group).collect::<Result<Vec<_>>>()?;
    Ok(fitted.into_iter().flatten().collect())
}

/// Fits each criterion's likeliest candidate briefly. Where that does well, it fits in full that candidate and those
/// that differ from it in one respect.
fn race<'s>(target: Target, groups: Vec<&'s [Screened<'s>]>) -> Result<Vec<Fitted<'s>>> {
    let mut heats: Vec<_> = groups.into_iter().map(|group| (group, likeliest(target, group))).collect();
    if heats.len() > 1 {
        let trials = fit_all(target, heats.iter().map(|&(_, leader)| vec![leader]), 2)?;
        let best = trials.iter().map(Fitted::evidence).fold(f64::NEG_INFINITY, f64::max);
        let keeps_up = |leader| {
            trials.iter().any(|trial| std::ptr::eq(trial.screened, leader) && trial.evidence() > best - BEATEN)
        };
        heats.retain(|&(_, leader)| keeps_up(leader));
    }
    let neighbours = heats
        .into_iter()
        .map(|(group, leader)| group.iter().filter(|one| one.candidate.differences(&leader.candidate) <= 1).collect());
    // One criterion at a time, since each fit holds five square matrices.
    let finals =
        neighbours.map(|group| fit_all(target, [group].into_iter(), weighted::ROUNDS)).collect::<Result<Vec<_>>>()?;
    Ok(finals.into_iter().flatten().collect())
}

/// Whether far more weights are zero than are one step from it.
fn looks_sparse(target: Target) -> bool {
    let steps = target.layer.steps(false);
    let within = |reach: f64| {
        target.layer.parameters().iter().zip(&steps).filter(|(value, step)| value.abs() < reach * **step).count()
    };
    let (zeros, next) = (within(0.5), within(1.5) - within(0.5));
    zeros > 2 * next + steps.len() / 4
}

fn may_be_dense_l2(target: Target) -> bool {
    let stated = target.subject.options.penalty.map(|penalty| penalty == Penalty::L2);
    target.features == FeatureMap::Linear && stated.unwrap_or_else(|| !looks_sparse(target))
}

/// The candidate to try first.
fn likeliest<'s>(target: Target, group: &'s [Screened<'s>]) -> &'s Screened<'s> {
    let penalty = if looks_sparse(target) { Penalty::L1 } else { Penalty::L2 };
    // An exact extreme needs every round to settle, and a trial has two.
    let merit = |one: &Screened| {
        one.candidate.ln_prior + 10.0 * f64::from(one.candidate.objective.penalty == penalty)
            - 5.0 * f64::from(one.candidate.exact_extremes)
    };
    group.iter().max_by(|a, b| merit(a).total_cmp(&merit(b))).expect("a group is not empty")
}

/// Many rounded weights: the L2 candidates whose closed forms are not far behind, weighed afresh.
fn recover_matrix_free(target: Target, screened: &[Screened]) -> Result<Outcome> {
    const MOST_TRIED: usize = 2;
    let mut screened = screened.to_vec();
    screened.retain(|one| one.candidate.objective.penalty == Penalty::L2 && one.plain.is_ok());
    screened.sort_by(|a, b| b.candidate.ln_prior.total_cmp(&a.candidate.ln_prior));
    let mut tried: Vec<Screened> = Vec::new();
    for one in screened {
        if !tried.iter().any(|other| other.shares_criterion(&one)) {
            tried.push(one);
        }
    }
    let residual = |one: &Screened| one.plain.map_or(f64::INFINITY, |plain| plain.residual);
    tried.sort_by(|a, b| residual(a).total_cmp(&residual(b)));
    tried.truncate(MOST_TRIED);
    tried.par_iter_mut().for_each(|one| {
        let equations = target.equations(one.criterion);
        let mut scratch = vec![0.0; matrix_free::memory(target.layer.parameters().len()) + equations.memory(false)];
        one.plain = target.with_problem(&one.candidate, |problem| {
            matrix_free::fit(&equations, problem.stored, problem.steps, problem.roles, &mut scratch)
        });
    });
    let mut outcome = conclude_plain(&tried, target.subject)?;
    if let Outcome::Found(recovery) = &mut outcome {
        recovery.method = "weighted least squares by conjugate gradients";
    }
    Ok(outcome)
}

/// Moves the estimate to the middle of the feasible set, where there is one.
fn sharpen(target: Target, best: &Fitted, recovery: &mut Recovery) {
    let (candidate, range) = (&best.screened.candidate, recovery.strengths.total);
    let applies = target.features != FeatureMap::Kernel
        && target.subject.options.trained_rows.is_none()
        && candidate.objective.penalty != Penalty::ElasticNet
        && !candidate.exact_extremes;
    if !applies {
        return;
    }
    let equations = target.equations(best.screened.criterion);
    let mut scratch = vec![0.0; feasible::memory(best.centre.len()) + equations.memory(true)];
    let within = (range.low, range.high);
    // It refuses an interval that is open at either end.
    let found = target.with_problem(candidate, |problem| {
        feasible::range(Faer, &equations, problem, &best.centre, within, &mut scratch)
    });
    if let Ok(Some((low, high))) = found {
        recovery.strengths = Strengths::single(Range { estimate: low.midpoint(high), ..range });
        recovery.method = "weighted least squares and the feasible set";
    }
}
