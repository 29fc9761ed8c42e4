//! The copy of a network with one hidden layer, as rows of lent memory.

use core::ops::Range;

use super::noise::Noise;
use crate::algebra::{add_scaled, dot, largest_size};
use crate::{Matrix, Real};

/// After a row's normal come these, and then its weights.
pub(super) const PLANE_FIELDS: usize = 7;

/// `c + l·x + Σ weights · relu(normal·x + bias)`
///
/// Since `relu(z) = z + relu(-z)`, a unit that faces the wrong way changes only `l` and `c`.
#[derive(Clone, Copy, Debug)]
pub struct Replica<'a, T> {
    pub(super) linear: Matrix<'a, T>,
    pub(super) rows: Matrix<'a, T>,
}

/// One hidden unit.
#[derive(Clone, Copy, Debug)]
pub struct Unit<'a, T> {
    /// Its incoming weights, of length one.
    pub normal: &'a [T],
    /// Its outgoing weights.
    pub weights: &'a [T],
    pub(super) plane: Plane<T>,
}

/// Where a unit switches, and how well that is known.
#[derive(Clone, Copy, Debug)]
pub(super) struct Plane<T> {
    pub bias: T,
    /// The error of the normal.
    pub tilt: T,
    /// The error of the bias.
    pub shift: T,
    /// The output on which it was measured. Its other weights are fitted.
    pub output: usize,
    /// How often it was found again, at another point of the plane.
    pub confirmations: usize,
    /// Its height at the point whose differences are being taken.
    pub held: T,
    /// In a first layer, the side on which it was seen to be on; zero until then.
    pub facing: T,
}

impl<T: Real> Plane<T> {
    pub fn new(bias: T, [tilt, shift]: [T; 2], output: usize) -> Self {
        Self { bias, tilt, shift, output, confirmations: 0, held: T::zero(), facing: T::zero() }
    }

    pub fn load(fields: &[T]) -> Self {
        let (output, confirmations) = (fields[3].to_count(), fields[4].to_count());
        Self {
            bias: fields[0],
            tilt: fields[1],
            shift: fields[2],
            output,
            confirmations,
            held: fields[5],
            facing: fields[6],
        }
    }

    pub fn store(self, fields: &mut [T]) {
        let [output, confirmations] = [self.output, self.confirmations].map(T::of_count);
        fields[..PLANE_FIELDS].copy_from_slice(&[
            self.bias,
            self.tilt,
            self.shift,
            output,
            confirmations,
            self.held,
            self.facing,
        ]);
    }

    /// How far the true plane may be, at this distance from where it was measured.
    pub fn blur(self, reach: T) -> T {
        self.tilt * reach + self.shift
    }
}

impl<T: Real> Unit<'_, T> {
    /// Its bias.
    pub fn bias(&self) -> T {
        self.plane.bias
    }

    /// Its input at a point, which is that point's distance from its plane.
    pub fn height(&self, point: &[T]) -> T {
        dot(self.normal, point) + self.plane.bias
    }
}

impl<'a, T: Real> Replica<'a, T> {
    /// Cuts one from the front of numbers that [`super::Recovered::numbers`] gave. `None` if they are too few.
    pub fn take(numbers: &mut &'a [T], [inputs, units, outputs]: [usize; 3]) -> Option<Self> {
        let stride = super::table::stride(inputs, outputs);
        let linear = Matrix::new(numbers.split_off(..outputs * (inputs + 1))?, inputs + 1);
        Some(Self { linear, rows: Matrix::new(numbers.split_off(..units.checked_mul(stride)?)?, stride) })
    }

    /// All that it is made of.
    pub(super) fn numbers(&self) -> [&'a [T]; 2] {
        [self.linear.layout().0, self.rows.layout().0]
    }

    /// The number of inputs.
    pub fn inputs(&self) -> usize {
        self.linear.columns() - 1
    }

    /// The number of scores.
    pub fn outputs(&self) -> usize {
        self.linear.rows()
    }

    /// The number of hidden units.
    pub fn width(&self) -> usize {
        self.rows.rows()
    }

    /// One output's `l` and `c`.
    pub fn linear(&self, output: usize) -> (&'a [T], T) {
        let row = self.linear.row(output);
        (&row[..self.inputs()], row[self.inputs()])
    }

    /// One hidden unit.
    #[inline]
    pub fn unit(&self, index: usize) -> Unit<'a, T> {
        let (normal, rest) = self.rows.row(index).split_at(self.inputs());
        Unit { normal, weights: &rest[PLANE_FIELDS..][..self.outputs()], plane: Plane::load(rest) }
    }

    /// Each hidden unit.
    pub fn units(self) -> impl Iterator<Item = Unit<'a, T>> + Clone {
        (0..self.width()).map(move |index| self.unit(index))
    }

    pub(super) fn normals(&self) -> Matrix<'a, T> {
        self.rows.take_columns(0..self.inputs())
    }

    /// Takes the copy's scores for some outputs from `scores`, and the first one's gradient from any `gradient`.
    /// Returns the copy's own error there, at `reach` from where it was measured.
    pub(super) fn subtract(
        &self,
        (point, reach): (&[T], T),
        outputs: Range<usize>,
        scores: &mut [T],
        mut gradient: Option<&mut [T]>,
    ) -> Noise<T> {
        for output in outputs.clone() {
            let (slopes, constant) = self.linear(output);
            scores[output] -= dot(slopes, point) + constant;
        }
        if let Some(gradient) = &mut gradient {
            add_scaled(gradient, -T::one(), self.linear(outputs.start).0);
        }
        let mut squares = Noise::<T>::none();
        for unit in self.units() {
            let (height, weights) = (unit.height(point), &unit.weights[outputs.clone()]);
            if height > T::zero() {
                add_scaled(&mut scores[outputs.clone()], -height, weights);
                gradient.iter_mut().for_each(|gradient| add_scaled(gradient, -weights[0], unit.normal));
                let size = largest_size(weights);
                squares.value += (size * unit.plane.blur(reach)).powi(2);
                squares.gradient += (size * unit.plane.tilt).powi(2);
            }
        }
        Noise { value: squares.value.sqrt(), gradient: squares.gradient.sqrt() }
    }
}
