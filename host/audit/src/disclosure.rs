//! The `disclosure` check: what is simply written in the file. Nothing found here reaches an estimator.

use schemars::JsonSchema;
use serde::Serialize;
use weightspill_core::model::Kernel;
use weightspill_model::{Body, InputKind, Model, Written, WrittenKind};

use crate::{Check, Finding, Verdict};

#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "DisclosureDetails")]
pub struct Details {
    pub items: Vec<Item>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Item {
    pub kind: &'static str,
    /// Whether it counts against the model, or is a note.
    pub leaks: bool,
    pub what: String,
}

impl From<Written> for Item {
    fn from(Written { kind, what }: Written) -> Self {
        let name = match kind {
            WrittenKind::TrainingRows => "training-rows",
            WrittenKind::Hyperparameter => "hyperparameter",
            WrittenKind::OptimiserState => "optimiser-state",
            WrittenKind::Vocabulary => "vocabulary",
            WrittenKind::Statistics => "statistics",
            WrittenKind::Names => "names",
            WrittenKind::Metadata => "metadata",
        };
        Self { kind: name, leaks: kind.leaks(), what }
    }
}

/// `written` is what the reader found beside the model; `model` is the reason where there is none that can be run.
pub fn check(model: Result<&Model, &str>, written: &[Written]) -> Finding {
    let items: Vec<Item> =
        model.map(in_model).unwrap_or_default().into_iter().chain(written.iter().cloned()).map(Item::from).collect();
    let leaked: Vec<_> = items.iter().filter(|item| item.leaks).map(|item| item.what.as_str()).collect();
    let (verdict, summary, advice) = match model {
        _ if !leaked.is_empty() => {
            let advice = match items.iter().any(|item| item.kind == "training-rows") {
                true => {
                    "Anyone with the file has these rows. Ship a model that holds none, such as one fitted to this one's outputs."
                }
                false => {
                    "Anyone with the file can read these. Run `weightspill harden --defence strip`, or ship an export made for inference."
                }
            };
            (Verdict::Leaks, format!("the file holds {}", leaked.join("; ")), advice)
        }
        Ok(_) => (
            Verdict::Resisted,
            "the file holds no training rows, hyperparameters or optimiser state".into(),
            "Check that the notes give nothing away.",
        ),
        // What could not be read may hold anything.
        Err(reason) => (Verdict::NotRun, reason.to_owned(), "Only the file's names and metadata could be listed."),
    };
    Finding {
        check: Check::Disclosure,
        verdict,
        attacker: "has the file",
        summary,
        line: "leaks if the file holds training rows, hyperparameters or optimiser state".into(),
        charts: Vec::new(),
        samples: None,
        advice: advice.into(),
        notes: items.iter().filter(|item| !item.leaks).map(|item| format!("{}: {}", item.kind, item.what)).collect(),
        details: crate::Details::Disclosure(Details { items }),
    }
}

/// What the model needs in order to run.
fn in_model(model: &Model) -> Vec<Written> {
    let mut found = Vec::new();
    if let Body::Kernel(machine) = &model.body {
        found.push(
            WrittenKind::TrainingRows
                .says(format!("{} support vectors, which are training rows as they were", machine.layer.inputs())),
        );
        if let Kernel::Rbf { gamma }
        | Kernel::Laplacian { gamma }
        | Kernel::Poly { gamma, .. }
        | Kernel::Sigmoid { gamma, .. } = machine.kernel
        {
            found.extend(
                machine
                    .gamma_known
                    .then(|| WrittenKind::Hyperparameter.says(format!("the kernel's gamma = {}", gamma as f32))),
            );
        }
    }
    for (place, input) in (1..).zip(&model.inputs) {
        if let InputKind::Text { categories, .. } = &input.kind {
            let name = input.name.as_ref().map_or(format!("input {place}"), |name| format!("{name:?}"));
            found.push(WrittenKind::Vocabulary.says(format!("the {} categories of {name}", categories.len())));
        }
    }
    if model.names_its_classes() {
        found.push(WrittenKind::Vocabulary.says(format!("the names of {} classes", model.class_count())));
    }
    let (scaled, filled) = (
        model.features.scaled().len(),
        model.inputs.iter().filter(|input| input.kind == InputKind::OptionalNumber).count(),
    );
    found.extend(
        (scaled > 0)
            .then(|| WrittenKind::Statistics.says(format!("a scaler's centre and spread for {scaled} columns"))),
    );
    found.extend(
        (filled > 0).then(|| WrittenKind::Statistics.says(format!("an imputer's typical value for {filled} columns"))),
    );
    if matches!(&model.body, Body::Graph(graph) if graph.nodes.iter().any(|node| node.op == weightspill_model::graph::Op::BatchNorm))
    {
        found.push(WrittenKind::Statistics.says("normalisation layers' means and variances over the training rows"));
    }
    found
}
