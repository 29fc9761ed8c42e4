//! The penalty's strength in each framework's own terms.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;
use weightspill_core::hyper::{FeatureMap, Intercept, Loss, Objective, Penalty, Range};

use super::outcome::{Recovery, Strengths};

/// The loss of support vector regression.
pub(super) const INSENSITIVE: &str = "epsilon-insensitive";

/// An estimate with its 95% interval.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Interval {
    pub estimate: f64,
    pub low: f64,
    /// `None` where it is unbounded.
    pub high: Option<f64>,
}

impl From<Range> for Interval {
    fn from(Range { estimate, low, high }: Range) -> Self {
        Self {
            estimate: if estimate.is_finite() { estimate } else { low },
            low: low.min(f64::MAX),
            high: high.is_finite().then_some(high),
        }
    }
}

/// What frameworks that average their loss divide it by.
#[derive(Clone, Copy)]
pub(super) struct Sizes {
    pub rows: f64,
    /// The rows' total weight.
    pub weight: f64,
    pub outputs: f64,
}

impl Sizes {
    /// What turns a summed loss into Keras's and PyTorch's. They average over rows and, but for softmax, over outputs,
    /// and their squared error has no half.
    fn mean_loss(self, loss: Loss) -> f64 {
        let averaged_over = self.rows * if loss == Loss::Softmax { 1.0 } else { self.outputs };
        if loss == Loss::Squared { 2.0 / averaged_over } else { 1.0 / averaged_over }
    }
}

/// One layer's weight decay, in Keras's and in PyTorch's terms.
#[derive(Debug, Serialize, JsonSchema)]
pub struct LayerDecay {
    pub name: String,
    pub l2: Interval,
    pub weight_decay: Interval,
}

pub(super) fn of_layer(name: &str, strength: Range, loss: Loss, sizes: Sizes) -> LayerDecay {
    let decay = strength.times(sizes.mean_loss(loss));
    LayerDecay { name: name.to_owned(), l2: decay.times(0.5).into(), weight_decay: decay.into() }
}

/// An L2 strength under each framework's own name, for a linear model or a last layer with this many rows and scores.
pub fn l2_in_frameworks(
    strength: f64,
    loss: Loss,
    rows: usize,
    outputs: usize,
) -> BTreeMap<&'static str, BTreeMap<&'static str, f64>> {
    let decay = strength * Sizes { rows: rows as f64, weight: rows as f64, outputs: outputs as f64 }.mean_loss(loss);
    let scikit_learn = if loss == Loss::Squared { ("alpha", strength) } else { ("C", strength.recip()) };
    let all = [("scikit-learn", scikit_learn), ("keras", ("l2", decay / 2.0)), ("pytorch", ("weight_decay", decay))];
    all.into_iter().map(|(framework, parameter)| (framework, [parameter].into())).collect()
}

pub(super) type Parameters = Vec<(&'static str, Range)>;

/// Each convention that fits, with its parameters. The first is the one to lead with.
pub(super) fn all(recovery: &Recovery, sizes: Sizes) -> Vec<(&'static str, Parameters)> {
    let Objective { loss, penalty, features } = recovery.objective;
    let Strengths { l1, l2, total, l1_share } = recovery.strengths;
    let may_be = |wanted: fn(&Intercept) -> bool| {
        recovery.intercepts.iter().any(|mode| *mode == Intercept::Absent || wanted(mode))
    };
    let terms = |names: [&'static str; 2], factors: [f64; 2]| -> Parameters {
        (0..2)
            .filter(|&term| penalty.terms()[term])
            .map(|term| (names[term], [l1, l2][term].times(factors[term])))
            .collect()
    };
    let c = || vec![("C", total.reciprocal())];
    let in_kernel_space = features == FeatureMap::Kernel;

    let mut scikit_learn = match (loss, penalty) {
        _ if features == FeatureMap::Network
            || (in_kernel_space && loss != Loss::Hinge && (loss, penalty) != (Loss::Squared, Penalty::L2)) =>
        {
            Vec::new()
        }
        (Loss::Squared, Penalty::L2) => vec![("alpha", l2)],
        (Loss::Squared, _) => vec![("alpha", total.times(sizes.weight.recip()))],
        _ => c(),
    };
    scikit_learn.extend((penalty == Penalty::ElasticNet).then_some(("l1_ratio", l1_share)));
    let paper_names = if penalty == Penalty::ElasticNet { ["lambda1", "lambda2"] } else { ["lambda"; 2] };
    let paper = terms(paper_names, recovery.objective.paper_scale());

    let mean = sizes.mean_loss(loss);
    let is_layer = matches!(features, FeatureMap::Linear | FeatureMap::Network);
    // Either can penalise the intercept or not.
    let pytorch = is_layer && penalty == Penalty::L2 && !matches!(loss, Loss::Hinge | Loss::SquaredHinge);
    let liblinear = features == FeatureMap::Linear
        && !matches!(loss, Loss::Squared | Loss::Softmax)
        && penalty != Penalty::ElasticNet
        && may_be(|mode| matches!(mode, Intercept::Penalised(_)));
    let libsvm = loss == Loss::Hinge && penalty == Penalty::L2 && recovery.intercepts.contains(&Intercept::Free);

    let conventions = [
        ("scikit-learn", !scikit_learn.is_empty(), scikit_learn),
        ("libsvm", libsvm, c()),
        ("liblinear", liblinear, c()),
        ("keras", is_layer, terms(["l1", "l2"], [mean, mean / 2.0])),
        ("pytorch", pytorch, vec![("weight_decay", l2.times(mean))]),
        ("paper", !recovery.insensitive, paper),
    ];
    let with_gamma =
        |parameters: Parameters| parameters.into_iter().chain(recovery.gamma.map(|gamma| ("gamma", gamma))).collect();
    let fitting = conventions
        .into_iter()
        .filter(|convention| convention.1)
        .map(|(name, _, parameters)| (name, with_gamma(parameters)));
    let alpha = |share: Range| Range {
        estimate: l2.estimate * share.estimate,
        low: l2.low * share.low,
        high: l2.high * share.high,
    };
    let by_batch = recovery.batch_shares.iter().map(|&(name, share)| (name, vec![("alpha", alpha(share))]));
    by_batch.chain(fitting).collect()
}

/// What a person calls this objective.
pub(super) fn describe(Objective { loss, penalty, features }: Objective, classifies: bool) -> String {
    let penalty_name = match penalty {
        Penalty::L2 => "L2",
        Penalty::L1 => "L1",
        Penalty::ElasticNet => "elastic-net",
    };
    let kernel = if matches!(features, FeatureMap::Kernel | FeatureMap::KernelFeatures) { "kernel " } else { "" };
    let linear = if kernel.is_empty() { "linear " } else { kernel };
    match (loss, penalty) {
        _ if features == FeatureMap::Network => format!("network with {} loss and L2 weight decay", loss.name()),
        (Loss::Squared, Penalty::L2) if classifies => format!("{kernel}ridge classifier"),
        (Loss::Squared, Penalty::L2) => format!("{kernel}ridge regression"),
        (Loss::Squared, Penalty::L1) => format!("{kernel}lasso"),
        (Loss::Squared, Penalty::ElasticNet) => format!("{kernel}elastic net"),
        (Loss::Logistic, _) => format!("{penalty_name} {kernel}logistic regression"),
        (Loss::Softmax, _) => format!("{penalty_name} multinomial {kernel}logistic regression"),
        (Loss::Hinge, _) if !classifies => "support vector regression".to_owned(),
        (Loss::Hinge, _) => format!("{penalty_name} {linear}SVM with hinge loss"),
        (Loss::SquaredHinge, _) => format!("{penalty_name} {linear}SVM with squared hinge loss"),
    }
}
