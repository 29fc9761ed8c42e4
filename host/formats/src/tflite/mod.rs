//! TFLite (LiteRT) models: float, float16, hybrid, int8 and uint8.

mod flatbuffer;
mod layers;
mod lowering;
mod reshaping;
mod rewrite;
mod schema;

use weightspill_model::{Written, WrittenKind};

use crate::error::Result;
use crate::model_file::Parsed;
use crate::written;
use flatbuffer::Buffer;
pub(crate) use rewrite::rewrite;

/// It follows the offset of the root table.
pub(crate) const MAGIC: &[u8] = b"TFL3";

pub(crate) fn recognises(bytes: &[u8]) -> bool {
    bytes.get(4..8) == Some(MAGIC)
}

/// The length of the model at the start of `bytes`, if there is a whole one.
pub(crate) fn length(bytes: &[u8]) -> Result<usize> {
    let buffer = Buffer::new(bytes);
    schema::read(&buffer)?;
    Ok(buffer.reach().next_multiple_of(4).min(bytes.len()))
}

pub(crate) fn read(bytes: &[u8]) -> Result<Parsed> {
    let buffer = Buffer::new(bytes);
    let file = schema::read(&buffer)?;
    let operators = file.graph.operators.iter().map(|operator| operator.name.clone()).collect();
    let names = file.graph.tensors.iter().filter(|tensor| !tensor.data.is_empty()).map(|tensor| tensor.name.as_str());
    let mut found: Vec<Written> = written::names("tensors", names).into_iter().collect();
    found.extend(written::entry("description", &file.description));
    found.extend(file.metadata.iter().filter_map(|(name, contents)| describe_entry(name, contents)));
    // On-device training keeps its optimiser in a second signature.
    if let Some(name) = file.signatures.iter().find(|name| name.contains("train")) {
        found.push(WrittenKind::OptimiserState.says(format!("a training graph, under the signature {name:?}")));
    }
    Ok(Parsed { operators, written: found, model: lowering::lower(&file.graph) })
}

fn describe_entry(name: &str, contents: &[u8]) -> Option<Written> {
    let text = String::from_utf8_lossy(contents);
    let readable =
        Some(text.trim_end_matches('\0')).filter(|text| !text.contains(|c: char| c.is_control() && !c.is_whitespace()));
    written::entry(name, &readable.map_or(format!("{} bytes", contents.len()), str::to_owned))
}
