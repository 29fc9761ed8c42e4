//! The ways in which a layer may have been trained.

use weightspill_core::hyper::{FeatureMap, Intercept, Loss, Objective, Penalty, Role, RowLoss, roles};
use weightspill_model::{Labels, Layer, Link, Task};

use super::Subject;
use super::weighting::Weighting;

/// A loss with its weights. Candidates that share one share their passes over the rows.
#[derive(Clone, Debug)]
pub(super) struct Criterion {
    pub loss: Loss,
    pub classifies: bool,
    pub weighting: Weighting,
    /// See [`RowLoss::scale`].
    pub scale: f64,
}

impl Criterion {
    /// Those that fit the model's form, the labels and the user's hints.
    pub fn all(subject: Subject) -> Vec<Self> {
        let scale = subject.options.trained_rows.map_or(1.0, |rows| rows as f64 / subject.data.rows() as f64);
        let stated = |&(loss, _): &(Loss, bool)| subject.options.loss.is_none_or(|name| name == loss.name());
        let weighted = |(loss, classifies)| {
            let weightings = if classifies { Weighting::all(subject, loss) } else { vec![Weighting::EQUAL] };
            weightings.into_iter().map(move |weighting| Self { loss, classifies, weighting, scale })
        };
        losses(subject).into_iter().filter(stated).flat_map(weighted).collect()
    }

    pub fn row_loss(&self) -> RowLoss<'_, f64> {
        RowLoss {
            loss: self.loss,
            classifies: self.classifies,
            class_weights: &self.weighting.table,
            scale: self.scale,
        }
    }
}

/// Each loss, and whether it reads the labels as classes.
fn losses(Subject { model, data, options }: Subject) -> Vec<(Loss, bool)> {
    let Labels::Classes(classes) = &data.labels else { return vec![(Loss::Squared, false)] };
    let outputs = model.body.outputs();
    // A stated loss outranks the link, which an exporter may have added for show.
    let link = if options.loss.is_some_and(|name| name != Loss::Logistic.name()) { Link::None } else { model.link };
    let mut losses = match link {
        Link::Sigmoid => vec![Loss::Logistic],
        Link::Softmax => vec![Loss::Softmax],
        Link::None => vec![Loss::Logistic, Loss::Softmax, Loss::SquaredHinge, Loss::Squared, Loss::Hinge],
    };
    losses.retain(|&loss| loss != Loss::Softmax || outputs > 1);
    // Bare weights with the labels 0 and 1 may be a plain regression on them.
    let regresses = model.task == Task::Unknown && outputs == 1 && classes == &["0", "1"];
    losses.into_iter().map(|loss| (loss, true)).chain(regresses.then_some((Loss::Squared, false))).collect()
}

/// The rest of an account of training, given its [`Criterion`].
#[derive(Clone, Copy, Debug)]
pub(super) struct Candidate {
    pub objective: Objective,
    pub intercept: Intercept,
    /// See [`weightspill_model::Storage::keeps_extremes`].
    pub exact_extremes: bool,
    pub ln_prior: f64,
}

impl Candidate {
    pub fn all(subject: Subject, layer: &Layer, criterion: &Criterion, features: FeatureMap) -> Vec<Self> {
        let extremes: &[_] =
            if layer.storage().keeps_extremes() { &[(true, 0.0), (false, -1.5)] } else { &[(false, 0.0)] };
        let mut all = Vec::new();
        for (penalty, penalty_prior) in penalties(subject, criterion.loss, features) {
            for (intercept, intercept_prior) in intercepts(subject, layer, criterion.loss, features) {
                let objective = Objective { loss: criterion.loss, penalty, features };
                all.extend(extremes.iter().map(|&(exact_extremes, extremes_prior)| {
                    let ln_prior = criterion.weighting.ln_prior + penalty_prior + intercept_prior + extremes_prior;
                    Self { objective, intercept, exact_extremes, ln_prior }
                }));
            }
        }
        all
    }

    /// In how many respects it differs from another under the same criterion.
    pub fn differences(&self, other: &Self) -> usize {
        [
            self.objective != other.objective,
            self.intercept != other.intercept,
            self.exact_extremes != other.exact_extremes,
        ]
        .into_iter()
        .filter(|&differs| differs)
        .count()
    }

    pub fn roles(&self, layer: &Layer) -> Vec<Role> {
        let mut roles: Vec<_> = roles(layer.inputs(), layer.outputs(), self.intercept).collect();
        if let (Loss::Softmax, Some(last @ Role::Free)) = (self.objective.loss, roles.last_mut()) {
            // The intercepts' equations sum to zero, so the last says nothing new.
            *last = Role::Silent;
        }
        roles
    }

    pub fn steps(&self, layer: &Layer) -> Vec<f64> {
        let mut steps = layer.steps(self.exact_extremes);
        if self.intercept == Intercept::Absent {
            steps.iter_mut().skip(layer.inputs()).step_by(layer.inputs() + 1).for_each(|step| *step = 0.0);
        }
        steps
    }
}

/// Each penalty, with the log of how common it is under this loss.
fn penalties(subject: Subject, loss: Loss, features: FeatureMap) -> Vec<(Penalty, f64)> {
    let stated = subject.options.penalty;
    let usual = match (features, loss) {
        (FeatureMap::Linear, Loss::Squared) => {
            vec![(Penalty::L2, 0.0), (Penalty::L1, 0.0), (Penalty::ElasticNet, -0.5)]
        }
        (FeatureMap::Linear, Loss::Logistic | Loss::Softmax) => {
            vec![(Penalty::L2, 0.0), (Penalty::L1, -0.7), (Penalty::ElasticNet, -2.5)]
        }
        (FeatureMap::Linear, Loss::SquaredHinge) => {
            vec![(Penalty::L2, 0.0), (Penalty::L1, -1.5), (Penalty::ElasticNet, -4.0)]
        }
        (FeatureMap::Linear, Loss::Hinge) if stated == Some(Penalty::L1) => vec![(Penalty::L1, 0.0)],
        (FeatureMap::KernelFeatures, _) => vec![(Penalty::L1, 0.0), (Penalty::L2, 0.0), (Penalty::ElasticNet, -2.5)],
        _ => vec![(Penalty::L2, 0.0)],
    };
    usual.into_iter().filter(|&(penalty, _)| stated.is_none_or(|stated| stated == penalty)).collect()
}

fn intercepts(subject: Subject, layer: &Layer, loss: Loss, features: FeatureMap) -> Vec<(Intercept, f64)> {
    let all_zero = layer.intercepts().all(|intercept| intercept == 0.0);
    // A fitted intercept is exactly zero only by rounding.
    let may_be_fitted = !all_zero || layer.storage().is_rounded();
    let scaling = subject.options.intercept_scaling.or(subject.model.intercept_feature);
    let [free, penalised] = match loss {
        _ if scaling.is_some() => [None, Some(0.0)],
        _ if features == FeatureMap::Kernel => [Some(0.0), None],
        Loss::Hinge | Loss::SquaredHinge => [Some(-2.5), Some(0.0)],
        Loss::Logistic => [Some(0.0), Some(-0.7)],
        Loss::Squared | Loss::Softmax => [Some(0.0), Some(-2.5)],
    };
    let modes = [
        (Intercept::Absent, all_zero.then_some(-1.0)),
        (Intercept::Free, free.filter(|_| may_be_fitted)),
        (Intercept::Penalised(scaling.unwrap_or(1.0)), penalised.filter(|_| may_be_fitted)),
    ];
    modes.into_iter().filter_map(|(mode, ln_prior)| Some((mode, ln_prior?))).collect()
}
