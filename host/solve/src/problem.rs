//! One objective on some rows, and what its solvers share.

use faer::linalg::triangular_solve::{solve_lower_triangular_in_place, solve_upper_triangular_in_place};
use faer::{MatMut, MatRef, Par};
use weightspill_core::Matrix;
use weightspill_core::hyper::{Block, Equations, Form, Intercept, LinearEquations, Role, RowLoss, roles};
use weightspill_core::model::Linear;

use crate::algebra::factor_columns;
use crate::descent::Preconditioner;
use crate::threads::Threaded;
use crate::{Error, Faer, Result};

/// The most parameters, or rows of a kernel, for which a square matrix is factored.
pub(crate) const MOST_FACTORED: usize = 6000;

/// `Σ loss + λ1 |w|₁ + (λ2 / 2) |w|² + tilt · w`
#[derive(Clone, Copy)]
pub(crate) struct Problem<'a> {
    pub rows: Block<'a, f64>,
    pub loss: RowLoss<'a, f64>,
    pub outputs: usize,
    pub intercept: Intercept,
    pub strengths: [f64; 2],
    /// Empty, or laid out as the parameters.
    pub tilt: &'a [f64],
    /// The largest entry of the gradient that may be left, as a share of that at zero.
    pub tolerance: f64,
}

impl Problem<'_> {
    pub fn inputs(&self) -> usize {
        self.rows.features.columns()
    }

    pub fn size(&self) -> usize {
        self.outputs * (self.inputs() + 1)
    }

    pub fn roles(&self) -> impl Iterator<Item = Role> + Clone + use<> {
        roles(self.inputs(), self.outputs, self.intercept)
    }

    /// Each parameter's own `λ1` and `λ2`.
    pub fn penalties(&self) -> impl Iterator<Item = [f64; 2]> + use<> {
        let [first, second] = self.strengths;
        self.roles().map(|role| role.penalty_slopes(1.0)).map(move |[l1, l2]| [first * l1, second * l2])
    }

    /// The gradient of the loss alone, and any Hessian.
    pub fn loss_gradient(&self, at: &[f64], hessian: Option<&mut [f64]>) -> Result<Vec<f64>> {
        let (rows, inputs, mut gradient) = (&Threaded(self.rows), self.inputs(), vec![0.0; at.len()]);
        let equations =
            LinearEquations { algebra: Faer, rows, loss: self.loss, form: Form::Primal, inputs, outputs: self.outputs };
        let mut scratch = vec![0.0; equations.memory(hessian.is_some())];
        equations.evaluate(at, &mut gradient, hessian, &mut scratch)?;
        Ok(gradient)
    }

    /// The same of all but the L1 term. An absent intercept is held at zero.
    pub fn gradient(&self, at: &[f64], mut hessian: Option<&mut [f64]>) -> Result<Vec<f64>> {
        let (mut gradient, size) = (self.loss_gradient(at, hessian.as_deref_mut())?, at.len());
        for (index, (role, [_, l2])) in self.roles().zip(self.penalties()).enumerate() {
            gradient[index] += l2 * at[index] + self.tilt.get(index).unwrap_or(&0.0);
            hessian.iter_mut().for_each(|hessian| hessian[index * (size + 1)] += l2);
            if role == Role::Silent {
                gradient[index] = 0.0;
                if let Some(hessian) = &mut hessian {
                    (0..size)
                        .filter(|&other| other != index)
                        .for_each(|other| (hessian[index * size + other], hessian[other * size + index]) = (0.0, 0.0));
                }
            }
        }
        Ok(gradient)
    }

    /// Every row's scores under any parameters.
    pub fn scores(&self, parameters: &[f64]) -> Result<Vec<f64>> {
        let mut scores = vec![0.0; self.rows.features.rows() * self.outputs];
        Linear::new(parameters, self.inputs())?.scores(Faer, self.rows.features, &mut scores)?;
        Ok(scores)
    }

    /// For each row and score, the loss's first and second derivatives.
    pub fn derivatives(&self, mut scores: Vec<f64>) -> Result<[Vec<f64>; 2]> {
        let mut curvatures = vec![0.0; scores.len()];
        let each = scores.chunks_exact_mut(self.outputs).zip(curvatures.chunks_exact_mut(self.outputs));
        for (row, (scores, curvatures)) in each.enumerate() {
            self.loss.differentiate(Faer, scores, self.rows.targets.row(row), self.rows.weight(row), curvatures)?;
        }
        Ok([scores, curvatures])
    }

    /// For a hinge loss: each score's rows' signs, times their weights.
    pub fn pulls(&self) -> Result<Vec<Vec<f64>>> {
        let [slopes, _] = self.derivatives(vec![0.0; self.rows.features.rows() * self.outputs])?;
        Ok((0..self.outputs)
            .map(|output| slopes[output..].iter().step_by(self.outputs).map(|slope| -slope).collect())
            .collect())
    }

    pub fn require_factorable(&self, size: usize, unit: &'static str) -> Result<()> {
        if size > MOST_FACTORED { Err(Error::TooLarge(MOST_FACTORED, unit)) } else { Ok(()) }
    }
}

/// A symmetric matrix that may be singular, as collinear features and softmax's intercepts make it.
pub(crate) struct Cholesky(Vec<f64>, usize);

impl Cholesky {
    pub fn new(matrix: &[f64]) -> Result<Self> {
        let size = matrix.len().isqrt();
        Self::of_part(Matrix::new(matrix, size), &(0..size).collect::<Vec<_>>(), |_| 0.0)
    }

    /// Of these rows and columns, with `extra` on each row's diagonal.
    pub fn of_part(matrix: Matrix<f64>, kept: &[usize], extra: impl Fn(usize) -> f64) -> Result<Self> {
        let (size, mut factor) = (kept.len(), vec![0.0; kept.len().pow(2)]);
        let floor = 1e-9 * kept.iter().map(|&row| matrix.row(row)[row]).sum::<f64>() / size as f64 + 1e-200;
        for ridge in [1e-14, 1e-11, 1e-8, 1e-5] {
            for (place, (own, &row)) in factor.chunks_exact_mut(size.max(1)).zip(kept).enumerate() {
                let source = matrix.row(row);
                own[place..].iter_mut().zip(&kept[place..]).for_each(|(entry, &column)| *entry = source[column]);
                own[place] += extra(row) + ridge * (own[place] + floor);
            }
            if factor_columns(MatMut::from_column_major_slice_mut(&mut factor, size, size)).is_ok() {
                return Ok(Self(factor, size));
            }
        }
        Err(weightspill_core::Error::Singular.into())
    }

    pub fn into_preconditioner(self) -> Preconditioner<'static> {
        Box::new(move |values| self.solve(values))
    }

    pub fn ln_determinant(&self) -> f64 {
        self.0.iter().step_by(self.1 + 1).map(|root| 2.0 * root.ln()).sum()
    }

    /// `values` may hold several right-hand sides, one after another.
    pub fn solve(&self, values: &mut [f64]) {
        let (lower, sides) = (MatRef::from_column_major_slice(&self.0, self.1, self.1), values.len() / self.1.max(1));
        let mut values = MatMut::from_column_major_slice_mut(values, self.1, sides);
        solve_lower_triangular_in_place(lower, values.as_mut(), Par::Seq);
        solve_upper_triangular_in_place(lower.transpose(), values, Par::Seq);
    }
}
