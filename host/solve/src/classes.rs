//! Preconditioners for softmax, whose whole Hessian grows with the square of the classes.

use faer::MatMut;
use rayon::prelude::*;
use weightspill_core::Matrix;
use weightspill_core::algebra::{Algebra, add_scaled};
use weightspill_core::hyper::{Intercept, Loss, RowLoss};

use crate::algebra::mirror;
use crate::descent::Preconditioner;
use crate::problem::{Cholesky, Problem};
use crate::{Faer, Result};

/// Undoes the correlation of the features in each class's weights, at the cost of one class's Hessian.
pub(crate) fn shared(problem: &Problem) -> Result<Preconditioner<'static>> {
    let size = problem.inputs() + 1;
    // A row's curvature is about `1 / classes` at the start, and falls as the fit grows sure.
    let loss =
        RowLoss { scale: 0.3 * problem.loss.scale / problem.outputs as f64, ..RowLoss::regression(Loss::Squared) };
    let mut hessian = vec![0.0; size * size];
    Problem { loss, outputs: 1, tilt: &[], ..*problem }.gradient(&vec![0.0; size], Some(&mut hessian))?;
    Ok(Cholesky::new(&hessian)?.into_preconditioner())
}

/// Each class's own Hessian at `point`. A shift of all the classes alike bends the penalty alone, so it is kept apart.
pub(crate) fn separate<'a>(problem: &'a Problem, point: &[f64]) -> Result<Preconditioner<'a>> {
    let (width, classes) = (problem.inputs() + 1, problem.outputs);
    let [_, curvatures] = problem.derivatives(problem.scores(point)?)?;
    let penalties: Vec<f64> = problem.penalties().take(width).map(|[_, l2]| l2).collect();
    let kept: Vec<usize> = (0..width - usize::from(problem.intercept == Intercept::Absent)).collect();
    let factor = |class: usize| {
        let hessian = of_class(problem, &Vec::from_iter(curvatures[class..].iter().step_by(classes).copied()));
        Cholesky::of_part(Matrix::new(&hessian, width), &kept, |place| penalties[place])
    };
    let factors = (0..classes).into_par_iter().map(factor).collect::<Result<Vec<_>>>()?;
    let centre = move |values: &mut [f64]| {
        let mut mean = vec![0.0; width];
        values.chunks_exact(width).for_each(|own| add_scaled(&mut mean, (classes as f64).recip(), own));
        values.chunks_exact_mut(width).for_each(|own| add_scaled(own, -1.0, &mean));
        mean
    };
    Ok(Box::new(move |values| {
        let mut shift = centre(values);
        values.chunks_exact_mut(width).zip(&factors).for_each(|(own, factor)| factor.solve(&mut own[..kept.len()]));
        centre(values);
        shift.iter_mut().zip(&penalties).for_each(|(own, &l2)| *own = if l2 > 0.0 { *own / l2 } else { 0.0 });
        values.chunks_exact_mut(width).for_each(|own| add_scaled(own, 1.0, &shift));
    }))
}

/// `Σ curvature · x xᵀ`, with a one after each row, over the rows that bend the loss enough to matter.
fn of_class(problem: &Problem, curvatures: &[f64]) -> Vec<f64> {
    let (width, least) = (problem.inputs() + 1, 0.02 * curvatures.iter().sum::<f64>() / curvatures.len() as f64);
    let (bent, mut hessian) =
        (Vec::from_iter((0..curvatures.len()).filter(|&row| curvatures[row] > least)), vec![0.0; width * width]);
    for rows in bent.chunks(256) {
        let scaled = |&row: &usize| {
            problem.rows.features.row(row).iter().chain([&1.0]).map(move |value| value * curvatures[row].sqrt())
        };
        let rows: Vec<f64> = rows.iter().flat_map(scaled).collect();
        Faer.add_symmetric(&mut hessian, Matrix::new(&rows, width), Matrix::new(&rows, width));
    }
    mirror(MatMut::from_row_major_slice_mut(&mut hessian, width, width));
    hessian
}
