//! Two hidden layers. The planes that stay flat are the first layer's. Where those are independent, any values of
//! that layer can be asked for, and in them the rest of the victim has one hidden layer.

use super::attack::{self, Attack};
use super::crossing::Found;
use super::ending::{Ending, Step};
use super::noise::stands_out;
use super::probe::Probe;
use super::replica::Plane;
use super::span::Span;
use super::{Gradients, Interface, Oracle, Recovered, Refusal, Replica, Settings};
use crate::Real;
use crate::algebra::{Algebra, add_scaled, dot, largest_size, norm, scale};
use crate::model::Link;
use crate::scratch::carve;

/// The fresh points at which both layers together are tried.
const CHECKS: usize = 24;
const MOST_LINES: usize = 10;

/// How well the flat planes found so far explain the victim's gradients.
enum Layer<T> {
    /// They do, and errors grow this much in coordinates along them.
    Whole { magnification: T },
    /// What they leave unexplained, which points at a missing unit, is in `slope`.
    Short,
    /// They are dependent, or one is on at both its sides.
    Muddled,
}

/// The victim as a function of its first layer's outputs.
struct Behind<'a, 'o, T> {
    oracle: &'o mut dyn Oracle<T>,
    interface: Interface<T>,
    first: Replica<'a, T>,
    span: Span<'a, T>,
    heights: &'a mut [T],
    point: &'a mut [T],
    gradient: &'a mut [T],
}

impl<T: Real> Oracle<T> for Behind<'_, '_, T> {
    fn interface(&self) -> Interface<T> {
        self.interface
    }

    fn ask(&mut self, points: &[T], values: &mut [T], mut gradients: Gradients<T>) -> Result<(), Refusal> {
        let width = self.first.width();
        for (row, (point, values)) in
            points.chunks_exact(width).zip(values.chunks_exact_mut(self.interface.outputs)).enumerate()
        {
            for ((height, &wanted), unit) in self.heights.iter_mut().zip(point).zip(self.first.units()) {
                *height = wanted - unit.bias();
            }
            self.span.lift(self.heights, self.point);
            self.oracle.ask(
                self.point,
                values,
                gradients.as_ref().map(|(output, _)| (*output, &mut *self.gradient)),
            )?;
            if let Some((_, gradients)) = &mut gradients {
                self.span.expand(self.gradient, &mut gradients[row * width..][..width]);
            }
        }
        Ok(())
    }
}

impl<'a: 'o, 'o, T: Real, A: Algebra<T>> Attack<'a, 'o, T, A> {
    pub(super) fn go_deeper(mut self, settings: Settings) -> Recovered<'a, T> {
        let magnification = match self.find_first_layer() {
            Ok(magnification) => magnification,
            Err(Ending::Full) => return self.finish(Err(Ending::TooDeep)),
            Err(ending) => return self.finish(Err(ending)),
        };
        let Attack { algebra, mut probe, table, point, slope, region, base, mut random, .. } = self;
        let (first, spare) = table.finish();
        let width = first.width();
        let stopped =
            |ending| Recovered { first: None, last: first, reading: probe.reading, ending, check_error: T::infinity() };
        let Ok(([gram, heights], spare)) = carve(spare, [width * width, width]) else { return stopped(Ending::Full) };
        let fits = |&most_units: &usize| attack::memory(width, first.outputs(), most_units) <= spare.len();
        let (Some(span), Some(most_units)) =
            (Span::new(algebra, first.normals(), gram), (1..=settings.most_units).rfind(fits))
        else {
            return stopped(Ending::Full);
        };
        let interface = Interface {
            inputs: width,
            precision: T::of(2.0) * magnification * probe.interface.precision,
            bounds: [(T::of(4.0) * probe.interface.precision.sqrt()).max(T::of(1e-6)), T::infinity()],
            ..probe.interface
        };
        let mut behind = Behind { oracle: probe.oracle, interface, first, span, heights, point, gradient: slope };
        let Ok(mut inner) = Attack::new(algebra, &mut behind, Settings { most_units, ..settings }, spare) else {
            return stopped(Ending::Full);
        };
        let ran = inner.run();
        let mut recovered = Recovered { first: Some(first), ..inner.finish(ran) };
        if recovered.ending == Ending::Complete {
            let Behind { heights, point, gradient, .. } = behind;
            let draw = |point: &mut [T], turn: usize| {
                region.typical(&mut random, T::of([1.0, 4.0, 0.25][turn % 3]), point);
                add_scaled(point, T::one(), base);
            };
            match check_both(&mut probe, [first, recovered.last], draw, [heights, point, gradient]) {
                Ok(error) if error < T::of(1e-3) => recovered.check_error = recovered.check_error.max(error),
                checked => recovered.ending = checked.err().unwrap_or(Ending::Unsettled),
            }
        }
        recovered
    }

    /// Leaves the first layer's units in the table, facing the right way. Returns the magnification of their span.
    fn find_first_layer(&mut self) -> Step<T> {
        self.table.pack(self.table.units);
        let (mut confirmations, mut crowded) = (1, 0);
        for attempt in 0..MOST_LINES {
            for unit in 0..self.table.units {
                if self.table.plane(unit).confirmations < confirmations && self.remeasure(unit)? == Found::Unreachable {
                    self.table.discard(unit);
                }
            }
            self.discard_repeats();
            crowded += usize::from(self.table.units > self.inputs());
            match self.orient()? {
                Layer::Whole { magnification } => return Ok(magnification),
                _ if crowded == 2 => break,
                // A bent plane can pass for flat, where both points have the same first-layer units on.
                Layer::Muddled if self.table.units > 0 => confirmations += 2,
                Layer::Short if attempt % 2 == 1 => {
                    self.direction.copy_from_slice(self.slope);
                    scale(self.direction, T::of_count(self.base.len()).sqrt() / norm(self.slope));
                    self.search_both_ways()?;
                }
                _ => drop(self.search_line()?),
            }
        }
        Err(Ending::TooDeep)
    }

    /// A plane whose weight varies along it can be found twice.
    fn discard_repeats(&mut self) {
        self.table.pack(self.table.units);
        for index in 0..self.table.units {
            let (copy, unit) = (self.table.copy(), self.table.copy().unit(index));
            if copy.units().take(index).any(|earlier| dot(earlier.normal, unit.normal).abs() > T::of(0.99999)) {
                self.table.discard(index);
            }
        }
        self.table.pack(self.table.units);
    }

    /// Every gradient is a sum of the first-layer units that are on. So it shows which those are, and whether any
    /// are missing.
    fn orient(&mut self) -> Step<Layer<T>> {
        let units = self.table.units;
        (0..units).for_each(|unit| self.table.set_plane(unit, Plane { facing: T::zero(), ..self.table.plane(unit) }));
        let mut magnification = T::one();
        for turn in 0..12 + 4 * units {
            self.wander(self.usual_spread() * T::of([1.0, 4.0, 12.0][if turn < 12 { turn % 3 } else { 0 }]));
            match (0..units).find(|&unit| self.table.plane(unit).facing.is_zero()) {
                _ if turn < 12 => {}
                Some(unit) => self.climb(unit, T::of([0.5, -0.5][turn % 2]) * self.usual_spread()),
                None => break,
            }
            let Some(sample) = self.gradient(self.region.scale())? else { continue };
            self.negate_victims_gradient();
            let (copy, spare) = self.table.lend_all();
            let ([gram, multiples], _) = carve(spare, [units * units, units]).or(Err(Ending::Full))?;
            let Some(span) = Span::new(self.algebra, copy.normals(), gram) else { return Ok(Layer::Muddled) };
            magnification = span.magnification(multiples);
            span.expand(self.slope, multiples);
            let tilts = copy.units().zip(&*multiples).map(|(unit, &multiple)| multiple * unit.plane.tilt);
            let noise = magnification * tilts.fold(sample.local.gradient, T::hypot);
            copy.units().zip(&*multiples).for_each(|(unit, &multiple)| add_scaled(self.slope, -multiple, unit.normal));
            if stands_out(norm(self.slope), noise) {
                return Ok(Layer::Short);
            }
            for unit in 0..units {
                let (height, plane) = (self.table.copy().unit(unit).height(self.point), self.table.plane(unit));
                if height.abs() > self.vicinity(plane, self.point)
                    && stands_out(self.table.lent(units * units + unit), noise)
                {
                    if plane.facing * height < T::zero() {
                        return Ok(Layer::Muddled);
                    }
                    self.table.set_plane(unit, Plane { facing: height.signum(), ..plane });
                }
            }
        }
        if (0..units).any(|unit| self.table.plane(unit).facing.is_zero()) {
            return Ok(Layer::Muddled);
        }
        for unit in 0..units {
            if self.table.plane(unit).facing < T::zero() {
                self.table.turn(unit);
            }
        }
        Ok(Layer::Whole { magnification })
    }
}

/// The error of both layers together at fresh points. The inner attack cannot see a first-layer unit that was missed.
fn check_both<T: Real>(
    probe: &mut Probe<T>,
    [first, last]: [Replica<T>; 2],
    mut draw: impl FnMut(&mut [T], usize),
    [heights, point, gradient]: [&mut [T]; 3],
) -> Step<T> {
    let mut worst = None;
    for turn in 0..CHECKS {
        draw(point, turn);
        let output = turn % last.outputs();
        let sample = if probe.has_values() { probe.values(point)? } else { probe.gradient(point, output, gradient)? };
        let Some(noise) = sample else { continue };
        first.units().zip(&mut *heights).for_each(|(unit, height)| *height = unit.height(point).max(T::zero()));
        let error = if probe.has_values() {
            last.subtract((heights, T::zero()), 0..last.outputs(), probe.scores, None);
            // The two attacks may have taken different classes for zero.
            let level = if probe.reading.link() == Link::Softmax { probe.scores[0] } else { T::zero() };
            probe.scores.iter_mut().for_each(|score| *score -= level);
            largest_size(probe.scores) / noise.value
        } else {
            let pulls = &mut point[..first.width()];
            pulls.fill(T::zero());
            last.subtract((heights, T::zero()), output..output + 1, probe.scores, Some(pulls));
            let active = first.units().zip(&*pulls).zip(&*heights).filter(|(_, height)| **height > T::zero());
            active.for_each(|((unit, &pull), _)| add_scaled(gradient, pull, unit.normal));
            norm(gradient) / noise.gradient
        };
        worst = Some((error * probe.interface.precision).max(worst.unwrap_or(T::zero())));
    }
    worst.ok_or(Ending::Saturated)
}
