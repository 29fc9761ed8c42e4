//! Kernel models. An SVM shows its `C` with no data; the others have one equation for each training row.

mod matching;
mod svm;
mod width;

use rayon::prelude::*;
use weightspill_core::hyper::{FeatureMap, Loss, NO_SUPPORT, Penalty, Role, closed_form};
use weightspill_core::{Matrix, Result};
use weightspill_model::{Body, KernelMachine, Model};
use weightspill_solve::Faer;

use super::candidates::{Candidate, Criterion};
use super::conclusion::conclude_plain;
use super::design::Design;
use super::outcome::Outcome;
use super::target::{Screened, Target};
use super::{Options, Subject, smooth};
pub(super) use matching::Matched;

pub(super) fn recover(
    model: &Model,
    machine: &KernelMachine,
    subject: Option<Subject>,
    options: &Options,
) -> Result<Outcome> {
    let stated = |name: &str| options.loss.map(|loss| loss == name);
    let may_be_svm = options.penalty.is_none_or(|penalty| penalty == Penalty::L2)
        && [Loss::Hinge.name(), super::conventions::INSENSITIVE].iter().any(|name| stated(name) != Some(false));
    let from_ceiling = if may_be_svm { svm::recover(model, machine, subject, options)? } else { None };
    let settled = from_ceiling.as_ref().is_some_and(Outcome::is_decisive) || machine.pairwise;
    let Some(subject) = subject.filter(|_| !settled) else {
        return Ok(from_ceiling.unwrap_or(if subject.is_some() { Outcome::NoFit } else { Outcome::NeedsData }));
    };
    let mut criteria = Criterion::all(subject);
    // Margins that all equal one are a hard-margin SVM's, unless a squared hinge left them just short of it.
    let hard_margin = matches!(from_ceiling, Some(Outcome::Found(_)));
    // Each equation is one row's own, so missing rows cost equations and scale nothing.
    criteria.retain_mut(|criterion| {
        criterion.scale = 1.0;
        criterion.loss != Loss::Hinge && (!hard_margin || criterion.loss == Loss::SquaredHinge)
    });
    let from_rows = if criteria.is_empty() {
        Outcome::NoFit
    } else {
        from_rows(subject, machine, &criteria).unwrap_or_else(Outcome::from)
    };
    Ok(from_ceiling.filter(|_| !from_rows.is_certain()).unwrap_or(from_rows))
}

fn from_rows(subject: Subject, machine: &KernelMachine, criteria: &[Criterion]) -> Result<Outcome> {
    let matched = Matched::new(subject, machine);
    let by_row = if 2 * matched.found() < matched.machine().layer.inputs() {
        let reason = format!(
            "only {} of the model's {} support vectors are among these rows",
            matched.found(),
            matched.machine().layer.inputs()
        );
        Outcome::unclear(
            reason,
            "Give the rows that trained the model, in the same column order and units, with all their digits.",
        )
    } else if !machine.gamma_known {
        return width::recover(subject, &matched, criteria);
    } else {
        by_row(subject, &matched, criteria)?
    };
    if by_row.is_decisive() || !machine.gamma_known {
        return Ok(by_row);
    }
    let design = Design::new(subject.model, subject.data, Some(&subject.model.body), &[])?;
    let target = Target {
        subject,
        layer: &machine.layer,
        design: &design,
        features: FeatureMap::KernelFeatures,
        unobserved: &[],
    };
    let mut as_features = target.screen(criteria)?;
    // Kernel values are nearly collinear, so only a close fit of the closed form is believed.
    as_features.retain(|one| one.plain.is_ok_and(|plain| plain.misfit() < 0.1));
    Ok(conclude_plain(&as_features, subject).ok().filter(Outcome::is_decisive).unwrap_or(by_row))
}

fn by_row(subject: Subject, matched: &Matched, criteria: &[Criterion]) -> Result<Outcome> {
    // Under the other losses every training row is a support vector.
    let sparse = 3 * matched.supports.iter().filter(|&&support| support == NO_SUPPORT).count() > subject.data.rows();
    let sparse_losses: Vec<_> =
        criteria.iter().filter(|criterion| criterion.loss == Loss::SquaredHinge).cloned().collect();
    let criteria = if sparse && !sparse_losses.is_empty() { &sparse_losses } else { criteria };
    let screened = screen_rows(subject, matched, criteria, false)?;
    let plain = conclude_plain(&screened, subject).unwrap_or_else(Outcome::from);
    // The closed form is all there is for L1, and all that exact weights need.
    let suffices = |found: &super::outcome::Recovery| {
        found.objective.penalty == Penalty::L1 || found.strengths.total.pins_within(1.0001)
    };
    if subject.options.penalty == Some(Penalty::L1) || matches!(&plain, Outcome::Found(found) if suffices(found)) {
        return Ok(plain);
    }
    let design = matched.design(subject)?;
    let unobserved = matched.unobserved(false);
    let target = Target {
        subject,
        layer: &matched.machine().layer,
        design: &design,
        features: FeatureMap::Kernel,
        unobserved: &unobserved,
    };
    let mut outcome = smooth::recover(target, criteria)?;
    if let Outcome::Found(found) = &mut outcome {
        // No account of other rows competes here, so the fit has to speak for itself.
        found.certain_of_rows = found.strengths.total.pins_within(1.02);
        let stated = subject.options.loss.is_some() && subject.options.penalty.is_some();
        if !(stated || found.width_is_inherent || found.strengths.total.pins_within(1.2)) {
            return Ok(Outcome::NoFit);
        }
    }
    Ok(outcome)
}

/// The closed form on each row's own equation, under L2 and under the paper's L1 penalty on the scores.
pub(super) fn screen_rows<'c>(
    subject: Subject,
    matched: &Matched,
    criteria: &'c [Criterion],
    without_intercepts: bool,
) -> Result<Vec<Screened<'c>>> {
    let (design, layer, unobserved) =
        (matched.design(subject)?, &matched.machine().layer, matched.unobserved(without_intercepts));
    let target = Target { subject, layer, design: &design, features: FeatureMap::Kernel, unobserved: &unobserved };
    let mut screened = target.screen(criteria)?;
    let exact = screened.iter().any(|one| one.plain.is_ok_and(|plain| plain.misfit() < 1e-3 && plain.value[1] > 0.0));
    if exact || subject.options.penalty.is_some_and(|penalty| penalty != Penalty::L1) {
        return Ok(screened);
    }
    let scores = penalised_scores(matched.body(), matched.machine())?;
    let unhinted = Options { penalty: None, ..subject.options.clone() };
    for criterion in criteria.iter().filter(|criterion| criterion.loss != Loss::SquaredHinge) {
        let gradient = target.gradient(criterion)?;
        for mut candidate in
            Candidate::all(Subject { options: &unhinted, ..subject }, layer, criterion, FeatureMap::Kernel)
        {
            candidate.objective.penalty = Penalty::L1;
            let roles: Vec<Role> = target.roles(&candidate);
            screened.push(Screened {
                criterion,
                candidate,
                plain: closed_form(Penalty::L1, roles, &scores, &gradient),
            });
        }
    }
    Ok(screened)
}

/// `Kα` at each support vector, laid out as the parameters. Scores within rounding of zero are zero.
fn penalised_scores(body: &Body, machine: &KernelMachine) -> Result<Vec<f64>> {
    let (width, outputs) = (machine.supports().columns(), machine.layer.outputs());
    let blocks = machine
        .supports
        .par_chunks(weightspill_model::BLOCK_ROWS * width)
        .map(|block| body.scores(Faer, block.to_vec(), width));
    let scores = blocks.collect::<Result<Vec<_>>>()?.concat();
    let mut penalised = Vec::new();
    for (output, intercept) in machine.layer.intercepts().enumerate() {
        let own = || Matrix::new(&scores, outputs).each_row().map(move |row| row[output] - intercept);
        let least = 1e-3 * own().fold(0.0, |most, score| score.abs().max(most));
        penalised.extend(own().map(|score| if score.abs() < least { 0.0 } else { score }).chain([intercept]));
    }
    Ok(penalised)
}
