//! Whether labels are classes or numbers, and which class each stands for.

use std::cmp::Ordering;
use std::collections::HashSet;

use super::cells::{Spelling, Vocabulary};
use super::columns::Plan;
use super::problem::listed;
use super::{BindError, Problem};
use crate::{Cell, Labels, Model, Table, Task};

pub(super) fn resolve(
    model: &Model,
    tables: &[Table],
    plans: &[Plan],
    known: Option<&Labels>,
) -> Result<Labels, BindError> {
    let (outputs, classes) = (model.body.outputs(), model.class_count());
    let fail = |problem: Problem| problem.in_table(&tables[0]);
    let labels = match (known, &model.task) {
        (Some(known), _) => known.clone(),
        (None, Task::Regression) => Labels::Real(outputs),
        (None, Task::Unknown) if plans[0].labels.len() > 1 => Labels::Real(outputs),
        (None, Task::Unknown) => match distinct(tables, plans, classes) {
            found if found.len() == classes => Labels::Classes(sorted(found)),
            // Some of a network's numbered classes.
            found if outputs > 1 && found.iter().all(|cell| matches!(*cell, Cell::Number(class) if class.fract() == 0.0 && (0.0..classes as f64).contains(&class))) => {
                Labels::Classes(model.numbered_classes())
            }
            found if outputs == 1 && found.iter().any(|cell| matches!(cell, Cell::Number(_))) => Labels::Real(1),
            found => return Err(fail(other_classes(found, format!("has {classes} classes")))),
        },
        (None, Task::Classes(names)) => {
            Labels::Classes(match_classes(names, distinct(tables, plans, classes)).map_err(fail)?)
        }
    };
    match tables.iter().zip(plans).find(|(_, plan)| plan.labels.len() != labels.width()) {
        Some((table, plan)) => {
            Err(Problem::LabelCount { expected: labels.width(), found: plan.labels.len() }.in_table(table))
        }
        None => Ok(labels),
    }
}

/// The classes that a new model is to tell apart, in order.
pub(super) fn all_classes(tables: &[Table], plans: &[Plan]) -> Result<Vec<String>, Problem> {
    const MOST_CLASSES: usize = 1000;
    let found = distinct(tables, plans, MOST_CLASSES);
    if (2..=MOST_CLASSES).contains(&found.len()) && !found.iter().any(|&cell| is_fraction(cell)) {
        return Ok(sorted(found));
    }
    Err(other_classes(found, format!("needs from 2 to {MOST_CLASSES} classes")))
}

/// The different labels, up to a few more than `classes`.
fn distinct<'a>(tables: &'a [Table], plans: &[Plan], classes: usize) -> Vec<Cell<'a>> {
    let (mut seen, mut spellings) = (HashSet::new(), HashSet::new());
    let cells = tables.iter().zip(plans).flat_map(|(table, plan)| table.column(plan.labels[0]));
    let is_new = |cell: &Cell<'a>| match *cell {
        Cell::Missing => false,
        Cell::Number(value) => seen.insert(Ok((value + 0.0).to_bits())),
        Cell::Text(text) => seen.insert(Err(text)),
    };
    cells.filter(is_new).filter(|&cell| spellings.insert(Spelling::of(cell))).take(classes + 3).collect()
}

/// The labels that stand for the model's classes: the classes themselves, or as many others in the same order.
fn match_classes(classes: &[String], found: Vec<Cell>) -> Result<Vec<String>, Problem> {
    let vocabulary = Vocabulary::new(classes);
    let known = found.iter().filter(|&&cell| vocabulary.place(cell).is_some()).count();
    if known == found.len() || known == classes.len() {
        // A stray label is reported with its line when the cells are converted.
        return Ok(classes.to_vec());
    }
    // Labels that were encoded before training, as by scikit-learn's LabelEncoder, keep their order.
    let numbers: Option<Vec<f64>> = classes.iter().map(|class| class.parse().ok()).collect();
    match numbers {
        Some(numbers) if found.len() == classes.len() && found.iter().all(|&cell| !is_fraction(cell)) => {
            let found = sorted(found);
            Ok(numbers.iter().map(|own| found[numbers.iter().filter(|&other| other < own).count()].clone()).collect())
        }
        _ => Err(other_classes(found, format!("has the classes {}", listed(classes)))),
    }
}

fn is_fraction(cell: Cell) -> bool {
    matches!(cell, Cell::Number(value) if value.fract() != 0.0)
}

fn other_classes(found: Vec<Cell>, expected: String) -> Problem {
    match found.iter().find(|&&cell| is_fraction(cell)) {
        Some(example) => Problem::ContinuousLabel(example.to_string()),
        None => Problem::OtherClasses { found: listed(&sorted(found)), expected },
    }
}

fn sorted(mut cells: Vec<Cell>) -> Vec<String> {
    cells.sort_by(|a, b| match (a, b) {
        (Cell::Number(a), Cell::Number(b)) => a.total_cmp(b),
        (Cell::Number(_), _) => Ordering::Less,
        (_, Cell::Number(_)) => Ordering::Greater,
        _ => a.to_string().cmp(&b.to_string()),
    });
    cells.iter().map(Cell::to_string).collect()
}
