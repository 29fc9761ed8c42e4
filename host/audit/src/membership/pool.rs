//! Which records each shadow trains on.

use weightspill_learn::Key;
use weightspill_learn::train::{random_for, shuffled};

use super::Records;
use crate::statistics::Units;

/// The records in the order of their fingerprints, which each shadow is given them in.
pub(super) struct Pool {
    pub order: Vec<usize>,
    /// For each shadow, the places in that order that it trains on.
    pub trained: Vec<Vec<usize>>,
    pub key: Key,
}

impl Pool {
    /// Each unit is in as many shadows, and each shadow about as large as the training set.
    pub fn new(records: &Records, count: usize, seed: u64) -> Self {
        let order = records.by_fingerprint();
        let groups = records.sets.map(|set| &set.groups[..]);
        let names = if groups[0].is_empty() { records.fingerprints.clone() } else { records.pool(groups) };
        let (units, share) =
            (Units::named(&names), (records.members() as f64 / records.count() as f64).clamp(0.25, 0.75));
        let inside = ((share * count as f64).round() as usize).clamp(2, count - 2);
        let turns: Vec<Vec<usize>> = (0..units.count().div_ceil(count))
            .map(|block| shuffled(count, &mut random_for(seed, 13, block as u64)))
            .collect();
        let sees = |shadow: usize, unit: usize| (turns[unit / count][shadow] + unit) % count < inside;
        let of_shadow =
            |shadow| (0..order.len()).filter(|&place| sees(shadow, units.of_rows[order[place]] as usize)).collect();
        let described = |&record: &usize| {
            [records.fingerprints[record], units.of_rows[record].into(), (record < records.members()).into()]
        };
        let key = Key::new("split").with(&order.iter().map(described).collect::<Vec<[u64; 3]>>());
        Self { trained: (0..count).map(of_shadow).collect(), order, key }
    }
}
