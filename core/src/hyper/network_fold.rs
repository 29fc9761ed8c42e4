use super::{Block, Fold, RowLoss};
use crate::algebra::Algebra;
use crate::model::{Activation, Dense};
use crate::scratch::carve;
use crate::{Real, Result};

/// Sums a loss's gradient in every parameter of a dense network. The totals are that gradient.
#[derive(Clone, Copy, Debug)]
pub struct NetworkFold<'a, T, A> {
    algebra: A,
    network: Dense<'a, T>,
    loss: RowLoss<'a, T>,
    parameter_count: usize,
    widths: &'a [usize],
}

impl<'a, T: Real, A: Algebra<T>> NetworkFold<'a, T, A> {
    /// The first three arguments after `algebra` are those of [`Dense::new`].
    pub fn new(
        algebra: A,
        parameters: &'a [T],
        widths: &'a [usize],
        activations: &'a [Activation],
        loss: RowLoss<'a, T>,
    ) -> Result<Self> {
        let network = Dense::new(parameters, widths, activations)?;
        Ok(Self { algebra, network, loss, parameter_count: parameters.len(), widths })
    }

    /// [`Fold::scratch_per_row`] for a network of these widths.
    pub const fn memory(widths: &[usize]) -> usize {
        2 * Dense::<T>::units(widths) + widths[widths.len() - 1]
    }
}

impl<T: Real, A: Algebra<T>> Fold<T> for NetworkFold<'_, T, A> {
    fn totals_len(&self) -> usize {
        self.parameter_count
    }

    fn scratch_per_row(&self) -> usize {
        Self::memory(self.widths)
    }

    fn add(&self, block: Block<T>, totals: &mut [T], scratch: &mut [T]) -> Result<()> {
        let ([gradient], _) = carve(totals, [self.parameter_count])?;
        for part in block.parts(scratch, self.scratch_per_row())? {
            let ([units, spare], curvatures) =
                carve(scratch, [part.features.rows() * Dense::<T>::units(self.widths); 2])?;
            let scores = self.network.forward(self.algebra, part.features, units)?;
            for (row, scores) in scores.chunks_exact_mut(self.widths[self.widths.len() - 1]).enumerate() {
                self.loss.differentiate(
                    self.algebra,
                    scores,
                    part.targets.row(row),
                    part.weight(row),
                    &mut curvatures[..scores.len()],
                )?;
            }
            self.network.add_gradient(self.algebra, part.features, units, spare, gradient)?;
        }
        Ok(())
    }
}
