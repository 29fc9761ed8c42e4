use schemars::JsonSchema;
use serde::Serialize;
use weightspill_core::algebra::class_of;
use weightspill_model::graph::Graph;

use super::{Examples, Loss};
use crate::{Backend, Result, run_rows};

/// How a network does on some rows.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
#[schemars(rename = "TrainingScore")]
pub struct Score {
    pub rows: usize,
    pub loss: f64,
    /// The share of rows with the right class, under the cross-entropy.
    pub accuracy: Option<f64>,
}

impl Examples {
    pub fn score(&self, graph: &Graph, loss: Loss, backend: &Backend) -> Result<Score> {
        let (scores, rows) = (run_rows(graph, graph.link().1, &self.inputs, backend)?, self.rows());
        let right = scores
            .chunks_exact(self.outputs)
            .enumerate()
            .filter(|&(row, own)| class_of(own, 0.0) == class_of(self.target(row), 0.5));
        let accuracy = (loss != Loss::Squared).then(|| right.count() as f64 / rows as f64);
        let [scores, targets] = [scores, self.targets.clone()].map(|values| Backend::CPU.tensor(values, (rows, ())));
        let [total, _] = loss.evaluate(&scores?, &targets?, 1.0)?;
        Ok(Score { rows, loss: f64::from(total.to_scalar::<f32>()?) / rows as f64, accuracy })
    }

    /// At most this many rows, evenly spread.
    pub fn sample(&self, most: usize) -> Self {
        let count = most.min(self.rows());
        self.select(&(0..count).map(|index| index * self.rows() / count).collect::<Vec<_>>())
    }
}
