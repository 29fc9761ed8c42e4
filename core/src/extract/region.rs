//! The inputs that a victim takes, and where among them to look.

use super::{Interface, Replica};
use crate::algebra::{add_scaled, dot, norm, scale};
use crate::{Random, Real};

/// Up to this many inputs a box's corners are tried in turn. A unit that is on anywhere is on at one of them.
pub(super) const MOST_LISTED: usize = 10;

/// All of space, an orthant or a box.
#[derive(Clone, Copy, Debug)]
pub struct Region<T> {
    low: T,
    high: T,
    /// In an orthant, points keep this share of their size from its walls.
    margin: T,
}

impl<T: Real> Region<T> {
    /// The victim's own.
    pub fn of(interface: &Interface<T>) -> Self {
        let margin = (T::of(4.0) * interface.precision.sqrt()).max(T::of(1e-4));
        Self { low: interface.bounds[0], high: interface.bounds[1], margin }
    }

    /// Whether any input is allowed.
    pub fn is_free(&self) -> bool {
        self.low.is_infinite() && self.high.is_infinite()
    }

    /// Whether both sides are bounded.
    pub fn is_box(&self) -> bool {
        self.low.is_finite() && self.high.is_finite()
    }

    /// The size of a usual move of one input.
    pub(super) fn scale(&self) -> T {
        if self.is_box() { (self.high - self.low) / T::of(2.0) } else { T::one() }
    }

    pub(super) fn clamp(&self, point: &mut [T]) {
        self.inset(point, T::zero());
    }

    /// Keeps a point this far from the walls.
    pub(super) fn inset(&self, point: &mut [T], margin: T) {
        point.iter_mut().for_each(|value| *value = value.max(self.low + margin).min(self.high - margin));
    }

    /// How far an input can move down, and up.
    pub(super) fn room(&self, value: T) -> [T; 2] {
        [value - self.low, self.high - value]
    }

    /// In an orthant, the input at this distance from the wall.
    fn off_wall(&self, distance: T) -> T {
        if self.low.is_finite() { self.low + distance } else { self.high - distance }
    }

    /// Standard normal, or uniform in a box. A `spread` under one keeps nearer the middle.
    pub fn typical(&self, random: &mut Random, spread: T, point: &mut [T]) {
        point.fill_with(|| match self {
            _ if self.is_free() => spread * random.normal(),
            _ if self.is_box() => self.low + self.scale() * (T::one() + spread.min(T::one()) * random.signed()),
            _ => self.off_wall(spread * (T::of(0.5) + random.normal::<T>().abs())),
        });
    }

    /// A point likely to switch a unit that typical ones leave alone. Two turns in a row, from an even one and with
    /// equal `random`, complement each other.
    pub fn extreme(&self, mut random: Random, turn: usize, known: Replica<T>, point: &mut [T]) {
        let side = if turn.is_multiple_of(2) { T::one() } else { -T::one() };
        if self.is_free() {
            self.typical(&mut random, side * T::of([2.0, 30.0, 1.0, 1000.0, 4.0][turn / 2 % 5]), point);
        } else if self.is_box() && point.len() <= MOST_LISTED && side < T::zero() {
            self.typical(&mut random, T::one(), point);
        } else if self.is_box() && point.len() <= MOST_LISTED {
            let corner = (turn / 2).wrapping_mul(0x9e37_79b9);
            (0..)
                .zip(point)
                .for_each(|(axis, value)| *value = if corner >> axis & 1 == 1 { self.high } else { self.low });
        } else if self.is_box() {
            self.corner(&mut random, side, known, point);
        } else if turn.is_multiple_of(2) {
            // A unit that is in one state near the origin and far along every axis is so in the whole orthant.
            let axis = turn / 2 % (point.len() + 1);
            let length = T::of(if axis == 0 { 1.0 } else { 1000.0 });
            point.fill(self.off_wall(self.margin * length));
            point[..axis].last_mut().into_iter().for_each(|value| *value = self.off_wall(length));
        } else {
            point.fill(self.off_wall(self.margin * T::of(10.0)));
            for _ in 0..[1, 2, 4, point.len() / 2][turn / 2 % 4] {
                point[random.below(point.len())] =
                    self.off_wall(T::of(10.0) * (self.margin + random.normal::<T>().abs()));
            }
        }
    }

    /// The units of a trained network resemble each other, so a blend of the known ones points at unknown ones. Those
    /// that training all but switched off have weights of mostly one sign, and are on where few inputs are high.
    fn corner(&self, random: &mut Random, side: T, known: Replica<T>, point: &mut [T]) {
        let (kind, root) = (if known.width() == 0 { 0 } else { random.below(8) }, T::of_count(point.len()).sqrt());
        point.fill(T::zero());
        // The size of the blend and of the noise, each of length one, and how far from its middle it is cut.
        let level = [0.0, 1.0, 1.5, 2.0, 2.5][random.below(5)];
        let [blend, noise, level] = match kind {
            0 | 1 => [0.0, 1.0, level],
            2 | 3 => {
                point_at_leftover(random.below(known.outputs()), known, point);
                [[0.0, 0.7][kind - 2], 0.1, 0.0]
            }
            _ => [1.0, 0.02, level],
        }
        .map(T::of);
        point.iter_mut().for_each(|value| *value += noise / root * random.normal());
        let share = blend / T::of_count(known.width()).sqrt();
        known.units().for_each(|unit| add_scaled(point, share * random.normal(), unit.normal));
        let level = level * norm(point) / root;
        point
            .iter_mut()
            .for_each(|value| *value = if side * (*value - level) > T::zero() { self.high } else { self.low });
    }

    /// Moves a point along a normal times `side`: to the wall where there is one, and in the open by `distance`.
    pub(super) fn push(&self, point: &mut [T], normal: &[T], side: T, distance: T) {
        let wall = |part: T| if side * part > T::zero() { self.high } else { self.low };
        let open =
            normal.iter().filter(|&&part| wall(part).is_infinite()).fold(T::zero(), |sum, &part| sum + part * part);
        let stride = distance / open.max(T::of(1e-6));
        for (value, &part) in point.iter_mut().zip(normal) {
            *value = match wall(part) {
                wall if wall.is_infinite() => *value + side * part * stride,
                wall if self.is_box() => wall,
                _ => self.off_wall(self.margin * T::of(10.0) * distance.max(T::one())),
            };
        }
    }
}

/// A unit that is on nearly everywhere passes for part of the linear term. What the known units leave of that term
/// points at it; this is that, of length one.
fn point_at_leftover<T: Real>(output: usize, known: Replica<T>, point: &mut [T]) {
    point.copy_from_slice(known.linear(output).0);
    for unit in known.units().cycle().take(8 * known.width()) {
        add_scaled(point, -dot(point, unit.normal), unit.normal);
    }
    scale(point, norm(point).max(T::min_positive_value().sqrt()).recip());
}
