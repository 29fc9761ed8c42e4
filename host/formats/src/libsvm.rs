//! LIBSVM's model files.

use weightspill_model::{Body, KernelMachine, Model, Task};

use crate::array::transposed;
use crate::error::{Result, damaged, unsupported};
use crate::layers;
use crate::limits::{MODEL_VALUES, TABLE_COLUMNS};
use crate::model_text::{ModelText, number, spaced};
use crate::rewrite::Editor;

pub(crate) const MAGIC: &str = "svm_type";

pub(crate) fn read(text: &str) -> Result<Model> {
    let file = ModelText::parse(text, "SV")?;
    let classifies = match file.word("svm_type")? {
        "c_svc" | "nu_svc" => true,
        "epsilon_svr" | "nu_svr" => false,
        other => {
            return unsupported(format!("the SVM type {other:?} is not supported; classifiers and regressors are"));
        }
    };
    let [gamma, coef0, degree] = ["gamma", "coef0", "degree"].map(|key| file.number_or(key, 0.0));
    let kernel = layers::kernel(file.word("kernel_type")?, gamma?, coef0?, degree?)?;
    let (classes, count) = (file.count("nr_class")?, file.count("total_sv")?);
    if classes < 2 || count == 0 {
        return unsupported(format!(
            "it has {classes} class(es) and {count} support vector(s), so there is nothing to audit"
        ));
    }
    file.require_lines(count, "support vectors")?;
    let intercepts: Vec<f64> = file.numbers("rho", classes * (classes - 1) / 2)?.iter().map(|rho| -rho).collect();
    let (packed, supports) = read_vectors(&file, classes - 1)?;
    let (coefficients, task) = if classifies {
        let rows = layers::pairwise_coefficients(&packed, &file.numbers("nr_sv", classes)?)?;
        (rows, Task::Classes(file.classes(classes, classes == 2)?))
    } else {
        (packed, Task::Regression)
    };
    let machine = layers::kernel_machine(kernel, supports, &coefficients, &intercepts)?;
    let mut model =
        Model::bare(Body::Kernel(KernelMachine { pairwise: classifies && classes > 2, sparse: true, ..machine }), task);
    model.output_note = Some("decision values, as svm_predict_values gives them");
    Ok(model)
}

/// The coefficients, as `each` rows, and the support vectors.
fn read_vectors(file: &ModelText, each: usize) -> Result<(Vec<f64>, Vec<f64>)> {
    let (mut coefficients, mut entries) = (Vec::new(), Vec::new());
    for (row, &(line, text)) in file.body.iter().enumerate() {
        let mut words = text.split_whitespace();
        for _ in 0..each {
            coefficients.push(number(line, words.next().unwrap_or_default())?);
        }
        for word in words {
            let entry = word
                .split_once(':')
                .and_then(|(index, value)| Some((index.parse::<usize>().ok()?.checked_sub(1)?, value)));
            let Some((column, value)) = entry else {
                return damaged(format!("line {line}: {word:?} is not index:value"));
            };
            entries.push((row, column, number(line, value)?));
        }
    }
    let width = TABLE_COLUMNS.check(&[entries.iter().map(|entry| entry.1 + 1).max().unwrap_or(1)])?;
    let mut supports = vec![0.0; MODEL_VALUES.check(&[file.body.len(), width])?];
    entries.into_iter().for_each(|(row, column, value)| supports[row * width + column] = value);
    Ok((transposed(&coefficients, each), supports))
}

pub(crate) fn rewrite(text: &str, editor: &Editor) -> Result<String> {
    let file = ModelText::parse(text, "SV")?;
    let classes = file.count("nr_class")?;
    let [coefficients, rho] = [file.leading(classes - 1)?, file.numbers("rho", classes * (classes - 1) / 2)?]
        .map(|values| editor.edited(&values).unwrap_or(values));
    let line = |(own, (_, text)): (&[f64], &(usize, &str))| {
        spaced(own.iter().copied())
            + " "
            + &text.split_whitespace().skip(own.len()).map(|entry| format!("{entry} ")).collect::<String>()
    };
    Ok(file.written(&[("rho", &rho)], "SV", coefficients.chunks_exact(classes - 1).zip(&file.body).map(line)))
}

/// A classifier's file with other support vectors, which are grouped by class.
pub(crate) fn with_machine(text: &str, machine: &KernelMachine) -> Result<String> {
    let (file, total, (packed, mut counts)) =
        (ModelText::parse(text, "SV")?, machine.layer.inputs(), layers::packed_coefficients(machine));
    if file.has("probA") {
        return unsupported(layers::CALIBRATED);
    }
    let mut order: Vec<usize> = (0..total).collect();
    if !machine.pairwise {
        // Of two classes, the file's first is a model's second.
        order.reverse();
        counts.reverse();
    }
    let line = |&support: &usize| {
        let entries = (1..).zip(machine.supports().row(support)).filter(|(_, value)| **value != 0.0);
        spaced(packed[support..].iter().step_by(total).copied())
            + " "
            + &entries.map(|(index, value)| format!("{index}:{value:?} ")).collect::<String>()
    };
    let rho: Vec<f64> = machine.layer.intercepts().map(|intercept| -intercept).collect();
    Ok(file.written(&[("total_sv", &[total as f64]), ("rho", &rho), ("nr_sv", &counts)], "SV", order.iter().map(line)))
}
