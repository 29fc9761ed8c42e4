//! Arrays as `.npy`, safetensors and ONNX store them.

use half::{bf16, f16};

use crate::Problem;
use crate::error::{DIVERGED, Result};

/// A row-major array.
#[derive(Clone, Debug, Default)]
pub(crate) struct Array {
    pub shape: Vec<usize>,
    /// Empty if it holds text.
    pub numbers: Vec<f64>,
    pub texts: Vec<String>,
}

impl Array {
    pub fn len(&self) -> usize {
        self.numbers.len().max(self.texts.len())
    }

    /// Its elements as class labels.
    pub fn labels(&self) -> Vec<String> {
        self.numbers.iter().map(f64::to_string).chain(self.texts.iter().cloned()).collect()
    }
}

/// Refuses NaN and infinite parameters.
pub(crate) fn require_finite(name: &str, values: &[f64]) -> Result<()> {
    match values.iter().position(|value| !value.is_finite()) {
        None => Ok(()),
        Some(index) => {
            Err(Problem::invalid(format!("tensor {name:?} holds {} at index {index}", values[index]), DIVERGED))
        }
    }
}

/// A way of storing numbers, with its size in bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Element {
    Float(usize),
    Bfloat,
    Signed(usize),
    Unsigned(usize),
}

impl Element {
    pub fn size(self) -> usize {
        match self {
            Self::Bfloat => 2,
            Self::Float(size) | Self::Signed(size) | Self::Unsigned(size) => size,
        }
    }

    /// Appends each little-endian value; `None` for a size that no such type has.
    pub fn decode(self, bytes: &[u8], values: &mut Vec<f64>) -> Option<()> {
        macro_rules! each {
            ($kind:ty, $widen:expr) => {
                values.extend(bytes.as_chunks().0.iter().map(|&chunk| $widen(<$kind>::from_le_bytes(chunk))))
            };
        }
        match self {
            Self::Float(2) => each!(f16, f16::to_f64),
            Self::Float(4) => each!(f32, f64::from),
            Self::Float(8) => each!(f64, f64::from),
            Self::Bfloat => each!(bf16, bf16::to_f64),
            Self::Signed(1) => each!(i8, f64::from),
            Self::Signed(2) => each!(i16, f64::from),
            Self::Signed(4) => each!(i32, f64::from),
            Self::Signed(8) => each!(i64, |value| value as f64),
            Self::Unsigned(1) => each!(u8, f64::from),
            Self::Unsigned(2) => each!(u16, f64::from),
            Self::Unsigned(4) => each!(u32, f64::from),
            Self::Unsigned(8) => each!(u64, |value| value as f64),
            _ => return None,
        }
        Some(())
    }

    /// The nearest that it can hold of each value.
    pub fn encode(self, values: &[f64]) -> Vec<u8> {
        let bits = |value: f64| match self {
            Self::Float(2) => f16::from_f64(value).to_bits().into(),
            Self::Float(4) => (value as f32).to_bits().into(),
            Self::Float(_) => value.to_bits(),
            Self::Bfloat => bf16::from_f64(value).to_bits().into(),
            Self::Signed(size) => {
                (value.round() as i64).clamp(i64::MIN >> (64 - 8 * size), i64::MAX >> (64 - 8 * size)) as u64
            }
            Self::Unsigned(size) => (value.round() as u64).min(u64::MAX >> (64 - 8 * size)),
        };
        values.iter().flat_map(|&value| bits(value).to_le_bytes().into_iter().take(self.size())).collect()
    }

    pub fn decode_all(self, bytes: &[u8]) -> Option<Vec<f64>> {
        let mut values = Vec::new();
        self.decode(bytes, &mut values)?;
        Some(values)
    }
}

/// The transpose of a row-major matrix with this many columns.
pub(crate) fn transposed(values: &[f64], columns: usize) -> Vec<f64> {
    (0..columns).flat_map(|column| values.iter().skip(column).step_by(columns).copied()).collect()
}
