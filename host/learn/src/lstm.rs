use candle_core::{Result, Tensor};
use weightspill_model::graph::Finish;

use crate::kernels::finish;
use crate::runner::{dense, sigmoid};

/// [`weightspill_model::graph::Op::Lstm`] on sequences `[rows, time, inputs]`, from a state of zeros.
pub(crate) fn lstm(
    [sequences, weights, recurrent, biases]: [&Tensor; 4],
    cell_limit: f32,
    each_step: &Finish,
) -> Result<Tensor> {
    let ((rows, steps, _), units) = (sequences.dims3()?, recurrent.dim(0)?);
    let driven = dense([sequences, weights, biases], &Finish::NONE, None)?.reshape((rows, steps, 4 * units))?;
    let no_biases = biases.zeros_like()?;
    let mut hidden = Tensor::zeros((rows, units), sequences.dtype(), sequences.device())?;
    let (mut cell, mut outputs) = (hidden.clone(), Vec::with_capacity(steps));
    for step in 0..steps {
        let fed_back = dense([&hidden, recurrent, &no_biases], &Finish::NONE, None)?.reshape((rows, 4 * units))?;
        let gates = (driven.narrow(1, step, 1)?.squeeze(1)? + fed_back)?;
        let gate = |index: usize| gates.narrow(1, index * units, units);
        let kept = (sigmoid(&gate(1)?)? * cell)?;
        cell = finish((kept + (sigmoid(&gate(0)?)? * gate(2)?.tanh()?)?)?, &Finish::clamp(-cell_limit, cell_limit))?;
        hidden = finish((sigmoid(&gate(3)?)? * cell.tanh()?)?, each_step)?;
        outputs.push(hidden.clone());
    }
    Tensor::stack(&outputs, 1)
}
