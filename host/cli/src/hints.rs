//! The flags of the hyperparameters check.

use std::num::NonZeroUsize;

use clap::Args;
use weightspill_audit::hyperparameters::{self, ClassWeights, Estimator};
use weightspill_core::hyper::Penalty;

use crate::values;

#[derive(Args)]
#[command(next_help_heading = "Hyperparameters check")]
pub struct Hints {
    /// The loss, where the attacker knows it [default: identify it]
    #[arg(long, ignore_case = true, value_parser = values::one_of(&hyperparameters::LOSSES, |name| name))]
    loss: Option<&'static str>,
    /// The penalty, likewise
    #[arg(long, ignore_case = true, value_parser = values::one_of(&[Penalty::L2, Penalty::L1, Penalty::ElasticNet], Penalty::name))]
    penalty: Option<Penalty>,
    /// The strongest estimator, or the published closed form alone
    #[arg(long, default_value = "best", value_parser = values::one_of(&[Estimator::Best, Estimator::Paper], Estimator::name))]
    estimator: Estimator,
    /// none, balanced, or LABEL=WEIGHT,… [default: try none and balanced]
    #[arg(long, value_name = "WEIGHTS", value_parser = values::class_weights, allow_hyphen_values = true)]
    class_weight: Option<ClassWeights>,
    /// LIBLINEAR's constant feature, where it was not 1
    #[arg(long, value_name = "X", value_parser = values::positive)]
    intercept_scaling: Option<f64>,
    /// How many rows trained the model, where --train holds only some of them
    #[arg(long, value_name = "N")]
    trained_rows: Option<NonZeroUsize>,
    /// A network's batch size, for scikit-learn's alpha; under L-BFGS, the number of rows
    #[arg(long, value_name = "N")]
    batch_size: Option<NonZeroUsize>,
    /// Your own value, such as C=0.5. It only scores the estimate: one over 2x away is resisted
    #[arg(long, value_name = "NAME=X", value_parser = values::named_number)]
    true_value: Vec<(String, f64)>,
}

impl Hints {
    pub fn options(&self) -> hyperparameters::Options {
        hyperparameters::Options {
            loss: self.loss,
            penalty: self.penalty,
            estimator: self.estimator,
            class_weights: self.class_weight.clone(),
            intercept_scaling: self.intercept_scaling,
            trained_rows: self.trained_rows.map(NonZeroUsize::get),
            batch_size: self.batch_size.map(NonZeroUsize::get),
            true_values: self.true_value.clone(),
            ..Default::default()
        }
    }
}
