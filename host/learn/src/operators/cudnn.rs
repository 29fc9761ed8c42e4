//! Convolutions and both of their gradients by cuDNN, with the channels last.

use std::cell::RefCell;
use std::sync::Arc;

use candle_core::cuda::cudarc::cudnn::safe::{ConvBackwardData, ConvBackwardFilter, ConvForward, Cudnn};
use candle_core::cuda::cudarc::cudnn::sys::{cudnnConvolutionMode_t, cudnnMathType_t, cudnnTensorFormat_t};
use candle_core::op::BackpropOp;
use candle_core::{CudaStorage, Result, Storage, Tensor};
use weightspill_model::graph::Window;

use super::{Call, Done};
use crate::backend::sum_rows;

thread_local! {
    /// A handle cannot leave its thread. The program opens one GPU.
    static HANDLE: RefCell<Option<Arc<Cudnn>>> = const { RefCell::new(None) };
}

/// Which of a convolution's three tensors is worked out from the other two.
#[derive(Clone, Copy)]
enum Unknown {
    Images,
    Filters,
    Results,
}

struct Convolution {
    /// Its padding is the same on both sides.
    window: Window,
    groups: usize,
    /// Of each [`Unknown`]. Filters are `[out, height, width, in]`.
    shapes: [[usize; 4]; 3],
}

impl Convolution {
    /// `known` are the other two, in the order of [`Unknown`].
    #[expect(unsafe_code, reason = "cudarc cannot check that a buffer has its descriptor's size")]
    fn solve(&self, unknown: Unknown, known: [&Tensor; 2]) -> Result<Tensor> {
        let shapes = (0..3).filter(|&place| place != unknown as usize).map(|place| &self.shapes[place][..]);
        let known = known
            .iter()
            .zip(shapes)
            .map(|(own, shape)| own.reshape(shape)?.contiguous())
            .collect::<Result<Vec<_>>>()?;
        let device = known[0].device().as_cuda_device()?.clone();
        let handle = HANDLE.with_borrow_mut(|handle| match handle {
            Some(handle) => Ok(handle.clone()),
            None => Cudnn::new(device.cuda_stream()).map(|made| handle.insert(made).clone()),
        })?;
        let (Window { padding, stride, dilation, .. }, signed) =
            (self.window, |pair: [usize; 2]| pair.map(|own| own as i32));
        let mode = cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION;
        let mut conv = handle.create_conv2d::<f32>(
            signed(padding.map(|sides| sides[0])),
            signed(stride),
            signed(dilation),
            mode,
        )?;
        conv.set_group_count(self.groups as i32)?;
        let is_reduced = candle_core::cuda::gemm_reduced_precision_f32();
        conv.set_math_type(if is_reduced {
            cudnnMathType_t::CUDNN_DEFAULT_MATH
        } else {
            cudnnMathType_t::CUDNN_FMA_MATH
        })?;
        // cuDNN names the channels second, wherever they are stored.
        let [images, filters, results] =
            self.shapes.map(|[count, height, width, channels]| [count, channels, height, width].map(|own| own as i32));
        let format = cudnnTensorFormat_t::CUDNN_TENSOR_NHWC;
        let (conv, x, y) = (
            &conv,
            &handle.create_4d_tensor::<f32>(format, images)?,
            &handle.create_4d_tensor::<f32>(format, results)?,
        );
        let w = &handle.create_4d_filter::<f32>(format, filters)?;

        let held = [known[0].storage_and_layout(), known[1].storage_and_layout()];
        let view = |side: usize| match &*held[side].0 {
            Storage::Cuda(own) => Ok(own.as_cuda_slice::<f32>()?.slice(held[side].1.start_offset()..)),
            _ => candle_core::bail!("a convolution's tensors are on different processors"),
        };
        let (first, second, shape) = (view(0)?, view(1)?, &self.shapes[unknown as usize][..]);
        let mut found = device.alloc_zeros::<f32>(shape.iter().product())?;
        macro_rules! launch {
            ($pass:expr, $($buffers:expr),*) => {{
                let pass = $pass;
                let algorithm = pass.pick_algorithm()?;
                // SAFETY: cuDNN writes its workspace before it reads it, and each buffer was given its descriptor's shape.
                unsafe {
                    let mut workspace = device.alloc::<u8>(pass.get_workspace_size(algorithm)?.max(1))?;
                    pass.launch(algorithm, Some(&mut workspace), (1.0, 0.0), $($buffers),*)?
                }
            }};
        }
        match unknown {
            Unknown::Images => launch!(ConvBackwardData { conv, dx: x, w, dy: y }, &mut found, &first, &second),
            Unknown::Filters => launch!(ConvBackwardFilter { conv, x, dw: w, dy: y }, &first, &mut found, &second),
            Unknown::Results => launch!(ConvForward { conv, x, w, y }, &first, &second, &mut found),
        }
        Ok(Tensor::from_storage(
            Storage::Cuda(CudaStorage::wrap_cuda_slice(found, device)),
            shape,
            BackpropOp::none(),
            false,
        ))
    }
}

impl Call<'_> {
    pub(super) fn cudnn_convolution(&self, window: Window, groups: usize) -> Result<Done> {
        let (source, shape) = (&self.graph.nodes[self.node.inputs[0]].shape, &self.node.shape);
        let (height, width, channels, outputs) = (source[1], source[2], source[3], shape[3]);
        // cuDNN pads both sides alike, so any more zeros are added here.
        let even = window.padding.map(|[before, after]| before.min(after));
        let [down, across] = [0, 1].map(|axis| window.padding[axis].map(|side| side - even[axis]));
        let images = self.inputs[0].reshape(((), height, width, channels))?;
        let images = images.pad_with_zeros(1, down[0], down[1])?.pad_with_zeros(2, across[0], across[1])?;
        let filters = self.inputs[1]
            .reshape((window.size[0], window.size[1], channels / groups, outputs))?
            .permute([3, 0, 1, 2])?
            .contiguous()?;
        let shapes = [images.dims4()?.into(), filters.dims4()?.into(), [images.dim(0)?, shape[1], shape[2], outputs]];
        let convolution =
            Convolution { window: Window { padding: even.map(|side| [side; 2]), ..window }, groups, shapes };
        let results = self.add(&convolution.solve(Unknown::Results, [&images, &filters])?, &self.inputs[2])?;
        let (backend, wanted) = (self.backend.clone(), self.wanted.clone());
        Ok(Done::new(results, move |slopes| {
            let in_images = || {
                convolution
                    .solve(Unknown::Images, [&filters, slopes])?
                    .narrow(1, down[0], height)?
                    .narrow(2, across[0], width)
            };
            let in_weights = || convolution.solve(Unknown::Filters, [&images, slopes])?.permute([1, 2, 3, 0]);
            let in_biases =
                || sum_rows!(backend, [slope = &slopes.reshape(((), outputs))?] => [slope]).map(|[sums]| sums);
            Ok(vec![
                wanted[0].then(in_images).transpose()?,
                wanted[1].then(in_weights).transpose()?,
                wanted[2].then(in_biases).transpose()?,
            ])
        }))
    }
}
