//! Gradients without values. Far enough out, biases vanish and the gradient gives the value, so tangents find every
//! normal there. Each query then halves the bracket of every bias at once.

use super::attack::Attack;
use super::cell::{halve, stretch};
use super::ending::{Ending, Step};
use super::replica::Plane;
use super::span::Span;
use crate::Real;
use crate::algebra::{Algebra, add_scaled};
use crate::scratch::carve;

const WIDEST_BIAS: f64 = 1e6;

impl<T: Real, A: Algebra<T>> Attack<'_, '_, T, A> {
    /// Leaves no units where they outnumber the inputs. The sweep then finds them one bisection at a time.
    pub(super) fn search_far_line(&mut self) -> Step {
        self.probe.is_far = true;
        self.point.copy_from_slice(self.base);
        let searched = self.anchor(self.only_target(), T::zero()).and_then(|_| self.search_line());
        self.probe.is_far = false;
        searched?;
        let units = self.table.units;
        if !self.bisect_biases()? {
            self.table.units = 0;
            self.point.copy_from_slice(self.base);
            return self.anchor(self.only_target(), T::zero()).map(drop);
        }
        for unit in 0..units {
            let [low, high] = [0, 1].map(|end| self.table.lent(units * (units + end) + unit));
            let plane = Plane { bias: -halve(low, high), ..self.table.plane(unit) };
            let shift = high - low + plane.tilt * T::of_count(units).sqrt();
            self.table.set_plane(unit, Plane { shift, ..plane });
            if self.table.copy().unit(unit).height(self.base) > T::zero() {
                self.table.turn(unit);
            }
        }
        Ok(())
    }

    /// Leaves, after the Gram matrix, the low and the high end of where each unit switches along its normal.
    fn bisect_biases(&mut self) -> Step<bool> {
        let (copy, spare) = self.table.lend_all();
        let units = copy.width();
        let ([gram, lows, highs, work], _) =
            carve(spare, [units * units, units, units, units]).or(Err(Ending::Full))?;
        let Some(span) = Span::new(self.algebra, copy.normals(), gram) else { return Ok(false) };
        lows.fill(T::of(-WIDEST_BIAS));
        highs.fill(T::of(WIDEST_BIAS));
        let resolution = (T::of(4.0) * self.probe.interface.precision).max(T::of(1e-10));
        for _ in 0..64 {
            let brackets = || lows.iter().zip(&*highs);
            if brackets().all(|(&low, &high)| high - low < resolution * stretch(low)) {
                break;
            }
            let middle =
                |low: T, high: T| if low < T::zero() && high > T::zero() { T::zero() } else { halve(low, high) };
            work.iter_mut().zip(brackets()).for_each(|(height, (&low, &high))| *height = middle(low, high));
            span.lift(work, self.point);
            self.probe.gradient(self.point, self.target, self.slope)?;
            add_scaled(self.slope, -T::one(), copy.linear(self.target).0);
            span.expand(self.slope, work);
            for (index, unit) in copy.units().enumerate() {
                let (is_on, place) =
                    (work[index] / unit.weights[self.target] > T::of(0.5), middle(lows[index], highs[index]));
                (if is_on { &mut *highs } else { &mut *lows })[index] = place;
            }
        }
        Ok(true)
    }
}
