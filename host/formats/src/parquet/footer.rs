//! How deeply a footer's schema nests. The library follows it by recursion, with no limit of its own.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};

use prost::encoding::decode_varint;

use crate::error::Result;
use crate::limits::{SCHEMA_DEPTH, TABLE_COLUMNS};

/// In Thrift's compact protocol: some types, the footer's field for the schema, and an element's for its children.
const LIST: u8 = 9;
const STRUCT: u8 = 12;
const SCHEMA: u64 = 2;
const CHILDREN: u64 = 5;

pub(super) fn check(mut file: &File) -> Result<()> {
    let (mut length, mut footer) = ([0; 4], Vec::new());
    file.seek(SeekFrom::End(-8))?;
    file.read_exact(&mut length)?;
    let length = u32::from_le_bytes(length);
    // The library names the fault in a footer that cannot be followed.
    if file.seek(SeekFrom::End(-8 - i64::from(length))).is_ok() {
        file.take(length.into()).read_to_end(&mut footer)?;
    }
    let mut open: Vec<u64> = Vec::new();
    for children in children(&mut &footer[..]) {
        open.last_mut().into_iter().for_each(|left| *left -= 1);
        open.push(TABLE_COLUMNS.check(&[children as usize])? as u64);
        SCHEMA_DEPTH.check(&[open.len()])?;
        while open.pop_if(|left| *left == 0).is_some() {}
    }
    Ok(())
}

/// How many children each element of the schema has, as far as it can be read.
fn children(bytes: &mut &[u8]) -> Vec<u64> {
    let mut counts = Vec::new();
    fields(bytes, &mut |field, kind, bytes| match field {
        SCHEMA => (0..list(bytes)?.0).try_for_each(|_| {
            counts.push(0);
            fields(bytes, &mut |field, kind, bytes| match field {
                CHILDREN => counts.last_mut().zip(number(bytes)).map(|(count, number)| *count = number / 2),
                _ => skip(kind, bytes, 0),
            })
        }),
        _ => skip(kind, bytes, 0),
    });
    counts
}

fn number(bytes: &mut &[u8]) -> Option<u64> {
    decode_varint(bytes).ok()
}

/// A list's length, and the type of its items.
fn list(bytes: &mut &[u8]) -> Option<(u64, u8)> {
    let head = *bytes.split_off_first()?;
    Some((if head >> 4 == 15 { number(bytes)? } else { (head >> 4).into() }, head & 15))
}

/// Reads a field's value, given its number and type.
type Visit<'a> = &'a mut dyn FnMut(u64, u8, &mut &[u8]) -> Option<()>;

fn fields(bytes: &mut &[u8], visit: Visit) -> Option<()> {
    let mut field = 0;
    while let head @ 1.. = *bytes.split_off_first()? {
        field = if head >> 4 == 0 { number(bytes)? as u32 as u64 / 2 } else { field + u64::from(head >> 4) };
        visit(field, head & 15, bytes)?;
    }
    Some(())
}

fn skip(kind: u8, bytes: &mut &[u8], depth: usize) -> Option<()> {
    let length = match kind {
        _ if depth > 2 * SCHEMA_DEPTH.most => return None,
        1 | 2 => 0,
        3 => 1,
        4..=6 => number(bytes).map(|_| 0)?,
        7 => 8,
        8 => number(bytes)?,
        LIST => {
            let (count, kind) = list(bytes)?;
            // In a list, a truth value takes a byte.
            return (0..count).try_for_each(|_| skip(kind.max(3), bytes, depth + 1));
        }
        STRUCT => return fields(bytes, &mut |_, kind, bytes| skip(kind, bytes, depth + 1)),
        _ => return None,
    };
    bytes.split_off(..usize::try_from(length).ok()?).map(drop)
}
