//! SGD and Adam, as PyTorch defines them.

use candle_core::{Result, Tensor};
use serde::Deserialize;

use crate::backend::{Backend, fuse};

/// Added and taken away again, this makes zero of a number so small that arithmetic on it is slow.
const FLUSH: f32 = 1e-24;

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Optimiser {
    Sgd,
    #[default]
    Adam,
    /// Its weight decay is no part of the gradient.
    Adamw,
}

#[derive(Clone, Copy, Debug)]
pub struct Rule {
    pub optimiser: Optimiser,
    /// SGD's momentum, or Adam's first beta.
    pub momentum: f32,
    pub weight_decay: f32,
}

impl Rule {
    pub const ADAM: Self = Self { optimiser: Optimiser::Adam, momentum: 0.9, weight_decay: 0.0 };

    /// How many tensors it keeps beside each variable.
    pub(crate) fn moments(&self) -> usize {
        if self.optimiser == Optimiser::Sgd { usize::from(self.momentum > 0.0) } else { 2 }
    }

    /// A variable's first state: its values, and then its moments.
    pub(crate) fn begin(&self, values: &Tensor) -> Result<Vec<Tensor>> {
        [values.copy()].into_iter().chain((0..self.moments()).map(|_| values.zeros_like())).collect()
    }

    /// Its state after one more step; `taken` came before. The old state may be overwritten.
    pub(crate) fn advance(
        &self,
        backend: &Backend,
        state: &[Tensor],
        gradient: &Tensor,
        rate: f32,
        taken: u64,
    ) -> Result<Vec<Tensor>> {
        let (momentum, is_apart) = (self.momentum, self.optimiser == Optimiser::Adamw);
        let (decay, kept) = if is_apart { (0.0, 1.0 - rate * self.weight_decay) } else { (self.weight_decay, 1.0) };
        Ok(match state {
            [values] => fuse!(@overwrite backend, [value = values, slope = gradient] => {
                [value - (slope + value * decay) * rate + FLUSH - FLUSH]
            })?
            .into(),
            [values, velocities] => {
                fuse!(@overwrite backend, [value = values, velocity = velocities, slope = gradient] => {
                    let velocity = velocity * momentum + slope + value * decay + FLUSH - FLUSH;
                    [value - velocity * rate, velocity]
                })?
                .into()
            }
            _ => {
                let unbiased = |beta: f64| (1.0 - beta.powf(taken as f64 + 1.0)) as f32;
                let root = unbiased(0.999).sqrt();
                let (stride, floor) = (rate * root / unbiased(momentum.into()), 1e-8 * root);
                fuse!(@overwrite backend, [value = &state[0], mean = &state[1], square = &state[2], slope = gradient] => {
                    let slope = slope + value * decay + 1e-11 - 1e-11;
                    let mean = mean * momentum + slope * (1.0 - momentum) + FLUSH - FLUSH;
                    let square = square * 0.999 + (slope * slope + FLUSH) * 0.001;
                    [value * kept - mean * stride / (square.sqrt() + floor), mean, square]
                })?.into()
            }
        })
    }
}
