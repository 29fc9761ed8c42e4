//! One-against-rest logistic models, whose sigmoids are divided by their sum. No ratio of those is linear, so their
//! equations are solved by Levenberg and Marquardt's method.

use weightspill_core::Random;
use weightspill_core::algebra::{Algebra, add_scaled, dot, solve_lower, solve_upper};
use weightspill_core::extract::{Oracle, Refusal, Region};
use weightspill_core::{Matrix, Real};
use weightspill_solve::Faer;

use super::stolen::Rows;

/// Each step factors a matrix with a row for every parameter.
const MOST_PARAMETERS: usize = 1500;
const MOST_STEPS: usize = 200;

struct Equations {
    /// Each with a one after it, for the intercept.
    points: Rows,
    /// The logarithms of each point's probabilities, less their mean.
    targets: Rows,
}

fn centred(mut values: Vec<f64>) -> Vec<f64> {
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    values.iter_mut().for_each(|value| *value -= mean);
    values
}

impl Equations {
    /// For each point, the misfits and each sigmoid's logarithm's slope.
    fn evaluate<'a>(&'a self, parameters: &'a [f64]) -> impl Iterator<Item = [Vec<f64>; 2]> + 'a {
        self.points.iter().zip(&self.targets).map(|(point, targets)| {
            let scores: Vec<f64> = parameters.chunks_exact(point.len()).map(|row| dot(row, point)).collect();
            let mut misfits =
                centred(scores.iter().map(|&score| score.min(0.0) - (-score.abs()).exp().ln_1p()).collect());
            add_scaled(&mut misfits, -1.0, targets);
            [misfits, scores.iter().map(|&score| (-score).sigmoid()).collect()]
        })
    }

    fn misfit(&self, parameters: &[f64]) -> f64 {
        let squares: f64 = self.evaluate(parameters).map(|[misfits, _]| dot(&misfits, &misfits)).sum();
        (squares / (self.targets.len() * self.targets[0].len()) as f64).sqrt()
    }

    /// The Gauss-Newton matrix, and the gradient.
    fn linearise(&self, parameters: &[f64]) -> [Vec<f64>; 2] {
        let (size, width, classes) = (parameters.len(), self.points[0].len(), self.targets[0].len());
        let (mut matrix, mut gradient, mut rows) = (vec![0.0; size * size], vec![0.0; size], Vec::new());
        for (point, [misfits, slopes]) in self.points.iter().zip(self.evaluate(parameters)) {
            rows.extend(slopes.iter().flat_map(|slope| point.iter().map(move |value| slope * value)));
            for (class, gradient) in gradient.chunks_exact_mut(width).enumerate() {
                add_scaled(gradient, misfits[class] * slopes[class], point);
            }
        }
        let rows = Matrix::new(&rows, size);
        Faer.add_symmetric(&mut matrix, rows, rows);
        // Centring couples each class with every other.
        for (place, entry) in matrix.iter_mut().enumerate() {
            *entry *= f64::from(place / size / width == place % size / width) - 1.0 / classes as f64;
        }
        [matrix, gradient]
    }

    /// Returns the misfit that is left.
    fn solve(&self, parameters: &mut Vec<f64>) -> f64 {
        let (size, mut damping, mut misfit) = (parameters.len(), 1e-2, self.misfit(parameters));
        for _ in 0..MOST_STEPS.min(10_000_000_000 / size.pow(3)).max(20) {
            let [mut matrix, mut step] = self.linearise(parameters);
            matrix.iter_mut().step_by(size + 1).for_each(|entry| *entry += damping * (*entry + 1e-6));
            let mut tried = parameters.clone();
            if Faer.cholesky(&mut matrix, size).is_ok() {
                solve_lower(Matrix::new(&matrix, size), &mut step);
                solve_upper(Matrix::new(&matrix, size), &mut step);
                add_scaled(&mut tried, -1.0, &step);
            }
            match self.misfit(&tried) {
                lower if lower < 0.9999 * misfit => (*parameters, misfit, damping) = (tried, lower, damping / 8.0),
                _ if damping > 1e4 => break,
                _ => damping = 30.0 * damping.max(1e-9),
            }
        }
        misfit
    }
}

/// Each class's weights and intercept, with their error at fresh points. `None` if no such model fits.
pub(super) fn solve(oracle: &mut dyn Oracle<f64>, seed: u64) -> Result<Option<(Rows, f64)>, Refusal> {
    let interface = oracle.interface();
    let (inputs, classes) = (interface.inputs, interface.outputs);
    if classes * (inputs + 1) > MOST_PARAMETERS {
        return Ok(None);
    }
    let (mut random, checks) = (Random::new(seed).fork(), 32);
    let mut points = vec![0.0; (4 * (inputs + 1) + 2 * checks) * inputs];
    for (turn, point) in points.chunks_exact_mut(inputs).enumerate() {
        Region::of(&interface).typical(&mut random, [0.3, 1.0, 3.0][turn % 3], point);
    }
    let mut answers = vec![0.0; points.len() / inputs * classes];
    oracle.ask(&points, &mut answers, None)?;
    let readable = points
        .chunks_exact(inputs)
        .zip(answers.chunks_exact(classes))
        .filter(|(_, answer)| answer.iter().all(|&share| share > 1e-30));
    let (mut points, mut targets): (Rows, Rows) = readable
        .map(|(point, answer)| ([point, &[1.0]].concat(), centred(answer.iter().map(|share| share.ln()).collect())))
        .unzip();
    if points.len() < 2 * (inputs + 1) + checks {
        return Ok(None);
    }
    let fresh = Equations {
        points: points.split_off(points.len() - checks),
        targets: targets.split_off(targets.len() - checks),
    };
    let equations = Equations { points, targets };
    for intercept in [0.0, -3.0, 2.0] {
        let mut parameters = vec![0.0; classes * (inputs + 1)];
        parameters.iter_mut().skip(inputs).step_by(inputs + 1).for_each(|value| *value = intercept);
        match equations.solve(&mut parameters) {
            misfit if misfit < 3e3 * interface.precision => {
                return Ok(Some((
                    parameters.chunks_exact(inputs + 1).map(<[f64]>::to_vec).collect(),
                    fresh.misfit(&parameters),
                )));
            }
            // Another start helps only a small problem.
            _ if parameters.len() > 300 => break,
            _ => {}
        }
    }
    Ok(None)
}
