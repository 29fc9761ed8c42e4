//! The class weights that training may have used.

use weightspill_core::hyper::Loss;
use weightspill_core::hyper::class_weights::{self, Reach};
use weightspill_model::{Dataset, Labels, Model, Task, find_class};

use super::Subject;

/// Class weights as a user states them.
#[derive(Clone, Debug, PartialEq)]
pub enum ClassWeights {
    Equal,
    /// scikit-learn's `class_weight="balanced"`.
    Balanced,
    /// A weight for some labels; the others have 1.
    Each(Vec<(String, f64)>),
}

/// A stated class weight names no class.
#[derive(Debug, thiserror::Error)]
#[error("--class-weight names {label:?}, and the classes are {classes:?}")]
pub struct UnknownClass {
    label: String,
    classes: Vec<String>,
}

/// The classes as the data spells them, or else as the model does.
pub(super) fn class_names(model: &Model, data: Option<&Dataset>) -> Vec<String> {
    match (data.map(|data| &data.labels), &model.task) {
        (Some(Labels::Classes(names)), _) | (None, Task::Classes(names)) => names.clone(),
        (None, Task::Unknown) => model.numbered_classes(),
        _ => Vec::new(),
    }
}

impl ClassWeights {
    pub(super) fn check_names(&self, model: &Model, data: Option<&Dataset>) -> Result<(), UnknownClass> {
        let (Self::Each(stated), classes) = (self, class_names(model, data)) else { return Ok(()) };
        match stated.iter().find(|(label, _)| find_class(&classes, label).is_none()) {
            Some((label, _)) => Err(UnknownClass { label: label.clone(), classes }),
            None => Ok(()),
        }
    }

    /// One weight a class; `None` for balanced weights without the rows to count.
    pub(super) fn by_class(&self, model: &Model, data: Option<&Dataset>) -> Option<Vec<f64>> {
        let classes = class_names(model, data);
        let mut weights = vec![1.0; classes.len()];
        match self {
            Self::Equal => {}
            Self::Each(stated) => stated
                .iter()
                .try_for_each(|(label, weight)| find_class(&classes, label).map(|class| weights[class] = *weight))?,
            Self::Balanced => {
                let totals = data?.class_totals();
                weights.iter_mut().zip(&totals).for_each(|(weight, &own)| {
                    *weight = class_weights::balanced(own, totals.iter().sum(), totals.len())
                });
            }
        }
        Some(weights)
    }

    pub(super) fn scheme(&self) -> Scheme {
        match self {
            Self::Equal => Scheme::Equal,
            Self::Balanced => Scheme::Balanced,
            Self::Each(_) => Scheme::Stated,
        }
    }

    /// What the user stated, or else what is worth trying unasked.
    pub(super) fn to_try(stated: Option<&Self>) -> Vec<Self> {
        stated.map_or_else(|| vec![Self::Equal, Self::Balanced], |stated| vec![stated.clone()])
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Scheme {
    Equal,
    Balanced,
    Stated,
    /// Class 1 weighs this much against class 0, as the equations themselves suggest.
    Fitted(f64),
}

impl Scheme {
    pub fn name(self) -> &'static str {
        match self {
            Self::Equal => "equal",
            Self::Balanced => "balanced",
            Self::Stated => "stated",
            Self::Fitted(_) => "fitted",
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Weighting {
    pub scheme: Scheme,
    /// As [`weightspill_core::hyper::RowLoss::class_weights`].
    pub table: Vec<f64>,
    pub ln_prior: f64,
}

impl Weighting {
    pub const EQUAL: Self = Self { scheme: Scheme::Equal, table: Vec::new(), ln_prior: 0.0 };

    /// Each different table that is worth trying under a loss.
    pub fn all(subject: Subject, loss: Loss) -> Vec<Self> {
        let (outputs, mut found) = (subject.model.body.outputs(), Vec::<Self>::new());
        for tried in ClassWeights::to_try(subject.options.class_weights.as_ref()) {
            let Some(weights) = tried.by_class(subject.model, Some(subject.data)) else { continue };
            let spread = |reach| {
                let mut table = vec![1.0; weights.len() * outputs];
                class_weights::spread(&weights, reach, &mut table).ok().map(|()| table)
            };
            let one_against_rest = outputs > 2 && loss != Loss::Softmax;
            let each_balanced =
                (one_against_rest && tried == ClassWeights::Balanced).then(|| balanced_for_each_score(subject.data));
            let tables =
                [spread(Reach::EveryScore), spread(Reach::OwnScore).filter(|_| one_against_rest), each_balanced];
            for mut table in tables.into_iter().flatten() {
                if table.iter().all(|&weight| weight == 1.0) {
                    table.clear();
                }
                if found.iter().all(|other| other.table != table) {
                    found.push(Self {
                        scheme: tried.scheme(),
                        table,
                        ln_prior: if found.is_empty() { 0.0 } else { -1.5 },
                    });
                }
            }
        }
        if found.is_empty() { vec![Self::EQUAL] } else { found }
    }
}

/// What `OneVsRestClassifier` around a balanced classifier does: each class against the rest, balanced afresh.
fn balanced_for_each_score(data: &Dataset) -> Vec<f64> {
    let totals = data.class_totals();
    let (all, classes) = (totals.iter().sum::<f64>(), totals.len());
    let side = |class: usize, output: usize| if class == output { totals[output] } else { all - totals[output] };
    (0..classes * classes)
        .map(|entry| class_weights::balanced(side(entry / classes, entry % classes), all, 2))
        .collect()
}
