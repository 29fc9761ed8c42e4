//! The closed-form estimate over rows that arrive a few at a time.

use serde::{Deserialize, Serialize};

use crate::algebra::Portable;
use crate::error::require_shape;
use crate::hyper::{Block, Fold, Form, Intercept, LinearFold, Loss, Penalty, RowLoss, closed_form, roles};
use crate::model::Linear;
use crate::{Arena, Matrix, Result};

/// How a linear model is taken to have been trained.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Fit {
    /// Features.
    pub inputs: u16,
    /// Scores.
    pub outputs: u8,
    /// What each row was charged.
    pub loss: Loss,
    /// Whether a row's target is one class index.
    pub classifies: bool,
    /// What the weights were charged.
    pub penalty: Penalty,
    /// How the intercepts were treated.
    pub intercept: Intercept,
}

impl Fit {
    pub(super) fn parameter_count(&self) -> usize {
        (usize::from(self.inputs) + 1) * usize::from(self.outputs)
    }

    /// The values kept between rows: the parameters, and then the totals.
    pub(super) fn kept(&self) -> usize {
        self.parameter_count()
            + LinearFold::<f32, Portable>::memory(self.loss, self.inputs.into(), self.outputs.into(), false).0
    }

    /// Returns how many rows there were.
    #[inline(never)]
    pub(super) fn add(&self, kept: &mut [f32], rows: &[f32], arena: &mut Arena) -> Result<usize> {
        let (inputs, (parameters, totals)) = (self.inputs.into(), kept.split_at_mut(self.parameter_count()));
        let width = inputs + usize::from(if self.classifies { 1 } else { self.outputs });
        let loss = RowLoss { classifies: self.classifies, ..RowLoss::regression(self.loss) };
        let fold = LinearFold::gradient(Portable, Linear::new(parameters, inputs)?, loss, Form::Primal);
        require_shape(rows.len().is_multiple_of(width))?;
        let rows = Matrix::new(rows, width);
        let block = Block::new(rows.take_columns(0..inputs), rows.take_columns(inputs..width));
        fold.add(block, totals, arena.take(rows.rows() * fold.scratch_per_row())?)?;
        Ok(rows.rows())
    }

    /// `λ1`, `λ2` and the misfit.
    pub(super) fn solve(&self, kept: &[f32]) -> Result<[f32; 3]> {
        let (parameters, totals) = kept.split_at(self.parameter_count());
        let roles = roles(self.inputs.into(), self.outputs.into(), self.intercept);
        let solution = closed_form(self.penalty, roles, parameters, &totals[..parameters.len()])?;
        Ok([solution.value[0], solution.value[1], solution.misfit()])
    }
}
