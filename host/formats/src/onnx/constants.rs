//! Tensors and attributes as arrays.

use super::proto::{Attribute, STRING, TensorProto};
use crate::array::{Array, Element};
use crate::error::{Result, damaged, unsupported};
use crate::limits::MODEL_VALUES;

/// The element type of a `TensorProto.DataType` that is a number.
pub(super) fn element(data_type: i32) -> Option<Element> {
    Some(match data_type {
        1 => Element::Float(4),
        2 | 9 => Element::Unsigned(1),
        3 => Element::Signed(1),
        4 => Element::Unsigned(2),
        5 => Element::Signed(2),
        6 => Element::Signed(4),
        7 => Element::Signed(8),
        10 => Element::Float(2),
        11 => Element::Float(8),
        16 => Element::Bfloat,
        _ => return None,
    })
}

pub(super) fn from_tensor(tensor: &TensorProto) -> Result<Array> {
    let name = &tensor.name;
    let shape: Vec<usize> = tensor.dims.iter().map(|&size| size.try_into().unwrap_or(usize::MAX)).collect();
    let count = MODEL_VALUES.check(&shape)?;
    let mut array = Array { shape, numbers: Vec::new(), texts: texts(&tensor.string_data) };
    array.numbers = match element(tensor.data_type) {
        None if tensor.data_type == STRING => Vec::new(),
        None => {
            return unsupported(format!(
                "tensor {name:?} has the data type {}, which is not supported",
                tensor.data_type
            ));
        }
        Some(element) if !tensor.raw_data.is_empty() => element.decode_all(&tensor.raw_data).unwrap_or_default(),
        // Half floats are kept as their bits.
        Some(element @ (Element::Float(2) | Element::Bfloat)) => {
            let bytes: Vec<u8> = tensor.int32_data.iter().flat_map(|&bits| (bits as u16).to_le_bytes()).collect();
            element.decode_all(&bytes).unwrap_or_default()
        }
        Some(_) => {
            let floats = tensor.float_data.iter().map(|&value| value.into()).chain(tensor.double_data.iter().copied());
            let ints = tensor
                .int32_data
                .iter()
                .map(|&value| value.into())
                .chain(tensor.int64_data.iter().map(|&value| value as f64));
            floats.chain(ints).collect()
        }
    };
    let mixed = !array.numbers.is_empty() && !array.texts.is_empty();
    if array.len() != count || mixed {
        return damaged(format!("tensor {name:?} has {} values for the shape {:?}", array.len(), array.shape));
    }
    Ok(array)
}

pub(super) fn from_attribute(attribute: &Attribute) -> Result<Array> {
    if let Some(tensor) = &attribute.tensor {
        return from_tensor(tensor);
    }
    let floats = attribute.float.iter().chain(&attribute.floats).map(|&value| f64::from(value));
    let numbers: Vec<f64> =
        floats.chain(attribute.int.iter().chain(&attribute.ints).map(|&value| value as f64)).collect();
    let texts = if numbers.is_empty() { texts(attribute.text.iter().chain(&attribute.texts)) } else { Vec::new() };
    Ok(Array { shape: vec![numbers.len().max(texts.len())], numbers, texts })
}

fn texts<'a>(bytes: impl IntoIterator<Item = &'a Vec<u8>>) -> Vec<String> {
    bytes.into_iter().map(|text| String::from_utf8_lossy(text).into_owned()).collect()
}
