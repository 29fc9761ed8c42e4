//! Fitting and ranking every candidate whose loss has a gradient everywhere.

use rayon::prelude::*;
use weightspill_core::hyper::identify::{Account, Ranking};
use weightspill_core::hyper::weighted::{self, Fit, Problem};
use weightspill_core::hyper::{
    Equations, Estimate, FeatureMap, Form, LinearEquations, Loss, Noise, Objective, Penalty, Role, Solution,
    closed_form, feasible,
};
use weightspill_core::{Error, Result};
use weightspill_model::Layer;
use weightspill_solve::Faer;

use super::Subject;
use super::candidates::{Candidate, Criterion};
use super::design::Design;
use super::outcome::{Outcome, Recovery, Strengths};
use super::weighting::Scheme;

/// The most parameters for which matrices of one row a parameter are built.
pub(super) const MOST_WEIGHTED: usize = 2100;
/// How probable an objective must be for it to be named.
const IDENTIFIED: f64 = 0.97;

/// One layer, and the rows as it sees them.
#[derive(Clone, Copy)]
pub(super) struct Target<'a> {
    pub subject: Subject<'a>,
    pub layer: &'a Layer,
    pub design: &'a Design<'a>,
    pub features: FeatureMap,
    /// Parameters that give no equation, because their rows are missing.
    pub unobserved: &'a [usize],
}

/// A candidate, with the closed form's answer for it.
pub(super) struct Screened<'a> {
    pub criterion: &'a Criterion,
    pub candidate: Candidate,
    pub plain: Result<Solution<f64>>,
}

impl<'a> Target<'a> {
    pub fn equations<'b>(&self, criterion: &'b Criterion) -> LinearEquations<'b, f64, Faer>
    where
        'a: 'b,
    {
        LinearEquations {
            algebra: Faer,
            rows: self.design,
            loss: criterion.row_loss(),
            form: if self.features == FeatureMap::Kernel { Form::Dual } else { Form::Primal },
            inputs: self.layer.inputs(),
            outputs: self.layer.outputs(),
        }
    }

    /// The loss's gradient at the stored parameters.
    pub fn gradient(&self, criterion: &Criterion) -> Result<Vec<f64>> {
        let (equations, mut gradient) = (self.equations(criterion), vec![0.0; self.layer.parameters().len()]);
        equations.evaluate(self.layer.parameters(), &mut gradient, None, &mut vec![0.0; equations.memory(false)])?;
        Ok(gradient)
    }

    pub fn roles(&self, candidate: &Candidate) -> Vec<Role> {
        let mut roles = candidate.roles(self.layer);
        self.unobserved.iter().for_each(|&index| roles[index] = Role::Silent);
        roles
    }

    /// The closed form for every candidate, at one pass a criterion.
    pub fn screen<'c>(&self, criteria: &'c [Criterion]) -> Result<Vec<Screened<'c>>> {
        let screen = |criterion: &'c Criterion| {
            let gradient = self.gradient(criterion)?;
            let candidates = Candidate::all(self.subject, self.layer, criterion, self.features).into_iter();
            let plain = |candidate: &Candidate| {
                closed_form(candidate.objective.penalty, self.roles(candidate), self.layer.parameters(), &gradient)
            };
            Ok(candidates
                .map(|candidate| Screened { criterion, candidate, plain: plain(&candidate) })
                .collect::<Vec<_>>())
        };
        Ok(criteria.par_iter().map(screen).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }

    /// The best account of the layer's weights among these criteria.
    pub fn recover(&self, criteria: &[Criterion]) -> Result<Outcome> {
        let mut screened = self.screen(criteria)?;
        let size = self.layer.parameters().len();
        let misfit = |one: &Screened| one.plain.as_ref().ok().filter(|plain| plain.spare >= 10).map(Solution::misfit);
        let least_misfit = screened.iter().filter_map(misfit).fold(f64::INFINITY, f64::min);
        if size > MOST_WEIGHTED || (size > 300 && least_misfit < 1e-4) {
            return conclude_plain(&screened, self.subject);
        }
        if !self.layer.storage().is_rounded() && size * size * (self.design.rows() + 30 * size) > 100_000_000 {
            screened.retain(|one| misfit(one).is_none_or(|misfit| misfit < 30.0 * least_misfit));
        }
        let groups: Vec<_> = screened.chunk_by(|a, b| std::ptr::eq(a.criterion, b.criterion)).collect();
        let fitted = groups.into_par_iter().map(|group| self.fit_group(group)).collect::<Result<Vec<_>>>()?;
        let fitted: Vec<_> = fitted.into_iter().flatten().collect();
        let (accounts, sources): (Vec<_>, Vec<_>) = fitted.iter().flat_map(Fitted::accounts).unzip();
        let Some(ranking) = Ranking::new(&accounts) else {
            return Err(screened.iter().find_map(|one| one.plain.err()).unwrap_or(Error::Singular));
        };
        let screened: Vec<_> = sources.iter().map(|source| source.screened).collect();
        let mut outcome = conclude(&ranking, &screened, "weighted least squares");
        if let Outcome::Found(recovery) = &mut outcome {
            let best = &ranking.best_account().fit;
            recovery.width_is_inherent &=
                self.layer.storage().is_rounded() && self.subject.options.trained_rows.is_none();
            let Candidate { objective, exact_extremes, .. } = screened[ranking.best()].candidate;
            if exact_extremes && (objective.loss, objective.penalty) != (Loss::Squared, Penalty::L2) {
                // The estimate rests on one weight, so an iterative solver's error in it cannot show in a residual.
                recovery.strengths = recovery.strengths.no_narrower_than(0.02);
            }
            if best.noise_share < 0.5 && recovery.rivals.is_empty() {
                self.sharpen(sources[ranking.best()], recovery)?;
            }
        }
        Ok(outcome)
    }

    fn with_problem<T>(&self, candidate: &Candidate, solve: impl FnOnce(Problem) -> T) -> T {
        let (roles, steps) = (self.roles(candidate), candidate.steps(self.layer));
        let missing_share =
            self.subject.options.trained_rows.map_or(0.0, |rows| (1.0 - self.design.rows() as f64 / rows as f64).abs());
        solve(Problem {
            stored: self.layer.parameters(),
            steps: &steps,
            roles: &roles,
            penalty: candidate.objective.penalty,
            missing_share,
        })
    }

    /// Weighted least squares for candidates that share a criterion, and so their first pass.
    fn fit_group<'s>(&self, group: &'s [Screened]) -> Result<Vec<Fitted<'s>>> {
        let equations = Remembered::new(self.equations(group[0].criterion), self.layer.parameters())?;
        let fit = |screened: &'s Screened| {
            let mut centre = self.layer.parameters().to_vec();
            let mut scratch = vec![0.0; weighted::memory(centre.len()) + equations.memory(true)];
            let candidate = &screened.candidate;
            let fits = self
                .with_problem(candidate, |problem| weighted::fit(Faer, &equations, problem, &mut centre, &mut scratch));
            // Evidence is the probability of a cell, and an exact extreme makes the cell smaller.
            let cell = |exact| self.layer.steps(exact).iter().map(|step| step.ln()).sum::<f64>();
            let ln_prior = candidate.ln_prior + cell(true) - cell(candidate.exact_extremes);
            Some(Fitted { screened, fits: fits.ok()?, centre, ln_prior })
        };
        Ok(group.par_iter().filter_map(fit).collect())
    }

    /// Moves the estimate to the middle of the feasible set, where there is one.
    fn sharpen(&self, best: &Fitted, recovery: &mut Recovery) -> Result<()> {
        let (candidate, range) = (&best.screened.candidate, recovery.strengths.total);
        let applies = self.features != FeatureMap::Kernel
            && self.layer.storage().is_rounded()
            && self.subject.options.trained_rows.is_none()
            && candidate.objective.penalty != Penalty::ElasticNet
            && !candidate.exact_extremes
            && best.centre.len() <= 300
            && range.low > 0.0;
        if !applies {
            return Ok(());
        }
        let equations = self.equations(best.screened.criterion);
        let mut scratch = vec![0.0; feasible::memory(best.centre.len()) + equations.memory(true)];
        let within = (range.low, range.high);
        let found = self.with_problem(candidate, |problem| {
            feasible::range(Faer, &equations, problem, &best.centre, within, &mut scratch)
        });
        if let Ok(Some((low, high))) = found {
            recovery.strengths =
                Strengths::single(weightspill_core::hyper::Range { estimate: low.midpoint(high), ..range });
            recovery.method = "weighted least squares and the feasible set";
        }
        Ok(())
    }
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
}

/// Equations that keep their answer at the stored parameters, where every candidate starts.
struct Remembered<'a> {
    equations: LinearEquations<'a, f64, Faer>,
    at: &'a [f64],
    values: Vec<f64>,
    jacobian: Vec<f64>,
    dispersion: f64,
}

impl<'a> Remembered<'a> {
    fn new(equations: LinearEquations<'a, f64, Faer>, at: &'a [f64]) -> Result<Self> {
        let (mut values, mut jacobian) = (vec![0.0; at.len()], vec![0.0; at.len() * at.len()]);
        let dispersion =
            equations.evaluate(at, &mut values, Some(&mut jacobian), &mut vec![0.0; equations.memory(true)])?;
        Ok(Self { equations, at, values, jacobian, dispersion })
    }
}

impl Equations<f64> for Remembered<'_> {
    fn memory(&self, with_jacobian: bool) -> usize {
        self.equations.memory(with_jacobian)
    }

    fn is_linear(&self) -> bool {
        self.equations.is_linear()
    }

    fn form(&self) -> Form {
        self.equations.form()
    }

    fn evaluate(
        &self,
        at: &[f64],
        values: &mut [f64],
        jacobian: Option<&mut [f64]>,
        scratch: &mut [f64],
    ) -> Result<f64> {
        if at != self.at {
            return self.equations.evaluate(at, values, jacobian, scratch);
        }
        values.copy_from_slice(&self.values);
        jacobian.into_iter().for_each(|jacobian| jacobian.copy_from_slice(&self.jacobian));
        Ok(self.dispersion)
    }
}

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
        Some(Account { objective, fit: Fit { noise, estimate, evidence, noise_share: 1.0 } })
    };
    let (accounts, sources): (Vec<_>, Vec<_>) = screened.iter().filter_map(|one| Some((account(one)?, one))).unzip();
    let ranking = Ranking::new(&accounts).ok_or(Error::Underdetermined)?;
    let mut outcome = conclude(&ranking, &sources, "the closed form");
    if let Outcome::Found(recovery) = &mut outcome {
        recovery.certain_of_rows =
            sources[ranking.best()].plain.is_ok_and(|plain| plain.misfit() < 1e-2 && plain.spare >= 5);
    }
    Ok(outcome)
}

/// `sources` holds the candidate behind each of the ranking's accounts.
fn conclude(ranking: &Ranking, sources: &[&Screened], method: &'static str) -> Outcome {
    let other_rows = ranking.other_rows_probability();
    if other_rows > 0.5 {
        return Outcome::NoFit;
    }
    let Screened { criterion, candidate, .. } = sources[ranking.best()];
    let objective = candidate.objective;
    let mut recovery =
        Recovery::new(objective, criterion.classifies, Strengths::new(|quantity| ranking.range(quantity)), method);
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
