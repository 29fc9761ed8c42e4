use std::collections::HashSet;

use rayon::prelude::*;
use weightspill_core::hyper::Block;
use xxhash_rust::xxh3::xxh3_64;

/// Rows are always worked on in blocks of this many, so that sums do not depend on the file or the threads.
pub const BLOCK_ROWS: usize = 256;

/// Rows bound to a model. Each holds the model's inputs in order, then its targets, then its weight if it has one.
#[derive(Debug)]
pub struct Dataset {
    /// Each input's column, as messages name it.
    pub input_titles: Vec<String>,
    pub labels: Labels,
    /// The label columns' names.
    pub label_names: Vec<String>,
    /// For each row, a hash of the person or recording that it belongs to; empty where rows stand alone.
    pub groups: Vec<u64>,
    /// The first file's inputs and labels in its own order: each one's place in a row, and its name under a header.
    pub columns: Vec<(usize, Option<String>)>,
    /// The names of the columns that feed the inputs, or one time step's; empty with no header.
    pub(crate) header: Vec<String>,
    pub(crate) weighted: bool,
    segments: Vec<Vec<f64>>,
    /// The first row of each segment, and then the number of rows.
    starts: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Labels {
    None,
    /// This many real targets.
    Real(usize),
    /// One class index, standing for these labels as the data spells them.
    Classes(Vec<String>),
}

impl Labels {
    pub fn width(&self) -> usize {
        match self {
            Self::None => 0,
            Self::Real(count) => *count,
            Self::Classes(_) => 1,
        }
    }
}

fn numbered(width: usize) -> Vec<String> {
    (1..=width).map(|column| format!("feature {column}")).collect()
}

impl Dataset {
    pub(crate) fn new(input_titles: Vec<String>, labels: Labels, label_names: Vec<String>, weighted: bool) -> Self {
        let (groups, columns, header, segments) = Default::default();
        Self { input_titles, labels, label_names, groups, columns, header, weighted, segments, starts: vec![0] }
    }

    /// Rows that came from no file.
    pub fn of_block(block: Block<f64>, labels: Labels) -> Self {
        let mut data =
            Self::new(numbered(block.features.columns()), labels, vec!["target".to_owned()], !block.weights.is_empty());
        let row = |row| block.features.row(row).iter().chain(block.targets.row(row)).chain(block.weights.get(row));
        data.append((0..block.features.rows()).flat_map(row).copied().collect());
        data
    }

    /// Rows with no labels.
    pub fn of_inputs(inputs: Vec<f64>, width: usize) -> Self {
        let mut data = Self::new(numbered(width), Labels::None, Vec::new(), false);
        data.append(inputs);
        data
    }

    pub(crate) fn append(&mut self, values: Vec<f64>) {
        if !values.is_empty() {
            self.starts.push(self.rows() + values.len() / self.stride());
            self.segments.push(values);
        }
    }

    pub fn rows(&self) -> usize {
        self.starts[self.starts.len() - 1]
    }

    pub fn is_weighted(&self) -> bool {
        self.weighted
    }

    pub fn block_count(&self) -> usize {
        self.rows().div_ceil(BLOCK_ROWS)
    }

    pub fn block_len(&self, block: usize) -> usize {
        BLOCK_ROWS.min(self.rows() - block * BLOCK_ROWS)
    }

    /// The rows of one block.
    pub fn block(&self, block: usize) -> impl Iterator<Item = &[f64]> {
        self.rows_from(block * BLOCK_ROWS).take(BLOCK_ROWS)
    }

    pub fn rows_from(&self, first: usize) -> impl Iterator<Item = &[f64]> {
        let (segment, stride) = (self.starts.partition_point(|&start| start <= first) - 1, self.stride());
        let mut skipped = (first - self.starts[segment]) * stride;
        self.segments[segment..]
            .iter()
            .flat_map(move |values| values[std::mem::take(&mut skipped)..].chunks_exact(stride))
    }

    #[inline]
    pub fn targets<'a>(&self, row: &'a [f64]) -> &'a [f64] {
        &row[self.input_titles.len()..][..self.labels.width()]
    }

    #[inline]
    pub fn weight(&self, row: &[f64]) -> f64 {
        if self.weighted { row[row.len() - 1] } else { 1.0 }
    }

    /// The total weight of each class's rows; for regression, one total.
    pub fn class_totals(&self) -> Vec<f64> {
        let Labels::Classes(names) = &self.labels else {
            return vec![if self.weighted {
                self.rows_from(0).map(|row| self.weight(row)).sum()
            } else {
                self.rows() as f64
            }];
        };
        let mut totals = vec![0.0; names.len()];
        self.rows_from(0).for_each(|row| totals[self.targets(row)[0] as usize] += self.weight(row));
        totals
    }

    /// Changes each row's inputs in place.
    pub fn change_inputs(&mut self, change: impl Fn(&mut [f64]) + Sync) {
        let (stride, inputs) = (self.stride(), self.input_titles.len());
        self.segments
            .par_iter_mut()
            .for_each(|values| values.chunks_exact_mut(stride).for_each(|row| change(&mut row[..inputs])));
    }

    /// A copy of at most this many rows, evenly spread.
    pub fn sample(&self, rows: usize) -> Self {
        let rows = rows.min(self.rows());
        self.select(&(0..rows).map(|index| index * self.rows() / rows).collect::<Vec<_>>())
    }

    /// A copy of these rows.
    pub fn select(&self, rows: &[usize]) -> Self {
        let mut selected = self.without_rows(self.input_titles.clone());
        selected.append(rows.iter().map(|&row| self.row(row)).collect::<Vec<_>>().concat());
        selected.groups = rows.iter().filter_map(|&row| self.groups.get(row)).copied().collect();
        selected
    }

    pub fn row(&self, row: usize) -> &[f64] {
        self.rows_from(row).next().expect("the row exists")
    }

    /// For each row, a hash of its inputs and targets in single precision, in which the same row of two files agrees.
    pub fn fingerprints(&self) -> Vec<u64> {
        let (mut hashes, width) = (vec![0; self.rows()], self.input_titles.len() + self.labels.width());
        hashes.par_chunks_mut(BLOCK_ROWS).enumerate().for_each(|(block, hashes)| {
            let mut bytes = vec![[0; 4]; width];
            for (hash, row) in hashes.iter_mut().zip(self.block(block)) {
                bytes.iter_mut().zip(row).for_each(|(own, &value)| *own = (value as f32 + 0.0).to_le_bytes());
                *hash = xxh3_64(bytes.as_flattened());
            }
        });
        hashes
    }

    /// Tells whether it has a row with some fingerprint.
    pub fn holds(&self) -> impl Fn(u64) -> bool + use<> {
        let own: HashSet<u64> = self.fingerprints().into_iter().collect();
        move |fingerprint| own.contains(&fingerprint)
    }

    /// The same labels and weights, with other inputs for each row.
    pub fn with_inputs(&self, inputs: &[f64]) -> Self {
        let width = inputs.len() / self.rows();
        let mut changed = self.without_rows(numbered(width));
        let rows = inputs.chunks_exact(width).zip(self.rows_from(0));
        changed.append(
            rows.flat_map(|(inputs, row)| inputs.iter().chain(&row[self.input_titles.len()..])).copied().collect(),
        );
        changed
    }

    /// Each run of `length` rows from one of `starts` as one row, with its last row's labels and weight.
    pub(crate) fn windows(&self, length: usize, starts: &[usize]) -> Self {
        let channels = self.input_titles.len();
        let mut windows =
            self.without_rows(self.input_titles.iter().cycle().take(length * channels).cloned().collect());
        for starts in starts.chunks(BLOCK_ROWS) {
            let mut values = Vec::with_capacity(starts.len() * windows.stride());
            for (step, row) in starts.iter().flat_map(|&start| self.rows_from(start).take(length).enumerate()) {
                values.extend(if step + 1 < length { &row[..channels] } else { row });
            }
            windows.append(values);
        }
        windows
    }

    fn without_rows(&self, input_titles: Vec<String>) -> Self {
        let empty = Self::new(input_titles, self.labels.clone(), self.label_names.clone(), self.weighted);
        Self { header: self.header.clone(), ..empty }
    }

    fn stride(&self) -> usize {
        self.input_titles.len() + self.labels.width() + usize::from(self.weighted)
    }
}
