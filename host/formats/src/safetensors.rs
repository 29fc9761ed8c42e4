//! safetensors. It has no text tensors, so `kernel` and the like may be metadata, or a tensor of bytes.

use std::collections::HashMap;

use ::safetensors::tensor::TensorView;
use ::safetensors::{Dtype, SafeTensors};

use crate::array::{Array, Element};
use crate::bare::Tensors;
use crate::error::{Result, damaged, unsupported};
use crate::limits::MODEL_VALUES;
use crate::rewrite::{Editor, Strip};

pub(crate) struct Safetensors<'a> {
    tensors: SafeTensors<'a>,
    metadata: HashMap<String, String>,
}

/// It starts with the length of a JSON object, and then the object.
pub(crate) fn recognises(bytes: &[u8]) -> bool {
    matches!(bytes, [_, _, _, _, 0, 0, 0, 0, b'{', ..])
}

impl<'a> Safetensors<'a> {
    pub fn open(bytes: &'a [u8]) -> Result<Self> {
        match SafeTensors::read_metadata(bytes).and_then(|(_, header)| Ok((header, SafeTensors::deserialize(bytes)?))) {
            Ok((header, tensors)) => Ok(Self { tensors, metadata: header.metadata().clone().unwrap_or_default() }),
            Err(error) => damaged(format!("it is no valid safetensors file ({error})")),
        }
    }
}

impl Tensors for Safetensors<'_> {
    fn keys(&self) -> Vec<String> {
        let mut keys: Vec<_> =
            self.tensors.names().into_iter().map(str::to_owned).chain(self.metadata.keys().cloned()).collect();
        keys.sort();
        keys
    }

    fn read(&mut self, key: &str) -> Result<Array> {
        let text = |text: &str| match text.parse() {
            Ok(number) => Array { numbers: vec![number], ..Array::default() },
            Err(_) => Array { texts: vec![text.to_owned()], ..Array::default() },
        };
        let Ok(tensor) = self.tensors.tensor(key) else { return Ok(text(&self.metadata[key])) };
        MODEL_VALUES.check(tensor.shape())?;
        if key == "kernel" && tensor.dtype() == Dtype::U8 {
            return Ok(text(&String::from_utf8_lossy(tensor.data())));
        }
        let element = element(key, tensor.dtype())?;
        let numbers = element.decode_all(tensor.data()).unwrap_or_default();
        Ok(Array { shape: tensor.shape().to_vec(), numbers, texts: Vec::new() })
    }
}

fn element(key: &str, kind: Dtype) -> Result<Element> {
    let size = kind.bitsize() / 8;
    Ok(match kind {
        Dtype::F16 | Dtype::F32 | Dtype::F64 => Element::Float(size),
        Dtype::BF16 => Element::Bfloat,
        Dtype::I8 | Dtype::I16 | Dtype::I32 | Dtype::I64 => Element::Signed(size),
        Dtype::BOOL | Dtype::U8 | Dtype::U16 | Dtype::U32 | Dtype::U64 => Element::Unsigned(size),
        other => return unsupported(format!("tensor {key:?} has type {other:?}; save it as float32")),
    })
}

pub(crate) fn rewrite(bytes: &[u8], editor: &Editor, strip: Strip) -> Result<Vec<u8>> {
    let mut file = Safetensors::open(bytes)?;
    let (changes, mut kept) = (crate::bare::changes(&mut file, editor, strip)?, Vec::new());
    for (key, tensor) in file.tensors.iter() {
        kept.push(match changes.get(key) {
            None => (key, tensor.dtype(), tensor.shape().to_vec(), tensor.data().to_vec()),
            Some(Some(array)) => {
                (key, tensor.dtype(), array.shape.clone(), element(key, tensor.dtype())?.encode(&array.numbers))
            }
            Some(None) => continue,
        });
    }
    file.metadata.retain(|key, _| !matches!(changes.get(key), Some(None)));
    let views = kept.iter().map(|(key, kind, shape, data)| Ok((key, TensorView::new(*kind, shape.clone(), data)?)));
    let metadata = Some(file.metadata).filter(|metadata| !metadata.is_empty());
    let written =
        views.collect::<std::result::Result<Vec<_>, _>>().and_then(|views| ::safetensors::serialize(views, metadata));
    written.or_else(|error| damaged(error.to_string()))
}
