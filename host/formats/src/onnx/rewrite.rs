//! Changing some fields of an ONNX file. All others are copied as bytes, also those that are not declared here.

use std::collections::HashSet;
use std::path::Path;

use prost::Message;
use prost::encoding::{DecodeContext, WireType, bytes as delimited, decode_key, decode_varint, skip_field};

use super::constants::{element, from_attribute, from_tensor};
use super::external;
use super::proto::{Attribute, Entry, GraphProto, TensorProto, ValueInfo};
use crate::array::Element;
use crate::error::{Result, unsupported};
use crate::rewrite::{Editor, Strip};
use crate::{Problem, written};

enum Field {
    Keep,
    Drop,
    Replace(Vec<u8>),
}

fn broken(error: prost::DecodeError) -> Problem {
    Problem::Damaged(format!("it is no valid ONNX model ({error})"))
}

/// `change` sees each field that has a length, by its number.
fn with_fields(mut message: &[u8], mut change: impl FnMut(u32, &[u8]) -> Result<Field>) -> Result<Vec<u8>> {
    let mut out = Vec::with_capacity(message.len());
    while !message.is_empty() {
        let start = message;
        let (number, kind) = decode_key(&mut message).map_err(broken)?;
        let mut payload = message;
        skip_field(kind, number, &mut message, DecodeContext::default()).map_err(broken)?;
        let field = match kind {
            WireType::LengthDelimited => decode_varint(&mut payload)
                .map_err(broken)
                .and_then(|length| change(number, &payload[..length as usize]))?,
            _ => Field::Keep,
        };
        match field {
            Field::Keep => out.extend(&start[..start.len() - message.len()]),
            Field::Drop => {}
            Field::Replace(payload) => delimited::encode(number, &payload, &mut out),
        }
    }
    Ok(out)
}

fn unless(is_dropped: bool) -> Field {
    if is_dropped { Field::Drop } else { Field::Keep }
}

fn text(key: &str, payload: &[u8], strip: Strip) -> Field {
    unless(strip.takes(written::entry(key, &String::from_utf8_lossy(payload))))
}

fn entry(payload: &[u8], strip: Strip) -> Result<Field> {
    let Entry { key, value } = Entry::decode(payload).map_err(broken)?;
    Ok(text(&key, value.as_bytes(), strip))
}

pub(crate) fn rewrite(bytes: &[u8], folder: &Path, editor: &Editor, strip: Strip) -> Result<Vec<u8>> {
    with_fields(bytes, |number, payload| {
        Ok(match number {
            2..=4 => text("producer", payload, strip),
            6 => text("description", payload, strip),
            7 => Field::Replace(graph(payload, folder, editor, strip)?),
            14 => entry(payload, strip)?,
            20 => Field::Drop,
            _ => Field::Keep,
        })
    })
}

fn graph(bytes: &[u8], folder: &Path, editor: &Editor, strip: Strip) -> Result<Vec<u8>> {
    let mut graph = GraphProto::decode(bytes).map_err(broken)?;
    // External values come inside: their files hold the old weights, and do not travel with the output.
    external::load(&mut graph, folder)?;
    let used: HashSet<&String> =
        graph.node.iter().flat_map(|node| &node.input).chain(graph.output.iter().map(|output| &output.name)).collect();
    let names = graph.initializer.iter().map(|tensor| tensor.name.clone());
    let spare: HashSet<String> =
        names.filter(|name| !used.contains(name) && strip.takes(Some(written::spare_array(name, None)))).collect();
    let mut tensors = std::mem::take(&mut graph.initializer).into_iter();
    with_fields(bytes, |number, payload| {
        Ok(match number {
            1 => Field::Replace(node(payload, editor, strip)?),
            // A graph must have a name.
            2 if matches!(text("graph", payload, strip), Field::Drop) => Field::Replace(b"model".into()),
            5 => {
                let mut tensor = tensors.next().unwrap_or_default();
                let was_external = !std::mem::take(&mut tensor.external_data).is_empty();
                match spare.contains(&tensor.name) {
                    false if edit_tensor(&mut tensor, editor)? || was_external => {
                        Field::Replace(tensor.encode_to_vec())
                    }
                    is_spare => unless(is_spare),
                }
            }
            10 => text("description", payload, strip),
            11 | 13 => unless(spare.contains(&ValueInfo::decode(payload).map_err(broken)?.name)),
            16 => entry(payload, strip)?,
            _ => Field::Keep,
        })
    })
}

fn node(bytes: &[u8], editor: &Editor, strip: Strip) -> Result<Vec<u8>> {
    with_fields(bytes, |number, payload| {
        Ok(match number {
            5 => {
                let mut attribute = Attribute::decode(payload).map_err(broken)?;
                if edit_attribute(&mut attribute, editor)? {
                    Field::Replace(attribute.encode_to_vec())
                } else {
                    Field::Keep
                }
            }
            6 => text("description", payload, strip),
            9 => entry(payload, strip)?,
            _ => Field::Keep,
        })
    })
}

/// Whether it changed.
fn edit_tensor(tensor: &mut TensorProto, editor: &Editor) -> Result<bool> {
    let Some(element @ (Element::Float(_) | Element::Bfloat)) = element(tensor.data_type) else { return Ok(false) };
    let Some(values) = editor.edited(&from_tensor(tensor)?.numbers) else { return Ok(false) };
    let (dims, name) = (std::mem::take(&mut tensor.dims), std::mem::take(&mut tensor.name));
    *tensor = TensorProto {
        dims,
        name,
        data_type: tensor.data_type,
        raw_data: element.encode(&values),
        ..TensorProto::default()
    };
    Ok(true)
}

fn edit_attribute(attribute: &mut Attribute, editor: &Editor) -> Result<bool> {
    match attribute.name.as_str() {
        "value" => attribute.tensor.as_mut().map_or(Ok(false), |tensor| edit_tensor(tensor, editor)),
        "prob_a" if editor.supports.is_some() && !attribute.floats.is_empty() => unsupported(crate::layers::CALIBRATED),
        "coefficients" | "intercepts" | "rho" | "support_vectors" | "vectors_per_class" => {
            let is_count = !attribute.ints.is_empty();
            let may_change = editor.supports.is_some() || !(is_count || attribute.name == "support_vectors");
            let Some(values) = editor.edited(&from_attribute(attribute)?.numbers).filter(|_| may_change) else {
                return Ok(false);
            };
            match is_count {
                true => attribute.ints = values.iter().map(|&value| value as i64).collect(),
                false => attribute.floats = values.iter().map(|&value| value as f32).collect(),
            }
            Ok(true)
        }
        _ => Ok(false),
    }
}
