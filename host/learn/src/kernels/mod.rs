//! The operators that candle does slowly or differentiates wrongly, written for the CPU.

#[cfg(target_arch = "x86_64")]
mod bytes;
mod convolution;
mod depthwise;
mod finish;
mod layer;
mod packed;
mod pool;
mod sliding;
mod tiles;

use candle_core::{CpuStorage, Layout, Result, Tensor};

pub(crate) use finish::{add, finish};
pub(crate) use layer::{LayerKind, layer};
pub(crate) use packed::Packed;
pub(crate) use pool::pool;
pub(crate) use sliding::Sliding;

/// The values of a contiguous `f32` tensor, as a custom operator is handed it.
fn values<'a>(storage: &'a CpuStorage, layout: &Layout) -> Result<&'a [f32]> {
    match layout.contiguous_offsets() {
        Some((start, end)) => Ok(&storage.as_slice()?[start..end]),
        None => candle_core::bail!("a custom operator was given a tensor that is not contiguous"),
    }
}

pub(crate) fn flat(tensor: &Tensor) -> Result<Vec<f32>> {
    tensor.flatten_all()?.to_vec1()
}

fn shaped_like(values: Vec<f32>, tensor: &Tensor) -> Result<Tensor> {
    Tensor::from_vec(values, tensor.shape(), tensor.device())
}

/// Runs an `#[inline(always)]` closure with the processor's widest vectors. pulp takes closures itself, but through
/// `FnOnce`, whose shim is not always inlined and then has no vectors.
fn vectorised(work: impl FnMut()) {
    struct Work<F>(F);
    impl<F: FnMut()> pulp::WithSimd for Work<F> {
        type Output = ();

        #[inline(always)]
        fn with_simd<S: pulp::Simd>(mut self, _: S) {
            (self.0)();
        }
    }
    pulp::Arch::new().dispatch(Work(work));
}
