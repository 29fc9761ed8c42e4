use std::sync::OnceLock;

use weightspill_core::Matrix;
use weightspill_core::model::Linear;

use crate::Storage;

/// Trained parameters: for each output, its weights and then its intercept.
#[derive(Clone, Debug)]
pub struct Layer {
    inputs: usize,
    parameters: Vec<f64>,
    /// Found when it is first wanted, since solvers make many layers and never ask.
    storage: OnceLock<Storage>,
}

impl Layer {
    /// From one row of weights for each intercept, if the sizes agree and none is zero.
    pub fn new(weights: &[f64], intercepts: &[f64]) -> Option<Self> {
        let inputs = weights.len().checked_div(intercepts.len()).filter(|&inputs| inputs > 0)?;
        if inputs * intercepts.len() != weights.len() {
            return None;
        }
        let rows = weights.chunks_exact(inputs).zip(intercepts);
        let parameters = rows.flat_map(|(weights, intercept)| weights.iter().chain([intercept])).copied().collect();
        Some(Self { inputs, parameters, storage: OnceLock::new() })
    }

    /// From parameters in its own layout.
    pub fn of_parameters(parameters: &[f64], inputs: usize) -> Self {
        Self { inputs, parameters: parameters.to_vec(), storage: OnceLock::new() }
    }

    pub fn inputs(&self) -> usize {
        self.inputs
    }

    pub fn outputs(&self) -> usize {
        self.parameters.len() / (self.inputs + 1)
    }

    pub fn parameters(&self) -> &[f64] {
        &self.parameters
    }

    pub fn storage(&self) -> &Storage {
        self.storage.get_or_init(|| Storage::detect(self.linear().weights(), &Vec::from_iter(self.intercepts())))
    }

    pub fn linear(&self) -> Linear<'_, f64> {
        Linear::new(&self.parameters, self.inputs).expect("`new` checked the sizes")
    }

    pub fn intercepts(&self) -> impl Iterator<Item = f64> + Clone {
        self.parameters.iter().skip(self.inputs).step_by(self.inputs + 1).copied()
    }

    /// The spacing of the grid at each parameter. With `exact_extremes`, see [`Storage::keeps_extremes`].
    pub fn steps(&self, exact_extremes: bool) -> Vec<f64> {
        self.storage().steps(Matrix::new(&self.parameters, self.inputs + 1), exact_extremes)
    }

    /// A layer whose input `j` is the sum of this one's `i` with `destination(i) == j`.
    pub fn regrouped(&self, inputs: usize, destination: impl Fn(usize) -> usize) -> Self {
        let mut parameters = vec![0.0; self.outputs() * (inputs + 1)];
        for (new, old) in parameters.chunks_exact_mut(inputs + 1).zip(self.parameters.chunks_exact(self.inputs + 1)) {
            for (index, weight) in old[..self.inputs].iter().enumerate() {
                new[destination(index)] += weight;
            }
            new[inputs] = old[self.inputs];
        }
        Self { inputs, parameters, storage: self.storage().clone().into() }
    }
}
