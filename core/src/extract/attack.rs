//! The state of an attack on one hidden layer. It works on the residual, the victim less the copy so far, in which
//! known units have no kink. Every unit is stored so that it is off at `base`, so adding one leaves the rest as it is.

use core::ops::Range;

use super::differences::Purpose;
use super::ending::{Ending, Step};
use super::noise::Noise;
use super::probe::Probe;
use super::table::{Table, stride};
use super::{Access, Interface, Oracle, Reading, Recovered, Region, Settings};
use crate::algebra::{Algebra, add_scaled, distance, dot, scale};
use crate::error::require_shape;
use crate::scratch::carve;
use crate::{Error, Random, Real, Result};

/// The rows that a line needs beyond one for each kink.
const SPARE_CELLS: usize = 2;

pub(super) struct Attack<'a, 'o, T, A> {
    pub algebra: A,
    pub probe: Probe<'o, T>,
    pub table: Table<'a, T>,
    pub region: Region<T>,
    pub random: Random,
    /// The output whose kinks are being sought.
    pub target: usize,
    /// How far from `base` the victim is usually not saturated.
    pub horizon: T,
    /// Widens tolerances, where differences are seen that no search explains.
    pub slack: T,
    /// Rises with each unit that is not as it was measured, and falls with each that is.
    pub doubts: usize,
    /// Why no copy can be exact, if the answers are noisy or rounded.
    pub roughness: Option<Ending>,
    /// How many fresh points have been drawn, and the draws of the current pair of them.
    pub turn: usize,
    pub pair: Random,
    /// The largest error at the last run of fresh points, as a share of the outputs' range.
    pub check_error: T,
    pub base: &'a mut [T],
    /// The line being searched is `base + place · direction`.
    pub direction: &'a mut [T],
    /// The point to ask about, and the residual's gradient there.
    pub point: &'a mut [T],
    pub slope: &'a mut [T],
    /// A point on a unit's plane, and the change of gradient across it.
    pub pivot: &'a mut [T],
    pub jump: &'a mut [T],
}

/// The residual at a point.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample<T> {
    pub value: T,
    /// The victim's own, which is all that differs between nearby points.
    pub local: Noise<T>,
    /// With the errors of the copy's units. That of its linear part makes no kink.
    pub noise: Noise<T>,
}

/// The least memory for a victim of these sizes.
pub(super) const fn memory(inputs: usize, outputs: usize, units: usize) -> usize {
    let searching = SPARE_CELLS * stride(inputs, outputs) + inputs + outputs;
    let solving = units * (units + if outputs > 2 { outputs + 1 } else { 3 });
    let vectors = 7 * inputs + outputs + outputs * (inputs + 1);
    vectors + units * stride(inputs, outputs) + if searching > solving { searching } else { solving }
}

impl<'a: 'o, 'o, T: Real, A: Algebra<T>> Attack<'a, 'o, T, A> {
    pub fn new(algebra: A, oracle: &'o mut dyn Oracle<T>, settings: Settings, lent: &'a mut [T]) -> Result<Self> {
        let interface = oracle.interface();
        let Interface { inputs, outputs, bounds: [low, high], .. } = interface;
        require_shape(inputs > 0 && outputs > 0 && low < high)?;
        let needed = memory(inputs, outputs, settings.most_units);
        if lent.len() < needed {
            return Err(Error::BufferTooSmall { needed, given: lent.len() });
        }
        let ([base, direction, point, slope, pivot, jump, reference_gradient], rest) = carve(lent, [inputs; 7])?;
        let ([scores, linear], rest) = carve(rest, [outputs, outputs * (inputs + 1)])?;
        let probe = Probe {
            oracle,
            interface,
            reading: Reading::Scores,
            reference: 0,
            steepness: T::zero(),
            calibration: T::one(),
            floor: Noise::none(),
            is_far: false,
            scores,
            reference_gradient,
        };
        let region = Region::of(&interface);
        Ok(Self {
            algebra,
            probe,
            table: Table::new(inputs, linear, rest, settings.most_units + SPARE_CELLS),
            region,
            random: Random::new(settings.seed),
            target: 0,
            horizon: region.scale(),
            slack: T::one(),
            doubts: 0,
            roughness: (interface.quantised || interface.access == Access::Label).then_some(Ending::Quantised),
            turn: 0,
            pair: Random::new(settings.seed),
            check_error: T::infinity(),
            base,
            direction,
            point,
            slope,
            pivot,
            jump,
        })
    }

    /// What our own attack recovered.
    pub fn finish(mut self, ran: Step) -> Recovered<'a, T> {
        self.table.pack(self.table.units);
        self.settle_signs();
        let ending = match (ran, self.roughness) {
            (Ok(()) | Err(Ending::Smooth | Ending::Saturated | Ending::TooDeep | Ending::Unsettled), Some(cause)) => {
                cause
            }
            _ => ran.err().unwrap_or(Ending::Complete),
        };
        self.result(ending)
    }

    pub fn result(self, ending: Ending) -> Recovered<'a, T> {
        let (reading, check_error) = (self.probe.reading, self.check_error);
        Recovered { first: None, last: self.table.finish().0, reading, ending, check_error }
    }
}

impl<T: Real, A: Algebra<T>> Attack<'_, '_, T, A> {
    pub fn inputs(&self) -> usize {
        self.base.len()
    }

    pub fn has_gradients(&self) -> bool {
        self.probe.interface.access.has_gradients()
    }

    pub fn is_full(&self) -> bool {
        self.table.units + SPARE_CELLS > self.table.capacity
    }

    pub fn only_target(&self) -> Range<usize> {
        self.target..self.target + 1
    }

    pub fn every_output(&self) -> Range<usize> {
        0..self.probe.interface.outputs
    }

    /// How far each input of a point typically is from the base's, and one usual move more.
    pub fn reach(&self, point: &[T]) -> T {
        reach(&self.region, self.base, point)
    }

    /// The residual of some outputs at `point`, left in the probe's scores. `None` where the victim is saturated.
    pub fn values(&mut self, outputs: Range<usize>) -> Step<Option<Sample<T>>> {
        Ok(self.probe.values(self.point)?.map(|local| self.subtract(local, outputs, false)))
    }

    /// The target's residual at `point`, with its gradient in `slope`. No kink is expected within `room`.
    pub fn gradient(&mut self, room: T) -> Step<Option<Sample<T>>> {
        if !self.has_gradients() {
            return self.gradient_from_values(room, Purpose::Slope);
        }
        let local = self.probe.gradient(self.point, self.target, self.slope)?;
        Ok(local.map(|local| self.subtract(local, self.only_target(), true)))
    }

    pub fn subtract(&mut self, local: Noise<T>, outputs: Range<usize>, with_gradient: bool) -> Sample<T> {
        let (reach, gradient) = (self.reach(self.point), with_gradient.then_some(&mut *self.slope));
        let units = self.table.copy().subtract((self.point, reach), outputs, self.probe.scores, gradient);
        let local = if self.has_gradients() { local.times(self.slack) } else { local };
        Sample { value: self.probe.scores[self.target], local, noise: local.and(units) }
    }

    /// Makes the linear part of some outputs right at `point`. False where it cannot be measured there.
    pub fn anchor(&mut self, outputs: Range<usize>, room: T) -> Step<bool> {
        let (target, mut tilt) = (self.target, T::zero());
        if self.has_gradients() {
            for output in self.probe.free_outputs().filter(|output| outputs.contains(output)) {
                self.target = output;
                let sample = self.gradient(room);
                self.target = target;
                let Some(sample) = sample? else { return Ok(false) };
                self.absorb(output, sample.value);
                tilt = tilt.max(sample.local.gradient);
            }
        } else {
            let Some(sample) = self.gradient_from_values(room, Purpose::Anchor)? else { return Ok(false) };
            tilt = sample.local.gradient;
        }
        self.table.linear_tilt = tilt;
        Ok(true)
    }

    /// Adds to an output the tangent that has this value and `slope` at `point`.
    fn absorb(&mut self, output: usize, value: T) {
        let (slopes, constant) = self.table.linear_mut(output).split_at_mut(self.point.len());
        add_scaled(slopes, T::one(), self.slope);
        constant[0] += value - dot(self.slope, self.point);
    }

    /// Replaces the residual's gradient in `slope` with the victim's own, negated.
    pub fn negate_victims_gradient(&mut self) {
        scale(self.slope, -T::one());
        self.table.copy().subtract((self.point, T::zero()), self.only_target(), self.probe.scores, Some(self.slope));
    }

    /// Puts `point` at a place on the line.
    pub fn go_to(&mut self, place: T) {
        self.point.copy_from_slice(self.base);
        add_scaled(self.point, place, self.direction);
        self.region.clamp(self.point);
    }
}

pub(super) fn reach<T: Real>(region: &Region<T>, base: &[T], point: &[T]) -> T {
    region.scale() + distance(point, base) / T::of_count(base.len()).sqrt()
}
