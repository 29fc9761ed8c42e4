use super::{Gradients, Interface, Oracle, Refusal};
use crate::algebra::Algebra;
use crate::model::{Dense, Link};
use crate::{Matrix, Real, Result};

/// A dense network in the same memory as its attacker, who still only asks.
pub struct DenseOracle<'a, T, A> {
    /// What computes it.
    pub algebra: A,
    /// The victim.
    pub network: Dense<'a, T>,
    /// What follows its scores.
    pub link: Link,
    /// What the attacker is told.
    pub interface: Interface<T>,
    /// Twice [`Dense::units`] for each row that is to be computed at once.
    pub scratch: &'a mut [T],
}

impl<T: Real, A: Algebra<T>> DenseOracle<'_, T, A> {
    fn answer(&mut self, points: &[T], values: &mut [T], mut gradients: Gradients<T>) -> Result<()> {
        let (Interface { inputs, outputs, .. }, units) = (self.interface, Dense::<T>::units(self.network.widths()));
        let batch = crate::scratch::rows_that_fit(self.scratch, 2 * units)?;
        for (index, (points, values)) in
            points.chunks(batch * inputs).zip(values.chunks_mut(batch * outputs)).enumerate()
        {
            let (units, spare) = self.scratch.split_at_mut(points.len() / inputs * units);
            let answers = self.network.forward(self.algebra, Matrix::new(points, inputs), units)?;
            answers.chunks_exact_mut(outputs).for_each(|scores| self.link.apply(scores));
            if self.interface.access.has_values() {
                values.copy_from_slice(answers);
            }
            if let Some((output, gradients)) = &mut gradients {
                answers.chunks_exact_mut(outputs).for_each(|answer| self.link.pull_back(answer, *output));
                self.network.pull_back(
                    self.algebra,
                    units,
                    spare,
                    &mut gradients[index * batch * inputs..][..points.len()],
                )?;
            }
        }
        Ok(())
    }
}

impl<T: Real, A: Algebra<T>> Oracle<T> for DenseOracle<'_, T, A> {
    fn interface(&self) -> Interface<T> {
        self.interface
    }

    fn ask(&mut self, points: &[T], values: &mut [T], gradients: Gradients<T>) -> core::result::Result<(), Refusal> {
        let is_allowed = gradients.is_none() || self.interface.access.has_gradients();
        if is_allowed && self.answer(points, values, gradients).is_ok() { Ok(()) } else { Err(Refusal::Failed) }
    }
}
