use candle_core::{Result, Tensor};
use weightspill_model::graph::Finish;

use super::{Call, finish, sigmoid};

impl Call<'_> {
    /// [`weightspill_model::graph::Op::Lstm`], from a state of zeros.
    pub(super) fn lstm(&self, inputs: &[Tensor], cell_limit: f32) -> Result<Tensor> {
        let (backend, sequences, [weights, recurrent, biases]) =
            (self.backend, inputs[0].flatten_to(1)?, [1, 2, 3].map(|place| &inputs[place]));
        let ((rows, steps, _), units) = (sequences.dims3()?, recurrent.dim(0)?);
        let driven =
            backend.multiply(&sequences.flatten_to(1)?, weights)?.broadcast_add(biases)?.reshape((rows, steps, ()))?;
        let finished = |values: Tensor, last: &Finish| {
            let results = finish(backend, &values.detach(), last)?;
            if !values.track_op() || *last == Finish::NONE {
                return Ok(if values.track_op() { values } else { results });
            }
            // A zero that carries the gradient straight through the rounding.
            let clamped = values.clamp(last.clamp[0], last.clamp[1])?;
            results + (&clamped - clamped.detach())?
        };
        let mut hidden = backend.zeros((rows, units))?;
        let (mut cell, mut outputs) = (hidden.clone(), Vec::with_capacity(steps));
        for step in 0..steps {
            let gates = (driven.narrow(1, step, 1)?.squeeze(1)? + backend.multiply(&hidden, recurrent)?)?;
            let gate = |index: usize| gates.narrow(1, index * units, units);
            let kept = (sigmoid(&gate(1)?)? * cell)?;
            cell =
                finished((kept + (sigmoid(&gate(0)?)? * gate(2)?.tanh()?)?)?, &Finish::clamp(-cell_limit, cell_limit))?;
            hidden = finished((sigmoid(&gate(3)?)? * cell.tanh()?)?, self.finish)?;
            outputs.push(hidden.clone());
        }
        Tensor::stack(&outputs, 1)
    }
}
