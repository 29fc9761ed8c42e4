//! Finding a table in the start of a file: its dialect, any title above it, and any header.

use std::collections::HashMap;

use super::dialect::{Dialect, text, unwrapped};
use crate::Problem;
use crate::error::Result;
use crate::limits::TABLE_COLUMNS;

const SEPARATORS: [u8; 5] = *b",;\t| ";
const SAMPLE_ROWS: usize = 60;
/// Names that mark a header whose other names are numbers, such as wavelengths.
const LABEL_NAMES: [&str; 4] = ["target", "label", "class", "y"];

pub(super) struct Layout {
    pub dialect: Dialect,
    pub width: usize,
    pub names: Option<Vec<String>>,
    /// The offset of the first row of data.
    pub data_start: usize,
}

struct Row {
    start: usize,
    cells: Vec<Vec<u8>>,
}

/// The first rows, as one separator cuts them.
struct Sample {
    dialect: Dialect,
    rows: Vec<Row>,
    /// The commonest number of cells in a row.
    width: usize,
}

impl Layout {
    /// `None` if there are no rows at all.
    pub fn detect(bytes: &[u8]) -> Result<Option<Self>> {
        let samples = SEPARATORS.iter().map(|&separator| Sample::cut(bytes, separator)).collect::<Result<Vec<_>>>()?;
        // Of equals the last is taken, so the usual separators go last.
        let best = samples.into_iter().rev().max_by(|a, b| a.merit().total_cmp(&b.merit()));
        let Some(mut sample) = best.filter(|sample| !sample.rows.is_empty()) else { return Ok(None) };
        sample.settle_decimal_mark(bytes)?;
        sample.drop_titles();
        let names = sample.take_header();
        // Spreadsheets pad every row, the header too, to the widest that the sheet has had.
        let filled = |cells: &[Vec<u8>]| cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1);
        let used = sample.rows.iter().map(|row| &row.cells).chain(&names).map(|cells| filled(cells)).max().unwrap_or(0);
        let width = used.min(names.as_ref().map_or(sample.width, Vec::len));
        let names = names.map(|names| names[..width].iter().map(|name| text(name).into_owned()).collect());
        let data_start = sample.rows.first().map_or(bytes.len(), |row| row.start);
        Ok(Some(Self { dialect: sample.dialect, width, names, data_start }))
    }
}

impl Sample {
    fn cut(bytes: &[u8], separator: u8) -> Result<Self> {
        let (dialect, mut rows) = (Dialect { separator, decimal_comma: false }, Vec::new());
        dialect.each_record(bytes, |start, record| {
            if !dialect.is_blank(record) {
                TABLE_COLUMNS.check(&[dialect.cells(record).take(TABLE_COLUMNS.most + 1).count()])?;
                rows.push(Row { start, cells: dialect.cells(record).map(|cell| unwrapped(cell).to_vec()).collect() });
            }
            Ok(rows.len() < SAMPLE_ROWS)
        })?;
        let mut counts = HashMap::new();
        rows.iter().for_each(|row| *counts.entry(row.cells.len()).or_insert(0) += 1);
        let width = counts.into_iter().max_by_key(|&(width, count)| (count, width)).map_or(0, |(width, _)| width);
        Ok(Self { dialect, rows, width })
    }

    /// The right separator gives rows of one width, whose cells are numbers or hold no other separator.
    fn merit(&self) -> f64 {
        let is_clean = |cell: &Vec<u8>| is_number_either_way(cell) || !cell.iter().any(|byte| b",;\t|".contains(byte));
        let regular = self.rows.iter().filter(|row| row.cells.len() == self.width);
        let clean: usize = regular.map(|row| row.cells.iter().filter(|cell| is_clean(cell)).count()).sum();
        let numbers = self.rows.iter().flat_map(|row| &row.cells).filter(|cell| is_number_either_way(cell)).count();
        let share = |count: usize| count as f64 / (self.width * self.rows.len()).max(1) as f64;
        share(clean) + 0.1 * share(numbers).min(1.0) + if self.width > 1 { 0.5 } else { 0.0 }
    }

    /// Decides between `1.5` and `1,5` from all of `bytes`.
    fn settle_decimal_mark(&mut self, bytes: &[u8]) -> Result<()> {
        let (point, comma) = (self.dialect, Dialect { decimal_comma: true, ..self.dialect });
        if point.separator == b',' && !bytes.contains(&b'"') {
            return Ok(());
        }
        // For the point and then the comma: how many cells prove it the decimal mark, and one that it may not be in.
        let (mut proofs, mut doubtful) = ([0, 0], [None, None]);
        point.each_record(bytes, |_, record| {
            for cell in record.iter().map(unwrapped) {
                let (with_point, with_comma) = (point.number(cell).is_some(), comma.number(cell).is_some());
                match usize::from(with_comma) {
                    _ if with_point == with_comma => {}
                    mark if may_group_thousands(cell) => doubtful[mark] = Some(cell.to_vec()),
                    mark => proofs[mark] += 1,
                }
            }
            Ok(true)
        })?;
        // Semicolons are what spreadsheets separate with where the comma is the decimal mark.
        let usual = usize::from(point.separator == b';');
        self.dialect.decimal_comma =
            if proofs == [0, 0] { doubtful[1].is_some() && usual == 1 } else { proofs[1] > proofs[0] };
        match &doubtful[1 - usual] {
            Some(cell) if proofs == [0, 0] && doubtful[usual].is_none() => Err(Problem::invalid(
                format!("in {:?} the mark may be a decimal one or may group thousands", text(cell)),
                "save the file with commas between cells, decimal points and no thousands separators",
            )),
            _ => Ok(()),
        }
    }

    fn is_number(&self, cell: &[u8]) -> bool {
        self.dialect.number(cell).is_some()
    }

    /// Whether most of the rows after the first have a number in this column.
    fn is_numeric(&self, column: usize) -> bool {
        let cells = || self.rows.iter().skip(1).filter_map(|row| row.cells.get(column)).filter(|cell| !cell.is_empty());
        2 * cells().filter(|cell| self.is_number(cell)).count() > cells().count()
    }

    /// A title is a leading row with text, and either the wrong number of cells or few of them filled.
    fn drop_titles(&mut self) {
        let filled = |row: &Row| row.cells.iter().filter(|cell| !cell.is_empty()).count();
        let widest = self.rows.iter().filter(|row| row.cells.len() == self.width).map(filled).max().unwrap_or(0);
        let is_title = |index: usize| {
            let (row, next) = (&self.rows[index], self.rows.get(index + 1));
            let has_number = |row: &Row| row.cells.iter().any(|cell| self.is_number(cell));
            let opens_with_text =
                row.cells.iter().find(|cell| !cell.is_empty()).is_some_and(|cell| !self.is_number(cell));
            // R leaves out the name of its column of row names, and some programs end each row with a separator.
            let short_header = row.cells.len() + 1 == self.width && self.width > 2 && next.is_some_and(has_number);
            let sparse = 2 * filled(row) <= widest && next.is_some_and(|next| !has_number(next) || !has_number(row));
            opens_with_text && !short_header && (row.cells.len() < self.width || filled(row) > self.width || sparse)
        };
        let titles = (0..self.rows.len() - 1).take_while(|&index| is_title(index)).count();
        self.rows.drain(..titles);
    }

    fn take_header(&mut self) -> Option<Vec<Vec<u8>>> {
        let first = &self.rows[0].cells;
        let ends_in_separator = self.rows.iter().skip(1).all(|row| row.cells.last().is_some_and(Vec::is_empty));
        let unnamed = usize::from(first.len() + 1 == self.width && !ends_in_separator);
        let is_text = |cell: &Vec<u8>| !cell.is_empty() && !self.is_number(cell);
        let over_numbers: Vec<_> = (0..first.len()).filter(|&index| self.is_numeric(index + unnamed)).collect();
        let named = over_numbers.iter().filter(|&&index| is_text(&first[index])).count();
        let recurs = |index: usize| self.rows.iter().skip(1).any(|row| row.cells.get(index) == Some(&first[index]));
        let numbers: Vec<_> = first.iter().filter_map(|cell| self.dialect.number(cell)).collect();
        let is_label_name = |cell: &Vec<u8>| LABEL_NAMES.iter().any(|name| cell.eq_ignore_ascii_case(name.as_bytes()));
        // pandas names the columns of an array 0, 1, 2, …
        let counts_up = (0..)
            .zip(first.iter().filter(|cell| self.is_number(cell)))
            .all(|(index, cell)| *cell == format!("{index}").as_bytes());
        let is_header = (named > 0 && (numbers.is_empty() || 2 * named > over_numbers.len()))
            || (0..first.len())
                .any(|index| is_label_name(&first[index]) && !recurs(index) && (first[index].len() > 1 || named > 0))
            || (counts_up && numbers.len() >= 3)
            || (numbers.is_empty() && over_numbers.is_empty() && !(0..first.len()).any(recurs));
        let mut names = is_header.then(|| self.rows.remove(0).cells)?;
        // NumPy's savetxt writes its header as a comment.
        names[0] = names[0].strip_prefix(b"#").map_or(&names[0][..], <[u8]>::trim_ascii).to_vec();
        names.splice(0..0, std::iter::repeat_n(Vec::new(), unnamed));
        Some(names)
    }
}

fn is_number_either_way(cell: &[u8]) -> bool {
    [false, true].iter().any(|&decimal_comma| Dialect { separator: b',', decimal_comma }.number(cell).is_some())
}

/// Whether a cell such as `1,234` or `1.234` could be a thousand and more.
fn may_group_thousands(cell: &[u8]) -> bool {
    let digits = cell.strip_prefix(b"-").unwrap_or(cell);
    matches!(digits, [b'1'..=b'9', .., b',' | b'.', b'0'..=b'9', b'0'..=b'9', b'0'..=b'9'] if digits.len() <= 7)
}
