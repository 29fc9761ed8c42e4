//! Kernel models, whose parameters are a dual coefficient for each row.

use faer::MatMut;
use rayon::prelude::*;
use weightspill_core::algebra::{Algebra, add_scaled, dot, largest_size};
use weightspill_core::hyper::{Block, Intercept, Loss};
use weightspill_core::model::Kernel;
use weightspill_core::{Matrix, Real};

use crate::algebra::mirror;
use crate::descent::search_line;
use crate::problem::{Cholesky, Problem};
use crate::smooth::STALLED;
use crate::{Error, Faer, Result, pairs};

const MOST_STEPS: usize = 100;

pub(crate) fn matrix(kernel: Kernel, rows: Matrix<f64>) -> Result<Vec<f64>> {
    const PART: usize = 64;
    let mut values = vec![0.0; rows.rows() * rows.rows()];
    let fill = |(part, values): (usize, &mut [f64])| {
        let (own, earlier) = (rows.take_rows(part * PART..(part + 1) * PART), rows.take_rows(0..(part + 1) * PART));
        let mut lower = vec![0.0; own.rows() * earlier.rows()];
        kernel.values(Faer, own, earlier, &mut lower)?;
        values
            .chunks_exact_mut(rows.rows())
            .zip(lower.chunks_exact(earlier.rows()))
            .for_each(|(row, lower)| row[..lower.len()].copy_from_slice(lower));
        Ok::<_, Error>(())
    };
    values.par_chunks_mut(PART * rows.rows()).enumerate().try_for_each(fill)?;
    mirror(MatMut::from_row_major_slice_mut(&mut values, rows.rows(), rows.rows()));
    Ok(values)
}

/// With `pairs`, a hinge loss has a score for each two of so many classes.
pub(crate) fn solve(kernel: Kernel, problem: &Problem, pairs: Option<usize>) -> Result<Vec<f64>> {
    let [l1, l2] = problem.strengths;
    let each: Vec<Result<Vec<f64>>> = match (problem.loss.loss, problem.intercept) {
        _ if !problem.tilt.is_empty() => return Err(Error::Unsupported("a kernel model with a perturbed objective")),
        (Loss::Hinge, Intercept::Free) if l1 == 0.0 => {
            let pulls = pairs.map_or_else(|| problem.pulls(), |classes| Ok(pulls_of_pairs(problem, classes)))?;
            let ceilings = |pulls: &Vec<f64>| pulls.iter().map(|pull| pull / l2).collect::<Vec<_>>();
            pulls
                .par_iter()
                .map(|pulls| pairs::solve(kernel, problem.rows.features, &ceilings(pulls), problem.tolerance.max(1e-8)))
                .collect()
        }
        (Loss::Squared | Loss::Logistic | Loss::SquaredHinge, Intercept::Absent) if l1 == 0.0 || l2 == 0.0 => {
            let count = problem.rows.features.rows();
            problem.require_factorable(count, "rows")?;
            // From here the features are the rows' kernel values.
            let values = matrix(kernel, problem.rows.features)?;
            let problem =
                &Problem { rows: Block { features: Matrix::new(&values, count), ..problem.rows }, ..*problem };
            let solve = if l1 == 0.0 { newton } else { on_scores };
            (0..problem.outputs).map(|output| Ok([solve(problem, output)?, vec![0.0]].concat())).collect()
        }
        _ => return Err(Error::Unsupported("this kernel model's loss, penalty and intercept")),
    };
    Ok(each.into_iter().collect::<Result<Vec<_>>>()?.concat())
}

/// In the order (0, 1), (0, 2), …, positive for the first. `class_weights` has one for each class, or none.
fn pulls_of_pairs(problem: &Problem, classes: usize) -> Vec<Vec<f64>> {
    let pull = |row: usize, pair: [usize; 2]| {
        let class = problem.rows.targets.row(row)[0] as usize;
        let weight = problem.rows.weight(row) * problem.loss.class_weights.get(class).unwrap_or(&1.0);
        weight * (f64::from(class == pair[0]) - f64::from(class == pair[1]))
    };
    let pairs = (0..classes).flat_map(|first| (first + 1..classes).map(move |second| [first, second]));
    pairs.map(|pair| (0..problem.rows.features.rows()).map(|row| pull(row, pair)).collect()).collect()
}

/// The loss's derivatives in one output's scores.
fn derivatives(problem: &Problem, output: usize, scores: &[f64]) -> Result<[Vec<f64>; 2]> {
    let all =
        problem.derivatives(scores.iter().flat_map(|&score| std::iter::repeat_n(score, problem.outputs)).collect())?;
    Ok(all.map(|values| values[output..].iter().step_by(problem.outputs).copied().collect()))
}

/// Solves `slopes(Kα) + λα = 0`. Rows with no curvature drop out of each step's system.
fn newton(problem: &Problem, output: usize) -> Result<Vec<f64>> {
    let (kernel, count, strength) = (problem.rows.features, problem.inputs(), problem.strengths[1]);
    let (mut coefficients, mut scores, mut first, mut least) =
        (vec![0.0; count], vec![0.0; count], None, f64::INFINITY);
    let residual = |mut slopes: Vec<f64>, coefficients: &[f64]| {
        add_scaled(&mut slopes, strength, coefficients);
        slopes
    };
    for _ in 0..MOST_STEPS {
        let [slopes, curvatures] = derivatives(problem, output, &scores)?;
        let missing = residual(slopes.clone(), &coefficients);
        let (left, first) = (largest_size(&missing), *first.get_or_insert(largest_size(&missing)));
        if left <= problem.tolerance * first || (left > 0.9 * least && left <= STALLED * first) {
            return Ok(coefficients);
        }
        least = least.min(left);
        let curved: Vec<usize> = (0..count).filter(|&row| curvatures[row] > 1e-100).collect();
        let mut solved: Vec<f64> = curved.iter().map(|&row| scores[row] - slopes[row] / curvatures[row]).collect();
        Cholesky::of_part(kernel, &curved, |row| strength / curvatures[row])?.solve(&mut solved);
        let (mut target, mut target_scores) = (vec![0.0; count], vec![0.0; count]);
        curved.iter().zip(solved).for_each(|(&row, value)| target[row] = value);
        Faer.dot_rows(&mut target_scores, kernel, Matrix::new(&target, count));
        let direction: Vec<f64> = target_scores.iter().zip(&scores).map(|(new, old)| new - old).collect();
        (coefficients, scores) = search_line(dot(&missing, &direction), 1.0, |share| {
            let between = |old: &[f64], new: &[f64]| {
                old.iter().zip(new).map(|(old, new)| (1.0 - share) * old + share * new).collect::<Vec<_>>()
            };
            let (coefficients, scores) = (between(&coefficients, &target), between(&scores, &target_scores));
            let [slopes, _] = derivatives(problem, output, &scores)?;
            Ok((dot(&residual(slopes, &coefficients), &direction), (coefficients, scores)))
        })?;
    }
    Err(Error::NoConvergence)
}

/// The penalty `|Kα|₁` is one problem for each row's score, solved by bisection.
fn on_scores(problem: &Problem, output: usize) -> Result<Vec<f64>> {
    let (count, strength) = (problem.inputs(), problem.strengths[0]);
    let [at_zero, _] = derivatives(problem, output, &vec![0.0; count])?;
    let mut scores: Vec<f64> =
        at_zero.iter().map(|slope| if slope.abs() > strength { -slope.sign() } else { 0.0 }).collect();
    for halvings in -8..56 {
        let [slopes, _] = derivatives(problem, output, &scores)?;
        // Each score's logarithm moves by ever smaller steps.
        let step =
            |score: f64, slope: f64| (-(slope * score.sign() + strength).sign() * 0.5f64.powi(halvings.max(-2))).exp();
        scores.iter_mut().zip(slopes).for_each(|(score, slope)| *score *= step(*score, slope));
    }
    Cholesky::new(problem.rows.features.layout().0)?.solve(&mut scores);
    Ok(scores)
}
