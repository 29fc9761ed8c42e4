//! Linear models: the smooth losses compete by likelihood, and hinge loss is tried where none is clear.

use weightspill_core::Result;
use weightspill_core::hyper::{FeatureMap, Loss, Penalty, class_weights};
use weightspill_model::Layer;

use super::candidates::{Candidate, Criterion};
use super::design::Design;
use super::outcome::Outcome;
use super::target::Target;
use super::weighting::{Scheme, Weighting};
use super::{Subject, hinge, smooth};

pub(super) fn recover(subject: Subject, layer: &Layer) -> Result<Outcome> {
    let design = Design::new(subject.model, subject.data, None, &[])?;
    let target = Target { subject, layer, design: &design, features: FeatureMap::Linear, unobserved: &[] };
    let (hinges, mut smooth): (Vec<_>, Vec<_>) =
        Criterion::all(subject).into_iter().partition(|criterion| criterion.loss == Loss::Hinge);
    if smooth.is_empty() {
        return hinge::recover(target, &hinges, false);
    }
    if subject.options.class_weights.is_none() && layer.outputs() == 1 {
        let equal =
            smooth.iter().filter(|criterion| criterion.classifies && criterion.weighting.scheme == Scheme::Equal);
        let fitted: Vec<_> = equal.filter_map(|criterion| with_fitted_weights(target, criterion)).collect();
        smooth.extend(fitted);
    }
    let outcome = smooth::recover(target, &smooth).unwrap_or_else(Outcome::from);
    if hinges.is_empty() || outcome.is_certain() {
        return Ok(outcome);
    }
    Ok(match (hinge::recover(target, &hinges, true)?, outcome) {
        (Outcome::Found(hinge), _) if hinge.rivals.is_empty() => Outcome::Found(hinge),
        (Outcome::Found(hinge), Outcome::Found(mut found)) => {
            found.rivals.push(hinge.objective);
            found.width_is_inherent &= hinge.strengths.total.wider_than(10.0);
            Outcome::Found(found)
        }
        (Outcome::Found(hinge), _) => Outcome::Found(hinge),
        (_, outcome) => outcome,
    })
}

/// The criterion with the class weights that its equations suggest, if those are neither equal nor balanced.
fn with_fitted_weights(target: Target, criterion: &Criterion) -> Option<Criterion> {
    let weighted = |table: [f64; 2], scheme| Criterion {
        weighting: Weighting { scheme, table: table.to_vec(), ln_prior: -6.0 },
        ..criterion.clone()
    };
    let [negative, positive] =
        [[1.0, 0.0], [0.0, 1.0]].map(|table| target.gradient(&weighted(table, Scheme::Equal)).ok());
    let (negative, positive, stored) = (negative?, positive?, target.layer.parameters());
    let candidates = Candidate::all(target.subject, target.layer, criterion, target.features);
    let fit = |candidate: &Candidate| {
        class_weights::ratio(candidate.objective.penalty, &target.roles(candidate), stored, [&negative, &positive]).ok()
    };
    let fits = candidates.iter().filter(|candidate| candidate.objective.penalty != Penalty::ElasticNet).filter_map(fit);
    let ratio = fits.filter(|fit| fit.spare > 0).min_by(|a, b| a.misfit().total_cmp(&b.misfit()))?.value[0];
    let totals = target.subject.data.class_totals();
    let is_new = [1.0, totals[0] / totals[1]].iter().all(|usual| (ratio / usual).ln().abs() > 0.1);
    is_new.then(|| weighted([1.0, ratio], Scheme::Fitted(ratio)))
}
