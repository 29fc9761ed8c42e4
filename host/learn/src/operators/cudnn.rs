//! Convolutions and both of their gradients by cuDNN, with the channels last.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;

use candle_core::cuda::cudarc::cudnn::safe::{
    ConvBackwardData, ConvBackwardFilter, ConvDescriptor, ConvForward, Cudnn, FilterDescriptor, TensorDescriptor,
};
use candle_core::cuda::cudarc::cudnn::sys::{self, cudnnConvolutionMode_t, cudnnMathType_t, cudnnTensorFormat_t};
use candle_core::op::BackpropOp;
use candle_core::{CudaDevice, CudaStorage, Result, Storage, Tensor};
use weightspill_model::graph::Window;

use super::{Call, Done};
use crate::backend::cuda::{layers::transposed, view};
use crate::backend::sum_rows;

thread_local! {
    /// A handle cannot leave its thread. The program opens one GPU.
    static HANDLE: RefCell<Option<Arc<Cudnn>>> = const { RefCell::new(None) };
    static PLANS: RefCell<HashMap<Convolution, Plan>> = RefCell::default();
}

/// Which of a convolution's three tensors is worked out from the other two.
#[derive(Clone, Copy)]
enum Unknown {
    Images,
    Filters,
    Results,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Convolution {
    /// Its padding is the same on both sides.
    window: Window,
    groups: usize,
    /// Of each [`Unknown`]. Filters are `[out, height, width, in]`.
    shapes: [[usize; 4]; 3],
    allows_tf32: bool,
}

/// A convolution as cuDNN knows it. Choosing an algorithm takes longer than running it, so each is kept with the bytes
/// of its workspace.
struct Plan {
    convolution: ConvDescriptor<f32>,
    images: TensorDescriptor<f32>,
    filters: FilterDescriptor<f32>,
    results: TensorDescriptor<f32>,
    for_images: OnceCell<(sys::cudnnConvolutionBwdDataAlgo_t, usize)>,
    for_filters: OnceCell<(sys::cudnnConvolutionBwdFilterAlgo_t, usize)>,
    for_results: OnceCell<(sys::cudnnConvolutionFwdAlgo_t, usize)>,
}

impl Convolution {
    fn plan(&self, device: &CudaDevice) -> Result<Plan> {
        let handle = HANDLE.with_borrow_mut(|handle| match handle {
            Some(handle) => Ok(handle.clone()),
            None => Cudnn::new(device.cuda_stream()).map(|made| handle.insert(made).clone()),
        })?;
        let Window { padding, stride, dilation, .. } = self.window;
        let [padding, stride, dilation] =
            [padding.map(|sides| sides[0]), stride, dilation].map(|pair| pair.map(|own| own as i32));
        let mut convolution =
            handle.create_conv2d(padding, stride, dilation, cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION)?;
        convolution.set_group_count(self.groups as i32)?;
        convolution.set_math_type(match self.allows_tf32 {
            true => cudnnMathType_t::CUDNN_DEFAULT_MATH,
            false => cudnnMathType_t::CUDNN_FMA_MATH,
        })?;
        // cuDNN names the channels second, wherever they are stored.
        let [images, filters, results] =
            self.shapes.map(|[count, height, width, channels]| [count, channels, height, width].map(|own| own as i32));
        let format = cudnnTensorFormat_t::CUDNN_TENSOR_NHWC;
        Ok(Plan {
            convolution,
            images: handle.create_4d_tensor(format, images)?,
            filters: handle.create_4d_filter(format, filters)?,
            results: handle.create_4d_tensor(format, results)?,
            for_images: OnceCell::new(),
            for_filters: OnceCell::new(),
            for_results: OnceCell::new(),
        })
    }

    /// `known` are the other two, in the order of [`Unknown`].
    fn solve(&self, unknown: Unknown, known: [&Tensor; 2]) -> Result<Tensor> {
        let shapes = (0..3).filter(|&place| place != unknown as usize).map(|place| &self.shapes[place][..]);
        let shaped = known.iter().zip(shapes).map(|(own, shape)| own.reshape(shape)?.contiguous());
        let known = shaped.collect::<Result<Vec<_>>>()?;
        PLANS.with_borrow_mut(|plans| {
            if !plans.contains_key(self) {
                plans.insert(*self, self.plan(known[0].device().as_cuda_device()?)?);
            }
            plans[self].run(unknown, &known, &self.shapes[unknown as usize])
        })
    }
}

impl Plan {
    #[expect(unsafe_code, reason = "cudarc cannot check that a buffer has its descriptor's size")]
    fn run(&self, unknown: Unknown, known: &[Tensor], shape: &[usize]) -> Result<Tensor> {
        let (device, Self { convolution: conv, images: x, filters: w, results: y, .. }) =
            (known[0].device().as_cuda_device()?, self);
        let held = [known[0].storage_and_layout(), known[1].storage_and_layout()];
        let (first, second) = (view(&held[0].0, held[0].1)?, view(&held[1].0, held[1].1)?);
        // SAFETY: cuDNN writes all of it, and reads none when it is to keep no share of it.
        let mut found = unsafe { device.alloc::<f32>(shape.iter().product())? };
        macro_rules! launch {
            ($kept:expr, $pass:expr, $($buffers:expr),*) => {{
                let (algorithm, bytes) = match $kept.get() {
                    Some(&chosen) => chosen,
                    None => {
                        let algorithm = $pass.pick_algorithm()?;
                        let chosen = (algorithm, $pass.get_workspace_size(algorithm)?);
                        *$kept.get_or_init(|| chosen)
                    }
                };
                // SAFETY: cuDNN writes its workspace before it reads it, and each buffer was given its descriptor's shape.
                unsafe {
                    let mut workspace = (bytes > 0).then(|| device.alloc::<u8>(bytes)).transpose()?;
                    $pass.launch(algorithm, workspace.as_mut(), (1.0, 0.0), $($buffers),*)?
                }
            }};
        }
        match unknown {
            Unknown::Images => {
                launch!(self.for_images, ConvBackwardData { conv, dx: x, w, dy: y }, &mut found, &first, &second)
            }
            Unknown::Filters => {
                launch!(self.for_filters, ConvBackwardFilter { conv, x, dw: w, dy: y }, &first, &mut found, &second)
            }
            Unknown::Results => launch!(self.for_results, ConvForward { conv, x, w, y }, &first, &second, &mut found),
        }
        let storage = Storage::Cuda(CudaStorage::wrap_cuda_slice(found, device.clone()));
        Ok(Tensor::from_storage(storage, shape, BackpropOp::none(), false))
    }
}

impl Call<'_> {
    /// The first input, as `[count, height, width, channels]`.
    pub(super) fn images(&self) -> Result<Tensor> {
        let source = &self.graph.nodes[self.node.inputs[0]].shape;
        self.inputs[0].reshape(((), source[1], source[2], source[3]))
    }

    pub(super) fn cudnn_convolution(&self, window: Window, groups: usize) -> Result<Done> {
        let (images, shape) = (self.images()?, &self.node.shape);
        let ((count, height, width, channels), outputs) = (images.dims4()?, shape[3]);
        // cuDNN pads both sides alike, so any more zeros are added here.
        let even = window.padding.map(|[before, after]| before.min(after));
        let [down, across] = [0, 1].map(|axis| window.padding[axis].map(|side| side - even[axis]));
        let images = images.pad_with_zeros(1, down[0], down[1])?.pad_with_zeros(2, across[0], across[1])?;
        let filters = transposed(&self.inputs[1].reshape(((), outputs))?)?;
        let convolution = Convolution {
            window: Window { padding: even.map(|side| [side; 2]), ..window },
            groups,
            shapes: [
                images.dims4()?.into(),
                [outputs, window.size[0], window.size[1], channels / groups],
                [count, shape[1], shape[2], outputs],
            ],
            allows_tf32: candle_core::cuda::gemm_reduced_precision_f32(),
        };
        let results = self.add_biases(&convolution.solve(Unknown::Results, [&images, &filters])?, &self.inputs[2])?;
        let (backend, wanted) = (self.backend.clone(), self.wanted.clone());
        Ok(Done::new(results, move |slopes| {
            let in_images = || {
                convolution
                    .solve(Unknown::Images, [&filters, slopes])?
                    .narrow(1, down[0], height)?
                    .narrow(2, across[0], width)
            };
            let in_weights = || transposed(&convolution.solve(Unknown::Filters, [&images, slopes])?.flatten_from(1)?);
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
