//! Newton's method by conjugate gradients, for a run of nearby problems.
//!
//! The preconditioner is the Hessian of one score under the rows' mean curvatures. It is factored in the space of the
//! features or of the rows that still bend the loss, whichever is smaller, and kept until it has cost its price in
//! iterations.

use std::sync::Arc;

use weightspill_core::Matrix;
use weightspill_core::algebra::{Algebra, add_scaled, dot, scale};
use weightspill_core::hyper::Role;

use super::point::Point;
use super::products::Products;
use crate::algebra::{gram, view};
use crate::descent::search_line;
use crate::problem::{Cholesky, Problem};
use crate::{Error, Faer, Result};

const MOST_STEPS: usize = 500;
const MOST_ITERATIONS: usize = 2000;
/// Each Newton step is solved to this share.
const ROUGHLY: f64 = 0.1;

/// `AᵀA + λ I`
struct Preconditioner {
    factor: Cholesky,
    /// `A`, where `A Aᵀ + λ I` was factored.
    rows: Option<Vec<f64>>,
    width: usize,
    strength: f64,
    /// In iterations.
    price: usize,
}

impl Preconditioner {
    fn new(point: &Point, products: &mut Products) -> Result<Self> {
        let (problem, width, mut rows) = (&point.problem, point.problem.inputs() + 1, Vec::new());
        let (strength, all, mut bending) = (problem.strengths[1], problem.rows.features, Vec::new());
        for (row, features) in all.each_row().enumerate() {
            let curvature = point.mean_curvature(row);
            if rows.is_empty() || curvature * (dot(features, features) + 1.0) > 0.01 * strength {
                let root = curvature.sqrt();
                rows.extend(features.iter().map(|value| value * root));
                rows.push(root);
                bending.push((row, root));
            }
        }
        let (matrix, count) = (Matrix::new(&rows, width), bending.len());
        let size = count.min(width);
        problem.require_factorable(size, "rows or features")?;
        let (mut square, mut work) = (vec![0.0; size * size], size * size * count.max(width));
        if all.rows() < width {
            let products = products.of(all);
            for (late, &(row, root)) in bending.iter().enumerate() {
                for (early, &(other, other_root)) in bending[..=late].iter().enumerate() {
                    square[early * size + late] = root * other_root * (products.row(row)[other] + 1.0);
                }
            }
            work = size * size * size / 2;
        } else if count < width {
            gram(&mut square, view(matrix));
        } else {
            gram(&mut square, view(matrix).transpose());
        }
        let factor = Cholesky::of_part(Matrix::new(&square, size), &Vec::from_iter(0..size), |_| strength)?;
        // An iteration takes four products with a vector, each several times slower than its share of one with a matrix.
        let price = work / (40 * all.rows() * width * problem.outputs.div_ceil(4));
        Ok(Self { factor, rows: (count < width).then_some(rows), width, strength, price: price + 2 })
    }

    fn solve(&self, problem: &Problem, values: &[f64]) -> Vec<f64> {
        let mut solved = values.to_vec();
        if let Some(rows) = &self.rows {
            let rows = Matrix::new(rows, self.width);
            let mut shares = vec![0.0; rows.rows() * problem.outputs];
            Faer.dot_rows(&mut shares, Matrix::new(values, self.width), rows);
            self.factor.solve(&mut shares);
            Faer.multiply(&mut solved, Matrix::new(&shares, rows.rows()), rows);
            solved.iter_mut().zip(values).for_each(|(own, value)| *own = (value - *own) / self.strength);
        } else {
            self.factor.solve(&mut solved);
        }
        solved
            .iter_mut()
            .zip(problem.roles())
            .filter(|(_, role)| *role == Role::Silent)
            .for_each(|(own, _)| *own = 0.0);
        solved
    }
}

/// The point half way to zero and its value, if that is lower.
fn halved<'a>(point: &Point<'a>, value: f64) -> Result<Option<(Point<'a>, f64)>> {
    let [parameters, scores] = [&point.parameters, &point.scores].map(|own| own.iter().map(|one| one / 2.0).collect());
    let next = Point::with_scores(point.problem, parameters, scores)?;
    Ok(Some(next.value()?).filter(|&own| own < value).map(|own| (next, own)))
}

pub(super) struct Newton {
    optimum: Vec<f64>,
    preconditioner: Option<Arc<Preconditioner>>,
    /// The iterations since it was made.
    spent: usize,
    products: Products,
}

impl Newton {
    pub fn new(size: usize) -> Self {
        Self { optimum: vec![0.0; size], preconditioner: None, spent: 0, products: Products::default() }
    }

    /// `H⁻¹ wanted`, until the residual is this share of it, in the preconditioner's norm.
    pub fn solve(&mut self, point: &Point, wanted: &[f64], tolerance: f64) -> Result<Vec<f64>> {
        let is_stale = self.preconditioner.as_ref().is_none_or(|own| self.spent > own.price);
        if is_stale {
            (self.preconditioner, self.spent) = (Some(Arc::new(Preconditioner::new(point, &mut self.products)?)), 0);
        }
        let preconditioner = self.preconditioner.clone().expect("it was just made");
        let (mut solved, mut left) = (vec![0.0; wanted.len()], wanted.to_vec());
        let mut direction = preconditioner.solve(&point.problem, &left);
        let mut size = dot(&left, &direction);
        let enough = tolerance * tolerance * size;
        for _ in 0..MOST_ITERATIONS {
            if !is_stale && self.spent > 2 * preconditioner.price {
                return self.solve(point, wanted, tolerance);
            }
            let bent = point.bend(&direction)?;
            let share = size / dot(&direction, &bent);
            // Rounding has then left nothing to gain.
            if !(share.is_finite() && share > 0.0) {
                break;
            }
            add_scaled(&mut solved, share, &direction);
            add_scaled(&mut left, -share, &bent);
            let next = preconditioner.solve(&point.problem, &left);
            let before = std::mem::replace(&mut size, dot(&left, &next));
            self.spent += 1;
            if size <= enough {
                break;
            }
            scale(&mut direction, size / before);
            add_scaled(&mut direction, 1.0, &next);
        }
        Ok(solved)
    }

    /// Goes on from the last optimum, until a step would lower the objective by the square of this share.
    pub fn optimum<'a>(&mut self, problem: Problem<'a>, tolerance: f64) -> Result<Point<'a>> {
        let mut point = Point::new(problem, self.optimum.clone())?;
        let mut value = point.value()?;
        // Rows that have moved far to the wrong side have no curvature to steer by, until the weights shrink.
        while let Some(lower) = halved(&point, value)? {
            (point, value) = lower;
        }
        for _ in 0..MOST_STEPS {
            let gradient = point.gradient();
            let step = self.solve(&point, &gradient, ROUGHLY)?;
            let (fall, changes) = (dot(&step, &gradient), problem.scores(&step)?);
            if !(fall + value).is_finite() {
                break;
            }
            (point, value) = search_line(-fall, 1.0, |share| {
                let (mut parameters, mut scores) = (point.parameters.clone(), point.scores.clone());
                add_scaled(&mut parameters, -share, &step);
                add_scaled(&mut scores, -share, &changes);
                let next = Point::with_scores(problem, parameters, scores)?;
                let (slope, own) =
                    (-dot(&next.slopes, &changes) - next.penalised_dot(&next.parameters, &step), next.value()?);
                // Past a sharp bend, even a gentle slope can have climbed above the start.
                Ok((if own > value * (1.0 + 1e-12) { slope.max(fall) } else { slope }, (next, own)))
            })?;
            if fall <= tolerance * tolerance * value {
                self.optimum.clone_from(&point.parameters);
                return Ok(point);
            }
        }
        Err(Error::NoConvergence)
    }
}
