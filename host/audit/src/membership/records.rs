//! The records that are attacked: the members, and then the non-members.

use weightspill_learn::train::random_for;
use weightspill_model::{Dataset, Labels};

use crate::statistics::Units;

pub struct Records<'a> {
    /// The members' data, and the non-members'.
    pub sets: [&'a Dataset; 2],
    /// The rows of each that are records.
    pub kept: [Vec<usize>; 2],
    pub units: [Units; 2],
    /// Each record's class; for a regression, zero.
    pub classes: Vec<usize>,
    /// A hash of each record's values.
    pub fingerprints: Vec<u64>,
    /// For each record, which of two halves its unit lies in. The order of the rows does not matter.
    pub halves: Vec<bool>,
}

/// Deals rows into two halves by their groups or, without those, by their fingerprints.
pub fn halves(groups: &[u64], fingerprints: &[u64], seed: u64) -> Vec<bool> {
    let salted = |name: &u64| random_for(seed, 11, *name).below(1 << 31) as u64 ^ (name << 32);
    if groups.is_empty() {
        return fingerprints.iter().map(|name| salted(name) % 2 == 1).collect();
    }
    // In turn, so that even a few groups fill both halves.
    let units = Units::named(&groups.iter().map(|name| salted(name).rotate_left(32)).collect::<Vec<_>>());
    units.of_rows.iter().map(|unit| unit % 2 == 1).collect()
}

fn picked(values: &[u64], rows: &[usize]) -> Vec<u64> {
    rows.iter().filter_map(|&row| values.get(row)).copied().collect()
}

impl<'a> Records<'a> {
    /// `fingerprints` are those of every row.
    pub fn new(sets: [&'a Dataset; 2], kept: [Vec<usize>; 2], fingerprints: &[Vec<u64>; 2], seed: u64) -> Self {
        let groups = [0, 1].map(|side| picked(&sets[side].groups, &kept[side]));
        let fingerprints = [0, 1].map(|side| picked(&fingerprints[side], &kept[side]));
        let units = [0, 1].map(|side| Units::of(&groups[side], kept[side].len()));
        let halves = [0, 1].map(|side| halves(&groups[side], &fingerprints[side], seed)).concat();
        let mut records = Self { sets, kept, units, classes: Vec::new(), fingerprints: fingerprints.concat(), halves };
        let classifies = records.class_count().is_some();
        records.classes =
            records.rows().map(|row| if classifies { sets[0].targets(row)[0] as usize } else { 0 }).collect();
        records
    }

    /// Every row of both.
    pub fn of_all(sets: [&'a Dataset; 2], seed: u64) -> Self {
        Self::new(sets, sets.map(|set| (0..set.rows()).collect()), &sets.map(Dataset::fingerprints), seed)
    }

    pub fn members(&self) -> usize {
        self.kept[0].len()
    }

    pub fn count(&self) -> usize {
        self.halves.len()
    }

    /// The records in an order that their rows' own does not affect.
    pub fn by_fingerprint(&self) -> Vec<usize> {
        let mut order = Vec::from_iter(0..self.count());
        order.sort_by_key(|&record| self.fingerprints[record]);
        order
    }

    /// Whether each is a member.
    pub fn truth(&self) -> Vec<bool> {
        (0..self.count()).map(|record| record < self.members()).collect()
    }

    /// `None` for a regression.
    pub fn class_count(&self) -> Option<usize> {
        if let Labels::Classes(names) = &self.sets[0].labels { Some(names.len()) } else { None }
    }

    pub fn row(&self, record: usize) -> &'a [f64] {
        let side = usize::from(record >= self.members());
        self.sets[side].row(self.kept[side][record - side * self.members()])
    }

    pub fn rows(&self) -> impl Iterator<Item = &'a [f64]> {
        (0..self.count()).map(|record| self.row(record))
    }

    /// From as many values for each row of each set, to those of the records.
    pub fn pool<T: Copy>(&self, values: [&[T]; 2]) -> Vec<T> {
        let (width, mut pooled) = (values[0].len() / self.sets[0].rows(), Vec::new());
        pooled.reserve(width * self.count());
        for (kept, values) in self.kept.iter().zip(values) {
            kept.iter().for_each(|row| pooled.extend_from_slice(&values[row * width..][..width]));
        }
        pooled
    }
}
