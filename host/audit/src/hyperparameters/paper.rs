//! `--estimator paper`: the closed form of Wang and Gong (2018) as published, less its misprints.
//!
//! It uses the weights' equations and not the intercept's, takes no account of rounding, and drops the rows that
//! lie on a hinge's margin. Of a network it uses the last layer.

use weightspill_core::hyper::{
    Equations, Estimate, FeatureMap, Intercept, Loss, Penalty, Range, Role, closed_form, sensitivity,
};
use weightspill_core::{Matrix, Result};
use weightspill_model::{Body, KernelMachine, Layer};
use weightspill_solve::Faer;

use super::candidates::{Candidate, Criterion};
use super::conclusion::conclude_plain;
use super::design::Design;
use super::kernel::Matched;
use super::outcome::{Outcome, Recovery, Strengths};
use super::target::{MOST_WEIGHTED, Screened, Target};
use super::weighting::Scheme;
use super::{Subject, kernel, network};

const METHOD: &str = "the paper's closed form";

pub(super) fn recover(subject: Subject) -> Result<Outcome> {
    let (body, options) = (&subject.model.body, subject.options);
    let mut criteria = if let Body::Network(_) = body { network::criteria(subject) } else { Criterion::all(subject) };
    criteria.retain(|criterion| options.class_weights.is_some() || criterion.weighting.scheme == Scheme::Equal);
    let features = match body {
        Body::Kernel(machine) if machine.pairwise || !machine.gamma_known => {
            return Ok(Outcome::NotApplicable(
                "the paper's estimator needs a known gamma, and one score a class".into(),
            ));
        }
        Body::Kernel(machine) => return conclude(subject, &kernel_forms(subject, machine, &criteria)?, None),
        Body::Graph(graph) => {
            let Some(head) = graph.head() else {
                return Ok(Outcome::NotApplicable("the paper's estimator needs a dense last layer".into()));
            };
            return Ok(network::head::as_linear_model(subject, graph, head, |head, _| recover(head))
                .unwrap_or_else(Outcome::from));
        }
        Body::Linear(_) => FeatureMap::Linear,
        Body::Network(_) => FeatureMap::Network,
    };
    let design = Design::new(subject.model, subject.data, Some(body), &[])?;
    let layer = body.last_layer()?;
    let intercepts: Vec<usize> = (1..=layer.outputs()).map(|output| output * (layer.inputs() + 1) - 1).collect();
    let target = Target { subject, layer, design: &design, features, unobserved: &intercepts };
    let mut screened = target.screen(&criteria)?;
    screened.dedup_by(|a, b| a.shares_criterion(b) && a.candidate.objective == b.candidate.objective);
    conclude(subject, &screened, Some(target))
}

fn conclude(subject: Subject, screened: &[Screened], target: Option<Target>) -> Result<Outcome> {
    let Some(first) = screened.first() else {
        return Ok(Outcome::NotApplicable(
            "the stated loss and penalty do not apply to this model and these labels".into(),
        ));
    };
    let misfit = |one: &&Screened| one.plain.map_or(f64::INFINITY, |plain| plain.misfit());
    // Told the objective, it answers as the paper would, however badly that fits.
    let best = if subject.options.loss.is_some() && subject.options.penalty.is_some() {
        screened.iter().min_by(|a, b| misfit(a).total_cmp(&misfit(b))).unwrap_or(first)
    } else {
        match conclude_plain(screened, subject)? {
            Outcome::Found(found) if found.rivals.is_empty() => {
                let named = screened.iter().filter(|one| one.candidate.objective == found.objective);
                named.min_by(|a, b| misfit(a).total_cmp(&misfit(b))).unwrap_or(first)
            }
            other => return Ok(other),
        }
    };
    let (plain, objective) = (best.plain?, best.candidate.objective);
    let mut strengths = Strengths::of(&Estimate::from_residual(&plain));
    if let Some(bound) = target.map(|target| rounding_bound(target, best)).transpose()?.flatten() {
        strengths = Strengths::single(strengths.total.covering(Range::around(strengths.total.estimate, bound)));
    }
    let mut recovery = Recovery::new(objective, best.criterion.classifies, strengths, METHOD).with_balance(Ok(plain));
    recovery.weighting = best.criterion.weighting.scheme;
    recovery.certain_of_rows = plain.misfit() < 1e-3 && plain.spare >= 5;
    if objective.features == FeatureMap::Network {
        recovery.batch_shares = network::batch_shares(
            subject,
            plain.residual / (subject.data.rows() as f64 * (plain.spare.max(1) as f64).sqrt()),
        );
    }
    Ok(recovery.into())
}

/// The paper's Theorem 2: the most that rounding can have moved the estimate.
fn rounding_bound(target: Target, best: &Screened) -> Result<Option<f64>> {
    let (stored, penalty) = (target.layer.parameters(), best.candidate.objective.penalty);
    let size = stored.len();
    if penalty == Penalty::ElasticNet || size > MOST_WEIGHTED || !target.layer.storage().is_rounded() {
        return Ok(None);
    }
    let equations = target.equations(best.criterion);
    let (mut gradient, mut jacobian, mut slopes) = (vec![0.0; size], vec![0.0; size * size], vec![0.0; size]);
    equations.evaluate(stored, &mut gradient, Some(&mut jacobian), &mut vec![0.0; equations.memory(true)])?;
    sensitivity::gradient(
        penalty,
        &target.roles(&best.candidate),
        stored,
        &gradient,
        Matrix::new(&jacobian, size),
        &mut slopes,
    )?;
    Ok(Some(sensitivity::error_bound(&slopes, &target.layer.steps(false))))
}

/// Kernel ridge and logistic regression have one equation a row. The paper leaves an SVM's multiplied by `K`.
fn kernel_forms<'c>(subject: Subject, machine: &KernelMachine, criteria: &'c [Criterion]) -> Result<Vec<Screened<'c>>> {
    let is_svm = |one: &Criterion| matches!(one.loss, Loss::Hinge | Loss::SquaredHinge);
    let matched = Matched::new(subject, machine);
    let mut screened = kernel::screen_rows(subject, &matched, criteria, true)?;
    screened.retain(|one| !is_svm(one.criterion));
    for criterion in criteria.iter().filter(|criterion| is_svm(criterion)) {
        let candidates = Candidate::all(subject, &machine.layer, criterion, FeatureMap::Kernel);
        let Some(&candidate) = candidates.first() else { continue };
        screened.push(Screened {
            criterion,
            candidate: Candidate { intercept: Intercept::Absent, ..candidate },
            plain: svm_form(subject, machine, criterion),
        });
    }
    Ok(screened)
}

/// `a = Kα` and `b = Ke`, both at every training row.
fn svm_form(
    subject: Subject,
    machine: &KernelMachine,
    criterion: &Criterion,
) -> Result<weightspill_core::hyper::Solution<f64>> {
    let Subject { model, data, .. } = subject;
    let outputs = machine.layer.outputs();
    let scores = model.scores(Faer, data)?;
    let mut slopes = scores.clone();
    for (slopes, row) in slopes.chunks_exact_mut(outputs).zip(data.rows_from(0)) {
        criterion.row_loss().differentiate(
            Faer,
            slopes,
            data.targets(row),
            data.weight(row),
            &mut vec![0.0; outputs],
        )?;
    }
    let by_output: Vec<f64> =
        (0..outputs).flat_map(|output| slopes.iter().skip(output).step_by(outputs).copied()).collect();
    let layer = Layer::new(&by_output, &vec![0.0; outputs]).ok_or(weightspill_core::Error::Shape)?;
    let supports = (0..data.block_count()).flat_map(|block| model.features_of(data, block)).collect();
    let pulls = weightspill_model::Model {
        body: Body::Kernel(KernelMachine { supports, layer, ..machine.clone() }),
        ..model.clone()
    };
    let penalised: Vec<f64> =
        scores.iter().zip(machine.layer.intercepts().cycle()).map(|(score, intercept)| score - intercept).collect();
    closed_form(Penalty::L2, std::iter::repeat(Role::Penalised(1.0)), &penalised, &pulls.scores(Faer, data)?)
}
