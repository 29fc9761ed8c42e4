//! The `membership` check: can someone tell which records trained the model?

mod answers;
pub mod attacks;
pub mod calibrated;
mod conclusion;
mod details;
pub mod label_only;
pub mod learned;
mod measure;
mod pool;
mod records;
mod shadows;
mod shift;
mod signals;
mod split;

use rayon::prelude::*;
use weightspill_model::{Dataset, Model};

pub use answers::{Answers, Ask};
use attacks::{Attacker, Scored};
pub use details::{Attack, Details, Exposed, Performance, ShadowReport};
pub use measure::{Figures, Rate};
pub use records::{Records, halves};
use shadows::Shadows;
pub use shadows::{LEAST_SHADOWS, Regimen, Shadow, Shadowing};
pub use shift::Shift;
pub use signals::{Reading, Signal};

use crate::data_fit::Score;
use crate::hyperparameters::Training;
use crate::{Check, Finding, Verdict, percent};

/// The false positive rates that are always reported.
const LIMITS: [f64; 2] = [0.01, 0.001];
const LEAST_RECORDS: usize = 5;
const EXPOSED: usize = 10;
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Run(#[from] weightspill_learn::Error),
    #[error("{0}")]
    Asking(String),
    #[error("--shadows: {0}")]
    NoShadows(&'static str),
}

/// It leaks above this AUC, or above this true positive rate at this false one.
#[derive(Clone, Copy, Debug)]
pub struct Lines {
    pub auc: f64,
    pub tpr: f64,
    pub fpr: f64,
}

impl Lines {
    pub const USUAL: Self = Self { auc: 0.55, tpr: 0.02, fpr: 0.01 };
}

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub model: &'a Model,
    /// Those of one row.
    pub axes: &'a [usize],
    /// The members, and the non-members.
    pub sets: [Training<'a>; 2],
    /// The rows that a defence compared the members with.
    pub reference: Option<&'a Dataset>,
    pub shadowing: Option<Shadowing<'a>>,
    pub lines: Lines,
    pub seed: u64,
}

fn finding((verdict, summary, advice): (Verdict, String, String), details: Details, lines: Lines) -> Finding {
    let has = |attacker| details.attacks.iter().any(|attack| attack.attacker == attacker);
    Finding {
        check: Check::Membership,
        verdict,
        attacker: match has(Attacker::File) {
            true => "holds a record and its label, and either reads the file's logits or sees the device's outputs",
            false => "holds a record and its label, and sees the device's outputs",
        },
        summary,
        line: format!(
            "leaks if an AUC is surely above {}, or over {} of members are surely found at {} false positives; intervals are at 95%, and their lower ends allow for every attack tried",
            lines.auc,
            percent(lines.tpr),
            percent(lines.fpr)
        ),
        advice,
        notes: Vec::new(),
        charts: Vec::from_iter((!details.attacks.is_empty()).then(|| conclusion::chart(&details))),
        details: crate::Details::Membership(details),
        samples: None,
    }
}

pub fn not_run(reason: &str, advice: &str, lines: Lines) -> Finding {
    finding((Verdict::NotRun, reason.to_owned(), advice.to_owned()), Details::default(), lines)
}

fn seen<'a>(shadows: &'a Shadows, reading: Reading, records: &Records) -> Vec<Shadow<'a>> {
    let each = shadows.scores.par_iter().zip(&shadows.is_member);
    each.map(|(scores, is_member)| Shadow { signals: reading.signals_of_scores(scores, records), is_member }).collect()
}

/// For a model that has not been scored, since it can only be asked.
fn is_near_chance(members: &[Signal], records: &Records, target: Option<Performance>) -> bool {
    let Some(classes) = records.class_count() else {
        return target.is_some_and(|own| Score::Regressor { r2: own.train }.is_near_chance());
    };
    let outcomes = || records.classes.iter().copied().zip(members.iter().map(|signal| signal.is_correct));
    outcomes().any(|(class, _)| class != records.classes[0])
        && Score::of_outcomes(classes, outcomes(), None).is_near_chance()
}

fn most_exposed(attack: &Attack, rows: &[usize]) -> Exposed {
    let (mut order, by_score) = (Vec::from_iter(0..rows.len()), |a: &usize, b: &usize| {
        attack.scores[*b].total_cmp(&attack.scores[*a]).then(a.cmp(b))
    });
    order.select_nth_unstable_by(EXPOSED.min(rows.len()) - 1, by_score);
    order.truncate(EXPOSED);
    order.sort_by(by_score);
    Exposed { attack: attack.name.clone(), rows: order.iter().map(|&record| rows[record] + 1).collect() }
}

pub fn check(request: &Request, mut answers: Answers) -> Result<Finding, Error> {
    let Request { model, sets, lines, seed, .. } = *request;
    let split::Split { records, mut faults, mut notes } =
        split::examine(sets.map(|set| set.data), request.reference, matches!(answers, Answers::Given), seed);
    faults.extend(sets.iter().find_map(|set| set.fit.doubt.clone()));
    let mut details = Details { members: records.members(), non_members: records.kept[1].len(), ..Details::default() };
    if details.members.min(details.non_members) < LEAST_RECORDS {
        let few = format!("there are {} members and {} non-members to attack", details.members, details.non_members);
        let summary = faults.into_iter().chain([few]).collect::<Vec<_>>().join("; ");
        let advice = "This is not safe: give as --holdout more rows that did not train the model.".to_owned();
        return Ok(Finding { notes, ..finding((Verdict::Inconclusive, summary, advice), details, lines) });
    }
    let views = answers::views(request, &mut answers, &records)?;
    let (has_weights, strongest) = (views.len() > 1, &views[0].2[..]);
    let truth = records.truth();
    details.target = Some(Performance::of([(strongest, &truth[..])].into_iter(), &records));
    if sets[0].fit.score.is_none() && is_near_chance(&strongest[..records.members()], &records, details.target) {
        faults.push(
            "the answers do not clearly beat chance on the members; check the label column and its classes".to_owned(),
        );
    }
    let shadows = match request.shadowing {
        Some(_) if matches!(answers, Answers::Given) => {
            return Err(Error::NoShadows("they need the rows' inputs, and not their scores"));
        }
        Some(how) => Some(
            how.train((model, has_weights), (&records, request.reference), &strongest[..records.members()], seed)?
                .map_err(Error::NoShadows)?,
        ),
        None => None,
    };

    let mut scored: Vec<(Attacker, Scored)> = Vec::new();
    for (attacker, reading, signals) in &views {
        let own = shadows.as_ref().map_or(Vec::new(), |shadows| seen(shadows, *reading, &records));
        let lessons = if own.is_empty() { Vec::new() } else { attacks::lessons_of_shadows(&own, &records) };
        let mut found = attacks::on_answers(signals, &records, &lessons, seed)?;
        if let Some(shadows) = &shadows {
            found.extend(attacks::on_shadows(signals, &own, records.class_count().is_some()));
            details.shadows.get_or_insert_with(|| ShadowReport {
                count: own.len(),
                training: shadows.training.clone(),
                performance: Performance::of(own.iter().map(|own| (&own.signals[..], own.is_member)), &records),
                pools_variance: own.len() < calibrated::SHADOWS_FOR_OWN_DEVIATION,
            });
        }
        if *attacker == Attacker::Device {
            found.extend(answers::label_only(request, &mut answers, &records, (*reading, signals))?);
        }
        scored.extend(found.into_iter().map(|own| (*attacker, own)));
    }
    let limits: Vec<f64> = LIMITS.into_iter().chain(Some(lines.fpr).filter(|own| !LIMITS.contains(own))).collect();
    let tries = scored.len();
    let measured = |(attacker, Scored { name, scores, per_class_advantage }): (Attacker, Scored)| {
        let is_second = has_weights && attacker == Attacker::Device && name != "label-only";
        let (name, figures) = (
            format!("{}{name}", if is_second { "device-" } else { "" }),
            Figures::of(&scores, &records.units, &limits, tries),
        );
        Attack { name, attacker, figures, per_class_advantage, scores }
    };
    details.attacks = scored.into_par_iter().map(measured).collect();
    details.groups = (!sets[0].data.groups.is_empty()).then(|| records.units.each_ref().map(|own| own.count()));
    details.shift = if matches!(answers, Answers::Given) { None } else { shift::measure(&records) };
    details.most_exposed =
        conclusion::best(&details.attacks, lines.fpr).map(|best| most_exposed(best, &records.kept[0]));

    let conclusion = conclusion::conclude(&details, lines, &faults);
    notes.extend(
        faults.iter().filter(|fault| !conclusion.1.contains(*fault)).map(|fault| format!("Mind that {fault}.")),
    );
    notes.extend(details.shift.filter(|shift| shift.is_clear).map(|shift| {
        format!("A classifier that never sees the model tells --train from --holdout with an AUC of {:.3}. The attacks measure that shift too.", shift.auc)
    }));
    notes.extend(shadows.and_then(|own| own.note));
    details.rows = records.kept;
    Ok(Finding { notes, ..finding(conclusion, details, lines) })
}
