//! Faults in the two sets that would make an attack's figures mean something else.

use std::collections::{HashMap, HashSet};

use weightspill_model::{Dataset, Labels};

use super::Records;
use crate::count;
use crate::statistics::binomial_quantile;

pub struct Split<'a> {
    pub records: Records<'a>,
    /// Each rules out `resisted`.
    pub faults: Vec<String>,
    pub notes: Vec<String>,
}

/// `3 rows (1, 7, 9)`
fn named(rows: &[usize]) -> String {
    let first: Vec<String> = rows.iter().take(5).map(|row| (row + 1).to_string()).collect();
    let (plural, more) = (if rows.len() == 1 { "" } else { "s" }, if rows.len() > 5 { ", …" } else { "" });
    format!("{} row{plural} (row {}{more})", count(rows.len() as u64), first.join(", "))
}

/// Leaves out what is no fair record. `reference` holds rows that a defence compared the members with.
pub fn examine<'a>(sets: [&'a Dataset; 2], reference: Option<&Dataset>, are_answers: bool, seed: u64) -> Split<'a> {
    let (fingerprints, mut faults, mut notes) = (sets.map(Dataset::fingerprints), Vec::new(), Vec::new());
    let mut kept = sets.map(|set| Vec::from_iter(0..set.rows()));
    let mut leave_out = |side: usize, is_unfair: &dyn Fn(usize) -> bool| -> Vec<usize> {
        kept[side].extract_if(.., |row| is_unfair(*row)).collect()
    };

    let mut repeats: HashMap<u64, u32> = HashMap::with_capacity(sets[0].rows());
    fingerprints[0].iter().for_each(|&own| *repeats.entry(own).or_default() += 1);
    let is_shared = |row: usize| repeats.contains_key(&fingerprints[1][row]);
    let shared: Vec<usize> = (0..sets[1].rows()).filter(|&row| is_shared(row)).collect();
    // Coarse data repeats by chance: a new row then has a twin about as often as a training row does. Two records can
    // get the same answer even where no two members did.
    let twinned = repeats.values().filter(|&&times| times > 1).sum::<u32>() + if are_answers { 4 } else { 0 };
    let by_chance = 1.5 * f64::from(twinned) / sets[0].rows() as f64;
    if shared.len() as u64 > binomial_quantile(sets[1].rows() as u64, by_chance.min(1.0), 0.999) {
        faults
            .push(format!("{} of --holdout are also in --train, and were left out", named(&leave_out(1, &is_shared))));
    } else if !shared.is_empty() {
        notes.push(format!("--train also has {} of --holdout, about as many as repeat within it.", named(&shared)));
    }

    let consulted =
        reference.map(Dataset::holds).map_or(Vec::new(), |holds| leave_out(1, &|row| holds(fingerprints[1][row])));
    if !consulted.is_empty() {
        notes.push(format!("{} of --holdout are the defence's reference rows, and were left out.", named(&consulted)));
    }

    let members: HashSet<&u64> = sets[0].groups.iter().collect();
    let straddling: Vec<usize> =
        (0..sets[1].groups.len()).filter(|&row| members.contains(&sets[1].groups[row])).collect();
    if !straddling.is_empty() {
        faults.push(format!("{} of --holdout belong to a group that is also in --train", named(&straddling)));
    }

    if let Labels::Classes(names) = &sets[0].labels {
        let totals = sets.map(Dataset::class_totals);
        for (side, [has, lacks]) in [["--train", "--holdout"], ["--holdout", "--train"]].into_iter().enumerate() {
            let is_lone = |class: usize| totals[side][class] > 0.0 && totals[1 - side][class] == 0.0;
            let lone: Vec<String> =
                (0..names.len()).filter(|&class| is_lone(class)).map(|class| format!("{:?}", names[class])).collect();
            if !lone.is_empty() {
                let (rows, lone) = (
                    leave_out(side, &|row| is_lone(sets[side].targets(sets[side].row(row))[0] as usize)),
                    lone[..lone.len().min(8)].join(", "),
                );
                faults.push(format!(
                    "class {lone} is missing from {lacks}, so its {} in {has} were left out",
                    named(&rows)
                ));
            }
        }
    }
    Split { records: Records::new(sets, kept, &fingerprints, seed), faults, notes }
}
