//! The objective of Haim et al., `|θ - Σ λ ∇f(x)|²`, and its gradient written out.
//!
//! Every backward pass takes `sigmoid(α z)` for ReLU's step. That includes the one inside the objective, where the
//! sigmoid is differentiated too.

use candle_core::{Result, Tensor};

use crate::backend::{Backend, fuse, sum_rows};

/// Weights `[in, out]`, and the biases unless they are all zero.
pub struct Dense {
    pub weights: Tensor,
    pub biases: Option<Tensor>,
}

pub struct Objective {
    pub backend: Backend,
    pub layers: Vec<Dense>,
}

/// One layer on every candidate.
pub(super) struct Pass {
    pub inputs: Tensor,
    /// `inputs · weights`
    products: Tensor,
    pub sums: Tensor,
}

impl Objective {
    pub(super) fn forward(&self, candidates: &Tensor) -> Result<Vec<Pass>> {
        let (backend, mut passes) = (&self.backend, Vec::<Pass>::new());
        for Dense { weights, biases } in &self.layers {
            let inputs = match passes.last() {
                Some(before) => fuse!(backend, [sum = &before.sums] => [sum.clamp(0.0, f32::INFINITY)])?[0].clone(),
                None => candidates.clone(),
            };
            let products = backend.multiply(&inputs, weights)?;
            let [sums] = biases.as_ref().map_or(
                Ok([products.clone()]),
                |biases| fuse!(backend, [own = &products, bias = biases] => [own + bias]),
            )?;
            passes.push(Pass { inputs, products, sums });
        }
        Ok(passes)
    }

    /// For each hidden layer, its gates and the gradient in its outputs; for each layer, the gradient in its sums.
    pub(super) fn backward(
        &self,
        passes: &[Pass],
        slopes: &Tensor,
        alphas: &[f32],
    ) -> Result<(Vec<[Tensor; 2]>, Vec<Tensor>)> {
        let (backend, mut gated, mut deltas) = (&self.backend, Vec::new(), vec![slopes.clone()]);
        for layer in (0..passes.len() - 1).rev() {
            let (pulled, alpha) = (backend.multiply(&deltas[0], &self.layers[layer + 1].weights.t()?)?, alphas[layer]);
            let [gates, own] = fuse!(backend, [sum = &passes[layer].sums, pulled = &pulled] => {
                let gate = (sum * alpha).sigmoid();
                [gate, pulled * gate]
            })?;
            gated.insert(0, [gates, pulled]);
            deltas.insert(0, own);
        }
        Ok((gated, deltas))
    }

    /// Half of the gradient in the candidates and in `slopes`, which are each one's `λ` times its margin's gradient in
    /// the scores. There is one alpha for each hidden layer.
    pub fn gradient(&self, candidates: &Tensor, slopes: &Tensor, alphas: &[f32]) -> Result<[Tensor; 2]> {
        let (backend, passes) = (&self.backend, self.forward(candidates)?);
        let (gated, deltas) = self.backward(&passes, slopes, alphas)?;
        let sum = |left: &Tensor, right: &Tensor| {
            fuse!(backend, [left = left, right = right] => [left + right]).map(|[sum]| sum)
        };
        let (mut in_inputs, mut through_gates, mut in_deltas) = (Vec::new(), Vec::new(), None::<Tensor>);
        for (layer, (Dense { weights, biases }, Pass { inputs, products, .. })) in
            self.layers.iter().zip(&passes).enumerate()
        {
            let (delta, (rows, columns)) = (&deltas[layer], weights.dims2()?);
            // With `R = inputs' · delta - weights`, these are `inputs · R` and `delta · R'`.
            let (mut own, back) = if layer > 0 && 2 * delta.dim(0)? * (rows + columns) < 3 * rows * columns {
                // Few candidates' products with each other cost less than `R`.
                let through = |ends: &Tensor, other: &Tensor, known: &Tensor| {
                    let rebuilt = backend.multiply(&backend.multiply(ends, &ends.t()?)?, other)?;
                    fuse!(backend, [rebuilt = &rebuilt, known = known] => [rebuilt - known]).map(|[error]| error)
                };
                (through(inputs, delta, products)?, through(delta, inputs, &gated[layer - 1][1])?)
            } else {
                let [errors] = fuse!(backend, [rebuilt = &backend.multiply(&inputs.t()?, delta)?, weight = weights] => [rebuilt - weight])?;
                (backend.multiply(inputs, &errors)?, backend.multiply(delta, &errors.t()?)?)
            };
            if let Some(biases) = biases {
                own = sum(&own, &(&sum_rows!(backend, [delta = delta] => [delta])?[0] - biases)?)?;
            }
            if let Some(earlier) = in_deltas {
                let ([gates, pulled], alpha) = (&gated[layer - 1], alphas[layer - 1]);
                let [in_pulled, in_sums] = fuse!(backend, [earlier = &earlier, gate = gates, pulled = pulled] => {
                    [earlier * gate, earlier * pulled * (gate - gate * gate) * alpha]
                })?;
                own = sum(&own, &backend.multiply(&in_pulled, weights)?)?;
                through_gates.push(in_sums);
            }
            in_deltas = Some(own);
            in_inputs.push(back);
        }
        let mut found = in_inputs.pop().expect("there are layers");
        for layer in (0..in_inputs.len()).rev() {
            let [in_sums] = fuse!(backend, [above = &found, gate = &gated[layer][0], own = &through_gates[layer]] => [above * gate + own])?;
            found = sum(&in_inputs[layer], &backend.multiply(&in_sums, &self.layers[layer].weights.t()?)?)?;
        }
        Ok([found, in_deltas.expect("there are layers")])
    }

    /// The first layer's weights, less what the candidates make of them.
    pub(super) fn first_errors(&self, candidates: &Tensor, slopes: &Tensor, alphas: &[f32]) -> Result<Tensor> {
        let (_, deltas) = self.backward(&self.forward(candidates)?, slopes, alphas)?;
        &self.layers[0].weights - self.backend.multiply(&candidates.t()?, &deltas[0])?
    }
}

#[cfg(test)]
mod tests {
    use candle_core::Var;
    use weightspill_core::Random;

    use super::*;
    use crate::flat;
    use crate::operators::sigmoid;

    /// Half of the objective in candle's own operations, with a ReLU whose gradient is the gate.
    fn objective(layers: &[Dense], candidates: &Tensor, slopes: &Tensor, alphas: &[f32]) -> Result<Tensor> {
        let (mut inputs, mut gates) = (vec![candidates.clone()], Vec::new());
        for (layer, &alpha) in layers.iter().zip(alphas) {
            let products = inputs[inputs.len() - 1].matmul(&layer.weights)?;
            let sums = layer.biases.as_ref().map_or(Ok(products.clone()), |biases| products.broadcast_add(biases))?;
            let gate = sigmoid(&(&sums * f64::from(alpha))?)?;
            let sloped = (&sums * gate.detach())?;
            inputs.push((sums.relu()?.detach() + (&sloped - sloped.detach())?)?);
            gates.push(gate);
        }
        let (mut delta, mut total) = (slopes.clone(), slopes.zeros_like()?.sum_all()?);
        for (index, layer) in layers.iter().enumerate().rev() {
            total = (total + (inputs[index].t()?.matmul(&delta)? - &layer.weights)?.sqr()?.sum_all()?)?;
            if let Some(biases) = &layer.biases {
                total = (total + (delta.sum(0)? - biases)?.sqr()?.sum_all()?)?;
            }
            if index > 0 {
                delta = (delta.matmul(&layer.weights.t()?)? * &gates[index - 1])?;
            }
        }
        total / 2.0
    }

    #[test]
    fn the_written_gradient_is_autodiffs() -> Result<()> {
        // Three candidates go through their products with each other, and forty through the residuals.
        for (seed, count, backend) in [(0, 3, Backend::CPU), (1, 40, Backend::CPU), (2, 3, Backend::PORTABLE)] {
            let mut random = Random::new(seed);
            let mut draw = |shape: &[usize]| {
                backend.tensor((0..shape.iter().product()).map(|_| 0.4 * random.normal::<f32>()).collect(), shape)
            };
            let mut layers = Vec::new();
            for (shape, has_biases) in [([7, 19], true), ([19, 17], false), ([17, 9], true), ([9, 3], true)] {
                layers
                    .push(Dense { weights: draw(&shape)?, biases: has_biases.then(|| draw(&shape[1..])).transpose()? });
            }
            let (variables, alphas) =
                ([Var::from_tensor(&draw(&[count, 7])?)?, Var::from_tensor(&draw(&[count, 3])?)?], [3.0, 2.0, 4.0]);
            let expected = objective(&layers, &variables[0], &variables[1], &alphas)?.backward()?;
            let found = Objective { backend: backend.clone(), layers }.gradient(
                &variables[0].detach(),
                &variables[1].detach(),
                &alphas,
            )?;
            for (found, variable) in found.iter().zip(&variables) {
                let (found, expected) = (flat(found)?, flat(expected.get(variable).unwrap())?);
                let size = weightspill_core::algebra::norm(&expected);
                assert!(
                    weightspill_core::algebra::distance(&found, &expected) < 1e-4 * size,
                    "{found:?} is not {expected:?}"
                );
            }
        }
        Ok(())
    }
}
