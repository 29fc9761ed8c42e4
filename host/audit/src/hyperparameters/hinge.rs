//! Linear models under hinge loss.

use rayon::prelude::*;
use weightspill_core::Result;
use weightspill_core::hyper::hinge::{self, HingeFit};
use weightspill_core::hyper::{Loss, Objective, closed_form};
use weightspill_solve::Simplex;

use super::candidates::{Candidate, Criterion};
use super::outcome::{Outcome, Recovery, Strengths};
use super::target::Target;

/// The largest linear program that is attempted: its rows near the margin times its equations.
const MOST_ENTRIES: usize = 600_000;

/// With `in_doubt`, the loss was not stated, and a fit that another loss could have left says so.
pub(super) fn recover(target: Target, criteria: &[Criterion], in_doubt: bool) -> Result<Outcome> {
    let Target { subject, layer, .. } = target;
    let with_candidates = |criterion| {
        Candidate::all(subject, layer, criterion, target.features)
            .into_iter()
            .map(move |candidate| (criterion, candidate))
    };
    let tried: Vec<_> =
        criteria.iter().flat_map(with_candidates).filter(|(_, candidate)| !candidate.exact_extremes).collect();
    if tried.is_empty() {
        return Ok(Outcome::NotApplicable(
            "the stated loss and penalty do not apply to this model and these labels".into(),
        ));
    }
    let fit = |&(criterion, candidate): &(&Criterion, Candidate)| {
        let room = (MOST_ENTRIES / (layer.inputs() + 1)).min(target.design.rows());
        let mut scratch = vec![0.0; hinge::memory(layer.inputs(), room)];
        target.with_problem(&candidate, |problem| {
            hinge::range(&Simplex, target.design, criterion.row_loss(), problem, layer.inputs(), &mut scratch)
        })
    };
    let fits = tried.par_iter().map(fit).collect::<Result<Vec<_>>>()?;
    let mut found: Vec<(HingeFit, _)> =
        fits.into_iter().zip(&tried).filter_map(|(fit, source)| Some((fit?, source))).collect();
    found.sort_by(|(a, first), (b, second)| {
        a.tolerance.total_cmp(&b.tolerance).then(second.1.ln_prior.total_cmp(&first.1.ln_prior))
    });
    let Some(&(best, (criterion, candidate))) = found.first() else { return Ok(Outcome::NoFit) };
    // Whatever balances at nearly as tight a tolerance is as good an account.
    found.retain(|(fit, _)| fit.tolerance < 4.0 * best.tolerance);
    let strength = found.iter().fold(best.strength, |range, (fit, _)| range.covering(fit.strength));
    let mut recovery = Recovery::new(
        candidate.objective,
        true,
        Strengths::single(strength),
        "linear programs over the rows on the margin",
    )
    .with_balance(closed_form(
        candidate.objective.penalty,
        target.roles(candidate),
        layer.parameters(),
        &target.gradient(criterion)?,
    ));
    recovery.weighting = criterion.weighting.scheme;
    recovery.intercepts = found.iter().map(|(_, source)| source.1.intercept).collect();
    recovery.certain_of_rows = best.is_distinctive() && strength.pins_within(1.01);
    recovery.width_is_inherent = best.tolerance < 2e-3 && best.strength.wider_than(10.0) && best.is_distinctive();
    if in_doubt && !best.is_distinctive() {
        recovery.rivals.push(Objective { loss: Loss::SquaredHinge, ..candidate.objective });
    }
    Ok(recovery.into())
}
