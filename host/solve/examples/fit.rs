//! Fits the problems on standard input, one JSON line each, and prints their answers and least times.
//! `bench/solvers.py` compares those with scikit-learn's.

use std::time::Instant;

use serde::Deserialize;
use weightspill_core::hyper::{Intercept, Loss};
use weightspill_core::model::Kernel;
use weightspill_model::Labels;
use weightspill_solve::{Faer, Sample, Trainer};

#[derive(Deserialize)]
struct Request {
    /// A file of little-endian `f64`.
    features: String,
    targets: Vec<f64>,
    weights: Vec<f64>,
    classes: Option<usize>,
    loss: Loss,
    outputs: usize,
    intercept: Intercept,
    gamma: Option<f64>,
    /// One pair to fit, or several to choose from.
    strengths: Vec<[f64; 2]>,
    tolerance: f64,
    repeats: usize,
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for line in std::io::stdin().lines() {
        let request: Request = serde_json::from_str(&line?)?;
        let features: Vec<f64> =
            std::fs::read(&request.features)?.as_chunks().0.iter().copied().map(f64::from_le_bytes).collect();
        let labels = request.classes.map_or(Labels::Real(1), |count| Labels::Classes(vec![String::new(); count]));
        let sample = Sample {
            width: features.len() / request.targets.len(),
            features,
            labels,
            targets: request.targets,
            weights: request.weights,
        };
        let (kernel, tolerance) = (request.gamma.map(|gamma| Kernel::Rbf { gamma }), request.tolerance);
        let pairwise = kernel.is_some() && request.loss == Loss::Hinge && request.outputs > 1;
        let trainer =
            Trainer { kernel, pairwise, tolerance, ..Trainer::new(request.loss, request.outputs, request.intercept) };
        let mut runs = Vec::new();
        for _ in 0..request.repeats {
            let start = Instant::now();
            let strengths = if let [only] = request.strengths[..] {
                only
            } else {
                trainer.cross_validate(&sample, &request.strengths, 0)?
            };
            runs.push((trainer.fit(&sample, strengths)?, start.elapsed(), strengths));
        }
        let (body, time, strengths) = runs.into_iter().min_by_key(|run| run.1).ok_or("no repeats")?;
        let scores = body.scores(Faer, sample.features.clone(), sample.width)?;
        let parameters = body.last_layer()?.parameters();
        println!(
            "{}",
            serde_json::json!({"seconds": time.as_secs_f64(), "strengths": strengths, "parameters": parameters, "scores": scores})
        );
    }
    Ok(())
}
