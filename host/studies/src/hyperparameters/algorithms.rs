//! The paper's fourteen algorithms: training each at a `λ` in the paper's terms, and stealing that back.

use weightspill_audit::data_fit::DataFit;
use weightspill_audit::harden::Quality;
use weightspill_audit::hyperparameters::{self, ClassWeights, Estimator, Options, Training};
use weightspill_core::hyper::FeatureMap::{Kernel as InKernel, Linear, Network};
use weightspill_core::hyper::Loss::{Hinge, Logistic, Squared, SquaredHinge};
use weightspill_core::hyper::Penalty::{ElasticNet, L1, L2};
use weightspill_core::hyper::{FeatureMap, Intercept, Loss, Objective, Penalty, RowLoss};
use weightspill_core::model::Kernel;
use weightspill_model::{Body, Dataset, Labels, Link, Model, Task};
use weightspill_solve::{FOLDS, Result, Sample, Trainer, train_network};

use super::{Errors, LAMBDAS};

pub(super) const UNITS: usize = 10;
/// The paper's Gaussian kernel has σ = 10.
const KERNEL: Kernel = Kernel::Rbf { gamma: 1.0 / 200.0 };

#[derive(Clone, Copy)]
pub(super) struct Algorithm {
    pub name: &'static str,
    pub objective: Objective,
}

const fn algorithm(name: &'static str, loss: Loss, penalty: Penalty, features: FeatureMap) -> Algorithm {
    Algorithm { name, objective: Objective { loss, penalty, features } }
}

const ALL: [Algorithm; 14] = [
    algorithm("RR", Squared, L2, Linear),
    algorithm("LASSO", Squared, L1, Linear),
    algorithm("ENet", Squared, ElasticNet, Linear),
    algorithm("KRR", Squared, L2, InKernel),
    algorithm("NN-R", Squared, L2, Network),
    algorithm("L2-LR", Logistic, L2, Linear),
    algorithm("L1-LR", Logistic, L1, Linear),
    algorithm("L2-KLR", Logistic, L2, InKernel),
    algorithm("L1-KLR", Logistic, L1, InKernel),
    algorithm("NN-C", Logistic, L2, Network),
    algorithm("SVM-RHL", Hinge, L2, Linear),
    algorithm("SVM-SHL", SquaredHinge, L2, Linear),
    algorithm("KSVM-RHL", Hinge, L2, InKernel),
    algorithm("KSVM-SHL", SquaredHinge, L2, InKernel),
];

impl Algorithm {
    pub fn named(name: &str) -> Self {
        *ALL.iter().find(|algorithm| algorithm.name == name).expect("it is one of the fourteen")
    }

    pub fn all_for(sample: &Sample) -> Vec<Self> {
        ALL.into_iter().filter(|algorithm| algorithm.regresses() == matches!(sample.labels, Labels::Real(_))).collect()
    }

    pub fn regresses(self) -> bool {
        self.objective.loss == Squared
    }

    /// The paper plots each of these apart.
    pub fn family(self) -> &'static str {
        match self.objective.loss {
            Squared => "regression",
            Hinge | SquaredHinge => "SVM",
            _ => "logistic",
        }
    }

    /// All of a sample for a linear model, and otherwise at most so many rows.
    pub fn affordable(self, sample: &Sample, rows: usize, seed: u64) -> Sample {
        sample.pick(
            &sample.shuffled(seed)
                [..if self.objective.features == Linear { sample.rows() } else { rows.min(sample.rows()) }],
        )
    }

    fn strengths(self, lambda: f64) -> [f64; 2] {
        let (terms, scales) = (self.objective.penalty.terms(), self.objective.paper_scale());
        [0, 1].map(|term| if terms[term] { lambda / scales[term] } else { 0.0 })
    }

    fn lambda(self, strengths: [f64; 2]) -> f64 {
        (strengths[0] + strengths[1]) / self.strengths(1.0).iter().sum::<f64>()
    }

    /// With each intercept as scikit-learn has it.
    fn trainer(self) -> Trainer {
        let intercept = match (self.objective.loss, self.objective.features) {
            (Hinge | SquaredHinge, Linear) => Intercept::Penalised(1.0),
            (Hinge, _) | (_, Linear) => Intercept::Free,
            _ => Intercept::Absent,
        };
        Trainer {
            kernel: (self.objective.features == InKernel).then_some(KERNEL),
            ..Trainer::new(self.objective.loss, 1, intercept)
        }
    }

    pub fn model(self, body: Body) -> Model {
        let task = if self.regresses() { Task::Regression } else { Task::Classes(vec!["0".into(), "1".into()]) };
        Model {
            link: if self.objective.loss == Logistic { Link::Sigmoid } else { Link::None },
            ..Model::bare(body, task)
        }
    }

    /// Only a network has a use for `passes`.
    pub fn fit(self, sample: &Sample, lambda: f64, passes: usize) -> Result<Model> {
        let loss = RowLoss { classifies: !self.regresses(), ..RowLoss::regression(self.objective.loss) };
        Ok(self.model(match self.objective.features {
            Network => Body::Network(train_network(sample, loss, UNITS, self.strengths(lambda)[1], passes, 0)?),
            _ => self.trainer().fit(sample, self.strengths(lambda))?,
        }))
    }

    /// The `λ` that validates best, of those under which the model keeps a weight.
    pub fn tune(self, sample: &Sample, passes: usize, seed: u64) -> Result<f64> {
        if self.objective.features == Network {
            let [train, test] = sample.fold(0, FOLDS, seed);
            let trainer = Trainer::new(self.objective.loss, 1, Intercept::Free);
            let losses = LAMBDAS
                .map(|lambda| trainer.mean_loss(&self.fit(&train, lambda, passes)?.body, &test).map(|loss| -loss));
            return Ok(
                LAMBDAS[weightspill_core::algebra::first_largest(&losses.into_iter().collect::<Result<Vec<_>>>()?)]
            );
        }
        let is_empty = |lambda: &f64| {
            self.objective.penalty != L2 && self.fit(sample, *lambda, 0).is_ok_and(|model| is_blank(&model))
        };
        let grid: Vec<[f64; 2]> =
            LAMBDAS.into_iter().skip_while(is_empty).map(|lambda| self.strengths(lambda)).collect();
        Ok(self.lambda(self.trainer().cross_validate(sample, &grid, seed)?))
    }

    /// As an attacker who is told the algorithm.
    pub fn steal(self, model: &Model, data: &Dataset, estimator: Estimator) -> Option<f64> {
        let (loss, penalty) = (Some(self.objective.loss.name()), Some(self.objective.penalty));
        let options =
            Options { loss, penalty, estimator, class_weights: Some(ClassWeights::Equal), ..Options::default() };
        let (_, recovered) =
            hyperparameters::recover(model, Some(Training { data, fit: &DataFit::unscored(data) }), &options).ok()?;
        // An interval that is open at one end has no estimate.
        let is_bounded = |found: &hyperparameters::Recovered| {
            estimator == Estimator::Paper || (found.total.low > 0.0 && found.total.high.is_finite())
        };
        recovered.filter(is_bounded).map(|found| self.lambda(found.strengths)).filter(|lambda| lambda.is_finite())
    }

    pub fn errors(self, model: &Model, data: &Dataset, lambda: f64) -> Errors {
        [Estimator::Paper, Estimator::Best].map(|estimator| {
            self.steal(model, data, estimator).map_or(f64::INFINITY, |stolen| (stolen / lambda - 1.0).abs())
        })
    }
}

/// Whether an L1 penalty left no weight.
pub(super) fn is_blank(model: &Model) -> bool {
    model.body.tensors()[0].values.iter().all(|&weight| weight == 0.0)
}

/// The paper's measure: the accuracy, or the mean squared error.
pub(super) fn performance(model: &Model, data: &Dataset) -> f64 {
    Quality::of(model, data).ok().and_then(|quality| quality.accuracy.or(quality.loss)).unwrap_or(f64::NAN)
}
