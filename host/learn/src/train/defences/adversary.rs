//! Adversarial regularisation's attacker: a small network that tells members from reference rows by their outputs.

use candle_core::{Result, Tensor, Var};

use super::objectives::Batch;
use crate::Backend;
use crate::operators::sigmoid;
use crate::train::{Rule, random_for};

const UNITS: usize = 64;
const RATE: f32 = 3e-3;

pub(super) struct Adversary {
    /// Each layer's weights, whose last row is its biases, with their moments.
    layers: [Vec<Tensor>; 2],
    backend: Backend,
}

fn belief(layers: [&Tensor; 2], logarithms: &Tensor, targets: &Tensor) -> Result<Tensor> {
    let apply = |rows: Tensor, weights| Tensor::cat(&[&rows, &rows.narrow(1, 0, 1)?.ones_like()?], 1)?.matmul(weights);
    let probabilities = logarithms.exp()?;
    let seen = Tensor::cat(&[&probabilities, targets, &(&probabilities * targets)?], 1)?;
    sigmoid(&apply(apply(seen, layers[0])?.relu()?, layers[1])?)
}

impl Adversary {
    pub fn new(classes: usize, seed: u64, backend: &Backend) -> Result<Self> {
        let mut random = random_for(seed, 10, 0);
        let mut layer = |inputs: usize, outputs: usize| {
            let values = (0..inputs * outputs).map(|_| random.signed::<f32>() / (inputs as f32).sqrt()).collect();
            Rule::ADAM.begin(&backend.tensor(values, (inputs, outputs))?)
        };
        Ok(Self { layers: [layer(3 * classes + 1, UNITS)?, layer(UNITS + 1, 1)?], backend: backend.clone() })
    }

    pub fn state(&mut self) -> impl Iterator<Item = &mut Tensor> {
        self.layers.iter_mut().flatten()
    }

    /// Learns from a batch of `rows` members and as many others, and then gives its mean belief in the members.
    pub fn play(&mut self, batch: &Batch, rows: usize, step: u64) -> Result<Tensor> {
        let variables = [Var::from_tensor(&self.layers[0][0])?, Var::from_tensor(&self.layers[1][0])?];
        let truth = self.backend.tensor([vec![1.0; rows], vec![0.0; rows]].concat(), (2 * rows, 1))?;
        let beliefs = belief([&variables[0], &variables[1]], &batch.logarithms.detach(), &batch.targets)?;
        let mut gradients = (beliefs - truth)?.sqr()?.mean_all()?.backward()?;
        for (state, variable) in self.layers.iter_mut().zip(&variables) {
            let gradient = gradients.remove(variable).expect("the belief depends on both layers").detach();
            *state = Rule::ADAM.advance(&self.backend, state, &gradient, RATE, step)?;
        }
        let members = batch.part(0, rows)?;
        belief([&self.layers[0][0], &self.layers[1][0]], &members.logarithms, &members.targets)?.mean_all()
    }
}
