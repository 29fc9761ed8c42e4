//! Wang and Gong, *Stealing Hyperparameters in Machine Learning* (IEEE S&P 2018): every experiment, with our estimator
//! beside the paper's.

mod accuracy;
mod algorithms;
mod datasets;
mod rounding;
mod service;

use std::path::Path;

use weightspill_audit::chart::{Chart, Stroke};

use crate::study::{Error, Study};

/// The paper's values of `λ`, for the attack and for cross-validation.
const LAMBDAS: [f64; 7] = [1e3, 1e2, 1e1, 1.0, 1e-1, 1e-2, 1e-3];
/// The paper's plots show smaller errors as this.
const LEAST_ERROR: f64 = 1e-10;

#[derive(Clone, Copy)]
pub struct Scale {
    /// The most rows that a kernel model or a network trains on: for one fit, and where it is cross-validated.
    pub rows: [usize; 2],
    pub network_passes: usize,
    /// How many samples each figure of Train-Steal-Retrain is the median of.
    pub repeats: usize,
    pub most_synthetic_rows: usize,
}

impl Scale {
    pub const QUICK: Self = Self { rows: [2000, 400], network_passes: 300, repeats: 3, most_synthetic_rows: 100_000 };
    pub const FULL: Self =
        Self { rows: [2000, 2000], network_passes: 2000, repeats: 11, most_synthetic_rows: 1_000_000 };
}

/// The relative errors of the paper's estimator and of ours. Each is infinite where it gives no answer.
type Errors = [f64; 2];

fn add_both(chart: &mut Chart, name: &str, points: &[(f64, Errors)]) {
    let group = chart.series.last().map_or(0, |last| last.group + 1);
    for (estimator, (whose, stroke)) in [("paper", Stroke::Dashed), ("ours", Stroke::Solid)].into_iter().enumerate() {
        chart.add(
            format!("{name}, {whose}"),
            group,
            stroke,
            points.iter().map(|&(place, errors)| [place, errors[estimator].max(LEAST_ERROR)]),
        );
    }
}

/// `folder` holds the data sets.
pub fn run(folder: &Path, scale: Scale, seed: u64) -> Result<Study, Error> {
    let mut study = Study::default();
    let sets = datasets::read(folder, &mut study.notes)?;
    let [rows, validated] = scale.rows;
    study.notes.extend([
        "The paper does not say how it scaled features. Ours are standardised, but for Diabetes, and real targets are centred.".to_owned(),
        "Our solvers run to convergence. The paper's are scikit-learn's at their defaults, which leave larger errors.".to_owned(),
        format!("Kernel models and networks train on at most {rows} rows, and on {validated} where they are cross-validated."),
        format!("Networks have {} sigmoid units and {} passes of L-BFGS. One held-out fold chooses their λ.", algorithms::UNITS, scale.network_passes),
        "The hosted service is a local stand-in, whose cost is its time on one thread. Those times vary from run to run.".to_owned(),
    ]);
    accuracy::against_lambda(&sets, scale, seed, &mut study);
    accuracy::under_perturbation(&sets, &mut study)?;
    accuracy::from_predictions(&sets, seed, &mut study)?;
    service::run(&sets, scale, seed, &mut study)?;
    rounding::run(&sets, scale, seed, &mut study);
    Ok(study)
}
