//! From ranked accounts of training to an [`Outcome`].

use weightspill_core::hyper::identify::{Account, Ranking};
use weightspill_core::hyper::weighted::Fit;
use weightspill_core::hyper::{Estimate, Noise, Objective, Penalty, Solution};
use weightspill_core::{Error, Result};

use super::Subject;
use super::outcome::{Outcome, Recovery, Strengths};
use super::target::Screened;
use super::weighting::Scheme;

/// How probable an objective must be for it to be named.
const IDENTIFIED: f64 = 0.97;
/// Nobody chooses a share of L1 this small; the rounding of a solver in f32 leaves one.
const TRACE: f64 = 1e-5;

/// Ranks closed forms by their misfit alone, which takes no memory beyond the parameters.
pub(super) fn conclude_plain(screened: &[Screened], subject: Subject) -> Result<Outcome> {
    /// Residuals of different objectives are not on one scale, so only so many equations are believed.
    const MOST_EQUATIONS: usize = 30;
    // A good misfit can be luck when several objectives are tried.
    let most_misfit = if subject.options.loss.is_some() && subject.options.penalty.is_some() { 0.4 } else { 0.1 };
    let account = |one: &Screened| {
        let plain = one.plain.ok()?;
        let (estimate, objective) = (Estimate::from_residual(&plain), one.candidate.objective);
        let share = estimate.l1_share();
        // Equations that balance at a negative strength are some other identity.
        let is_penalty = (0..2).all(|term| estimate.value[term] >= -estimate.spread[term][term].sqrt())
            && estimate.value[0] + estimate.value[1] > 0.0;
        let misfit = if is_penalty { plain.misfit().max(1e-12) } else { plain.misfit().max(1.0) };
        let mut evidence = one.candidate.ln_prior - plain.spare.min(MOST_EQUATIONS) as f64 * misfit.ln();
        if objective.penalty == Penalty::ElasticNet {
            evidence +=
                if share.low > 0.0 && share.high < 1.0 { 0.0 } else { (share.high - share.low).max(1e-6).ln() - 1.0 };
        }
        let noise = if misfit < most_misfit { Noise::Solver } else { Noise::OtherRows };
        Some(Account { objective, fit: Fit { noise, estimate, evidence, noise_share: 1.0, settled: true } })
    };
    let (accounts, sources): (Vec<_>, Vec<_>) = screened.iter().filter_map(|one| Some((account(one)?, one))).unzip();
    let ranking = Ranking::new(&accounts).ok_or(Error::Underdetermined)?;
    let mut outcome = conclude(&ranking, &sources, "the closed form");
    if let Outcome::Found(recovery) = &mut outcome {
        // The more equations there are, the less a small misfit can be luck.
        let is_close =
            |plain: Solution<f64>| plain.spare >= 5 && plain.misfit() < if plain.spare < 200 { 0.01 } else { 0.05 };
        recovery.certain_of_rows = sources[ranking.best()].plain.is_ok_and(is_close);
    }
    Ok(outcome)
}

/// `sources` holds the candidate behind each of the ranking's accounts.
pub(super) fn conclude(ranking: &Ranking, sources: &[&Screened], method: &'static str) -> Outcome {
    let other_rows = ranking.other_rows_probability();
    let total = ranking.range(|estimate| estimate.combination([1.0, 1.0]));
    if other_rows > 0.5 || !(ranking.best_account().fit.settled || total.pins_within(2.0)) {
        return Outcome::NoFit;
    }
    let Screened { criterion, candidate, plain } = sources[ranking.best()];
    let objective = candidate.objective;
    let mut recovery =
        Recovery::new(objective, criterion.classifies, Strengths::new(|quantity| ranking.range(quantity)), method)
            .with_balance(*plain);
    recovery.weighting = criterion.weighting.scheme;
    recovery.intercepts.push(candidate.intercept);
    recovery.certain_of_rows = other_rows < 1e-5;
    recovery.width_is_inherent = other_rows < 0.3;
    for (index, account) in ranking.plausible() {
        let source = sources[index];
        if account.objective == objective && !recovery.intercepts.contains(&source.candidate.intercept) {
            recovery.intercepts.push(source.candidate.intercept);
        }
        if account.fit.noise == Noise::Solver && !matches!(source.criterion.weighting.scheme, Scheme::Fitted(_)) {
            let strengths = Strengths::of(&account.fit.estimate);
            let hidden = strengths.total.wider_than(10.0) || account.objective == objective;
            recovery.width_is_inherent &= hidden && account.fit.noise_share < 0.3;
        }
    }
    recovery.width_is_inherent &= ranking.plausible().any(|(_, account)| account.fit.noise == Noise::Solver);
    if ranking.probability(|account| account.objective == objective) < IDENTIFIED {
        recovery.rivals = rivals(ranking, sources, objective);
    }
    if objective.penalty == Penalty::ElasticNet {
        // A solver that stops early leaves what looks like a trace of the other term.
        let share = recovery.strengths.l1_share;
        if share.high < TRACE {
            recovery.objective.penalty = Penalty::L2;
            recovery.rivals.retain(|&rival| rival != recovery.objective);
            return recovery.into();
        }
        let unconverged = ranking.best_account().fit.noise_share > 0.5 && !recovery.strengths.total.pins_within(1.15);
        let nested = [(Penalty::L1, share.high > 0.98 || unconverged), (Penalty::L2, share.low < 0.002)]
            .into_iter()
            .filter(|nested| nested.1);
        let tried = |rival: &Objective| sources.iter().any(|source| source.candidate.objective == *rival);
        let nested: Vec<_> = nested
            .map(|(penalty, _)| Objective { penalty, ..objective })
            .filter(|rival| tried(rival) && !recovery.rivals.contains(rival))
            .collect();
        recovery.rivals.extend(nested);
    }
    recovery.into()
}

/// The other objectives that the evidence leaves open, the likeliest first; at least one.
fn rivals(ranking: &Ranking, sources: &[&Screened], best: Objective) -> Vec<Objective> {
    let mut others: Vec<(Objective, f64)> = Vec::new();
    for objective in sources.iter().map(|source| source.candidate.objective) {
        if objective != best && others.iter().all(|other| other.0 != objective) {
            others.push((objective, ranking.probability(|account| account.objective == objective)));
        }
    }
    others.sort_by(|a, b| b.1.total_cmp(&a.1));
    others
        .iter()
        .enumerate()
        .filter(|(rank, other)| *rank == 0 || other.1 > 1.0 - IDENTIFIED)
        .map(|(_, other)| other.0)
        .collect()
}
