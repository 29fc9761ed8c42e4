//! The `membership` check: can someone tell which records trained the model?

pub mod attacks;
pub mod calibrated;
mod conclusion;
pub mod label_only;
pub mod learned;
mod measure;
mod records;
mod shadows;
mod shift;
mod signals;
mod split;

use rayon::prelude::*;
use schemars::JsonSchema;
use serde::Serialize;
use weightspill_learn::{Outputs, Precision, evaluate, evaluate_node, finish_scores};
use weightspill_model::{Body, Dataset, Model};
use weightspill_solve::Faer;

use attacks::{Attacker, Scored};
pub use measure::{Figures, Rate};
pub use records::{Records, halves};
use shadows::Shadows;
pub use shadows::{LEAST_SHADOWS, Regimen, Shadow, Shadowing};
pub use shift::Shift;
use signals::by_class;
pub use signals::{Reading, Signal};

use crate::hyperparameters::Training;
use crate::{Check, Finding, Verdict, percent};

/// The false positive rates that are always reported.
const LIMITS: [f64; 2] = [0.01, 0.001];
const LEAST_RECORDS: usize = 5;
const EXPOSED: usize = 10;
/// The label-only attack runs unasked where it takes fewer multiplications than this.
const LABEL_ONLY_WORK: usize = 2_000_000_000;

/// Gives a device's answers for some rows.
pub type Ask<'a, 'b> = &'a mut (dyn FnMut(&Dataset) -> Result<Vec<f64>, String> + 'b);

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

/// Where the device's answers come from.
pub enum Answers<'a> {
    /// The file, run as its runtime would.
    File,
    /// An oracle, and whether the file is at hand too.
    Asked(&'a mut dyn FnMut(&Dataset) -> Result<Vec<f64>, String>, bool),
    /// The rows hold answers in place of inputs.
    Given,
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

#[derive(Debug, Default, Serialize, JsonSchema)]
#[schemars(rename = "MembershipDetails")]
pub struct Details {
    pub members: usize,
    pub non_members: usize,
    /// How many groups each set has, where rows are grouped.
    pub groups: Option<[usize; 2]>,
    pub attacks: Vec<Attack>,
    pub target: Option<Performance>,
    pub shadows: Option<ShadowReport>,
    pub shift: Option<Shift>,
    pub most_exposed: Option<Exposed>,
    /// The rows of each set that were attacked, from zero.
    #[serde(skip)]
    pub rows: [Vec<usize>; 2],
}

#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "MembershipAttack")]
pub struct Attack {
    /// Where there are two attackers, the device's begin with `device-`.
    pub name: String,
    pub attacker: Attacker,
    #[serde(flatten)]
    pub figures: Figures,
    /// Under a threshold for each class, chosen on the shadows or on the other half of the records.
    pub per_class_advantage: Option<f64>,
    /// The members', and then the others'.
    #[serde(skip)]
    pub scores: Vec<f64>,
}

/// Accuracy or, for a regression, R².
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Performance {
    pub train: f64,
    pub holdout: f64,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct ShadowReport {
    pub count: usize,
    pub training: String,
    /// Their mean.
    #[serde(flatten)]
    pub performance: Performance,
    /// Whether LiRA takes one deviation for all records.
    pub pools_variance: bool,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Exposed {
    pub attack: String,
    /// Of the training rows or windows, from 1 and from the highest score.
    pub rows: Vec<usize>,
}

impl Performance {
    /// Of some models, each with its answers and its members.
    pub fn of<'a>(models: impl Iterator<Item = (&'a [Signal], &'a [bool])>, records: &Records) -> Self {
        let targets = || records.rows().flat_map(|row| records.sets[0].targets(row));
        let variance = records.class_count().is_none().then(|| {
            let mean = targets().sum::<f64>() / targets().count() as f64;
            (targets().map(|target| (target - mean).powi(2)).sum::<f64>() / targets().count() as f64).max(1e-100)
        });
        let mut sums = [[0.0; 2]; 2];
        for (signal, &is_member) in models.flat_map(|(signals, is_member)| signals.iter().zip(is_member)) {
            let [sum, count] = &mut sums[usize::from(!is_member)];
            (*sum, *count) =
                (*sum + variance.map_or(signal.is_correct.into(), |own| 1.0 + signal.likelihood / own), *count + 1.0);
        }
        Self { train: sums[0][0] / sums[0][1], holdout: sums[1][0] / sums[1][1] }
    }
}

impl std::fmt::Display for Performance {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{} on members, {} on the others", percent(self.train), percent(self.holdout))
    }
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

/// The scores before any link, with no rounding between the layers.
fn logits(model: &Model, Training { data, fit }: Training) -> weightspill_learn::Result<Vec<f64>> {
    match &model.body {
        Body::Graph(graph) if graph.nodes.iter().any(|node| node.finish.quantise.is_some()) => {
            evaluate_node(graph, graph.link().1, Precision::Float, model, data)
        }
        _ => Ok(fit.scores.clone()),
    }
}

/// What each attacker has of the records: the file's holder first, if there is one.
fn views(
    request: &Request,
    answers: &mut Answers,
    records: &Records,
) -> Result<Vec<(Attacker, Reading, Vec<Signal>)>, Error> {
    let (model, mut views) = (request.model, Vec::new());
    let mut add = |attacker, [members, others]: [Result<Vec<f64>, Error>; 2]| {
        let answers = by_class(&model.body, records.pool([&members?, &others?]));
        if !answers.iter().all(|answer| answer.is_finite()) {
            return Err(Error::Asking("some of its outputs are not finite numbers; check the data's units".to_owned()));
        }
        let reading = if attacker == Attacker::File { Reading::Scores } else { Reading::of(&answers, records) };
        views.push((attacker, reading, reading.signals(&answers, records)));
        Ok(())
    };
    let is_regression = records.class_count().is_none();
    // A pipeline may scale a regression's scores into its targets' units.
    let finished = |set: Training, scores: Vec<f64>| Ok(finish_scores(model, set.data, &scores)?);
    if matches!(answers, Answers::File | Answers::Asked(_, true)) {
        let own = |set| {
            logits(model, set)
                .map_err(Error::from)
                .and_then(|own| if is_regression { finished(set, own) } else { Ok(own) })
        };
        add(Attacker::File, request.sets.map(own))?;
    }
    let answered = request.sets.map(|set| match answers {
        Answers::File if matches!(model.body, Body::Kernel(_)) => Ok(in_singles(set.fit.scores.clone())),
        Answers::File => finished(set, set.fit.scores.clone()).map(in_singles),
        Answers::Asked(ask, _) => ask(set.data).map_err(Error::Asking),
        Answers::Given => Ok(model.all_features(set.data)),
    });
    add(Attacker::Device, answered)?;
    Ok(views)
}

fn in_singles(mut values: Vec<f64>) -> Vec<f64> {
    values.iter_mut().for_each(|value| *value = f64::from(*value as f32));
    values
}

/// `None` where there is nothing to ask, or it would be slow and was not asked for.
fn label_only(
    request: &Request,
    answers: &mut Answers,
    records: &Records,
    (reading, signals): (Reading, &[Signal]),
) -> Result<Option<Scored>, Error> {
    let Request { model, axes, seed, .. } = *request;
    let work = model
        .body
        .graph()
        .map_or(model.inputs.len() * model.body.layers()[..].first().map_or(1, |own| own.inputs()), |own| own.work());
    let is_quick = matches!(answers, Answers::File)
        && (work + 200 * model.inputs.len()) * records.count() * label_only::COPIES < LABEL_ONLY_WORK;
    if records.class_count().is_none()
        || !(is_quick || request.shadowing.is_some() || reading == Reading::Probabilities(1.0))
    {
        return Ok(None);
    }
    let mut of_file = |rows: &Dataset| evaluate(Faer, model, rows, Outputs::Scores).map_err(|error| error.to_string());
    let asker: (Ask, _) = match answers {
        Answers::File => (&mut of_file, Reading::Scores),
        Answers::Asked(ask, _) => (&mut **ask, reading),
        Answers::Given => return Ok(None),
    };
    let right = label_only::right_copies(records, (model, axes), asker, signals, seed).map_err(Error::Asking)?;
    Ok(Some(Scored::new("label-only", right)))
}

fn seen<'a>(shadows: &'a Shadows, reading: Reading, records: &Records) -> Vec<Shadow<'a>> {
    let each = shadows.scores.par_iter().zip(&shadows.is_member);
    each.map(|(scores, is_member)| Shadow { signals: reading.signals_of_scores(scores, records), is_member }).collect()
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
    let views = views(request, &mut answers, &records)?;
    let (has_weights, strongest) = (views.len() > 1, &views[0].2[..]);
    let truth = Vec::from_iter((0..records.count()).map(|record| record < records.members()));
    details.target = Some(Performance::of([(strongest, &truth[..])].into_iter(), &records));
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
            found.extend(label_only(request, &mut answers, &records, (*reading, signals))?);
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
