//! The sizes past which a file is refused.

use crate::Problem;

/// A limit, with what it counts.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    pub most: usize,
    pub unit: &'static str,
}

pub const MODEL_BYTES: Limit = Limit { most: 1 << 30, unit: "bytes in a model file" };
pub const SETTINGS_BYTES: Limit = Limit { most: 1 << 20, unit: "bytes of settings" };
pub const CONFIGURATION_BYTES: Limit = Limit { most: 1 << 23, unit: "bytes of a model's configuration" };
pub const MODEL_VALUES: Limit = Limit { most: 1 << 27, unit: "values in one part of a model" };
pub const GRAPH_STEPS: Limit = Limit { most: 1 << 22, unit: "steps of arithmetic around a model's layers" };
pub const TABLE_CELLS: Limit = Limit { most: 1 << 30, unit: "cells in a table" };
pub const TABLE_COLUMNS: Limit = Limit { most: 1 << 20, unit: "columns" };
pub const LINE_BYTES: Limit = Limit { most: 1 << 25, unit: "bytes in one row (is a quote left open?)" };
pub const SCHEMA_DEPTH: Limit = Limit { most: 32, unit: "levels of nested columns" };

impl Limit {
    /// The product of some sizes, if it is within the limit.
    pub(crate) fn check(self, sizes: &[usize]) -> Result<usize, Problem> {
        // An empty axis counts as one, or it would hide the rest.
        let room = sizes.iter().try_fold(1usize, |product, &size| product.checked_mul(size.max(1)));
        room.filter(|&room| room <= self.most).map(|_| sizes.iter().product()).ok_or(Problem::TooLarge(self))
    }
}
