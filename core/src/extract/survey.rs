//! The first queries: how the outputs are to be read, and a base point at which they can be.

use super::attack::Attack;
use super::differences::Purpose;
use super::ending::{Ending, Step};
use super::noise::stands_out;
use super::{Access, Reading};
use crate::Real;
use crate::algebra::{Algebra, blend, first_largest};

impl<T: Real, A: Algebra<T>> Attack<'_, '_, T, A> {
    /// Ends with the copy tangent to the victim at the base.
    pub(super) fn survey(&mut self) -> Step {
        self.region.typical(&mut self.random, T::of(if self.region.is_box() { 0.2 } else { 1.0 }), self.base);
        if self.probe.has_values() {
            self.identify_reading()?;
        }
        self.target = self.probe.free_outputs().next().unwrap_or(0);
        let examined = self.examine();
        if !matches!(examined, Ok(()) | Err(Ending::Smooth | Ending::Quantised)) {
            return examined;
        }
        if examined.is_ok() && !self.has_gradients() {
            self.widen_base()?;
        }
        for _ in 0..3 {
            self.point.copy_from_slice(self.base);
            if examined.is_ok() && self.anchor(self.every_output(), self.horizon)? {
                return Ok(());
            }
            if self.has_gradients() || examined.is_err() {
                break;
            }
            self.wander(T::of(0.1));
            blend(self.base, T::of(0.1), self.point);
        }
        // Why no exact copy exists says more than that the plane, too, was over the budget.
        self.fit_plane().or_else(|ending| if ending == Ending::Budget { Ok(()) } else { Err(ending) })?;
        examined.and(Err(Ending::Smooth))
    }

    /// Differences at the base are only as wide as its cell, so this looks nearby for a roomier one.
    fn widen_base(&mut self) -> Step {
        let (enough, mut widest) =
            (self.widest_useful_step(self.base).min(self.region.scale() / T::of(30.0)), T::zero());
        self.point.copy_from_slice(self.base);
        for _ in 0..6 {
            let centre = self.values(self.only_target())?;
            let clearing = centre.map(|centre| self.clearing(enough, centre)).transpose()?.flatten();
            if let Some(clearing) = clearing.filter(|clearing| clearing.radius > widest) {
                widest = clearing.radius;
                self.base.copy_from_slice(self.point);
            }
            if widest > enough / T::of(2.0) {
                break;
            }
            self.wander(T::one());
            blend(self.point, T::one() - T::of(0.2) * self.usual_spread(), self.base);
        }
        Ok(())
    }

    /// The best that can be done for a victim with no flat pieces: one plane through the base.
    fn fit_plane(&mut self) -> Step {
        self.point.copy_from_slice(self.base);
        if self.has_gradients() {
            return self.anchor(self.every_output(), T::zero()).map(drop);
        }
        let step = self.region.scale();
        self.differentiate(Purpose::Anchor, |_| step).map(drop)
    }

    fn identify_reading(&mut self) -> Step {
        self.probe.outputs(self.base)?;
        self.probe.reading = Reading::guess(self.probe.scores);
        let is_round = self.decimal_step(self.probe.scores).is_some();
        for turn in 0..if self.probe.reading == Reading::Scores { 0 } else { 4 } {
            // Scores can look like probabilities at one point. A softmax's sum is no accident at two.
            if turn == 0 || self.probe.reading == Reading::Sigmoid {
                let radius = T::of(if self.probe.reading == Reading::Sigmoid { [3.0, -30.0][turn % 2] } else { 1.0 });
                self.region.typical(
                    &mut self.random,
                    if self.region.is_free() { radius } else { radius.abs() },
                    self.point,
                );
                self.probe.outputs(self.point)?;
                self.probe.reading = self.probe.reading.reconcile(Reading::guess(self.probe.scores));
            }
        }
        let squashed = self.probe.reading.saturates();
        if squashed {
            self.leave_saturation()?;
            self.probe.outputs(self.base)?;
        }
        let is_rounded = (is_round || squashed) && self.find_rounding()?;
        if is_rounded && squashed {
            self.leave_saturation()?;
        }
        if self.probe.reading == Reading::Sigmoid && !self.curves_as_a_sigmoid()? {
            self.probe.reading = Reading::Scores;
        }
        if matches!(self.probe.reading, Reading::Softmax | Reading::LogSoftmax) {
            self.probe.outputs(self.base)?;
            self.probe.reference = first_largest(self.probe.scores);
        }
        Ok(())
    }

    /// Moves the base to the clearest point found: among draws at many distances, and between two classes.
    fn leave_saturation(&mut self) -> Step {
        let mut search = Clearest { magnification: T::infinity(), class: None, rival_found: false };
        let precision = self.probe.interface.precision.max(self.probe.floor.value);
        let enough = match self.probe.reading {
            Reading::Softmax if self.probe.floor.value.is_zero() => T::of(1e20),
            _ if self.has_gradients() => (precision.sqrt().sqrt().recip() / T::of(2.0)).max(T::of(8.0)),
            _ => T::of(8.0),
        };
        self.pivot.copy_from_slice(self.base);
        self.point.copy_from_slice(self.base);
        for turn in 0..100usize {
            let class = self.consider(&mut search)?;
            if search.magnification < enough {
                break;
            }
            // `pivot` is in the first class seen, and `jump` in another.
            match class == *search.class.get_or_insert(class) {
                true => self.pivot.copy_from_slice(self.point),
                false => self.jump.copy_from_slice(self.point),
            }
            search.rival_found |= Some(class) != search.class;
            if search.rival_found && turn > 2 {
                self.point.copy_from_slice(self.pivot);
                blend(self.point, T::of(0.5), self.jump);
            } else if self.region.is_free() {
                let spread = T::of([0.01, 1.0, 2.0, 3.0, 5.0, 10.0, 1e2, 1e3][turn.div_ceil(6) % 8]);
                self.region.typical(&mut self.random, spread, self.point);
            } else {
                self.region.extreme(self.random.fork(), turn, self.table.copy(), self.point);
                self.region.typical(&mut self.random, T::of(0.2), self.slope);
                blend(self.point, T::of(0.1), self.slope);
            }
        }
        self.probe.values(self.base)?.map(drop).ok_or(Ending::Saturated)
    }

    /// Makes `point` the base if it is the clearest yet. Returns its class.
    fn consider(&mut self, search: &mut Clearest<T>) -> Step<usize> {
        self.probe.outputs(self.point)?;
        let class = match self.probe.reading {
            Reading::Sigmoid => usize::from(self.probe.scores[0] > T::of(0.5)),
            _ => first_largest(self.probe.scores),
        };
        let magnification = self.probe.reading.invert(self.probe.scores, 0);
        if magnification < search.magnification {
            search.magnification = magnification;
            self.base.copy_from_slice(self.point);
        }
        Ok(class)
    }

    /// Whether, near the base, the outputs' log-odds are straight more often than they themselves are.
    fn curves_as_a_sigmoid(&mut self) -> Step<bool> {
        let mut lead = 0i32;
        for turn in 0..15 {
            // Where the outputs are constant both are straight, so later turns start elsewhere.
            self.region.typical(&mut self.random, T::one(), self.pivot);
            blend(self.pivot, T::of(if turn < 3 { 1.0 } else { 0.1 }), self.base);
            self.region.typical(&mut self.random, T::one(), self.jump);
            let (step, mut outputs) = (T::of([0.03, 0.003, 0.3, 0.01, 0.1][turn % 5]), [T::zero(); 3]);
            for (multiple, output) in outputs.iter_mut().enumerate() {
                self.point.copy_from_slice(self.pivot);
                blend(self.point, step * T::of_count(multiple), self.jump);
                self.probe.outputs(self.point)?;
                *output = self.probe.scores[0];
            }
            let noise = T::of(4.0) * self.probe.interface.precision + self.probe.floor.value;
            let bends = |[near, middle, far]: [T; 3], noise| stands_out(near + far - middle - middle, noise);
            let (plain, magnification) = (bends(outputs, noise), Reading::Sigmoid.invert(&mut outputs, 0));
            if magnification.is_finite() {
                lead += i32::from(plain) - i32::from(bends(outputs, noise * magnification));
            }
            if lead.abs() == 2 {
                break;
            }
        }
        // Scores may well stay in 0 to 1 within bounds, but hardly everywhere.
        Ok(lead > 0 || (lead == 0 && self.region.is_free()))
    }

    fn examine(&mut self) -> Step {
        match self.probe.interface.access {
            _ if self.probe.interface.quantised => Err(Ending::Quantised),
            Access::Label => Err(Ending::Quantised),
            Access::Value => self.examine_values(),
            _ => self.examine_gradients(),
        }
    }
}

struct Clearest<T> {
    magnification: T,
    class: Option<usize>,
    rival_found: bool,
}
