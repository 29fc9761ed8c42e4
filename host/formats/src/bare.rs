//! Models given as named arrays and nothing more.

use std::collections::HashMap;

use weightspill_core::model::Kernel;
use weightspill_model::{Body, KernelMachine, Model, Task, Written};

use crate::Problem;
use crate::array::{Array, require_finite, transposed};
use crate::error::{Result, unsupported};
use crate::model_file::Parsed;
use crate::rewrite::{Editor, Strip};
use crate::{layers, written};

pub(crate) const KEYS: &str =
    "a model has the keys coef and intercept, or dual_coef, support_vectors, kernel and gamma";

/// A file of named arrays.
pub(crate) trait Tensors {
    fn keys(&self) -> Vec<String>;
    /// One of [`Self::keys`].
    fn read(&mut self, key: &str) -> Result<Array>;
}

struct Keyed<'a> {
    tensors: &'a mut dyn Tensors,
    /// Those not yet read.
    keys: Vec<String>,
}

impl Keyed<'_> {
    /// The array under one of `names`.
    fn find(&mut self, names: &[&str]) -> Result<Option<Array>> {
        match self.keys.iter().filter(|key| is_named(key, names)).collect::<Vec<_>>()[..] {
            [] => Ok(None),
            [key] => {
                let array = self.tensors.read(key)?;
                require_finite(key, &array.numbers)?;
                let key = key.clone();
                self.keys.retain(|other| *other != key);
                Ok(Some(array))
            }
            ref several => unsupported(format!(
                "it has several layers ({several:?}), and bare weights do not say what lies between them; export it to ONNX"
            )),
        }
    }

    fn number(&mut self, name: &str) -> Result<Option<f64>> {
        Ok(self.find(&[name])?.and_then(|array| array.numbers.first().copied()))
    }
}

pub(crate) fn read(tensors: &mut dyn Tensors) -> Parsed {
    let (model, spare) = read_with_spare(tensors, 100);
    Parsed { operators: Vec::new(), written: spare.into_iter().map(|(_, written)| written).collect(), model }
}

/// With up to so many of the keys that the model does not use, and what each holds.
fn read_with_spare(tensors: &mut dyn Tensors, most: usize) -> (Result<Model>, Vec<(String, Written)>) {
    let mut file = Keyed { keys: tensors.keys(), tensors };
    let model = read_model(&mut file);
    let describe = |key: &String| {
        let single = file.tensors.read(key).ok().filter(|array| array.len() == 1);
        (key.clone(), written::spare_array(key, single.and_then(|array| array.labels().pop())))
    };
    (model, file.keys.iter().take(most).map(describe).collect())
}

/// What becomes of each array that does not stay as it is: `None` to drop it.
pub(crate) fn changes(
    tensors: &mut dyn Tensors,
    editor: &Editor,
    strip: Strip,
) -> Result<HashMap<String, Option<Array>>> {
    let spare = read_with_spare(tensors, usize::MAX).1.into_iter();
    // PyTorch's loaders look for `format`.
    let mut changes: HashMap<_, _> = spare
        .filter(|(key, written)| key != "format" && strip.takes(Some(written.clone())))
        .map(|(key, _)| (key, None))
        .collect();
    let trained = ["coef", "weight", "intercept", "bias", "dual_coef", "support_vectors", "X_fit", "n_support"];
    for key in tensors
        .keys()
        .into_iter()
        .filter(|key| is_named(key, &trained[..if editor.supports.is_some() { 8 } else { 5 }]))
    {
        changes.extend(editor.edited_array(&tensors.read(&key)?).map(|array| (key, Some(array))));
    }
    Ok(changes)
}

/// With or without scikit-learn's trailing underscore, or a PyTorch module's prefix.
fn is_named(key: &str, names: &[&str]) -> bool {
    names.contains(&key.rsplit('.').next().unwrap_or(key).trim_end_matches('_'))
}

fn read_model(file: &mut Keyed) -> Result<Model> {
    let intercepts = file.find(&["intercept", "bias"])?.map(|array| array.numbers);
    let body = if let Some(dual) = file.find(&["dual_coef"])? {
        Body::Kernel(kernel_machine(file, dual, intercepts)?)
    } else if let Some(weights) = file.find(&["coef", "weight"])? {
        let turned = matches!((&weights.shape[..], &intercepts), (&[rows, columns], Some(own)) if own.len() != rows && own.len() == columns);
        let (weights, intercepts) = by_output(weights, turned, intercepts)?;
        Body::Linear(layers::layer(&weights, &intercepts)?)
    } else {
        return Err(Problem::invalid(format!("its arrays are {:?}", file.keys), KEYS));
    };
    let mut model = Model::bare(body, Task::Unknown);
    if let Some(classes) = file.find(&["classes"])? {
        if classes.len() != model.class_count() {
            let what = format!("it lists {} classes, and its weights have {}", classes.len(), model.class_count());
            return Err(Problem::invalid(what, "save the fitted model's classes_, or leave the key out"));
        }
        model.task = Task::Classes(classes.labels());
    }
    Ok(model)
}

/// Weights as one row an output, and an intercept for each; `turned` if the array has one column an output.
fn by_output(weights: Array, turned: bool, intercepts: Option<Vec<f64>>) -> Result<(Vec<f64>, Vec<f64>)> {
    let (numbers, outputs) = match weights.shape[..] {
        [_] => (weights.numbers, 1),
        [_, columns] if turned => (transposed(&weights.numbers, columns), columns),
        [rows, _] => (weights.numbers, rows),
        _ => {
            return Err(Problem::invalid(
                format!("its weights have shape {:?}", weights.shape),
                "save a vector or a matrix",
            ));
        }
    };
    match intercepts.unwrap_or(vec![0.0])[..] {
        [shared] if !numbers.is_empty() => Ok((numbers, vec![shared; outputs])),
        ref each if each.len() == outputs => Ok((numbers, each.to_vec())),
        ref each => {
            let what = format!("it has weights of shape {:?} and {} intercepts", weights.shape, each.len());
            Err(Problem::invalid(what, "save one intercept for each output"))
        }
    }
}

fn kernel_machine(file: &mut Keyed, dual: Array, intercepts: Option<Vec<f64>>) -> Result<KernelMachine> {
    let Some(supports) = file.find(&["support_vectors", "X_fit"])?.filter(|array| array.shape.len() == 2) else {
        return Err(Problem::invalid("it has dual_coef and no matrix support_vectors", "save them, one to a row"));
    };
    let count = supports.shape[0];
    if !dual.shape.contains(&count) {
        let what = format!("dual_coef has shape {:?}, and there are {count} support vectors", dual.shape);
        return Err(Problem::invalid(what, "save one coefficient for each"));
    }
    let name = file.find(&["kernel"])?.and_then(|array| array.texts.into_iter().next()).unwrap_or("rbf".into());
    let (gamma, coef0) = (file.number("gamma")?, file.number("coef0")?);
    let kernel =
        layers::kernel(&name, gamma.unwrap_or(1.0), coef0.unwrap_or(0.0), file.number("degree")?.unwrap_or(3.0))?;
    if matches!(kernel, Kernel::Poly { .. } | Kernel::Sigmoid { .. }) && coef0.is_none() {
        return Err(Problem::invalid(
            format!("its {name} kernel has no coef0"),
            "save coef0, and degree if it is not 3",
        ));
    }
    let pairwise = matches!((&dual.shape[..], &intercepts), (&[rows, _], Some(own)) if rows > 1 && own.len() == rows * (rows + 1) / 2);
    let (coefficients, intercepts) = if pairwise {
        let Some(counts) = file.find(&["n_support"])? else {
            return Err(Problem::invalid(
                "it is a one-against-one SVM with no n_support",
                "save the model's n_support_ too",
            ));
        };
        (layers::pairwise_coefficients(&dual.numbers, &counts.numbers)?, intercepts.unwrap_or_default())
    } else {
        let turned = dual.shape[0] == count;
        by_output(dual, turned, intercepts)?
    };
    let machine = layers::kernel_machine(kernel, supports.numbers, &coefficients, &intercepts)?;
    if machine.layer.inputs() != count {
        return Err(Problem::invalid("n_support does not fit the other arrays", "save all from the same fitted model"));
    }
    Ok(KernelMachine { gamma_known: gamma.is_some() || kernel == Kernel::Linear, pairwise, ..machine })
}
