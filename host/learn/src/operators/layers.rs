//! Dense layers, convolutions and pools.

use candle_core::{D, Result};
use weightspill_model::graph::{Finish, Graph, Node, Op, Window};

use super::{Call, Done, finish};
use crate::Precision;
use crate::backend::{Values, sum_rows};
use crate::kernels::{Layer, Packed, Pool, Sliding};

/// A layer's own parameters for the CPU: as bytes, where its inputs are rounded too.
pub(crate) fn pack(graph: &Graph, layer: &Node, precision: Precision) -> Packed {
    let [weights, biases] =
        [1, 2].map(|place| graph.constant(layer.inputs[place]).expect("a layer's parameters are constants"));
    let mut source = &graph.nodes[layer.inputs[0]];
    let channels = source.shape[source.shape.len() - 1];
    while matches!(source.op, Op::Reshape | Op::Transpose(_) | Op::Pad(_)) && source.finish == Finish::NONE {
        source = &graph.nodes[source.inputs[0]];
    }
    match (&source.finish.quantise, &weights.steps, &layer.op) {
        (Some(inputs), Some(steps), _) if precision == Precision::Device && !matches!(layer.op, Op::Depthwise(_)) => {
            Packed::quantised(inputs, [&weights.values, steps, &biases.values], channels)
        }
        (.., &Op::Convolution(window)) => {
            let (images, outputs) = (&graph.nodes[layer.inputs[0]].shape, biases.values.len());
            let sliding = Sliding::new(window, [images[1], images[2]], channels);
            let finish = if precision == Precision::Device { &layer.finish } else { &Finish::NONE };
            Packed::of(&Layer { sliding, is_depthwise: false, outputs }, &weights.values, &biases.values, finish)
        }
        _ => Packed::floats(&weights.values, &biases.values),
    }
}

impl Call<'_> {
    /// How the window slides over the first input, here with this many channels.
    pub(super) fn sliding(&self, window: Window, channels: usize) -> Sliding {
        let images = &self.graph.nodes[self.node.inputs[0]].shape;
        Sliding::new(window, [images[1], images[2]], channels)
    }

    /// Weights with a third axis in front are those of several networks, each with its share of the rows.
    pub(super) fn dense(&self) -> Result<Done> {
        let (backend, weights, wanted) = (self.backend.clone(), self.inputs[1].clone(), self.wanted.clone());
        let (networks, &[width, outputs]) = weights.dims().split_last_chunk().expect("weights are a matrix");
        let count = self.inputs[0].elem_count() / width / networks.iter().product::<usize>();
        let shape = |rows: usize, columns: usize| [networks, &[rows, columns]].concat();
        let (rows, shape_of_results) = (self.inputs[0].reshape(shape(count, width))?, shape(count, outputs));
        let results = match self.packed {
            // A convolution with a window of one, over an image of all the rows.
            Some(packed) => {
                let layer =
                    Layer { sliding: Sliding::new(Window::SINGLE, [count, 1], width), is_depthwise: false, outputs };
                backend.tensor(layer.forward(packed, self.finish, &Values::of(&rows)), ((),))?
            }
            None => {
                self.add_biases(&backend.multiply(&rows, &weights)?, &self.inputs[2].reshape(shape(1, outputs))?)?
            }
        };
        Ok(Done::new(results, move |slopes| {
            let slopes = slopes.reshape(&shape_of_results[..])?;
            Ok(vec![
                wanted[0].then(|| backend.multiply(&slopes, &weights.t()?)).transpose()?,
                wanted[1].then(|| backend.multiply(&rows.t()?, &slopes)).transpose()?,
                wanted[2].then(|| sum_rows!(backend, [slope = &slopes] => [slope]).map(|[sums]| sums)).transpose()?,
            ])
        }))
    }

    pub(super) fn convolution(&self, window: Window) -> Result<Done> {
        let (channels, outputs) = (self.inputs[0].dim(D::Minus1)?, self.inputs[2].elem_count());
        let is_depthwise = matches!(self.node.op, Op::Depthwise(_)) && channels > 1;
        #[cfg(feature = "cuda")]
        if self.inputs[0].device().is_cuda() {
            return self.cudnn_convolution(window, if is_depthwise { channels } else { 1 });
        }
        if !self.backend.has_kernels() {
            return self.by_autodiff(self.finish, |inputs| self.unfolded_convolution(inputs, window, is_depthwise));
        }
        let (backend, weights, wanted) = (self.backend.clone(), self.inputs[1].clone(), self.wanted.clone());
        // Each channel is repeated for each of its outputs.
        let times = if is_depthwise { outputs / channels } else { 1 };
        let images = match times {
            1 => self.inputs[0].contiguous()?,
            _ => self.inputs[0].reshape(((), 1))?.broadcast_as((self.inputs[0].elem_count(), times))?.contiguous()?,
        };
        let layer = Layer { sliding: self.sliding(window, channels * times), is_depthwise, outputs };
        let forward = |packed: &Packed| layer.forward(packed, self.finish, &Values::of(&images));
        let results = self.packed.map_or_else(
            || forward(&Packed::of(&layer, &Values::of(&weights), &Values::of(&self.inputs[2]), self.finish)),
            forward,
        );
        Ok(Done::new(backend.tensor(results, ((),))?, move |slopes| {
            let slopes = slopes.reshape(((), outputs))?;
            let in_images = || {
                let found =
                    backend.tensor(layer.image_gradient(&Values::of(&weights), &Values::of(&slopes)), ((), times))?;
                if times == 1 { Ok(found) } else { found.sum(1) }
            };
            let in_weights = || layer.weight_gradient(weights.elem_count(), &Values::of(&images), &Values::of(&slopes));
            Ok(vec![
                wanted[0].then(in_images).transpose()?,
                wanted[1].then(|| backend.tensor(in_weights(), ((),))).transpose()?,
                wanted[2].then(|| sum_rows!(backend, [slope = &slopes] => [slope]).map(|[sums]| sums)).transpose()?,
            ])
        }))
    }

    pub(super) fn pool(&self, window: Window, average: Option<bool>) -> Result<Done> {
        #[cfg(feature = "cuda")]
        if self.inputs[0].device().is_cuda() {
            let (images, windows) = (self.images()?, [self.node.shape[1], self.node.shape[2]]);
            let (results, pull_back) = crate::backend::cuda::layers::pool(&images, (window, windows), average)?;
            let results = finish(self.backend, &results, self.finish)?;
            return Ok(Done::new(results, move |slopes| Ok(vec![Some(pull_back(slopes)?)])));
        }
        let pool = Pool::new(self.sliding(window, self.node.shape[3]), average);
        if !self.backend.has_kernels() {
            return self.by_autodiff(self.finish, |inputs| self.unfolded_pool(&inputs[0], &pool));
        }
        let (backend, images) = (self.backend.clone(), self.inputs[0].contiguous()?);
        let results = backend.tensor(pool.forward(&Values::of(&images)), ((),))?;
        Ok(Done::new(finish(&backend, &results, self.finish)?, move |slopes| {
            let [images, results, slopes] = [&images, &results, slopes].map(Values::of);
            Ok(vec![Some(backend.tensor(pool.image_gradient(&images, &results, &slopes), ((),))?)])
        }))
    }
}
