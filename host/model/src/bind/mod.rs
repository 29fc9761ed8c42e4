//! Binding a table to a model: which column feeds which input, and which holds the label.

mod cells;
mod columns;
mod labels;
mod problem;
mod windows;

pub use problem::{BindError, Problem};
pub use windows::Windows;

use crate::{Dataset, Labels, Model, Table, Task};

/// What the user said about the columns. Each is a name, or a position from 1.
#[derive(Clone, Debug, Default)]
pub struct Binding {
    pub labels: Vec<String>,
    pub weight: Option<String>,
    pub ignored: Vec<String>,
    /// The person or recording that each row belongs to.
    pub group: Option<String>,
    pub windows: Option<Windows>,
    /// Preprocessing outside the model: each number is multiplied by the first, and the second is added.
    pub rescaling: Option<[f64; 2]>,
}

/// Joins labelled tables. Any `training` rows settle the classes' spelling and the order of named columns.
pub fn bind_labelled(
    model: &Model,
    tables: Vec<Table>,
    binding: &Binding,
    training: Option<&Dataset>,
) -> Result<Dataset, BindError> {
    bind(model, tables, binding, Some(training))
}

/// Joins tables for prediction, leaving out any label.
pub fn bind_inputs(model: &Model, tables: Vec<Table>, binding: &Binding) -> Result<Dataset, BindError> {
    bind(model, tables, binding, None)
}

fn bind(
    model: &Model,
    tables: Vec<Table>,
    binding: &Binding,
    labelled: Option<Option<&Dataset>>,
) -> Result<Dataset, BindError> {
    let inputs = binding.windows.as_ref().map_or(Ok(&model.inputs[..]), |windows| windows.inputs_of_one_step(model));
    let inputs = inputs.map_err(|problem| problem.in_table(&tables[0]))?;
    let (known, header) = labelled.flatten().map_or((None, &[][..]), |own| (Some(&own.labels), &own.header));
    let mut plans = columns::plan_all(model, inputs, &tables, binding, labelled.is_some(), header)?;
    let labels = labelled.map_or(Ok(Labels::None), |_| labels::resolve(model, &tables, &plans, known))?;
    let breaks_at_labels = !matches!(labels, Labels::Real(_)) && model.task != Task::Regression;
    let starts = binding
        .windows
        .as_ref()
        .map(|windows| windows.starts(&tables, &plans, inputs.len(), breaks_at_labels))
        .transpose()?;
    plans.iter_mut().for_each(|plan| plan.labels.truncate(labels.width()));
    let groups = cells::groups(&tables, &plans)?;
    let mut data = cells::convert(inputs, tables, &plans, labels)?;
    data.groups = groups;
    if let Some([scale, offset]) = binding.rescaling {
        let is_number: Vec<_> =
            inputs.iter().map(|input| !matches!(input.kind, crate::InputKind::Text { .. })).collect();
        data.change_inputs(|row| {
            row.iter_mut()
                .zip(&is_number)
                .for_each(|(value, &is_number)| *value = if is_number { *value * scale + offset } else { *value })
        });
    }
    Ok(match binding.windows.as_ref().zip(starts) {
        Some((windows, starts)) => windows.cut(model, &data, &starts),
        None => data,
    })
}

/// A stand-in for a model that is still to be trained, with the sizes and the classes that these tables have.
pub fn stand_in_for(tables: &[Table], binding: &Binding, classifies: bool) -> Result<Model, BindError> {
    let of_size = |inputs: usize, outputs: usize, shape: Vec<usize>, task: Task| Model {
        task,
        ..Model::stand_in(inputs, outputs, shape)
    };
    let targets = if classifies { 1 } else { binding.labels.len().max(tables[0].label_count).max(1) };
    let plan = |inputs: usize| {
        let model = of_size(inputs, targets, Vec::new(), Task::Regression);
        columns::plan_all(&model, &model.inputs, tables, binding, true, &[])
    };
    let plans = match plan(1) {
        Err(BindError { problem: Problem::ColumnCount { found, .. }, .. }) if found > 0 => plan(found),
        other => other,
    }?;
    let (columns, stored) = (plans[0].inputs.len(), tables[0].shape.get(1..).unwrap_or_default());
    let shape = match &binding.windows {
        Some(windows) if windows.length > tables[0].rows() => {
            return Err(Problem::NoWindow(windows.length).in_table(&tables[0]));
        }
        Some(windows) => vec![windows.length, columns],
        None if stored.len() > 1 && stored.iter().product::<usize>() == columns => stored.to_vec(),
        None => vec![columns],
    };
    let inputs = shape.iter().product();
    if !classifies {
        return Ok(of_size(inputs, targets, shape, Task::Regression));
    }
    let classes = labels::all_classes(tables, &plans).map_err(|problem| problem.in_table(&tables[0]))?;
    Ok(of_size(inputs, if classes.len() == 2 { 1 } else { classes.len() }, shape, Task::Classes(classes)))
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
