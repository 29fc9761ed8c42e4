//! Dense networks, whose weight decay is one L2 term over every layer.

use weightspill_core::Result;
use weightspill_core::hyper::{
    Estimate, FeatureMap, Intercept, Loss, NetworkFold, Objective, Penalty, Range, Rows, Solution, closed_form, roles,
};
use weightspill_model::{Layer, Network};
use weightspill_solve::Faer;

use super::Subject;
use super::candidates::Criterion;
use super::design::Design;
use super::outcome::{Outcome, Recovery, Strengths};

/// The misfit past which the weights are too far from stationary for the estimate to be trusted.
const MOST_MISFIT: f64 = 0.6;

/// The closed form over all layers, and over each alone.
struct LayerFits {
    whole: Solution<f64>,
    each: Vec<Solution<f64>>,
    /// The largest entry of the objective's gradient, per row.
    leftover: f64,
}

pub(super) fn recover(subject: Subject, network: &Network) -> Result<Outcome> {
    let criteria = criteria(subject);
    if criteria.is_empty() || subject.options.penalty.is_some_and(|penalty| penalty != Penalty::L2) {
        return Ok(Outcome::NotApplicable(
            "a network is checked for an L2 penalty under squared or logistic loss".into(),
        ));
    }
    let design = Design::new(subject.model, subject.data, None, &[])?;
    let mut tried = Vec::new();
    for criterion in &criteria {
        let fold =
            NetworkFold::new(Faer, &network.parameters, &network.widths, &network.activations, criterion.row_loss())?;
        let mut gradient = vec![0.0; network.parameters.len()];
        design.fold(&fold, &mut gradient, &mut [])?;
        for intercept in [Intercept::Free, Intercept::Penalised(1.0)] {
            tried.push((criterion, intercept, fit_layers(network, &gradient, intercept, design.rows())?));
        }
    }
    let (criterion, intercept, fits) =
        tried.iter().min_by(|a, b| a.2.whole.misfit().total_cmp(&b.2.whole.misfit())).expect("there is a criterion");
    let (misfit, estimate) = (fits.whole.misfit(), fits.whole.value[1]);
    if misfit > MOST_MISFIT || estimate <= 0.0 {
        let reason = "the network's weights are not at a stationary point of its loss and an L2 penalty on these rows";
        let advice = "Weak or no decay, early stopping, AdamW, dropout and augmentation all do this, as do the wrong rows. \
                      A stronger attack may still succeed.";
        return Ok(Outcome::unclear(reason, advice));
    }
    let by_layer = fits.each.iter().map(|layer| Range::around(layer.value[1], 0.0));
    let strength = by_layer.fold(Estimate::from_residual(&fits.whole).combination([0.0, 1.0]), Range::covering);
    let objective = Objective { loss: criterion.loss, penalty: Penalty::L2, features: FeatureMap::Network };
    let mut recovery =
        Recovery::new(objective, criterion.classifies, Strengths::single(strength), "the closed form over every layer");
    recovery.intercepts.push(*intercept);
    recovery.weighting = criterion.weighting.scheme;
    recovery.certain_of_rows = misfit < 0.05;
    recovery.batch_shares = batch_shares(subject, fits.leftover);
    Ok(recovery.into())
}

pub(super) fn criteria(subject: Subject) -> Vec<Criterion> {
    let mut criteria = Criterion::all(subject);
    criteria.retain(|criterion| !matches!(criterion.loss, Loss::Hinge | Loss::SquaredHinge));
    criteria
}

fn fit_layers(network: &Network, gradient: &[f64], intercept: Intercept, rows: usize) -> Result<LayerFits> {
    let roles_of = move |layer: &Layer| roles(layer.inputs(), layer.outputs(), intercept);
    let all_roles = || network.layers.iter().flat_map(roles_of);
    let whole = closed_form(Penalty::L2, all_roles(), &network.parameters, gradient)?;
    let mut rest = gradient;
    let one_layer = |layer: &Layer| {
        let own = rest.split_off(..layer.parameters().len()).unwrap_or_default();
        closed_form(Penalty::L2, roles_of(layer), layer.parameters(), own)
    };
    let each = network.layers.iter().map(one_layer).collect::<Result<_>>()?;
    let slopes = all_roles().zip(&network.parameters).zip(gradient);
    let leftover = slopes.map(|((role, &value), slope)| (slope + whole.value[1] * role.penalty_slopes(value)[1]).abs());
    Ok(LayerFits { whole, each, leftover: leftover.fold(0.0, f64::max) / rows as f64 })
}

/// scikit-learn divides `alpha` by the rows of each step: all of them under L-BFGS, and 200 by default otherwise.
///
/// `leftover` is the largest entry of the objective's gradient, per row.
pub(super) fn batch_shares(subject: Subject, leftover: f64) -> Vec<(&'static str, Range)> {
    const DEFAULT_BATCH: usize = 200;
    let rows = subject.options.trained_rows.unwrap_or(subject.data.rows());
    let share = |batch: usize| {
        let batch = batch.clamp(1, rows);
        // A short last batch counts as a whole step, so its rows and its penalty weigh more.
        let (whole, rest) = ((rows / batch) as f64, (rows % batch) as f64);
        let even = batch as f64 / rows as f64;
        let uneven = if rest == 0.0 { even } else { (whole + 1.0) / (whole / batch as f64 + 1.0 / rest) / rows as f64 };
        Range { estimate: uneven, low: uneven, high: even }
    };
    // L-BFGS stops once that is under 1e-4, which the noise of batches keeps the other solvers well above.
    let full_batch = (rows <= DEFAULT_BATCH || leftover < 1.1e-4).then_some(rows);
    match subject.options.batch_size.or(full_batch) {
        Some(batch) => vec![("scikit-learn", share(batch))],
        None => vec![("scikit-learn-lbfgs", share(rows)), ("scikit-learn-batch-200", share(DEFAULT_BATCH))],
    }
}
