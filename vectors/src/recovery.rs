//! Attacking a vector's network, in the least memory that its size allows.

use weightspill_core::algebra::Portable;
use weightspill_core::extract::{self, Access, DenseOracle, Ending, Interface, Method, Oracle, Settings};
use weightspill_core::model::Dense;
use weightspill_core::wire::{self, Recovery, Summary};
use weightspill_core::{Error, Real};

use crate::Failure;
use crate::schema::Victim;

/// Vectors are small, and a file must not be able to ask for more memory than there is.
const MOST_UNITS: usize = 1024;

pub(crate) struct Attempt<'a> {
    pub victim: &'a Victim,
    pub access: Access,
    pub method: Method,
    pub budget: u64,
    pub points: &'a [f64],
}

impl Attempt<'_> {
    fn outputs(&self) -> usize {
        self.victim.widths.last().copied().unwrap_or(1)
    }

    /// How the attack ended, and its copy's outputs at the points.
    pub fn run<T: Real>(
        &self,
        attack: impl FnOnce(Recovery, &mut dyn Oracle<T>) -> Result<(Summary, Vec<T>), Failure>,
    ) -> Result<(Ending, Vec<f64>), Failure> {
        let Victim { widths, parameters, activation, link, bounds, most_units } = self.victim;
        let narrowed = |values: &[f64]| values.iter().map(|&value| T::of(value)).collect::<Vec<_>>();
        if *most_units > MOST_UNITS || widths.iter().any(|&width| width > MOST_UNITS) {
            return Err(Error::Shape.into());
        }
        let (parameters, activations) = (narrowed(parameters), vec![*activation; widths.len().saturating_sub(2)]);
        let network = Dense::new(&parameters, widths, &activations)?;
        let (inputs, outputs) = (widths[0], self.outputs());
        let mut interface = Interface::unbounded(inputs, outputs, self.access);
        interface.bounds = bounds.map_or(interface.bounds, |bounds| bounds.map(T::of));
        let scratch = &mut vec![T::zero(); 2 * Dense::<T>::units(widths)];
        let recovery = Recovery {
            victim: wire::Victim::Relayed(interface.cast()),
            method: self.method,
            settings: Settings::new(*most_units),
            budget: self.budget,
            memory: activations.len().clamp(1, 2) * extract::memory(inputs, outputs, *most_units),
        };
        let (summary, numbers) =
            attack(recovery, &mut DenseOracle { algebra: Portable, network, link: *link, interface, scratch })?;
        let copy = summary.recovered([inputs, outputs], &numbers).ok_or(Error::Shape)?;

        let mut copied = vec![T::zero(); self.points.len() / inputs * outputs];
        for (point, outputs) in narrowed(self.points).chunks_exact(inputs).zip(copied.chunks_exact_mut(outputs)) {
            copy.predict(point, &mut vec![T::zero(); *most_units], outputs);
        }
        Ok((copy.ending, copied.into_iter().map(T::widen).collect()))
    }

    /// Without values a copy is right only up to a constant, so rows are then taken relative to the first.
    pub fn levelled(&self, rows: &[f64]) -> Vec<f64> {
        let level = |place: usize| if self.access.has_values() { 0.0 } else { rows[place % self.outputs()] };
        (0..rows.len()).map(|place| rows[place] - level(place)).collect()
    }
}
