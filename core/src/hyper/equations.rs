use super::{Fold, Form, LinearFold, Loss, RowLoss, Rows};
use crate::algebra::Algebra;
use crate::model::Linear;
use crate::scratch::carve;
use crate::{Error, Real, Result};

/// A loss on fixed rows, as a function of a model's parameters.
pub trait Equations<T> {
    /// The least scratch that [`Self::evaluate`] needs.
    fn memory(&self, with_jacobian: bool) -> usize;
    /// Whether the Jacobian is the same everywhere.
    fn is_linear(&self) -> bool;
    /// Whether the equations are a gradient, with a symmetric Jacobian, or a kernel model's dual ones.
    fn form(&self) -> Form;
    /// One pass: writes the left-hand sides `b` at the parameters `at`, and optionally their Jacobian.
    /// Returns [`LinearFold::dispersion`].
    fn evaluate(&self, at: &[T], values: &mut [T], jacobian: Option<&mut [T]>, scratch: &mut [T]) -> Result<T>;
}

/// The equations of a linear or kernel model.
#[derive(Clone, Copy)]
pub struct LinearEquations<'a, T, A> {
    /// What computes the products.
    pub algebra: A,
    /// The training rows.
    pub rows: &'a (dyn Rows<T> + Sync),
    /// What each of them is charged.
    pub loss: RowLoss<'a, T>,
    /// Which equations they are summed into.
    pub form: Form,
    /// Features, or support vectors.
    pub inputs: usize,
    /// Scores.
    pub outputs: usize,
}

impl<T: Real, A: Algebra<T>> Equations<T> for LinearEquations<'_, T, A> {
    fn memory(&self, with_jacobian: bool) -> usize {
        let (totals, per_row) = LinearFold::<T, A>::memory(self.loss.loss, self.inputs, self.outputs, with_jacobian);
        totals + per_row
    }

    fn is_linear(&self) -> bool {
        self.loss.loss == Loss::Squared
    }

    fn form(&self) -> Form {
        self.form
    }

    fn evaluate(&self, at: &[T], values: &mut [T], jacobian: Option<&mut [T]>, scratch: &mut [T]) -> Result<T> {
        let fold = LinearFold::gradient(self.algebra, Linear::new(at, self.inputs)?, self.loss, self.form);
        let fold = if jacobian.is_some() { fold.with_jacobian() } else { fold };
        let ([totals], scratch) = carve(scratch, [fold.totals_len()])?;
        totals.fill(T::zero());
        self.rows.fold(&fold, totals, scratch)?;
        if !totals.iter().all(|total| total.is_finite()) {
            return Err(Error::NotFinite);
        }
        values.copy_from_slice(&totals[..at.len()]);
        if let Some(jacobian) = jacobian {
            fold.write_jacobian(totals, jacobian);
        }
        Ok(fold.dispersion(totals))
    }
}
