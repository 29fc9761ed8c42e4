//! Dense and convolutional layers as one candle operator, with their biases and finish.

use std::sync::Arc;

use candle_core::{CpuStorage, CustomOp3, Layout, Result, Shape, Tensor};
use weightspill_core::hyper::merge;
use weightspill_model::graph::Finish;

use super::finish::Finisher;
use super::tiles::Forward;
use super::{Packed, Sliding, convolution, depthwise, flat, shaped_like, values};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LayerKind {
    Convolution,
    /// As many outputs as inputs.
    Depthwise,
}

struct Layer {
    kind: LayerKind,
    sliding: Sliding,
    finisher: Finisher,
    packed: Option<Arc<Packed>>,
}

/// The gradients in a layer's images and weights. One that nothing needs is left empty.
pub(super) struct Gradients {
    pub images: Vec<f32>,
    pub weights: Vec<f32>,
}

/// The results, flat, for any number of images. `packed` saves laying out the same weights for every batch.
pub(crate) fn layer(
    kind: LayerKind,
    sliding: Sliding,
    finish: &Finish,
    [images, weights, biases]: [&Tensor; 3],
    packed: Option<Arc<Packed>>,
) -> Result<Tensor> {
    images.contiguous()?.apply_op3(
        &weights.contiguous()?,
        biases,
        Layer { kind, sliding, finisher: Finisher::new(finish), packed },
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
        let packed = self.packed.clone().unwrap_or_else(|| Packed::floats(weights, biases).into());
        packed.run(Forward {
            sliding: &self.sliding,
            is_depthwise: self.kind == LayerKind::Depthwise,
            outputs: biases.len(),
            packed: &packed.values,
            finisher: &self.finisher,
            images,
            padding: 0.0,
            results: &mut results,
        });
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
        slopes.chunks_exact(sums.len()).for_each(|pixel| merge(&mut sums, pixel));
        let tensor =
            |values: Vec<f32>, like: &Tensor| (!values.is_empty()).then(|| shaped_like(values, like)).transpose();
        Ok((tensor(found.images, images)?, tensor(found.weights, weights)?, tensor(sums, biases)?))
    }
}
