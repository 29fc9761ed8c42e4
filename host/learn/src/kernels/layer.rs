//! Dense and convolutional layers as one candle operator, with their biases and finish.

use candle_core::{CpuStorage, CustomOp3, Layout, Result, Shape, Tensor};
use weightspill_model::graph::Finish;

use super::finish::Finisher;
use super::{Sliding, convolution, depthwise, flat, shaped_like, values};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LayerKind {
    Convolution,
    /// As many outputs as inputs.
    Depthwise,
}

pub(super) struct Layer {
    kind: LayerKind,
    pub sliding: Sliding,
    pub finisher: Finisher,
}

/// The gradients in a layer's images and weights. One that nothing needs is left empty.
pub(super) struct Gradients {
    pub images: Vec<f32>,
    pub weights: Vec<f32>,
}

/// The results, flat, for any number of images.
pub(crate) fn layer(
    kind: LayerKind,
    sliding: Sliding,
    finish: &Finish,
    [images, weights, biases]: [&Tensor; 3],
) -> Result<Tensor> {
    images.contiguous()?.apply_op3(
        &weights.contiguous()?,
        biases,
        Layer { kind, sliding, finisher: Finisher::new(finish) },
    )
}

impl CustomOp3 for Layer {
    fn name(&self) -> &'static str {
        "layer"
    }

    fn cpu_fwd(
        &self,
        images: &CpuStorage,
        image_layout: &Layout,
        weights: &CpuStorage,
        weight_layout: &Layout,
        biases: &CpuStorage,
        bias_layout: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let (images, weights, biases) =
            (values(images, image_layout)?, values(weights, weight_layout)?, values(biases, bias_layout)?);
        let length = images.len() / self.sliding.image_len() * self.sliding.starts.len() * biases.len();
        let mut results = vec![0.0; length];
        let forward = Forward { layer: self, images, weights, biases, results: &mut results };
        pulp::Arch::new().dispatch(forward);
        Ok((CpuStorage::F32(results), length.into()))
    }

    fn bwd(
        &self,
        images: &Tensor,
        weights: &Tensor,
        biases: &Tensor,
        results: &Tensor,
        gradient: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>)> {
        let slopes = self.finisher.pull_back(results, gradient)?;
        let backward = if self.kind == LayerKind::Depthwise { depthwise::backward } else { convolution::backward };
        let found =
            backward(&self.sliding, &flat(images)?, &flat(weights)?, &slopes, [images.track_op(), weights.track_op()]);
        let mut sums = vec![0.0; biases.elem_count()];
        slopes
            .chunks_exact(sums.len())
            .for_each(|pixel| sums.iter_mut().zip(pixel).for_each(|(sum, slope)| *sum += slope));
        let tensor =
            |values: Vec<f32>, like: &Tensor| (!values.is_empty()).then(|| shaped_like(values, like)).transpose();
        Ok((tensor(found.images, images)?, tensor(found.weights, weights)?, tensor(sums, biases)?))
    }
}

pub(super) struct Forward<'a> {
    pub layer: &'a Layer,
    pub images: &'a [f32],
    pub weights: &'a [f32],
    pub biases: &'a [f32],
    pub results: &'a mut [f32],
}

impl pulp::WithSimd for Forward<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: pulp::Simd>(self, simd: S) {
        // As many sums as the registers hold: 32 of them with 16 lanes, and otherwise 16.
        match (self.layer.kind, self.biases.len().div_ceil(S::F32_LANES)) {
            (LayerKind::Depthwise, _) => depthwise::forward(simd, self),
            (_, 1) => convolution::forward::<S, 8, 1>(simd, self),
            (_, 4..) if S::F32_LANES == 16 => convolution::forward::<S, 6, 4>(simd, self),
            _ if S::F32_LANES == 16 => convolution::forward::<S, 8, 2>(simd, self),
            _ => convolution::forward::<S, 6, 2>(simd, self),
        }
    }
}

/// One vector from the start of `values`, with zeros past their end.
#[inline(always)]
pub(super) fn load<S: pulp::Simd>(simd: S, values: &[f32]) -> S::f32s {
    match S::as_simd_f32s(values).0.first() {
        Some(&whole) => whole,
        None => simd.partial_load_f32s(values),
    }
}

/// As much of a vector as `values` has room for.
#[inline(always)]
pub(super) fn store<S: pulp::Simd>(simd: S, values: &mut [f32], vector: S::f32s) {
    match S::as_mut_simd_f32s(values).0.first_mut() {
        Some(whole) => *whole = vector,
        None => simd.partial_store_f32s(values, vector),
    }
}
