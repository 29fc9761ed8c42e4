//! Which column of a table plays which part.

use std::collections::HashMap;

use super::problem::listed;
use super::{BindError, Binding, Problem, find_name};
use crate::{Input, Model, Table, Task};

const LABEL_NAMES: [&str; 3] = ["target", "label", "class"];

/// Columns of one table.
pub(super) struct Plan {
    pub inputs: Vec<usize>,
    pub labels: Vec<usize>,
    pub weight: Option<usize>,
    pub recording: Option<usize>,
    pub group: Option<usize>,
}

pub(super) fn plan_all(
    model: &Model,
    wanted: &[Input],
    tables: &[Table],
    binding: &Binding,
    labelled: bool,
    training_header: &[String],
) -> Result<Vec<Plan>, BindError> {
    let mut plans: Vec<Plan> = Vec::new();
    for table in tables {
        let mut plan = plan(model, wanted, table, binding, labelled).map_err(|problem| problem.in_table(table))?;
        let aligned = match plans.first() {
            Some(first) => plan.align(table, (&tables[0].source, &first.header(&tables[0])), false),
            None => plan.align(table, ("the training data", training_header), true),
        };
        aligned.map_err(|problem| problem.in_table(table))?;
        plans.push(plan);
    }
    Ok(plans)
}

/// Exporters replace the punctuation in a column's name, and users change its case.
fn normalise(name: &str) -> String {
    let plain: String = name.trim().chars().map(|c| if c.is_alphanumeric() { c } else { '_' }).collect();
    plain.trim_start_matches('_').to_lowercase()
}

fn plan(model: &Model, wanted: &[Input], table: &Table, binding: &Binding, labelled: bool) -> Result<Plan, Problem> {
    if table.rows() == 0 {
        return Err(Problem::NoRows);
    }
    let names = table.names.as_deref().unwrap_or_default();
    let mut free = vec![true; table.width];
    let mut claim = |flag, name: &String| {
        let column = named_column(table, flag, name)?;
        if std::mem::replace(&mut free[column], false) {
            Ok(column)
        } else {
            Err(Problem::UsedTwice(table.title(column)))
        }
    };
    let mut labels = binding.labels.iter().map(|name| claim("--label", name)).collect::<Result<Vec<_>, _>>()?;
    let weight = binding.weight.as_ref().map(|name| claim("--weight", name)).transpose()?;
    let recording = binding
        .windows
        .iter()
        .flat_map(|windows| &windows.recording)
        .next()
        .map(|name| claim("--recording", name))
        .transpose()?;
    binding.ignored.iter().try_for_each(|name| claim("--ignore", name).map(drop))?;
    // It may also be the recording, or be ignored.
    let group = binding.group.as_ref().map(|name| named_column(table, "--group", name)).transpose()?;
    group.iter().for_each(|&column| free[column] = false);
    if let Some(features) = table.feature_count {
        free[features..].fill(false);
        if labels.is_empty() {
            labels.extend(features..features + table.label_count);
        }
        if labels.is_empty() && labelled {
            return Err(Problem::MissingLabelArray);
        }
    } else {
        // pandas writes its index with no name, and calls it "Unnamed: 0" on reading it back.
        let index_columns = names.iter().take_while(|name| name.is_empty() || name.starts_with("Unnamed: 0"));
        free[..index_columns.count()].fill(false);
    }

    let by_name = table.feature_count.is_none() && !names.is_empty() && wanted.iter().all(|input| input.name.is_some());
    let named_inputs = by_name.then(|| inputs_by_name(wanted, table, &mut free)).transpose()?;
    let mut rest: Vec<usize> = (0..table.width).filter(|&column| free[column]).collect();
    if labels.is_empty() && table.feature_count.is_none() {
        let needed = if by_name { 0 } else { wanted.len() };
        labels = default_labels(model, names, &mut rest, needed, labelled)?;
    }
    let inputs = named_inputs.unwrap_or(rest);
    if inputs.len() != wanted.len() {
        let besides =
            labels.first().map_or(String::new(), |&label| format!(" besides the label, {}", table.title(label)));
        let cure = cure_for_count(
            model,
            binding,
            &inputs.iter().filter_map(|&own| names.get(own)).collect::<Vec<_>>(),
            inputs.len(),
        );
        return Err(Problem::ColumnCount { expected: wanted.len(), found: inputs.len(), besides, cure });
    }
    Ok(Plan { inputs: in_models_axis_order(inputs, &model.input_shape, table), labels, weight, recording, group })
}

/// What to do about `found` columns of inputs, with any `names`, where the model takes another number.
fn cure_for_count(model: &Model, binding: &Binding, names: &[&String], found: usize) -> String {
    let axes: Vec<usize> = model.input_shape.iter().copied().filter(|&size| size > 1).collect();
    let columns =
        if names.iter().all(|name| name.is_empty()) { String::new() } else { format!(" ({})", listed(names)) };
    match (&binding.windows, &axes[..]) {
        (Some(_), _) => {
            format!("That is for one time step; of those columns{columns}, name any with --recording or --ignore")
        }
        (None, &[a, b]) if (a.min(b)..a.min(b) + 5).contains(&found) => {
            format!(
                "If each row is a time step, give --window {}, and --recording if a column names the recordings",
                a.max(b)
            )
        }
        _ => "Give the table as the model was trained on it, or leave columns out with --ignore".to_owned(),
    }
}

/// Moves an array's channels to the front or the back, where the model's shape differs from its own in just that.
fn in_models_axis_order(columns: Vec<usize>, wanted: &[usize], table: &Table) -> Vec<usize> {
    let (&[a, b, c], own) = (wanted, table.shape.get(1..).unwrap_or_default()) else { return columns };
    let last_axis = match *own {
        _ if own == wanted => return columns,
        [height, width, channels] if [channels, height, width] == [a, b, c] => channels,
        [channels, height, width] if [height, width, channels] == [a, b, c] => height * width,
        _ => return columns,
    };
    (0..last_axis).flat_map(|place| columns[place..].iter().step_by(last_axis).copied()).collect()
}

impl Table {
    /// Whether a name or position, as a flag gives it, is one of the columns.
    pub fn has_column(&self, name: &str) -> bool {
        named_column(self, "", name).is_ok()
    }
}

fn named_column(table: &Table, flag: &'static str, name: &str) -> Result<usize, Problem> {
    let by_position = name.parse::<usize>().ok().filter(|position| (1..=table.width).contains(position));
    let by_name = find_name(table.names.as_deref().unwrap_or_default(), name, normalise)?;
    by_name.or(by_position.map(|position| position - 1)).ok_or_else(|| {
        let named: Vec<_> = table.names.iter().flatten().filter(|name| !name.is_empty()).collect();
        let available = if named.is_empty() { format!("numbered 1 to {}", table.width) } else { listed(&named) };
        Problem::NoSuchColumn { flag, name: name.to_owned(), available }
    })
}

fn inputs_by_name(wanted: &[Input], table: &Table, free: &mut [bool]) -> Result<Vec<usize>, Problem> {
    let names = table.names.as_deref().unwrap_or_default();
    let find = |name: &String| {
        let missing = || Problem::MissingInput { name: name.clone(), available: listed(names) };
        let column = find_name(names, name, normalise)?.ok_or_else(missing)?;
        if std::mem::replace(&mut free[column], false) {
            Ok(column)
        } else {
            Err(Problem::UsedTwice(table.title(column)))
        }
    };
    wanted.iter().flat_map(|input| &input.name).map(find).collect()
}

/// Takes from `rest` a column with a usual label name, or else the last ones. `needed` of them are inputs.
fn default_labels(
    model: &Model,
    names: &[String],
    rest: &mut Vec<usize>,
    needed: usize,
    labelled: bool,
) -> Result<Vec<usize>, Problem> {
    let outputs = model.body.outputs();
    let count = match model.task {
        Task::Regression => outputs,
        Task::Unknown if rest.len() == needed + outputs => outputs,
        Task::Unknown | Task::Classes(_) => 1,
    };
    let is_named =
        |column: usize, usual: &str| names.get(column).is_some_and(|name| name.trim().eq_ignore_ascii_case(usual));
    let named = LABEL_NAMES.iter().find_map(|usual| rest.iter().position(|&column| is_named(column, usual)));
    match named {
        Some(place) if count == 1 => Ok(vec![rest.remove(place)]),
        _ if rest.len() == needed && labelled => Err(Problem::MissingLabel(names.len().max(needed))),
        _ if rest.len() <= needed && !labelled => Ok(Vec::new()),
        _ => Ok(rest.split_off(rest.len().saturating_sub(count))),
    }
}

impl Plan {
    /// The names of its inputs; none with no header.
    pub fn header(&self, table: &Table) -> Vec<String> {
        table.names.iter().flat_map(|names| self.inputs.iter().map(|&column| names[column].clone())).collect()
    }

    /// Puts the inputs in the order of another file's header. Where `may_rename`, a column may go by a new name in
    /// its old place.
    fn align(&mut self, table: &Table, (file, header): (&str, &[String]), may_rename: bool) -> Result<(), Problem> {
        let evened = |names: &[String]| names.iter().map(|name| normalise(name)).collect::<Vec<_>>();
        let (own, theirs) = (evened(&self.header(table)), evened(header));
        let mut places: HashMap<_, _> = own.iter().zip(self.inputs.iter().copied()).collect();
        let is_renamed = |name: &String| may_rename && (name.is_empty() || !places.contains_key(name));
        let Some(place) = own.iter().zip(&theirs).position(|(own, theirs)| own != theirs && !is_renamed(theirs)) else {
            return Ok(());
        };
        let reordered: Option<Vec<_>> = theirs.iter().map(|name| places.remove(name)).collect();
        self.inputs = reordered.ok_or_else(|| Problem::DifferentColumns {
            found: table.title(self.inputs[place]),
            expected: format!("column {:?}", header[place]),
            first_file: file.to_owned(),
        })?;
        Ok(())
    }
}
