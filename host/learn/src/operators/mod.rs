//! Each operator of a graph on tensors, with the rule that takes a gradient back through it.

#[cfg(feature = "cuda")]
mod cudnn;
mod layers;
mod lstm;
mod normalisation;
mod plain;
mod unfolded;

use candle_core::{D, Result, Tensor, Var};
use weightspill_core::Random;
use weightspill_model::graph::{Arithmetic, Finish, Graph, Node, Op};

pub(crate) use layers::pack;
pub(crate) use normalisation::EPSILON;

use crate::backend::{Backend, fuse, vectorised};
use crate::flat;
use crate::kernels::{Finisher, Packed};

/// From the gradient in an operator's results, before their finish, to that in each input that wants one.
pub(crate) type PullBack = Box<dyn Fn(&Tensor) -> Result<Vec<Option<Tensor>>> + Send + Sync>;

/// One node on one batch. Inputs that are no constants have a batch axis in front of their own.
pub(crate) struct Call<'a> {
    pub backend: &'a Backend,
    pub graph: &'a Graph,
    pub node: &'a Node,
    pub finish: &'a Finish,
    pub count: usize,
    pub inputs: Vec<Tensor>,
    /// For each input, whether a gradient is taken in it.
    pub wanted: Vec<bool>,
    /// Whether it is a layer whose biases are zero, and stay so.
    pub is_bare: bool,
    /// A layer's parameters, if they never change.
    pub packed: Option<&'a Packed>,
    /// Whether batch normalisation uses this batch's own moments, as it does in training.
    pub normalises: bool,
}

pub(crate) struct Done {
    /// Finished, and in any shape.
    pub results: Tensor,
    pub pull_back: PullBack,
    /// Each channel's mean and unbiased variance, where they were used.
    pub moments: Option<[Tensor; 2]>,
}

impl Done {
    fn new(
        results: Tensor,
        pull_back: impl Fn(&Tensor) -> Result<Vec<Option<Tensor>>> + Send + Sync + 'static,
    ) -> Self {
        Self { results, pull_back: Box::new(pull_back), moments: None }
    }
}

impl Call<'_> {
    pub fn run(&self) -> Result<Done> {
        let is_whole = |input: &Tensor| input.dims() == [&[self.count], &self.node.shape[..]].concat();
        match &self.node.op {
            Op::Dense => self.dense(),
            Op::Convolution(window) | Op::Depthwise(window) => self.convolution(*window),
            Op::MaxPool(window) => self.pool(*window, None),
            Op::AveragePool { window, counts_padding } => self.pool(*window, Some(*counts_padding)),
            Op::BatchNorm if self.normalises => self.normalise(),
            Op::Input | Op::Reshape => Ok(Done::new(finish(self.backend, &self.inputs[0], self.finish)?, |slopes| {
                Ok(vec![Some(slopes.clone())])
            })),
            Op::Arithmetic(Arithmetic::Add) if self.inputs.iter().all(is_whole) => {
                Ok(Done::new(self.add(&self.inputs[0], &self.inputs[1])?, |slopes| Ok(vec![Some(slopes.clone()); 2])))
            }
            Op::Lstm { cell_limit } => self.by_autodiff(&Finish::NONE, |inputs| self.lstm(inputs, *cell_limit)),
            _ => self.by_autodiff(self.finish, |inputs| self.plain(inputs)),
        }
    }

    /// The same, with this share of the first input at zero and the rest scaled up to match.
    pub fn with_dropout(&mut self, share: f32, random: &mut Random) -> Result<Done> {
        let draw = |_| if random.signed::<f32>() < 2.0 * share - 1.0 { 0.0 } else { (1.0 - share).recip() };
        let mask = self.backend.tensor((0..self.inputs[0].elem_count()).map(draw).collect(), self.inputs[0].shape())?;
        self.inputs[0] = (&self.inputs[0] * &mask)?;
        let Done { results, pull_back, .. } = self.run()?;
        Ok(Done::new(results, move |slopes| {
            let mut found = pull_back(slopes)?;
            found[0] = found[0].take().map(|own| own.reshape(mask.shape())? * &mask).transpose()?;
            Ok(found)
        }))
    }

    /// A layer's results from its products.
    fn add_biases(&self, products: &Tensor, biases: &Tensor) -> Result<Tensor> {
        if self.is_bare && *self.finish == Finish::NONE { Ok(products.clone()) } else { self.add(products, biases) }
    }

    /// A sum and the node's finish, in one pass unless it rounds.
    fn add(&self, left: &Tensor, right: &Tensor) -> Result<Tensor> {
        let [low, high] = if self.finish.quantise.is_none() { self.finish.clamp } else { Finish::NONE.clamp };
        let [sums] = fuse!(self.backend, [left = left, right = right] => [(left + right).clamp(low, high)])?;
        if self.finish.quantise.is_none() { Ok(sums) } else { finish(self.backend, &sums, self.finish) }
    }

    /// An operator made of candle's own, which candle differentiates.
    fn by_autodiff(&self, last: &Finish, operate: impl FnOnce(&[Tensor]) -> Result<Tensor>) -> Result<Done> {
        let tracked = |(input, &wanted): (&Tensor, &bool)| match wanted {
            true => Var::from_tensor(input).map(Var::into_inner),
            false => Ok(input.clone()),
        };
        let inputs = self.inputs.iter().zip(&self.wanted).map(tracked).collect::<Result<Vec<_>>>()?;
        let results = operate(&inputs)?;
        Ok(Done::new(finish(self.backend, &results.detach(), last)?, move |slopes| {
            let mut found = (&results * slopes.reshape(results.shape())?)?.backward()?;
            Ok(inputs.iter().map(|input| found.remove(input).filter(|_| input.is_variable())).collect())
        }))
    }
}

/// Clamps and rounds a tensor whose last axis is the channels.
fn finish(backend: &Backend, tensor: &Tensor, finish: &Finish) -> Result<Tensor> {
    if *finish == Finish::NONE {
        return Ok(tensor.clone());
    }
    let finisher = Finisher::new(finish);
    if backend.has_kernels() {
        let mut values = flat(tensor)?;
        vectorised(
            #[inline(always)]
            || finisher.apply(&mut values),
        );
        return backend.tensor(values, tensor.shape());
    }
    let [low, high] = finisher.limits;
    let rounded = finish.quantise.as_ref().map_or(Ok(tensor.clone()), |quantise| {
        let (step, nudges) = (f64::from(quantise.step), backend.tensor(quantise.nudges.clone(), ((),))?);
        let rows = tensor.reshape(((), quantise.nudges.len()))?;
        (((&rows / step)? + rows.sign()?.broadcast_mul(&nudges)?)?.round()? * step)?.reshape(tensor.shape())
    })?;
    fuse!(backend, [value = &rounded] => [value.clamp(low, high)]).map(|[results]| results)
}

/// Through `tanh`, whose gradient does not overflow.
pub(crate) fn sigmoid(scores: &Tensor) -> Result<Tensor> {
    scores.affine(0.5, 0.0)?.tanh()?.affine(0.5, 0.5)
}

/// On the last axis.
pub(crate) fn log_softmax(scores: &Tensor) -> Result<Tensor> {
    #[cfg(feature = "cuda")]
    if scores.device().is_cuda() && !scores.track_op() {
        return crate::backend::cuda::layers::log_softmax(scores);
    }
    let below = scores.broadcast_sub(&scores.detach().max_keepdim(D::Minus1)?)?;
    below.broadcast_sub(&below.exp()?.sum_keepdim(D::Minus1)?.log()?)
}
