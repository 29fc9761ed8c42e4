//! Operators that hold trained weights.

use weightspill_core::model::Activation;
use weightspill_model::formulas::Unary;

use super::call::{Call, Row, Value};
use super::trace::{Head, Trace};
use crate::array::transposed;
use crate::error::Result;
use crate::layers;

pub(super) fn matrix_product(trace: &mut Trace, call: &Call) -> Result<Vec<Value>> {
    let row = call.along(call.row(0)?, -1.0)?;
    let Some(matrix) = call.constant(1)?.filter(|matrix| matrix.shape.len() <= 2) else {
        return call.refuse("on a stack of matrices");
    };
    if call.number_or("transA", 0.0)? != 0.0 {
        return call.refuse("with transA");
    }
    let (width, outputs) = (row.nodes.len(), matrix.numbers.len() / row.nodes.len());
    let by_output = call.number_or("transB", 0.0)? != 0.0;
    if outputs == 0 || (if by_output { matrix.shape.last() } else { matrix.shape.first() }) != Some(&width) {
        return call.malformed(&format!("a matrix of shape {:?} does not fit {width} features", matrix.shape));
    }
    let (alpha, beta) = (call.number_or("alpha", 1.0)?, call.number_or("beta", 1.0)?);
    let weights = if by_output { matrix.numbers.clone() } else { transposed(&matrix.numbers, outputs) };
    let intercepts = call
        .constant(2)?
        .map(|array| call.spread(array.numbers.iter().map(|value| beta * value).collect(), outputs, 0.0));
    let weights = weights.iter().map(|weight| alpha * weight).collect();
    let head = Head { inputs: row.nodes.clone(), weights, intercepts: intercepts.transpose()?, outputs, kernel: None };
    Ok(row.along_last_axis(trace.add_head(head)?).into())
}

pub(super) fn linear(trace: &mut Trace, call: &Call) -> Result<Vec<Value>> {
    let (row, mut weights) = (call.along(call.row(0)?, -1.0)?, call.numbers("coefficients")?);
    // Some old exports declare a narrower input than they have weights for. Runtimes then use the first weights.
    if let stated @ 2.. = call.numbers("intercepts")?.len() {
        weights.truncate(stated * row.nodes.len());
    }
    let outputs = weights.len() / row.nodes.len();
    if outputs == 0 || outputs * row.nodes.len() != weights.len() {
        return call.malformed(&format!("{} coefficients do not fit {} features", weights.len(), row.nodes.len()));
    }
    let intercepts = Some(call.spread(call.numbers("intercepts")?, outputs, 0.0)?);
    let mut scores = trace.add_head(Head {
        inputs: row.nodes.clone(),
        weights: weights.into(),
        intercepts,
        outputs,
        kernel: None,
    })?;
    if call.operator() == "LinearClassifier" && outputs == 1 {
        scores.insert(0, trace.affine(scores[0], 0.0, -1.0)?);
    }
    conclude(trace, call, Row::flat(scores))
}

pub(super) fn svm(trace: &mut Trace, call: &Call) -> Result<Vec<Value>> {
    let (row, supports) = (call.along(call.row(0)?, -1.0)?, call.numbers("support_vectors")?);
    if supports.is_empty() || call.number_or("one_class", 0.0)? != 0.0 {
        return call.refuse("for one class, or without support vectors");
    }
    let parameter =
        |index: usize| Ok::<_, crate::Problem>(call.numbers("kernel_params")?.get(index).copied().unwrap_or(0.0));
    let kernel = layers::kernel(&call.text_or("kernel_type", "LINEAR")?, parameter(0)?, parameter(1)?, parameter(2)?)?;
    let (mut weights, mut intercepts) = (call.numbers("coefficients")?, call.numbers("rho")?);
    let classifies = call.operator() == "SVMClassifier";
    if classifies {
        weights = layers::pairwise_coefficients(&weights, &call.numbers("vectors_per_class")?)?;
    }
    let outputs = intercepts.len();
    if outputs == 0 || weights.len() * row.nodes.len() != supports.len() * outputs || weights.len() % outputs != 0 {
        return call.malformed("the coefficients, intercepts and support vectors do not fit each other");
    }
    // With two classes the file's score is positive for the first, and a model's is for the second.
    let binary = classifies && outputs == 1;
    if binary {
        weights.iter_mut().chain(&mut intercepts).for_each(|value| *value = -*value);
    }
    trace.pairwise = classifies && !binary;
    if !call.numbers("prob_a")?.is_empty() {
        trace.output_note = Some("decision values, before the calibration that turns them into probabilities");
    }
    let kernel = Some((kernel, supports.into()));
    let head =
        Head { inputs: row.nodes.clone(), weights: weights.into(), intercepts: Some(intercepts), outputs, kernel };
    let mut scores = trace.add_head(head)?;
    if binary {
        scores.push(trace.affine(scores[0], 0.0, -1.0)?);
    }
    conclude(trace, call, Row::flat(scores))
}

/// Applies `post_transform`, and returns a classifier's label and scores or a regressor's values.
fn conclude(trace: &mut Trace, call: &Call, scores: Row) -> Result<Vec<Value>> {
    let outputs = match call.text_or("post_transform", "NONE")?.as_str() {
        "NONE" => scores.clone(),
        "LOGISTIC" => trace.map(&scores, |trace, _, node| trace.unary(Unary::Activation(Activation::Sigmoid), node))?,
        "SOFTMAX" => trace.softmax(&scores)?,
        other => return call.refuse(&format!("with the post_transform {other}")),
    };
    if call.operator().ends_with("Regressor") {
        trace.regresses = true;
        return Ok(outputs.into());
    }
    trace.classes = Some(call.class_labels()?);
    Ok(vec![Value::Label(scores), Value::Row(outputs)])
}
