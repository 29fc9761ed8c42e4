//! LIBLINEAR's model files.
//!
//! `solver_type` names the loss and penalty. Only the layout is taken from it, so that they are found from the weights.

use weightspill_model::{Body, Model, Task};

use crate::array::transposed;
use crate::error::{Result, damaged, unsupported};
use crate::layers;
use crate::model_text::{ModelText, number, spaced};
use crate::rewrite::Editor;

pub(crate) const MAGIC: &str = "solver_type";

pub(crate) fn read(text: &str) -> Result<Model> {
    let file = ModelText::parse(text, "w")?;
    let solver = file.word("solver_type")?;
    let (classes, inputs, bias) = (file.count("nr_class")?, file.count("nr_feature")?, file.numbers("bias", 1)?[0]);
    if solver == "ONECLASS_SVM" || classes < 2 {
        return unsupported("one-class models are not supported; classifiers and regressors are");
    }
    let outputs = if classes == 2 && solver != "MCSVM_CS" { 1 } else { classes };
    file.require_lines(inputs + usize::from(bias >= 0.0), "weights")?;
    let mut by_feature = Vec::new();
    for &(line, text) in &file.body {
        let row = text.split_whitespace().map(|word| number(line, word)).collect::<Result<Vec<_>>>()?;
        if row.len() != outputs {
            return damaged(format!("line {line} has {} weights where {outputs} belong", row.len()));
        }
        by_feature.extend(row);
    }
    if inputs == 0 {
        return damaged("it has no features");
    }
    let mut intercepts: Vec<f64> = by_feature.split_off(inputs * outputs).iter().map(|weight| weight * bias).collect();
    intercepts.resize(outputs, 0.0);
    let task =
        if solver.contains("SVR") { Task::Regression } else { Task::Classes(file.classes(classes, outputs == 1)?) };
    let mut model = Model::bare(Body::Linear(layers::layer(&transposed(&by_feature, outputs), &intercepts)?), task);
    model.intercept_feature = (bias > 0.0).then_some(bias);
    model.output_note = Some("decision values, as predict_values gives them");
    Ok(model)
}

pub(crate) fn rewrite(text: &str, editor: &Editor) -> Result<String> {
    let file = ModelText::parse(text, "w")?;
    let (mut weights, bias) = (file.leading(usize::MAX)?, file.numbers("bias", 1)?[0]);
    let outputs = weights.len() / file.body.len();
    let last = weights.split_off(file.count("nr_feature")? * outputs);
    let intercepts = editor.edited(&last.iter().map(|weight| weight * bias).collect::<Vec<_>>());
    let last = intercepts.map_or(last, |intercepts| intercepts.iter().map(|intercept| intercept / bias).collect());
    let all = [editor.edited(&weights).unwrap_or(weights), last].concat();
    Ok(file.written(&[], "w", all.chunks_exact(outputs).map(|row| spaced(row.iter().copied()) + " ")))
}
