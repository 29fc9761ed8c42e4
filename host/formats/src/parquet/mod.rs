//! Parquet tables. A column of lists becomes one column for each place in them.

mod footer;

use std::fs::File;

use ::parquet::file::reader::{FileReader, SerializedFileReader};
use ::parquet::record::Field;
use weightspill_model::{Cell, Segment, Table};

use crate::Problem;
use crate::error::Result;
use crate::guard::guarded;
use crate::limits::{TABLE_CELLS, TABLE_COLUMNS};
use crate::stream::SEGMENT_CELLS;

pub(crate) const MAGIC: &[u8] = b"PAR1";
/// What pandas calls an index that has no name.
const INDEX: &str = "__index_level_";

pub(crate) fn read(file: File) -> Result<Table> {
    footer::check(&file)?;
    guarded("Parquet", || {
        let broken = |error| Problem::Damaged(format!("it is no valid Parquet file ({error})"));
        let reader = SerializedFileReader::new(file).map_err(broken)?;
        let stated_rows = reader.metadata().file_metadata().num_rows() as usize;
        // A few bytes can stand for a list of any length, and a row is built whole.
        for group in reader.metadata().row_groups() {
            let values = group.columns().iter().fold(0usize, |sum, own| sum.saturating_add(own.num_values() as usize));
            TABLE_COLUMNS.check(&[TABLE_CELLS.check(&[values])? / (group.num_rows() as usize).max(1)])?;
        }
        let (mut table, mut names, mut segment) = (Table::default(), Vec::new(), Segment::default());
        for (index, row) in reader.get_row_iter(None).map_err(broken)?.enumerate() {
            let before = segment.cell_count();
            for (name, field) in row.map_err(broken)?.get_column_iter().filter(|(name, _)| !name.starts_with(INDEX)) {
                let start = segment.cell_count();
                push(field, &mut segment);
                match segment.cell_count() - start {
                    _ if index > 0 => {}
                    1 => names.push(name.clone()),
                    count => names.extend((0..count).map(|place| format!("{name}[{place}]"))),
                }
            }
            if segment.cell_count() - before != names.len() {
                return Err(Problem::invalid(
                    format!("row {} has lists of other lengths than the first", index + 1),
                    "give every row as many values",
                ));
            }
            TABLE_CELLS.check(&[stated_rows.max(index + 1), TABLE_COLUMNS.check(&[names.len()])?])?;
            if segment.cell_count() >= SEGMENT_CELLS {
                table.segments.push(std::mem::take(&mut segment).finish());
            }
        }
        table.segments.push(segment.finish());
        Ok(Table { width: names.len(), names: Some(names), ..table })
    })
}

fn push(field: &Field, segment: &mut Segment) {
    let number = match *field {
        Field::Null => return segment.push(Cell::Missing),
        Field::ListInternal(ref list) => return list.elements().iter().for_each(|element| push(element, segment)),
        Field::Str(ref text) => return segment.push_text(text),
        Field::Bool(value) => value.into(),
        Field::Byte(value) => value.into(),
        Field::Short(value) => value.into(),
        Field::Int(value) => value.into(),
        Field::Long(value) => value as f64,
        Field::UByte(value) => value.into(),
        Field::UShort(value) => value.into(),
        Field::UInt(value) => value.into(),
        Field::ULong(value) => value as f64,
        Field::Float16(value) => value.into(),
        Field::Float(value) => value.into(),
        Field::Double(value) => value,
        // Decimals parse; dates and the rest stay text.
        ref other => {
            return segment.push(other.to_string().parse().map_or(Cell::Text(&other.to_string()), Cell::Number));
        }
    };
    segment.push_number(number);
}
