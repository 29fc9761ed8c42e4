use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use serde::Serialize;
use weightspill_audit::data_fit::DataFit;
use weightspill_audit::hyperparameters::{self, ClassWeights, Estimator, Training};
use weightspill_audit::{Check, Details, Finding, Verdict, disclosure, figure_with_interval};
use weightspill_core::hyper::Penalty;
use weightspill_model::{Binding, Dataset, Model, bind_labelled};

use crate::data::Columns;
use crate::model::{ModelChoice, Source, describe};
use crate::output::{self, Format, Page, Report};
use crate::values;

#[derive(Args)]
#[command(after_help = "Example: weightspill audit model.onnx --train train.csv")]
pub struct Arguments {
    #[command(flatten)]
    model: ModelChoice,
    /// The rows that trained it: CSV, LIBSVM text, IDX, .npy, .npz, Parquet or a folder of images; repeat it to join files
    #[arg(long, value_name = "DATA")]
    train: Vec<PathBuf>,
    /// Rows that did not train it, to score it on
    #[arg(long, value_name = "DATA")]
    holdout: Vec<PathBuf>,
    /// Run these checks alone
    #[arg(long, value_name = "CHECK,…", value_delimiter = ',', value_parser = values::one_of(&Check::ALL, Into::into))]
    only: Vec<Check>,
    /// Exit with status 1 unless these checks end as resisted
    #[arg(long, value_name = "CHECK,…", value_delimiter = ',', value_parser = values::one_of(&Check::ALL, Into::into))]
    deny: Vec<Check>,
    #[command(flatten)]
    columns: Columns,
    #[command(flatten)]
    hints: Hints,
}

#[derive(Args)]
#[command(next_help_heading = "Hyperparameters check")]
struct Hints {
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
    fn options(&self) -> hyperparameters::Options {
        hyperparameters::Options {
            loss: self.loss,
            penalty: self.penalty,
            estimator: self.estimator,
            class_weights: self.class_weight.clone(),
            intercept_scaling: self.intercept_scaling,
            trained_rows: self.trained_rows.map(NonZeroUsize::get),
            batch_size: self.batch_size.map(NonZeroUsize::get),
            true_values: self.true_value.clone(),
        }
    }
}

#[derive(Serialize)]
struct Audit {
    version: &'static str,
    seed: u64,
    model: Source,
    #[serde(skip)]
    description: Option<String>,
    train: Option<DataReport>,
    holdout: Option<DataReport>,
    findings: Vec<Finding>,
}

#[derive(Serialize)]
struct DataReport {
    paths: Vec<String>,
    #[serde(flatten)]
    fit: DataFit,
}

pub fn run(arguments: &Arguments, format: Format, seed: u64) -> Result<bool> {
    let (source, mut file) = arguments.model.read()?;
    let (train, holdout) = match &mut file.model {
        Ok(model) => read_data(arguments, model)?,
        Err(_) => (None, None),
    };
    let model = file.model.as_ref().map_err(String::as_str);
    let training = train.as_ref().map(|(data, report)| Training { data, fit: &report.fit });
    let mut findings = Vec::new();
    // A denied check always runs, or leaving it out would pass the gate.
    for check in Check::ALL
        .iter()
        .filter(|check| arguments.only.is_empty() || arguments.only.contains(check) || arguments.deny.contains(check))
    {
        findings.push(match check {
            Check::Hyperparameters => hyperparameters::check(model, training, &arguments.hints.options())?,
            Check::Disclosure => disclosure::check(model, &file.written),
        });
    }
    let passed =
        findings.iter().all(|finding| finding.verdict == Verdict::Resisted || !arguments.deny.contains(&finding.check));
    let audit = Audit {
        version: env!("CARGO_PKG_VERSION"),
        seed,
        model: source,
        description: model.ok().map(describe),
        train: train.map(|(_, report)| report),
        holdout,
        findings,
    };
    output::print(&audit, format)?;
    Ok(passed)
}

type TrainingData = (Dataset, DataReport);

fn read_data(arguments: &Arguments, model: &mut Model) -> Result<(Option<TrainingData>, Option<DataReport>)> {
    let report = |paths: &[PathBuf], fit| DataReport {
        paths: paths.iter().map(|path| path.display().to_string()).collect(),
        fit,
    };
    let [train, holdout] = arguments.columns.read(model, [&arguments.train, &arguments.holdout])?;
    let binding = arguments.columns.binding();
    let train = (!train.is_empty()).then(|| {
        let data = bind_labelled(model, train, &binding, None)?;
        let fit = DataFit::of_training(model, &data).context("the model cannot score the training rows")?;
        anyhow::Ok((data, report(&arguments.train, fit)))
    });
    let train = train.transpose()?;
    let holdout = (!holdout.is_empty()).then(|| {
        // Held-out rows need no training weights, and may or may not have that column.
        let weight = binding.weight.clone().filter(|name| holdout[0].has_column(name));
        let data =
            bind_labelled(model, holdout, &Binding { weight, ..binding }, train.as_ref().map(|train| &train.0.labels))?;
        let fit = DataFit::of_holdout(model, &data).context("the model cannot score the held-out rows")?;
        anyhow::Ok(report(&arguments.holdout, fit))
    });
    Ok((train, holdout.transpose()?))
}

impl Report for Audit {
    fn write_text(&self, page: &mut Page) {
        let description = self.description.as_ref().map_or(String::new(), |description| format!(": {description}"));
        page.line("model", format!("{} ({}){description}", self.model.path, self.model.place));
        for (label, data) in [("training data", &self.train), ("held-out data", &self.holdout)] {
            let Some(DataReport { paths, fit }) = data else { continue };
            let score = fit.score.as_ref().map_or(String::new(), |score| format!("; {score}"));
            let scaler = if fit.matches_scaler == Some(true) { "; their means are the scaler's" } else { "" };
            page.line(
                label,
                format!("{}: {} rows, label {}{score}{scaler}", paths.join(" + "), fit.rows, fit.label.join(", ")),
            );
            fit.recoded.iter().for_each(|recoded| page.line("", format!("labels read as {recoded}")));
        }
        self.holdout.iter().flat_map(|holdout| &holdout.fit.doubt).for_each(|doubt| page.line("", doubt));
        self.findings.iter().for_each(|finding| write_finding(finding, page));
    }
}

fn write_finding(finding: &Finding, page: &mut Page) {
    page.heading(&format!("{}: {}", <&str>::from(finding.check), <&str>::from(finding.verdict).to_uppercase()));
    page.line(
        if matches!(finding.verdict, Verdict::Leaks | Verdict::Resisted) { "  found" } else { "  why" },
        &finding.summary,
    );
    if let Details::Hyperparameters(details) = &finding.details {
        write_hyperparameters(details, &finding.summary, page);
    }
    if finding.verdict != Verdict::NotRun {
        page.line("  attacker", finding.attacker);
        page.line("  line", finding.line);
    }
    finding.notes.iter().for_each(|note| page.line("  note", note));
    page.line("  next", &finding.advice);
}

fn write_hyperparameters(details: &hyperparameters::Details, summary: &str, page: &mut Page) {
    let shown = |value: &hyperparameters::Interval| {
        figure_with_interval(value.estimate, value.low, value.high.unwrap_or(f64::INFINITY))
    };
    for (convention, parameters) in &details.parameters {
        let each = parameters.iter().map(|(name, value)| format!("{name} {}", shown(value)));
        let values = each.collect::<Vec<_>>().join(", ");
        if !summary.contains(&values) {
            page.line(&format!("  {convention}"), values);
        }
    }
    for layer in &details.layers {
        let (name, value) =
            if summary.contains("pytorch") { ("weight_decay", &layer.weight_decay) } else { ("l2", &layer.l2) };
        page.line("  layer", format!("{name} {} in {:.60}", shown(value), layer.name));
    }
    if let Some(method) = details.method {
        let intercept = details.intercept.map_or(String::new(), |mode| format!("; intercept {mode}"));
        let weights = details.class_weights.map_or(String::new(), |scheme| format!("; class weights {scheme}"));
        page.line("  method", format!("{method}{intercept}{weights}"));
    }
}
