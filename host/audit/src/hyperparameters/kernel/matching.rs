//! Finding each support vector among the training rows.

use rayon::prelude::*;
use weightspill_core::hyper::NO_SUPPORT;
use weightspill_core::{Matrix, Result};
use weightspill_model::{Body, KernelMachine};

use super::super::Subject;
use super::super::design::Design;

/// A row is a support vector if each feature is this near, as a share of its size: six digits, or `f32`, suffice.
const TOLERANCE: f64 = 2e-5;

/// A kernel model whose equal support vectors are merged, and which of those each row is.
pub(in crate::hyperparameters) struct Matched {
    body: Body,
    /// For each of the original support vectors, the merged one that it became.
    pub merged: Vec<u32>,
    /// For each row, its merged support vector or [`NO_SUPPORT`].
    pub supports: Vec<u32>,
    seen: Vec<bool>,
}

impl Matched {
    pub fn new(Subject { model, data, .. }: Subject, machine: &KernelMachine) -> Self {
        let index = Index::new(machine.supports());
        let (mut merged, mut supports) = (Vec::<u32>::new(), Vec::new());
        for (place, support) in machine.supports().each_row().enumerate() {
            let first = index.find(support).filter(|&first| first < place);
            merged.push(first.map_or((supports.len() / support.len()) as u32, |first| merged[first]));
            supports.extend(first.map_or(support, |_| &[]));
        }
        let (width, count) = (index.supports.columns(), supports.len() / index.supports.columns());
        let find = |row: &[f64]| index.find(row).map_or(NO_SUPPORT, |place| merged[place]);
        let block = |block| model.features_of(data, block).chunks_exact(width).map(find).collect::<Vec<_>>();
        let of_rows: Vec<u32> = (0..data.block_count()).into_par_iter().flat_map_iter(block).collect();
        let mut seen = vec![false; count];
        of_rows.iter().filter(|&&support| support != NO_SUPPORT).for_each(|&support| seen[support as usize] = true);
        let layer = machine.layer.regrouped(count, |place| merged[place] as usize);
        let body = Body::Kernel(KernelMachine { supports, layer, ..machine.clone() });
        Self { body, merged, supports: of_rows, seen }
    }

    pub fn body(&self) -> &Body {
        &self.body
    }

    pub fn machine(&self) -> &KernelMachine {
        let Body::Kernel(machine) = &self.body else { unreachable!("`new` makes a kernel body") };
        machine
    }

    /// How many support vectors are among the rows.
    pub fn found(&self) -> usize {
        self.seen.iter().filter(|&&seen| seen).count()
    }

    pub fn design<'a>(&'a self, subject: Subject<'a>) -> Result<Design<'a>> {
        Design::new(subject.model, subject.data, Some(&self.body), &self.supports)
    }

    /// The parameters whose equations need a row that is missing. An intercept's needs them all.
    pub fn unobserved(&self, without_intercepts: bool) -> Vec<usize> {
        let intercept = !without_intercepts && !self.seen.contains(&false);
        let observed =
            self.seen.iter().copied().chain([intercept]).cycle().take(self.machine().layer.parameters().len());
        observed.enumerate().filter(|&(_, observed)| !observed).map(|(index, _)| index).collect()
    }
}

/// Support vectors sorted along one direction, so that a row is compared with few.
struct Index<'a> {
    supports: Matrix<'a, f64>,
    /// How near counts as equal, for each feature.
    slack: Vec<f64>,
    direction: Vec<f64>,
    sorted: Vec<(f64, usize)>,
}

impl<'a> Index<'a> {
    fn new(supports: Matrix<'a, f64>) -> Self {
        let size = |column: usize| supports.each_row().fold(1e-30, |most: f64, row| most.max(row[column].abs()));
        let slack: Vec<f64> = (0..supports.columns()).map(|column| TOLERANCE * size(column)).collect();
        // Irrational shares keep rows of small integers apart.
        let direction = slack.iter().zip(2..).map(|(slack, place)| f64::from(place).sqrt().sin() / slack).collect();
        let mut index = Self { supports, slack, direction, sorted: Vec::new() };
        index.sorted = supports.each_row().map(|row| index.position(row)).zip(0..).collect();
        index.sorted.sort_by(|a, b| a.0.total_cmp(&b.0));
        index
    }

    fn position(&self, row: &[f64]) -> f64 {
        weightspill_core::algebra::dot(row, &self.direction)
    }

    /// The nearest support vector within the slack; of equals, the first.
    fn find(&self, row: &[f64]) -> Option<usize> {
        let (position, reach) = (self.position(row), row.len() as f64);
        let start = self.sorted.partition_point(|entry| entry.0 < position - reach);
        let distance = |place: usize| {
            let gaps = self
                .supports
                .row(place)
                .iter()
                .zip(row)
                .zip(&self.slack)
                .map(|((own, other), slack)| (own - other).abs() / slack);
            gaps.into_iter().try_fold(0.0, |most: f64, gap| (gap <= 1.0).then_some(most.max(gap)))
        };
        let near = self.sorted[start..].iter().take_while(|entry| entry.0 <= position + reach);
        let found = near.filter_map(|&(_, place)| Some((distance(place)?, place)));
        found.min_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1))).map(|(_, place)| place)
    }
}
