//! Turning a table's cells into the numbers that a model takes, in place.

use std::collections::HashMap;

use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64;

use super::columns::Plan;
use super::problem::listed;
use super::{BindError, Problem};
use crate::{Cell, Dataset, Input, InputKind, Labels, Segment, Table};

/// A label or category, with the ways of writing it evened out: `1`, `1.0` and `True` are one.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) enum Spelling {
    Number(u64),
    Text(String),
}

impl Spelling {
    pub fn of(cell: Cell) -> Self {
        let text = match cell {
            Cell::Number(value) => return Self::Number((value + 0.0).to_bits()),
            Cell::Text(text) => text.trim(),
            Cell::Missing => "nan",
        };
        match text.parse::<f64>().ok().filter(|value| value.is_finite()).or(truth_value(text)) {
            Some(value) => Self::of(Cell::Number(value)),
            None => Self::Text(text.to_lowercase()),
        }
    }
}

fn truth_value(text: &str) -> Option<f64> {
    ["false", "true"].iter().position(|word| text.eq_ignore_ascii_case(word)).map(|truth| truth as f64)
}

/// Finds cells among a model's classes or categories.
pub(super) struct Vocabulary<'a> {
    words: &'a [String],
    exact: HashMap<&'a str, usize>,
    /// `None` where two words share a spelling.
    loose: HashMap<Spelling, Option<usize>>,
}

impl<'a> Vocabulary<'a> {
    pub fn new(words: &'a [String]) -> Self {
        let mut loose = HashMap::new();
        for (place, word) in words.iter().enumerate() {
            loose.entry(Spelling::of(Cell::Text(word))).and_modify(|only| *only = None).or_insert(Some(place));
        }
        Self { words, exact: words.iter().map(String::as_str).zip(0..).collect(), loose }
    }

    pub fn place(&self, cell: Cell) -> Option<usize> {
        let exact = if let Cell::Text(text) = cell { self.exact.get(text).copied() } else { None };
        exact.or_else(|| *self.loose.get(&Spelling::of(cell))?)
    }
}

/// What one column's cells must be.
enum Rule<'a> {
    Number,
    OptionalNumber,
    Weight,
    Word { vocabulary: Vocabulary<'a>, open: bool },
}

impl Rule<'_> {
    fn read(&self, cell: Cell) -> Result<f64, Problem> {
        match (self, cell) {
            (Self::Word { vocabulary, open }, _) => match vocabulary.place(cell) {
                Some(place) => Ok(place as f64),
                None if cell == Cell::Missing => Err(Problem::Empty),
                None if *open => Ok(-1.0),
                None => Err(Problem::UnknownCategory { text: cell.to_string(), known: listed(vocabulary.words) }),
            },
            (_, Cell::Number(value)) if value.is_infinite() => Err(Problem::Infinite),
            (Self::Weight, Cell::Number(value)) if value < 0.0 => Err(Problem::NegativeWeight(value)),
            (_, Cell::Number(value)) => Ok(value),
            (Self::OptionalNumber, Cell::Missing) => Ok(f64::NAN),
            (Self::OptionalNumber, Cell::Text("NA" | "N/A" | "n/a" | "#N/A" | "NULL" | "null" | "None")) => {
                Ok(f64::NAN)
            }
            (_, Cell::Missing) => Err(Problem::Empty),
            (_, Cell::Text(text)) => truth_value(text).ok_or_else(|| not_a_number(text)),
        }
    }
}

fn not_a_number(text: &str) -> Problem {
    let grouped = text.chars().all(|c| c.is_ascii_digit() || c.is_whitespace() || "+-.,'".contains(c));
    let hint = if grouped && text.contains(|c: char| c.is_ascii_digit()) {
        " as this file writes them; save it with one decimal mark throughout and no thousands separators"
    } else {
        "; correct the cell, encode the column as training did, or leave it out with --ignore"
    };
    Problem::NotANumber { text: text.chars().take(60).collect(), hint }
}

/// A hash of each row's group, however it is spelt; none without that column.
pub(super) fn groups(tables: &[Table], plans: &[Plan]) -> Result<Vec<u64>, BindError> {
    let mut groups = Vec::new();
    for (table, column) in tables.iter().zip(plans).filter_map(|(table, plan)| Some((table, plan.group?))) {
        for (row, cell) in table.column(column).enumerate() {
            if cell == Cell::Missing {
                let place = format!(", row {}, {}", row + 1, table.title(column));
                return Err(BindError { place, ..Problem::Empty.in_table(table) });
            }
            groups.push(match Spelling::of(cell) {
                Spelling::Number(bits) => xxh3_64(&bits.to_le_bytes()),
                Spelling::Text(text) => xxh3_64(text.as_bytes()),
            });
        }
    }
    Ok(groups)
}

pub(super) fn convert(
    inputs: &[Input],
    tables: Vec<Table>,
    plans: &[Plan],
    labels: Labels,
) -> Result<Dataset, BindError> {
    let inputs = inputs.iter().map(|input| match &input.kind {
        InputKind::Number => Rule::Number,
        InputKind::OptionalNumber => Rule::OptionalNumber,
        InputKind::Text { categories, open } => Rule::Word { vocabulary: Vocabulary::new(categories), open: *open },
    });
    let targets = (0..labels.width()).map(|_| match &labels {
        Labels::Classes(classes) => Rule::Word { vocabulary: Vocabulary::new(classes), open: false },
        _ => Rule::Number,
    });
    let rules: Vec<_> = inputs.chain(targets).chain(plans[0].weight.map(|_| Rule::Weight)).collect();
    let (first, plan) = (&tables[0], &plans[0]);
    let name =
        |&column: &usize| first.names.as_ref().map_or_else(|| first.title(column), |names| names[column].clone());
    let (titles, label_names) = (plan.inputs.iter().map(|&column| first.title(column)), plan.labels.iter().map(name));
    let mut data = Dataset::new(titles.collect(), labels.clone(), label_names.collect(), plan.weight.is_some());
    data.header = plan.header(first);
    let mut columns: Vec<_> = plan.inputs.iter().chain(&plan.labels).copied().zip(0..).collect();
    columns.sort_unstable();
    data.columns = columns
        .iter()
        .map(|&(column, place)| (place, first.names.as_ref().map(|names| names[column].clone())))
        .collect();
    for (mut table, plan) in tables.into_iter().zip(plans) {
        let sources: Vec<usize> = plan.inputs.iter().chain(&plan.labels).chain(&plan.weight).copied().collect();
        let mut segments = std::mem::take(&mut table.segments);
        let outcomes: Vec<_> =
            segments.par_iter_mut().map(|segment| rewrite(segment, table.width, &sources, &rules)).collect();
        let first_row = data.rows();
        for (segment, outcome) in segments.into_iter().zip(outcomes) {
            if let Err((row, column, problem)) = outcome {
                let row = segment
                    .line(row)
                    .map_or(format!("row {}", data.rows() - first_row + row + 1), |line| format!("line {line}"));
                return Err(BindError {
                    place: format!(", {row}, {}", table.title(column)),
                    ..problem.in_table(&table)
                });
            }
            data.append(segment.values);
        }
    }
    Ok(data)
}

/// Replaces each row with its `sources` columns, each read by its rule. An error has the row and column.
fn rewrite(
    segment: &mut Segment,
    width: usize,
    sources: &[usize],
    rules: &[Rule],
) -> Result<(), (usize, usize, Problem)> {
    let in_order = sources.iter().copied().eq(0..width);
    let is_plain = |rule: &Rule| !segment.irregular && matches!(rule, Rule::Number | Rule::OptionalNumber);
    let checked: Vec<_> = sources.iter().zip(rules).filter(|(_, rule)| !is_plain(rule)).collect();
    let (rows, mut picked) = (segment.cell_count() / width, Vec::with_capacity(sources.len()));
    for row in 0..rows {
        for &(&column, rule) in &checked {
            let index = row * width + column;
            segment.values[index] = rule.read(segment.cell(index)).map_err(|problem| (row, column, problem))?;
        }
        if !in_order {
            picked.clear();
            picked.extend(sources.iter().map(|&column| segment.values[row * width + column]));
            segment.values[row * sources.len()..][..sources.len()].copy_from_slice(&picked);
        }
    }
    segment.values.truncate(rows * sources.len());
    Ok(())
}
