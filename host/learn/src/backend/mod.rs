//! Where tensors live, and the few operations that everything else is written in.

#[cfg(feature = "cuda")]
pub(crate) mod cuda;
mod formula;
mod fused;
mod in_place;
mod lanes;
mod product;

use std::ops::{Deref, Range};

use candle_core::{Device, Result, Shape, Storage, StorageRef, Tensor};
use rayon::prelude::*;

pub(crate) use formula::arithmetic;
pub(crate) use fused::{fuse, sum_rows};
pub(crate) use lanes::{LANES, Lanes};
pub(crate) use weightspill_model::vectorised;

use crate::Error;

/// A processor. An operator for which it has no kernel of ours is made of candle's.
#[derive(Clone, Debug)]
pub struct Backend {
    device: Device,
    has_kernels: bool,
}

impl Backend {
    pub const CPU: Self = Self { device: Device::Cpu, has_kernels: true };
    /// The CPU run as a GPU is, in candle's operators, so that this can be tested without one.
    pub const PORTABLE: Self = Self { device: Device::Cpu, has_kernels: false };

    /// `is_exact` turns off TF32, whose products have ten bits and take half the time.
    #[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
    pub fn cuda(is_exact: bool) -> crate::Result<Self> {
        cfg_select! {
            feature = "cuda" => {
                candle_core::cuda::set_gemm_reduced_precision_f32(!is_exact);
                Self::gpu("cuda", Some(cuda::open()))
            }
            _ => Self::gpu("cuda", None),
        }
    }

    pub fn metal() -> crate::Result<Self> {
        Self::gpu("metal", cfg!(feature = "metal").then(|| Device::new_metal(0)))
    }

    fn gpu(name: &'static str, opened: Option<Result<Device>>) -> crate::Result<Self> {
        let device = opened
            .ok_or(Error::NotBuilt(name))?
            .map_err(|error| Error::NoGpu(name, error.to_string().lines().take(1).collect()))?;
        Ok(Self { device, has_kernels: false })
    }

    pub fn name(&self) -> &'static str {
        match self.device {
            Device::Cpu => "cpu",
            Device::Cuda(_) => "cuda",
            Device::Metal(_) => "metal",
        }
    }

    /// Whether this is the CPU with our kernels, where separate jobs run best one to a thread.
    pub fn has_kernels(&self) -> bool {
        self.has_kernels
    }

    pub fn tensor(&self, values: Vec<f32>, shape: impl candle_core::shape::ShapeWithOneHole) -> Result<Tensor> {
        Tensor::from_vec(values, shape, &self.device)
    }

    pub(crate) fn zeros(&self, shape: impl Into<Shape>) -> Result<Tensor> {
        Tensor::zeros(shape, candle_core::DType::F32, &self.device)
    }

    pub(crate) fn places(&self, places: impl IntoIterator<Item = usize>) -> Result<Tensor> {
        Tensor::from_iter(places.into_iter().map(|place| place as u32), &self.device)
    }

    /// Refuses a job that needs more bytes than this processor has, and otherwise says how many such jobs fit.
    pub fn room_for(&self, needed: u64) -> crate::Result<usize> {
        let held = self.memory();
        match held / needed.max(1) {
            0 => Err(Error::TooLarge { needed: needed as f64 / 1e9, held: held as f64 / 1e9 }),
            times => Ok(times.min(1 << 20) as usize),
        }
    }

    fn memory(&self) -> u64 {
        #[cfg(feature = "cuda")]
        if let Device::Cuda(device) = &self.device
            && let Ok((_, total)) = device.cuda_stream().context().mem_get_info()
        {
            return total as u64;
        }
        let Ok(mut system) = sysinfo::System::new() else { return u64::MAX };
        system.refresh_memory();
        system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory)
    }
}

pub fn flat(tensor: &Tensor) -> Result<Vec<f32>> {
    tensor.flatten_all()?.to_vec1()
}

/// A contiguous `f32` tensor on the CPU, read in place.
pub(crate) struct Values<'a>(StorageRef<'a>, Range<usize>);

impl<'a> Values<'a> {
    pub fn of(tensor: &'a Tensor) -> Self {
        let (storage, layout) = tensor.storage_and_layout();
        let (start, end) = layout.contiguous_offsets().expect("kernels are given contiguous tensors");
        Self(storage, start..end)
    }
}

impl Deref for Values<'_> {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        match &*self.0 {
            Storage::Cpu(candle_core::CpuStorage::F32(values)) => &values[self.1.clone()],
            _ => unreachable!("kernels are given singles on the CPU"),
        }
    }
}

/// Room for results. One thread would take a fifth of a training step to clear it all, while the others waited.
pub(crate) fn zeros(count: usize) -> Vec<f32> {
    const BLOCK: usize = 1 << 12;
    if count < 32 * BLOCK {
        return vec![0.0; count];
    }
    let blocks = rayon::iter::repeat_n((), count.div_ceil(BLOCK)).map(|()| [0.0; BLOCK]);
    let mut values = blocks.collect::<Vec<_>>().into_flattened();
    values.truncate(count);
    values
}
