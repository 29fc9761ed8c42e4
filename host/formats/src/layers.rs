//! Building layers from what any format stores.

use weightspill_core::model::Kernel;
use weightspill_model::{KernelMachine, Layer};

use crate::Problem;
use crate::error::{Result, damaged, unsupported};
use crate::limits::MODEL_VALUES;

/// One row of weights for each intercept.
pub(crate) fn layer(weights: &[f64], intercepts: &[f64]) -> Result<Layer> {
    let mismatch = || Problem::Damaged(format!("{} weights do not fit {} intercepts", weights.len(), intercepts.len()));
    Layer::new(weights, intercepts).ok_or_else(mismatch)
}

/// A kernel by any of its usual names.
pub(crate) fn kernel(name: &str, gamma: f64, coef0: f64, degree: f64) -> Result<Kernel> {
    Ok(match name.to_lowercase().as_str() {
        "linear" => Kernel::Linear,
        "rbf" | "gaussian" => Kernel::Rbf { gamma },
        "laplacian" => Kernel::Laplacian { gamma },
        "sigmoid" => Kernel::Sigmoid { gamma, coef0 },
        "poly" | "polynomial" if degree == f64::from(degree as u8) => {
            Kernel::Poly { gamma, coef0, degree: degree as u8 }
        }
        "poly" | "polynomial" => {
            return unsupported(format!("a polynomial kernel of degree {degree} is not supported"));
        }
        "precomputed" => return unsupported("its kernel is precomputed, so the file holds no feature vectors to run"),
        _ => return unsupported(format!("the kernel {name:?} is not one of linear, rbf, laplacian, poly and sigmoid")),
    })
}

/// A machine with one row of `coefficients` for each intercept.
pub(crate) fn kernel_machine(
    kernel: Kernel,
    supports: Vec<f64>,
    coefficients: &[f64],
    intercepts: &[f64],
) -> Result<KernelMachine> {
    let layer = layer(coefficients, intercepts)?;
    if supports.is_empty() || !supports.len().is_multiple_of(layer.inputs()) {
        return damaged(format!("{} values do not make {} support vectors", supports.len(), layer.inputs()));
    }
    Ok(KernelMachine { kernel, gamma_known: true, supports, layer, pairwise: false, sparse: false })
}

/// Unpacks LIBSVM's one-against-one coefficients into a row for each pair of classes.
///
/// Support vectors are grouped by class, `counts` of each. One of class `i` has a coefficient against each other
/// class `j`, in row `j`, or `j - 1` if that is past its own.
pub(crate) fn pairwise_coefficients(packed: &[f64], counts: &[f64]) -> Result<Vec<f64>> {
    let counts: Vec<usize> =
        counts.iter().map(|&count| MODEL_VALUES.check(&[count as usize])).collect::<Result<_>>()?;
    let (classes, total) = (counts.len(), counts.iter().sum::<usize>());
    if classes < 2 || total == 0 || MODEL_VALUES.check(&[classes - 1, total])? != packed.len() {
        return damaged(format!(
            "{} dual coefficients do not fit {classes} classes of {counts:?} support vectors",
            packed.len()
        ));
    }
    let mut rows = vec![0.0; MODEL_VALUES.check(&[classes * (classes - 1) / 2, total])?];
    let span = |class: usize| counts[..class].iter().sum::<usize>()..counts[..=class].iter().sum();
    let pairs = (0..classes).flat_map(|first| (first + 1..classes).map(move |second| (first, second)));
    for (row, (first, second)) in rows.chunks_exact_mut(total).zip(pairs) {
        row[span(first)].copy_from_slice(&packed[(second - 1) * total..][span(first)]);
        row[span(second)].copy_from_slice(&packed[first * total..][span(second)]);
    }
    Ok(rows)
}

pub(crate) const CALIBRATED: &str =
    "its probabilities were calibrated to its present scores; refit it in your own framework";

/// The reverse of [`pairwise_coefficients`], with the counts, for support vectors that are grouped by class.
pub(crate) fn packed_coefficients(machine: &KernelMachine) -> (Vec<f64>, Vec<f64>) {
    let (rows, total, sides) = (machine.layer.linear().weights(), machine.layer.inputs(), machine.sides());
    let classes = sides.iter().map(|&(first, second)| first.max(second.unwrap_or(0)) + 1).max().unwrap_or(2);
    let (mut packed, mut counts) =
        (vec![0.0; if machine.pairwise { classes - 1 } else { rows.rows() } * total], vec![0.0; classes]);
    for support in 0..total {
        let mut own = 0;
        for (output, &(first, second)) in
            sides.iter().enumerate().filter(|&(output, _)| rows.row(output)[support] != 0.0)
        {
            let (coefficient, second) = (rows.row(output)[support], second.unwrap_or(first));
            let other;
            (own, other) = if coefficient > 0.0 { (first, second) } else { (second, first) };
            packed[if machine.pairwise { other - usize::from(other > own) } else { output } * total + support] =
                coefficient;
        }
        counts[own] += 1.0;
    }
    (packed, counts)
}
