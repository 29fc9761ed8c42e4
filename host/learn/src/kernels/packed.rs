//! A layer's parameters, laid out for this processor.

use weightspill_model::graph::{Finish, Quantise};

#[cfg(target_arch = "x86_64")]
use super::bytes;
use super::tiles::{self, Forward};
use super::{Layer, winograd};

#[derive(Default)]
pub(crate) struct Packed {
    pub(super) values: Vec<f32>,
    /// In place of those, for [`super::winograd`].
    pub(super) places: Vec<Self>,
    #[cfg(target_arch = "x86_64")]
    encoding: Option<bytes::Encoding>,
}

struct Lanes;

impl pulp::WithSimd for Lanes {
    type Output = usize;

    fn with_simd<S: pulp::Simd>(self, _: S) -> usize {
        S::F32_LANES
    }
}

impl Packed {
    pub fn floats(weights: &[f32], biases: &[f32]) -> Self {
        let [zeros, ones] = [0.0, 1.0].map(|value| vec![value; biases.len()]);
        Self {
            values: tiles::pack(pulp::Arch::new().dispatch(Lanes), [&zeros, &ones, biases], weights),
            places: Vec::new(),
            #[cfg(target_arch = "x86_64")]
            encoding: None,
        }
    }

    /// For a layer in floats, by its fastest way. That may not be taken where results are rounded.
    pub fn of(layer: &Layer, weights: &[f32], biases: &[f32], finish: &Finish) -> Self {
        match winograd::applies(layer) && finish.quantise.is_none() {
            true => Self { places: winograd::pack(weights, biases), ..Self::default() },
            false => Self::floats(weights, biases),
        }
    }

    /// For a dense layer or convolution whose inputs are rounded too. `parameters` are its weights, their steps and its biases.
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
    pub fn quantised(inputs: &Quantise, parameters: [&[f32]; 3], channels: usize) -> Self {
        #[cfg(target_arch = "x86_64")]
        if let Some((values, encoding)) = bytes::pack(inputs, parameters, channels) {
            return Self { values, places: Vec::new(), encoding: Some(encoding) };
        }
        Self::floats(parameters[0], parameters[2])
    }

    pub(super) fn run(&self, task: Forward) {
        #[cfg(target_arch = "x86_64")]
        if let Some(encoding) = self.encoding {
            return bytes::forward(encoding, task);
        }
        pulp::Arch::new().dispatch(task);
    }
}
