//! From the attacks' figures to a verdict.

use super::{Attack, Details, Lines, Performance};
use crate::chart::{Axis, Chart, Stroke};
use crate::{Verdict, count, percent};

/// Shadows are unlike the target where an accuracy differs by more than this.
const MOST_MISMATCH: f64 = 0.1;
/// No more rows than this many times those at hand are asked for.
const MOST_GROWTH: f64 = 100.0;
const CURVES: usize = 6;

/// One figure of one attack, against its line.
struct Test<'a> {
    attack: &'a Attack,
    is_auc: bool,
    /// The lower end, the estimate and the upper end.
    values: [f64; 3],
    line: f64,
}

impl Test<'_> {
    fn words(&self, lines: Lines) -> String {
        let ([low, estimate, high], name) = (self.values, &self.attack.name);
        if self.is_auc {
            return format!("the {name} attack has an AUC of {estimate:.3} ({low:.3} to {high:.3})");
        }
        let [low, estimate, high, fpr] = [low, estimate, high, lines.fpr].map(percent);
        format!("the {name} attack finds {estimate} of members ({low} to {high}) at {fpr} false positives")
    }

    /// How many times the rows would put its interval on one side of the line, if its estimate stayed.
    fn growth(&self) -> f64 {
        let [low, estimate, high] = self.values;
        ((if estimate > self.line { low } else { high } - estimate) / (self.line - estimate)).powi(2).min(MOST_GROWTH)
    }
}

fn tests(attacks: &[Attack], lines: Lines) -> Vec<Test<'_>> {
    let mut tests = Vec::new();
    for attack @ Attack { figures, .. } in attacks {
        tests.push(Test {
            attack,
            is_auc: true,
            values: [figures.auc_low, figures.auc, figures.auc_high],
            line: lines.auc,
        });
        let values = figures.at(lines.fpr).and_then(|rate| Some([rate.tpr_low?, rate.tpr?, rate.tpr_high?]));
        tests.extend(values.map(|values| Test { attack, is_auc: false, values, line: lines.tpr }));
    }
    tests
}

fn mismatch(target: Performance, shadows: Performance) -> Option<String> {
    let (gaps, [own, theirs]) = ([target, shadows].map(|own| own.train - own.holdout), [target, shadows]);
    let is_unlike = (own.train - theirs.train).abs().max((own.holdout - theirs.holdout).abs()) > MOST_MISMATCH
        || gaps[1] < gaps[0] / 2.0 - MOST_MISMATCH / 5.0;
    is_unlike
        .then(|| format!("the shadows ({theirs}) are unlike the target ({own}); give the --recipe that trained it"))
}

/// The verdict, the summary and the advice. Each of `faults` rules out `resisted`.
pub fn conclude(details: &Details, lines: Lines, faults: &[String]) -> (Verdict, String, String) {
    let tests = tests(&details.attacks, lines);
    // By the lower end, or the upper; of equals, the first.
    let strongest = |is_auc: bool, end: usize| {
        tests.iter().filter(|test| test.is_auc == is_auc).rev().max_by(|a, b| a.values[end].total_cmp(&b.values[end]))
    };
    let said = |end: usize| {
        let auc = strongest(true, end).map(|test| test.words(lines)).unwrap_or_default();
        let unmeasured = || format!("the share found at {} false positives is not measurable", percent(lines.fpr));
        format!("{auc}, and {}", strongest(false, end).map_or_else(unmeasured, |test| test.words(lines)))
    };
    let unsafe_because = |why: &str| format!("This is not safe: {why}.");
    if tests.iter().any(|test| test.values[0] > test.line) {
        let explains = |shift: &super::Shift| {
            shift.is_clear && strongest(true, 0).is_some_and(|best| best.values[0] <= shift.auc_high)
        };
        if details.shift.as_ref().is_some_and(explains) {
            let why = "the two sets differ by themselves as much as the attack finds; take --holdout from the same source as --train, by a random split";
            return (Verdict::Inconclusive, said(0), unsafe_because(why));
        }
        let advice = "Try `harden --defence past`, or train again with more data or a defence in the recipe.";
        return (Verdict::Leaks, said(0), advice.to_owned());
    }
    let unlike =
        details.target.zip(details.shadows.as_ref()).and_then(|(target, own)| mismatch(target, own.performance));
    let shifted = details.shift.filter(|shift| shift.is_clear).map(|_| "the two sets differ by themselves".to_owned());
    // A difference that favours the non-members would hide a leak of the same size.
    let is_reversed = |Attack { name, figures, .. }: &Attack| {
        name == "loss" && figures.auc_high < 0.5 && figures.auc < 1.0 - lines.auc
    };
    let reversed = details.attacks.iter().any(is_reversed).then(|| {
        "the model fits --holdout better than --train, so the two differ, perhaps in their mix of classes".to_owned()
    });
    if let Some(fault) = faults.first().cloned().or(unlike).or(shifted).or(reversed) {
        return (
            Verdict::Inconclusive,
            format!("{fault}. As it stands, {}", said(2)),
            unsafe_because("mend that, and audit again"),
        );
    }
    let loss =
        details.attacks.iter().find(|attack| attack.name == "loss").and_then(|attack| attack.figures.at(lines.fpr));
    let growth = tests.iter().filter(|test| test.values[2] >= test.line).map(Test::growth).reduce(f64::max);
    let fewer = details.members.min(details.non_members) as f64;
    // What the interval of an attack that finds nothing takes to stay under the line.
    let least = 12.0 * lines.fpr / (lines.tpr - lines.fpr).powi(2);
    match (growth, loss.and_then(|rate| rate.not_measurable.as_ref())) {
        (None, None) => {
            let more = if details.shadows.is_some() { "" } else { " Stronger attacks run with --shadows 16." };
            let advice = format!("No leak was detected, which does not show that there is none.{more}");
            (Verdict::Resisted, format!("not detected: at most, {}", said(2)), advice)
        }
        (None, Some(reason)) if fewer >= least => (Verdict::Inconclusive, said(2), unsafe_because(reason)),
        (growth, _) => {
            let rows = (fewer * growth.unwrap_or(1.0).max(1.5)).max(least);
            let round = 10f64.powf(rows.log10().floor() - 1.0);
            let (rows, about) = (
                count(((rows / round).ceil() * round) as u64),
                if growth == Some(MOST_GROWTH) { "over" } else { "about" },
            );
            (
                Verdict::Inconclusive,
                said(2),
                unsafe_because(&format!("{about} {rows} rows in each set would settle it")),
            )
        }
    }
}

/// The attack that finds the most members at the line's false positives, or else has the best AUC.
pub fn best(attacks: &[Attack], fpr: f64) -> Option<&Attack> {
    let merit =
        |attack: &Attack| (attack.figures.at(fpr).and_then(|rate| rate.tpr).unwrap_or(-1.0), attack.figures.auc);
    attacks.iter().reduce(|best, own| if merit(own) > merit(best) { own } else { best })
}

pub fn chart(details: &Details) -> Chart {
    const SHOWN: [&str; 8] =
        ["loss", "device-loss", "lira-online", "rmia", "attack-r", "modified-entropy", "label-only", "learned"];
    let mut chart = Chart::new(
        "Members found, against false alarms",
        Axis::log("false positive rate"),
        Axis::log("true positive rate"),
    );
    let shown = SHOWN.iter().filter_map(|name| details.attacks.iter().find(|attack| attack.name == *name));
    for (group, attack) in shown.take(CURVES).enumerate() {
        chart.add(&attack.name, group, Stroke::Solid, attack.figures.curve.iter().copied());
    }
    chart.add("guessing", CURVES, Stroke::Dashed, [[1.0 / details.non_members as f64; 2], [1.0; 2]]);
    chart
}
