//! A data set as the core's estimators read it.

use std::borrow::Cow;

use rayon::prelude::*;
use weightspill_core::hyper::{Block, Fold, Rows};
use weightspill_core::{Matrix, Result};
use weightspill_model::{BLOCK_ROWS, Body, Dataset, Model};
use weightspill_solve::{Faer, fold_in_halves};

/// Rows, as some layer of a model sees them. They are computed a block at a time, so a large table is never copied.
pub(super) struct Design<'a> {
    model: &'a Model,
    data: &'a Dataset,
    /// The body whose last layer's inputs these are; `None` for the model's features themselves.
    through: Option<&'a Body>,
    /// For each row, the support vector that it is.
    supports: &'a [u32],
    /// Every block, where they are few or dear enough to keep.
    kept: Vec<OwnedBlock>,
}

#[derive(Clone)]
struct OwnedBlock {
    features: Vec<f64>,
    targets: Vec<f64>,
    weights: Vec<f64>,
}

impl<'a> Design<'a> {
    pub fn new(model: &'a Model, data: &'a Dataset, through: Option<&'a Body>, supports: &'a [u32]) -> Result<Self> {
        let mut design = Self { model, data, through, supports, kept: Vec::new() };
        let most_kept = if matches!(through, None | Some(Body::Linear(_))) { 1 << 20 } else { 1 << 24 };
        if data.rows() * design.width() <= most_kept {
            design.kept =
                (0..data.block_count()).into_par_iter().map(|block| design.compute(block)).collect::<Result<_>>()?;
        }
        Ok(design)
    }

    pub fn width(&self) -> usize {
        self.through.and_then(|body| body.last_layer().ok()).map_or(self.model.features.width(), |layer| layer.inputs())
    }

    pub fn rows(&self) -> usize {
        self.data.rows()
    }

    fn compute(&self, block: usize) -> Result<OwnedBlock> {
        let mut features = self.model.features_of(self.data, block);
        if let Some(body) = self.through {
            features = body.last_inputs(Faer, features, self.model.features.width())?;
        }
        let targets = self.data.block(block).flat_map(|row| self.data.targets(row)).copied().collect();
        let weights = self.data.block(block).take_while(|_| self.data.is_weighted()).map(|row| self.data.weight(row));
        Ok(OwnedBlock { features, targets, weights: weights.collect() })
    }

    fn with_block(&self, index: usize, visitor: &mut dyn FnMut(Block<f64>) -> Result<()>) -> Result<()> {
        let block =
            self.kept.get(index).map_or_else(|| self.compute(index).map(Cow::Owned), |kept| Ok(Cow::Borrowed(kept)))?;
        let first = index * BLOCK_ROWS;
        visitor(Block {
            features: Matrix::new(&block.features, self.width()),
            targets: Matrix::new(&block.targets, self.data.labels.width()),
            weights: &block.weights,
            supports: self.supports.get(first..first + self.data.block_len(index)).unwrap_or_default(),
        })
    }
}

impl Rows<f64> for Design<'_> {
    fn visit(&self, visitor: &mut dyn FnMut(Block<f64>) -> Result<()>) -> Result<()> {
        (0..self.data.block_count()).try_for_each(|index| self.with_block(index, visitor))
    }

    fn fold(&self, fold: &dyn Fold<f64>, totals: &mut [f64], _: &mut [f64]) -> Result<()> {
        fold_in_halves(0..self.data.block_count(), 16, totals, &|mut blocks, totals| {
            let mut scratch = vec![0.0; fold.scratch_per_row() * BLOCK_ROWS.min(self.rows())];
            blocks.try_for_each(|index| self.with_block(index, &mut |block| fold.add(block, totals, &mut scratch)))
        })
    }
}
