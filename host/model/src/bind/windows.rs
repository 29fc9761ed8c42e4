//! Cutting a sensor log, one row a time step, into the windows that a model takes.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::columns::Plan;
use super::{BindError, Problem};
use crate::{Dataset, Input, Model, Table};

/// Windows overlap, so they can outgrow the limit that their table was held to.
const MOST_CELLS: usize = 1 << 30;

#[derive(Clone, Debug)]
pub struct Windows {
    pub length: usize,
    pub stride: usize,
    /// The column that tells recordings apart.
    pub recording: Option<String>,
}

impl Windows {
    pub(super) fn inputs_of_one_step<'a>(&self, model: &'a Model) -> Result<&'a [Input], Problem> {
        match model.inputs.len().is_multiple_of(self.length) {
            true => Ok(&model.inputs[..model.inputs.len() / self.length]),
            false => Err(Problem::WindowLength { inputs: model.inputs.len(), length: self.length }),
        }
    }

    /// Each window's first row, and a hash of the unbroken run that it lies in. No run spans two files, recordings or
    /// groups or, if `breaks_at_labels`, two labels.
    pub(super) fn starts(
        &self,
        tables: &[Table],
        plans: &[Plan],
        channels: usize,
        breaks_at_labels: bool,
    ) -> Result<Vec<(usize, u64)>, BindError> {
        let (mut starts, mut first) = (Vec::new(), 0);
        for (table, plan) in tables.iter().zip(plans) {
            let mut continues = vec![true; table.rows()];
            for &column in plan.labels.iter().filter(|_| breaks_at_labels).chain(&plan.recording).chain(&plan.group) {
                let pairs = table.column(column).zip(table.column(column).skip(1));
                continues[1..]
                    .iter_mut()
                    .zip(pairs)
                    .for_each(|(continues, (before, here))| *continues &= before == here);
            }
            for run in continues.chunk_by(|_, &continues| continues) {
                let name = xxh3_64_with_seed(table.source.as_bytes(), first as u64);
                let own = (first..(first + run.len() + 1).saturating_sub(self.length)).step_by(self.stride);
                starts.extend(own.map(|start| (start, name)));
                first += run.len();
            }
        }
        match starts.len().saturating_mul(self.length * channels) {
            0 => Err(Problem::NoWindow(self.length).in_table(&tables[0])),
            cells if cells > MOST_CELLS => Err(Problem::TooManyWindows(MOST_CELLS).in_table(&tables[0])),
            _ => Ok(starts),
        }
    }

    pub(super) fn cut(&self, model: &Model, steps: &Dataset, starts: &[(usize, u64)]) -> Dataset {
        let firsts: Vec<usize> = starts.iter().map(|start| start.0).collect();
        let (mut windows, channels) = (steps.windows(self.length, &firsts), steps.input_titles.len());
        // Windows of one run are alike, so they are one group unless a column says.
        windows.groups = starts.iter().map(|&(first, run)| steps.groups.get(first).copied().unwrap_or(run)).collect();
        let axes: Vec<_> = model.input_shape.iter().copied().filter(|&size| size > 1).collect();
        // As PyTorch takes signals.
        if axes == [channels, self.length] && channels != self.length {
            windows.change_inputs(|row| {
                let by_channel: Vec<f64> =
                    (0..channels).flat_map(|channel| row[channel..].iter().step_by(channels).copied()).collect();
                row.copy_from_slice(&by_channel);
            });
        }
        windows
    }
}
