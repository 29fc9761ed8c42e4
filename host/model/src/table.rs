use std::collections::HashMap;
use std::fmt;

/// A data file's cells, before any model has said what its columns mean.
#[derive(Clone, Debug, Default)]
pub struct Table {
    /// The file, for messages.
    pub source: String,
    pub width: usize,
    /// The header, if there is one.
    pub names: Option<Vec<String>>,
    /// Where the format itself tells features from the rest: how many leading columns are features.
    pub feature_count: Option<usize>,
    /// Where the format itself marks labels: how many columns after the features they take.
    pub label_count: usize,
    /// Whether the file leaves zeros out.
    pub sparse: bool,
    /// The sizes of an array's axes, as stored.
    pub shape: Vec<usize>,
    pub segments: Vec<Segment>,
}

/// Consecutive rows. A reader fills one on each thread, so a large table is never copied.
#[derive(Clone, Debug, Default)]
pub struct Segment {
    /// Row-major. Text is a NaN whose payload is its place in `texts`, plus one.
    pub(crate) values: Vec<f64>,
    texts: Vec<String>,
    text_places: HashMap<String, u32>,
    /// Whether any cell is text, missing or infinite.
    pub(crate) irregular: bool,
    /// `(row, line)` wherever a row is not on the line after the one before. Empty for files with no lines.
    line_jumps: Vec<(usize, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell<'a> {
    Number(f64),
    Text(&'a str),
    Missing,
}

impl Segment {
    pub fn with_capacity(cells: usize) -> Self {
        Self { values: Vec::with_capacity(cells), ..Self::default() }
    }

    #[inline]
    pub fn push_number(&mut self, value: f64) {
        if value.is_finite() {
            self.values.push(value);
        } else {
            self.irregular = true;
            self.values.push(if value.is_nan() { f64::NAN } else { value });
        }
    }

    pub fn push_numbers(&mut self, values: &[f64]) {
        // Folded and not searched, so that it runs on vectors.
        match values.iter().fold(true, |finite, value| finite & value.is_finite()) {
            true => self.values.extend_from_slice(values),
            false => values.iter().for_each(|&value| self.push_number(value)),
        }
    }

    pub fn push_text(&mut self, text: &str) {
        let place = self.text_places.get(text).copied().unwrap_or_else(|| {
            self.texts.push(text.to_owned());
            *self.text_places.entry(text.to_owned()).or_insert(self.texts.len() as u32)
        });
        self.irregular = true;
        self.values.push(f64::from_bits(f64::NAN.to_bits() | u64::from(place)));
    }

    pub fn push(&mut self, cell: Cell) {
        match cell {
            Cell::Number(value) => self.push_number(value),
            Cell::Text(text) => self.push_text(text),
            Cell::Missing => self.push_number(f64::NAN),
        }
    }

    /// Records the file's line for a row; rows are noted in order.
    pub fn note_line(&mut self, row: usize, line: u64) {
        if self.line(row) != Some(line) {
            self.line_jumps.push((row, line));
        }
    }

    /// Frees what only reading needed.
    pub fn finish(mut self) -> Self {
        self.text_places = HashMap::new();
        self.values.shrink_to_fit();
        self
    }

    pub fn cell_count(&self) -> usize {
        self.values.len()
    }

    pub(crate) fn line(&self, row: usize) -> Option<u64> {
        let jump = self.line_jumps.partition_point(|&(start, _)| start <= row).checked_sub(1)?;
        Some(self.line_jumps[jump].1 + (row - self.line_jumps[jump].0) as u64)
    }

    #[inline]
    pub(crate) fn cell(&self, index: usize) -> Cell<'_> {
        let value = self.values[index];
        if !value.is_nan() {
            return Cell::Number(value);
        }
        (value.to_bits() as u32).checked_sub(1).map_or(Cell::Missing, |place| Cell::Text(&self.texts[place as usize]))
    }
}

impl Table {
    /// An empty table of unnamed features and then a label of this name.
    pub fn of_features(features: usize, label: &str) -> Self {
        let names = std::iter::repeat_n(String::new(), features).chain([label.to_owned()]).collect();
        Self {
            width: features + 1,
            names: Some(names),
            feature_count: Some(features),
            label_count: 1,
            ..Self::default()
        }
    }

    pub fn rows(&self) -> usize {
        self.segments.iter().map(Segment::cell_count).sum::<usize>() / self.width.max(1)
    }

    /// One column's cells, from the top.
    pub fn column(&self, column: usize) -> impl Iterator<Item = Cell<'_>> {
        self.segments.iter().flat_map(move |segment| {
            (column..segment.cell_count()).step_by(self.width).map(move |index| segment.cell(index))
        })
    }

    /// Where an array holds batches of rows that are `width` wide, makes each a row and returns the axes before it.
    pub fn split_rows(&mut self, width: usize) -> Option<Vec<usize>> {
        let (&last, leading) = self.shape.split_last()?;
        let only_features = self.feature_count.is_none_or(|count| count == self.width);
        (last == width && leading.len() > 1 && self.width != width && only_features).then(|| {
            (self.width, self.names, self.feature_count) = (width, None, Some(width));
            leading.to_vec()
        })
    }

    /// A column as messages name it.
    pub(crate) fn title(&self, column: usize) -> String {
        match self.names.as_ref().map(|names| &names[column]).filter(|name| !name.is_empty()) {
            Some(name) => format!("column {name:?}"),
            None => format!("column {}", column + 1),
        }
    }
}

impl fmt::Display for Cell<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Number(value) => write!(out, "{value}"),
            Self::Text(text) => write!(out, "{text}"),
            Self::Missing => Ok(()),
        }
    }
}
