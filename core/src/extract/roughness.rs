//! Whether a victim is flat near the base, and how much noise or rounding is in its answers.

use super::attack::Attack;
use super::ending::{Ending, Step};
use super::noise::{Noise, stands_out};
use crate::Real;
use crate::algebra::{Algebra, add_scaled, distance, dot, largest_size, norm};

/// The standard deviation of an error that is uniform over one step.
const UNIFORM: f64 = 0.29;

impl<T: Real, A: Algebra<T>> Attack<'_, '_, T, A> {
    /// The coarsest decimal step that these numbers all lie on, if chance would not explain it.
    pub(super) fn decimal_step(&self, numbers: &[T]) -> Option<T> {
        let precision = self.probe.interface.precision;
        let finest = T::of(32.0) * precision * largest_size(numbers);
        let steps = (0..13).map(|places| T::of(10.0).powi(places)).take_while(|&count| count.recip() > finest);
        let lies_on =
            |count: T, number: T| ((number * count).rint() / count - number).abs() <= precision * number.abs();
        steps.into_iter().find(|&count| numbers.iter().all(|&number| lies_on(count, number))).map(T::recip)
    }

    /// Sets the floor of values if those in the probe, and others near the base, are rounded to decimals.
    pub(super) fn find_rounding(&mut self) -> Step<bool> {
        let (mut step, mut seen, mut varies) = (self.decimal_step(self.probe.scores), self.probe.scores[0], false);
        for _ in 0..8 {
            let Some(coarsest) = step else { break };
            self.wander(T::of(0.1));
            self.probe.outputs(self.point)?;
            step = self.decimal_step(self.probe.scores).map(|step| step.min(coarsest));
            varies |= core::mem::replace(&mut seen, self.probe.scores[0]) != seen;
        }
        let step = step.filter(|_| varies);
        self.probe.floor.value = T::of(UNIFORM) * step.unwrap_or(T::zero());
        self.roughness = self.roughness.or(step.map(|_| Ending::Quantised));
        Ok(step.is_some())
    }

    pub(super) fn examine_gradients(&mut self) -> Step {
        // A saturated curve is flat too. With no values to show that, the base goes where there is far more slope.
        let mut steepest = T::zero();
        self.point.copy_from_slice(self.base);
        for turn in 0..if self.probe.has_values() { 0 } else { 20 } {
            self.probe.raw_gradient(self.point, self.target, self.slope)?;
            if largest_size(self.slope) > T::of(100.0) * steepest {
                steepest = largest_size(self.slope);
                self.base.copy_from_slice(self.point);
            }
            if turn >= 4 && steepest > T::of(1e-6) {
                break;
            }
            self.region.typical(&mut self.random, T::of([0.1, 3.0, 30.0, 1.0, 300.0][turn % 5]), self.point);
        }
        if self.is_flat()? {
            return Ok(());
        }
        if self.find_noise()? && self.is_flat()? { Ok(()) } else { Err(Ending::Smooth) }
    }

    /// A small move from the base leaves the gradient as it is, unless it happens to cross a plane.
    fn is_flat(&mut self) -> Step<bool> {
        self.probe.raw_gradient(self.base, self.target, self.jump)?;
        let grid = self.decimal_step(self.jump).filter(|_| largest_size(self.jump) > T::zero());
        if let Some(step) = grid.filter(|_| self.probe.reading.saturates()) {
            self.set_gradient_floor(T::of(UNIFORM) * step, Ending::Quantised);
        }
        let centre = self.probe.gradient(self.base, self.target, self.jump)?;
        let (centre, value) = (centre.ok_or(Ending::Saturated)?, self.probe.scores[self.target]);
        let is_rough = grid.is_some() || self.roughness.is_some();
        let mut step = if is_rough { T::of(0.05) } else { T::of(3.0) * self.probe.interface.precision.sqrt() };
        for _ in 0..4 {
            self.direction.fill_with(|| self.region.scale() * self.random.sign());
            self.go_to(step);
            step /= T::of(3.0);
            let Some(near) = self.probe.gradient(self.point, self.target, self.slope)? else { continue };
            if stands_out(distance(self.slope, self.jump), centre.and(near).gradient) {
                continue;
            }
            add_scaled(self.point, -T::one(), self.base);
            let misfit = self.probe.scores[self.target] - value - dot(self.slope, self.point);
            let is_off = self.probe.has_values() && stands_out(misfit, T::of(2.0) * centre.and(near).value);
            match grid {
                // Weights with few decimals give such gradients too, but those agree with the values.
                Some(step) if is_off || self.roughness.is_some() => {
                    self.set_gradient_floor(T::of(UNIFORM) * step, Ending::Quantised)
                }
                None if is_off && !self.find_noise()? && self.moves_in_steps()? => return Err(Ending::Quantised),
                _ => {}
            }
            return Ok(true);
        }
        Ok(false)
    }

    /// From the error of each entry. The length of such an error varies little, so it needs less of a margin.
    fn set_gradient_floor(&mut self, deviation: T, cause: Ending) {
        let length = deviation * (T::of_count(self.inputs()).sqrt() + T::of(3.5)) / T::of(4.0);
        self.probe.floor.gradient = self.probe.floor.gradient.max(length);
        self.roughness = Some(cause);
    }

    /// Sets the floors if all but equal queries get different answers.
    fn find_noise(&mut self) -> Step<bool> {
        let noise @ Noise { value, gradient } = self.repeat()?;
        let is_noisy = self.is_noisy(noise);
        if is_noisy {
            self.probe.floor.value = self.probe.floor.value.max(value);
            self.set_gradient_floor(gradient, Ending::Noisy);
        }
        Ok(is_noisy)
    }

    /// The deviation of an output, and of a gradient's entries, over answers to what is all but one query.
    fn repeat(&mut self) -> Step<Noise<T>> {
        const REPEATS: usize = 12;
        let deviation = |squares: Noise<T>, pairs: usize| {
            let [value, gradient] = [squares.value, squares.gradient].map(|sum| (sum / T::of_count(2 * pairs)).sqrt());
            Noise { value, gradient }
        };
        let nudge = self.tiny_step() / T::of(100.0);
        let (mut squares, mut previous) = (Noise::<T>::none(), T::zero());
        for turn in 0..=REPEATS {
            self.pivot.copy_from_slice(self.slope);
            // Noise may be drawn from the query itself, so each differs in its last bits.
            self.point.copy_from_slice(self.base);
            self.point[0] += nudge * T::of_count(turn);
            self.region.clamp(self.point);
            match self.has_gradients() {
                true => self.probe.raw_gradient(self.point, self.target, self.slope)?,
                false => self.probe.outputs(self.point)?,
            }
            let value = self.probe.scores[self.target];
            if turn > 0 {
                squares.value += (value - previous).powi(2);
                squares.gradient += distance(self.slope, self.pivot).powi(2) / T::of_count(self.inputs());
            }
            previous = value;
            if turn == 3 && !self.is_noisy(deviation(squares, turn)) {
                return Ok(Noise::none());
            }
        }
        Ok(deviation(squares, REPEATS))
    }

    /// Whether this is far more than rounding.
    fn is_noisy(&self, noise: Noise<T>) -> bool {
        let precision = self.probe.interface.precision;
        let rounding = precision
            * (self.probe.steepness * (T::one() + norm(self.base) + self.probe.interface.offset)
                + largest_size(self.probe.scores));
        noise.value > T::of(30.0) * rounding
            || noise.gradient > T::of(300.0) * precision * (self.probe.steepness + largest_size(self.slope))
    }

    /// Whether the outputs differ between points, and yet never change over a tiny move from one.
    fn moves_in_steps(&mut self) -> Step<bool> {
        let (tiny, mut values) = (self.tiny_step(), [T::zero(); 4]);
        for value in &mut values {
            self.wander(self.usual_spread());
            self.probe.outputs(self.point)?;
            *value = self.probe.scores[self.target];
            self.point.iter_mut().for_each(|input| *input += tiny * self.random.sign());
            self.region.clamp(self.point);
            self.probe.outputs(self.point)?;
            if self.probe.scores[self.target] != *value {
                return Ok(false);
            }
        }
        Ok(values.iter().any(|&value| value != values[0]))
    }

    /// Large enough to change every rounding error, and too small to meet a kink.
    fn tiny_step(&self) -> T {
        T::of(300.0)
            * self.probe.interface.precision
            * (self.region.scale() + largest_size(self.base) + self.probe.interface.offset)
    }

    /// On a smooth curve a second difference grows with the square of the step, and at kinks it does not.
    fn curves(&mut self) -> Step<bool> {
        let step = self.region.scale() * self.usual_spread() / T::of(20.0);
        let mut others = 0;
        for _ in 0..10 {
            self.wander(self.usual_spread());
            let (signs, mut values, mut noise) = (self.random.fork(), [T::zero(); 5], T::zero());
            self.region.inset(self.point, step + step);
            for (multiple, value) in values.iter_mut().enumerate() {
                let sample = self.value_beside(signs.clone(), step * (T::of_count(multiple) - T::of(2.0)))?;
                (*value, noise) = sample.map_or((T::zero(), T::infinity()), |(value, own)| (value, noise.max(own)));
            }
            let [wide, narrow] = [0, 1].map(|end| values[end] + values[4 - end] - values[2] - values[2]);
            others += usize::from(!stands_out(narrow, noise) || (wide / narrow - T::of(4.0)).abs() > T::of(0.4));
            if others == 4 {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Finds the scale of the scores, and from second differences their rounding error.
    pub(super) fn examine_values(&mut self) -> Step {
        self.slope.fill(T::zero());
        self.point.copy_from_slice(self.base);
        let (centre, _) = self.value_beside(self.random.clone(), T::zero())?.ok_or(Ending::Saturated)?;
        let (mut radius, mut rises) = (self.region.scale() / T::of(4.0), 0);
        while rises < 4 && radius > self.tiny_step() {
            let signs = self.random.fork();
            match self.value_beside(signs, radius)? {
                Some((value, _)) => {
                    self.probe.steepness = self.probe.steepness.max((value - centre).abs() / radius);
                    rises += 1;
                }
                None => radius /= T::of(4.0),
            }
        }
        self.horizon = self.horizon.min(T::of(4.0) * radius);
        if self.find_noise()? || self.roughness.is_some() {
            return Ok(());
        }
        if self.curves()? {
            return Err(Ending::Smooth);
        }
        let mut bends = [T::zero(); 13];
        for bend in &mut bends {
            // Each at a point of its own, since any one may lie on a plane.
            self.wander(self.usual_spread() / T::of(2.0));
            let (signs, tiny, mut sum) = (self.random.fork(), self.tiny_step(), T::zero());
            for (step, factor) in [(tiny, T::one()), (-tiny, T::one()), (T::zero(), T::of(-2.0))] {
                let Some((value, noise)) = self.value_beside(signs.clone(), step)? else { break };
                sum += factor * value;
                *bend = if step.is_zero() && noise > T::zero() { sum.abs() / noise } else { T::zero() };
            }
        }
        bends.sort_unstable_by(|a, b| a.partial_cmp(b).unwrap_or(core::cmp::Ordering::Equal));
        if bends[6].is_zero() && self.moves_in_steps()? {
            return Err(Ending::Quantised);
        }
        // The fourth largest of thirteen second differences is about 2.5 standard deviations of one value.
        self.probe.calibration = (bends[9] / T::of(2.0)).max(T::of(0.3)).min(T::of(1e3));
        Ok(())
    }
}
