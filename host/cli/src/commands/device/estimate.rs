use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use clap::Args;
use schemars::JsonSchema;
use serde::Serialize;
use weightspill_audit::figure;
use weightspill_core::hyper::{Intercept, Loss, Penalty};
use weightspill_core::wire::Fit;
use weightspill_device::Logs;
use weightspill_device::boards::Build;
use weightspill_model::{Body, Labels, Link, bind_labelled};

use crate::board::DeviceFlags;
use crate::data::Columns;
use crate::model::ModelChoice;
use crate::output::{self, Format, Page, Report};
use crate::values;

/// Above this misfit, the weights are not the objective's optimum and the estimate means nothing.
const MOST_MISFIT: f32 = 0.01;

#[derive(Args)]
#[command(after_help = "Example: weightspill device estimate model.onnx --train train.csv --device qemu:microbit")]
#[command(mut_arg("device", |device| device.required(true)))]
pub struct Arguments {
    #[command(flatten)]
    model: ModelChoice,
    /// The rows that trained it
    #[arg(long, value_name = "DATA", required = true)]
    train: Vec<PathBuf>,
    /// The loss [default: logistic for a model that gives probabilities, else squared]
    #[arg(long, ignore_case = true, value_parser = values::one_of(&[Loss::Squared, Loss::Logistic, Loss::SquaredHinge], Loss::name))]
    loss: Option<Loss>,
    /// The penalty
    #[arg(long, default_value = "l2", ignore_case = true, value_parser = values::one_of(&[Penalty::L2, Penalty::L1, Penalty::ElasticNet], Penalty::name))]
    penalty: Penalty,
    #[command(flatten)]
    flags: DeviceFlags,
    #[command(flatten)]
    columns: Columns,
}

#[derive(Serialize, JsonSchema)]
pub struct Estimated {
    board: String,
    rows: usize,
    loss: &'static str,
    penalty: &'static str,
    /// In `Σ loss + l1 |w|₁ + (l2 / 2) |w|²`; `None` where the objective does not fit.
    l1: Option<f32>,
    l2: Option<f32>,
    misfit: f32,
}

pub fn run(arguments: &Arguments, format: Format) -> Result<()> {
    let (source, file) = arguments.model.read()?;
    let mut model = file.model.map_err(|reason| anyhow!("{}: it cannot be run: {reason}", source.path))?;
    let [tables] = arguments.columns.read(&mut model, [&arguments.train])?;
    let data = bind_labelled(&model, tables, &arguments.columns.binding(), None)?;
    let sizes = model
        .body
        .last_layer()
        .ok()
        .and_then(|layer| Some((layer, layer.inputs().try_into().ok()?, layer.outputs().try_into().ok()?)));
    let (Body::Linear(_), Some((layer, inputs, outputs)), false) = (&model.body, sizes, data.is_weighted()) else {
        bail!(
            "{}: the device estimates from linear models of up to 65,535 inputs and 255 outputs, on rows of equal weight; `audit` does the rest",
            source.path
        );
    };
    let loss = match (arguments.loss, model.link) {
        (None | Some(Loss::Logistic), Link::Softmax) => Loss::Softmax,
        (None, Link::Sigmoid) => Loss::Logistic,
        (loss, _) => loss.unwrap_or(Loss::Squared),
    };
    let intercept =
        if layer.intercepts().all(|intercept| intercept == 0.0) { Intercept::Absent } else { Intercept::Free };
    let fit = Fit {
        inputs,
        outputs,
        loss,
        classifies: matches!(data.labels, Labels::Classes(_)),
        penalty: arguments.penalty,
        intercept,
    };
    let block = |block| {
        let features = model.features_of(&data, block);
        let rows = features.chunks_exact(layer.inputs()).zip(data.block(block));
        rows.flat_map(|(features, row)| features.iter().chain(data.targets(row))).map(|&value| value as f32).collect()
    };
    let parameters: Vec<f32> = layer.parameters().iter().map(|&value| value as f32).collect();
    let mut device = arguments.flags.connect(Build::default(), &Logs::default())?;
    let estimate = device.estimate(fit, &parameters, (0..data.block_count()).map(block));
    let [l1, l2, misfit] = estimate.map_err(|error| arguments.flags.named(error))?;
    let fits = misfit < MOST_MISFIT && l1 >= 0.0 && l2 >= 0.0;
    let [has_l1, has_l2] = arguments.penalty.terms().map(|has| has && fits);
    let (board, loss, penalty) = (device.board().to_owned(), loss.name(), arguments.penalty.name());
    output::print(
        &Estimated {
            board,
            rows: data.rows(),
            loss,
            penalty,
            l1: has_l1.then_some(l1),
            l2: has_l2.then_some(l2),
            misfit,
        },
        format,
    )
}

impl Report for Estimated {
    fn write_text(&self, page: &mut Page) {
        page.line(
            "objective",
            format!(
                "{} loss summed over {} rows, with an {} penalty, on {}",
                self.loss, self.rows, self.penalty, self.board
            ),
        );
        for (term, strength) in [("|w|₁", self.l1), ("|w|² / 2", self.l2)] {
            strength.iter().for_each(|&strength| page.line("estimate", format!("{} {term}", figure(strength.into()))));
        }
        if self.l1.or(self.l2).is_none() {
            page.line("estimate", "none: the weights are not that objective's optimum on these rows");
        }
        page.line(
            "misfit",
            format!(
                "{:.1e}. This is the closed form alone; `audit` finds the objective and gives an interval",
                self.misfit
            ),
        );
    }
}
