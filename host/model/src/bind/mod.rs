//! Binding a table to a model: which column feeds which input, and which holds the label.

mod cells;
mod columns;
mod labels;
mod problem;

pub use problem::{BindError, Problem};

use crate::{Dataset, Labels, Model, Table};

/// What the user said about the columns. Each is a name, or a position from 1.
#[derive(Clone, Debug, Default)]
pub struct Binding {
    pub labels: Vec<String>,
    pub weight: Option<String>,
    pub ignored: Vec<String>,
}

/// Joins labelled tables. `known` gives the classes' spelling, where other data has settled it.
pub fn bind_labelled(
    model: &Model,
    tables: Vec<Table>,
    binding: &Binding,
    known: Option<&Labels>,
) -> Result<Dataset, BindError> {
    let plans = columns::plan_all(model, &tables, binding, true)?;
    let labels = labels::resolve(model, &tables, &plans, known)?;
    cells::convert(model, tables, &plans, labels)
}

/// Joins tables for prediction, leaving out any label.
pub fn bind_inputs(model: &Model, tables: Vec<Table>, binding: &Binding) -> Result<Dataset, BindError> {
    let mut plans = columns::plan_all(model, &tables, binding, false)?;
    plans.iter_mut().for_each(|plan| plan.labels.clear());
    cells::convert(model, tables, &plans, Labels::None)
}

/// The class that a label names, however it is spelt.
pub fn find_class(classes: &[String], label: &str) -> Option<usize> {
    cells::Vocabulary::new(classes).place(crate::Cell::Text(label))
}

/// The place of the one name that is `wanted`: exactly or, failing that, once `normalise` has evened both out.
fn find_name<S: AsRef<str>>(
    names: &[S],
    wanted: &str,
    normalise: fn(&str) -> String,
) -> Result<Option<usize>, Problem> {
    let mut found: Vec<_> = (0..names.len()).filter(|&index| names[index].as_ref() == wanted).collect();
    if found.is_empty() {
        let wanted = normalise(wanted);
        found.extend((0..names.len()).filter(|&index| normalise(names[index].as_ref()) == wanted));
    }
    if found.len() > 1 { Err(Problem::AmbiguousName(wanted.to_owned())) } else { Ok(found.pop()) }
}
