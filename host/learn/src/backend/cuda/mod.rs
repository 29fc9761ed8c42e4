//! An NVIDIA GPU, and our own kernels on it. They are compiled when first used.

mod formulas;
pub(crate) mod layers;

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};

use candle_core::cuda::cudarc::driver::{
    CudaFunction, CudaView, DevicePtr, LaunchConfig, PushKernelArg, result, sys::CUmemPool_attribute,
};
use candle_core::cuda::{WrapErr, cudarc::nvrtc};
use candle_core::op::BackpropOp;
use candle_core::{CudaDevice, CudaStorage, Device, Error, Layout, Result, Shape, Storage, Tensor};

pub(super) use formulas::run_formula;

use super::formula::Operation;

/// The lengths of the lists in `arguments.cu`.
const TENSORS: usize = 16;
const SIZES: usize = 16;
const NUMBERS: usize = 32;

/// The first GPU. All threads share its one stream, which keeps their work in order.
pub(super) fn open() -> Result<Device> {
    static OPENED: LazyLock<std::result::Result<Device, String>> =
        LazyLock::new(|| first_gpu().map_err(|error| error.to_string()));
    OPENED.clone().map_err(Error::Msg)
}

#[expect(unsafe_code, reason = "cudarc has no safe way to these settings")]
fn first_gpu() -> Result<Device> {
    let opened = Device::new_cuda_with_stream(0)?;
    let (device, mut kept_bytes) = (opened.as_cuda_device()?, u64::MAX);
    // SAFETY: events order one stream after another, and there is only one.
    unsafe { device.disable_event_tracking() };
    // Freed memory would otherwise go back to the driver each time that a result is read.
    // SAFETY: the device is open, and this attribute is a `u64`.
    unsafe {
        let pool = result::device::get_default_mem_pool(device.cuda_stream().context().cu_device()).w()?;
        let threshold = CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        result::mem_pool::set_attribute(pool, threshold, (&raw mut kept_bytes).cast()).w()?;
    }
    Ok(opened)
}

/// Room for a kernel's results, all of which it must write.
#[expect(unsafe_code, reason = "clearing it first would be another pass over it")]
pub(crate) fn unwritten(device: &CudaDevice, shape: impl Into<Shape>) -> Result<Tensor> {
    let shape = shape.into();
    // SAFETY: any bits are an `f32`.
    let values = unsafe { device.alloc::<f32>(shape.elem_count())? };
    let storage = Storage::Cuda(CudaStorage::wrap_cuda_slice(values, device.clone()));
    Ok(Tensor::from_storage(storage, shape, BackpropOp::none(), false))
}

/// A contiguous tensor's values.
pub(crate) fn view<'a>(storage: &'a Storage, layout: &Layout) -> Result<CudaView<'a, f32>> {
    match (storage, layout.contiguous_offsets()) {
        (Storage::Cuda(own), Some((start, end))) => Ok(own.as_cuda_slice::<f32>()?.slice(start..end)),
        _ => candle_core::bail!("kernels are given contiguous tensors on the GPU"),
    }
}

/// All that a kernel's text depends on.
#[derive(PartialEq, Eq, Hash)]
struct Kernel {
    name: &'static str,
    /// A formula's operations, its results' places, and which of its inputs repeat.
    formula: Option<(Vec<Operation>, Vec<usize>, Vec<bool>)>,
}

impl Kernel {
    fn compiled(self, device: &CudaDevice) -> Result<CudaFunction> {
        static COMPILED: LazyLock<Mutex<HashMap<Kernel, CudaFunction>>> = LazyLock::new(Mutex::default);
        let mut compiled = COMPILED.lock().expect("compiling does not panic");
        if let Some(function) = compiled.get(&self) {
            return Ok(function.clone());
        }
        let own = match &self.formula {
            Some((operations, results, repeats)) => formulas::source(operations, results, repeats),
            None => include_str!("layers.cu").to_owned(),
        };
        let lengths = format!("const int TENSORS = {TENSORS}, SIZES = {SIZES}, NUMBERS = {NUMBERS};\n");
        let code = nvrtc::compile_ptx([&lengths, include_str!("arguments.cu"), &own].concat()).map_err(Error::wrap)?;
        let function = device.cuda_stream().context().load_module(code).w()?.load_function(self.name).w()?;
        compiled.insert(self, function.clone());
        Ok(function)
    }

    /// # Safety
    /// Each tensor has as many values as the kernel takes from `sizes`.
    #[expect(unsafe_code, reason = "a kernel's reads and writes cannot be checked")]
    unsafe fn launch(self, grid: Grid, tensors: &[&Tensor], sizes: &[usize], numbers: &[f32]) -> Result<()> {
        let device = tensors[0].device().as_cuda_device()?;
        let (stream, mut given) = (device.cuda_stream(), ([0u64; TENSORS], [0usize; SIZES], [0f32; NUMBERS]));
        for (place, tensor) in tensors.iter().enumerate() {
            let (storage, layout) = tensor.storage_and_layout();
            given.0[place] = view(&storage, layout)?.device_ptr(&stream).0;
        }
        given.1[..sizes.len()].copy_from_slice(sizes);
        given.2[..numbers.len()].copy_from_slice(numbers);
        if grid.blocks.contains(&0) {
            return Ok(());
        }
        let [blocks, threads] = [grid.blocks, grid.threads].map(|axes| axes.map(|count| count as u32).into());
        let (function, config) =
            (self.compiled(device)?, LaunchConfig { grid_dim: blocks, block_dim: threads, shared_mem_bytes: 0 });
        // SAFETY: every kernel takes these three lists, and the caller vouches for their contents.
        unsafe { stream.launch_builder(&function).arg(&given.0).arg(&given.1).arg(&given.2).launch(config) }.w()?;
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct Grid {
    blocks: [usize; 3],
    threads: [usize; 3],
}

impl Grid {
    const THREADS: usize = 256;

    /// At least this many threads, in a line.
    fn of(count: usize) -> Self {
        Self { blocks: [count.div_ceil(Self::THREADS), 1, 1], threads: [Self::THREADS, 1, 1] }
    }
}
