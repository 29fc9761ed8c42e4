//! Copying a linear model or a ReLU network exactly, through queries alone.
//!
//! Such a model is linear between the planes at which its units switch, and the change of gradient across a plane is
//! that unit's weights. The attack is told the number of inputs and their range, and nothing of the architecture.
//!
//! ```
//! use weightspill_core::algebra::Portable;
//! use weightspill_core::extract::{self, Access, Ending, Gradients, Interface, Oracle, Refusal, Settings};
//!
//! /// `3 relu(x - y + 1)`
//! struct Victim;
//!
//! impl Oracle<f32> for Victim {
//!     fn interface(&self) -> Interface<f32> {
//!         Interface::unbounded(2, 1, Access::Gradient)
//!     }
//!
//!     fn ask(&mut self, points: &[f32], values: &mut [f32], mut gradients: Gradients<f32>) -> Result<(), Refusal> {
//!         for (row, point) in points.chunks(2).enumerate() {
//!             values[row] = 3.0 * (point[0] - point[1] + 1.0).max(0.0);
//!             if let Some((_, gradients)) = &mut gradients {
//!                 let slope = if values[row] > 0.0 { 3.0 } else { 0.0 };
//!                 gradients[2 * row..][..2].copy_from_slice(&[slope, -slope]);
//!             }
//!         }
//!         Ok(())
//!     }
//! }
//!
//! let mut memory = [0.0; extract::memory(2, 1, 4)];
//! let recovered = extract::recover(Portable, &mut Victim, Settings::new(4), &mut memory)?;
//! assert_eq!((recovered.ending, recovered.last.width()), (Ending::Complete, 1));
//! assert!((recovered.last.unit(0).weights[0] - 3.0 * 2f32.sqrt()).abs() < 1e-5);
//! # Ok::<(), weightspill_core::Error>(())
//! ```

mod attack;
mod biases;
mod cell;
mod checks;
mod crossing;
mod deep;
mod differences;
mod ending;
mod guides;
mod kinks;
mod line;
mod local;
mod noise;
mod oracle;
mod outputs;
mod paper;
mod polish;
mod probe;
mod profile;
mod reading;
mod region;
mod replica;
mod roughness;
mod signs;
mod span;
mod survey;
mod sweep;
mod table;

pub use ending::Ending;
pub use local::DenseOracle;
pub use oracle::{Access, Counted, Gradients, Interface, Oracle, Refusal};
pub use reading::Reading;
pub use region::Region;
pub use replica::{Replica, Unit};

use crate::algebra::Algebra;
use crate::{Real, Result};
use attack::Attack;

/// Which attack to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    /// Ours.
    Exact,
    /// The published algorithm, set for this many units. From values alone it is the paper's appendix C.
    Paper(usize),
    /// The same with a tuned bisection, told that there are exactly this many units. It needs gradients.
    Bisection(usize),
}

/// What the attacker chooses.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Settings {
    /// The most units in a layer that the memory is for.
    pub most_units: usize,
    /// The same seed asks the same queries.
    pub seed: u64,
}

impl Settings {
    /// With a seed of zero.
    pub const fn new(most_units: usize) -> Self {
        Self { most_units, seed: 0 }
    }
}

/// What an attack recovered, in the memory that it was lent.
#[derive(Clone, Copy, Debug)]
pub struct Recovered<'a, T> {
    /// Under two hidden layers, the first. Its units' outputs are the inputs of `last`; its weights mean nothing.
    pub first: Option<Replica<'a, T>>,
    /// The last hidden layer and the scores. Without values, each score is known only up to a constant.
    pub last: Replica<'a, T>,
    /// How the victim's outputs come from those scores.
    pub reading: Reading,
    /// Why the attack stopped.
    pub ending: Ending,
    /// The largest error at the attack's last run of fresh points, roughly as a share of the outputs' range.
    /// It is infinite where it tried none.
    pub check_error: T,
}

impl<'a, T: Real> Recovered<'a, T> {
    /// All that its layers are made of.
    pub fn numbers(&self) -> [&'a [T]; 4] {
        let ([first_linear, first_rows], [linear, rows]) =
            (self.first.map_or([&[][..]; 2], |first| first.numbers()), self.last.numbers());
        [first_linear, first_rows, linear, rows]
    }

    /// The copy's outputs at a point. `hidden` has room for the first of two layers.
    pub fn predict(&self, point: &[T], hidden: &mut [T], outputs: &mut [T]) {
        let features = self.first.map_or(point, |first| {
            first.units().zip(&mut *hidden).for_each(|(unit, value)| *value = unit.height(point).max(T::zero()));
            &hidden[..first.width()]
        });
        outputs.fill(T::zero());
        self.last.subtract((features, T::zero()), 0..outputs.len(), outputs, None);
        crate::algebra::scale(outputs, -T::one());
        self.reading.apply(outputs);
    }
}

/// The least memory, in values, for a victim with one hidden layer.
pub const fn memory(inputs: usize, outputs: usize, most_units: usize) -> usize {
    attack::memory(inputs, outputs, most_units)
}

/// Enough for a second hidden layer too, for batches, and for the guides that save a query a unit.
pub const fn ample_memory(inputs: usize, outputs: usize, most_units: usize) -> usize {
    let first_layer = if inputs < most_units { inputs } else { most_units };
    memory(inputs, outputs, most_units)
        + memory(first_layer, outputs, most_units)
        + guides::memory(inputs, most_units + 2)
        + differences::MOST_BATCHED * (inputs + outputs)
}

/// Runs our attack. It fails only if it cannot start; the result says why it stopped.
#[inline(never)]
pub fn recover<'a, T: Real>(
    algebra: impl Algebra<T>,
    oracle: &mut dyn Oracle<T>,
    settings: Settings,
    memory: &'a mut [T],
) -> Result<Recovered<'a, T>> {
    let mut attack = Attack::new(algebra, oracle, settings, memory)?;
    Ok(match attack.run() {
        Err(Ending::TooDeep) if attack.region.is_free() && attack.roughness.is_none() => attack.go_deeper(settings),
        ran => attack.finish(ran),
    })
}

/// Runs any method.
pub fn recover_by<'a, T: Real>(
    method: Method,
    algebra: impl Algebra<T>,
    oracle: &mut dyn Oracle<T>,
    settings: Settings,
    memory: &'a mut [T],
) -> Result<Recovered<'a, T>> {
    if method == Method::Exact {
        return recover(algebra, oracle, settings, memory);
    }
    run_baseline(method, algebra, oracle, settings, memory)
}

// Apart from `recover`, so that a chip's stack holds only one attack's state.
#[inline(never)]
fn run_baseline<'a, T: Real>(
    method: Method,
    algebra: impl Algebra<T>,
    oracle: &mut dyn Oracle<T>,
    settings: Settings,
    memory: &'a mut [T],
) -> Result<Recovered<'a, T>> {
    let mut attack = Attack::new(algebra, oracle, settings, memory)?;
    let ran = match method {
        Method::Paper(units) => attack.run_published(units.max(1)),
        Method::Bisection(units) if attack.has_gradients() => attack.run_bisection(units),
        _ => Err(Ending::AssumptionsBroken),
    };
    Ok(attack.result(ran.err().unwrap_or(Ending::Complete)))
}
