use core::hash::Hasher;

use siphasher::sip::SipHasher13;

use crate::algebra::first_largest;
use crate::extract::{Access, Gradients, Interface, Oracle, Refusal};
use crate::{Random, Real};

/// Limits on what a device answers.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Guard {
    /// The most that may be asked for.
    pub access: Access,
    /// Outputs and gradients are rounded to this many decimals.
    pub decimals: Option<u8>,
    /// The standard deviation of the noise added to each of them first.
    pub noise: f32,
    /// Inputs outside these are refused.
    pub bounds: Option<[f32; 2]>,
    /// The most queries that are answered.
    pub budget: Option<u32>,
}

impl Guard {
    /// Answers everything, as it is.
    pub const OPEN: Self = Self { access: Access::Gradient, decimals: None, noise: 0.0, bounds: None, budget: None };

    /// Whether its numbers make sense.
    pub fn is_valid(&self) -> bool {
        (0.0..f32::INFINITY).contains(&self.noise)
            && self.decimals.is_none_or(|decimals| decimals <= 9)
            && self.bounds.is_none_or(|[low, high]| low < high)
    }
}

/// The secret from which a guard draws its noise.
pub type NoiseKey = [u64; 2];

/// An oracle behind a [`Guard`].
///
/// The noise is a keyed hash of the query. So asking again, or after a reset, averages nothing away.
pub struct Guarded<O> {
    /// The oracle itself, which must give whatever the guard allows.
    pub oracle: O,
    /// The limits.
    pub guard: Guard,
    /// The secret.
    pub key: NoiseKey,
    /// Where there is one output, the value above which the label is the second class.
    pub threshold: f32,
    /// The queries that have counted against the budget.
    pub answered: u32,
}

impl<O> Guarded<O> {
    fn blur<T: Real>(&self, point: &[T], stream: usize, numbers: &mut [T]) {
        if self.guard.noise > 0.0 {
            let mut hash = SipHasher13::new_with_keys(self.key[0], self.key[1]);
            hash.write_u32(stream as u32);
            // Adding zero makes the two zeros one.
            point.iter().for_each(|&input| hash.write_u64(((input + T::zero()).widen()).to_bits()));
            let mut random = Random::new(hash.finish());
            numbers.iter_mut().for_each(|number| *number += T::of_single(self.guard.noise) * random.normal());
        }
        if let Some(decimals) = self.guard.decimals {
            let count = T::of(10.0).powi(decimals.into());
            numbers.iter_mut().for_each(|number| *number = (*number * count).rint() / count);
        }
    }
}

impl<T: Real, O: Oracle<T>> Oracle<T> for Guarded<O> {
    fn interface(&self) -> Interface<T> {
        let own = self.oracle.interface();
        let [low, high] = self.guard.bounds.map_or(own.bounds, |bounds| bounds.map(T::of_single));
        Interface { access: self.guard.access, bounds: [low.max(own.bounds[0]), high.min(own.bounds[1])], ..own }
    }

    fn ask(&mut self, points: &[T], values: &mut [T], mut gradients: Gradients<T>) -> Result<(), Refusal> {
        let Interface { inputs, outputs, access, bounds: [low, high], .. } = self.interface();
        if gradients.as_ref().map_or(!access.has_values(), |_| !access.has_gradients()) {
            return Err(Refusal::NotOffered);
        }
        if !points.iter().all(|input| input.is_finite() && (low..=high).contains(input)) {
            return Err(Refusal::OutOfBounds);
        }
        let answered = self.answered.saturating_add((points.len() / inputs) as u32);
        if self.guard.budget.is_some_and(|budget| answered > budget) {
            return Err(Refusal::Budget);
        }
        self.answered = answered;
        self.oracle.ask(points, values, gradients.as_mut().map(|(output, gradients)| (*output, &mut **gradients)))?;
        for (row, (point, values)) in points.chunks_exact(inputs).zip(values.chunks_exact_mut(outputs)).enumerate() {
            if access.has_values() {
                self.blur(point, 0, values)
            } else {
                values.fill(T::zero())
            }
            if let Some((output, gradients)) = &mut gradients {
                self.blur(point, 1 + *output, &mut gradients[row * inputs..][..inputs]);
            }
            if access == Access::Label {
                keep_label(values, T::of_single(self.threshold));
            }
        }
        Ok(())
    }
}

/// Leaves a one at the class and zeros elsewhere. A single output is one for the second class.
fn keep_label<T: Real>(outputs: &mut [T], threshold: T) {
    let class = if let [only] = outputs { (*only > threshold).then_some(0) } else { Some(first_largest(outputs)) };
    (0..).zip(outputs).for_each(|(index, output)| *output = if Some(index) == class { T::one() } else { T::zero() });
}
