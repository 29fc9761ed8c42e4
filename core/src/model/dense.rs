use super::Linear;
use crate::algebra::Algebra;
use crate::error::require_shape;
use crate::scratch::carve;
use crate::{Matrix, Real, Result};

/// What a hidden layer applies to its scores.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Activation {
    /// `1 / (1 + exp(-x))`
    Sigmoid,
    /// `tanh(x)`
    Tanh,
    /// `max(0, x)`
    Relu,
}

impl Activation {
    /// The function's value.
    #[inline]
    pub fn apply<T: Real>(self, score: T) -> T {
        match self {
            Self::Sigmoid => score.sigmoid(),
            Self::Tanh => score.tanh(),
            Self::Relu => score.max(T::zero()),
        }
    }

    /// The derivative, from the function's value.
    #[inline]
    pub fn slope<T: Real>(self, output: T) -> T {
        match self {
            Self::Sigmoid => output * (T::one() - output),
            Self::Tanh => T::one() - output * output,
            Self::Relu => output.sign(),
        }
    }
}

/// A stack of [`Linear`] layers, their parameters end to end, with an activation after all but the last.
#[derive(Clone, Copy, Debug)]
pub struct Dense<'a, T> {
    parameters: &'a [T],
    widths: &'a [usize],
    activations: &'a [Activation],
}

impl<'a, T: Real> Dense<'a, T> {
    /// `widths` lists the inputs, each hidden layer and the outputs.
    pub fn new(parameters: &'a [T], widths: &'a [usize], activations: &'a [Activation]) -> Result<Self> {
        require_shape(widths.len() == activations.len() + 2 && !widths.contains(&0))?;
        let network = Self { parameters, widths, activations };
        require_shape(network.start_of(network.depth()) == parameters.len())?;
        Ok(network)
    }

    /// The values that one row needs in [`Self::forward`]: one for each unit.
    pub const fn units(widths: &[usize]) -> usize {
        let (mut units, mut layer) = (0, 1);
        while layer < widths.len() {
            units += widths[layer];
            layer += 1;
        }
        units
    }

    /// Runs rows through the network. `units` gets each layer's outputs in turn; the last are returned.
    pub fn forward<'u>(&self, algebra: impl Algebra<T>, rows: Matrix<T>, units: &'u mut [T]) -> Result<&'u mut [T]> {
        let ([mut rest], _) = carve(units, [rows.rows() * Self::units(self.widths)])?;
        let mut input = rows;
        for (index, activation) in self.activations.iter().enumerate() {
            let (output, later) = rest.split_at_mut(rows.rows() * self.widths[index + 1]);
            self.layer(index)?.scores(algebra, input, output)?;
            output.iter_mut().for_each(|value| *value = activation.apply(*value));
            (input, rest) = (Matrix::new(output, self.widths[index + 1]), later);
        }
        self.layer(self.depth() - 1)?.scores(algebra, input, rest)?;
        Ok(rest)
    }

    /// Adds to `gradient` by back-propagation. `units` is as [`Self::forward`] left it, but with the scores
    /// replaced by the loss's derivatives in them; `spare` is as long.
    pub(crate) fn add_gradient(
        &self,
        algebra: impl Algebra<T>,
        rows: Matrix<T>,
        units: &mut [T],
        spare: &mut [T],
        gradient: &mut [T],
    ) -> Result<()> {
        let slopes = self.propagate(algebra, rows.rows(), units, spare, |index, layer, inputs, slopes| {
            layer.add_gradient(algebra, inputs, slopes, &mut gradient[self.start_of(index)..self.start_of(index + 1)]);
        })?;
        self.layer(0)?.add_gradient(algebra, rows, slopes, &mut gradient[..self.start_of(1)]);
        Ok(())
    }

    /// Writes each row's gradient in its inputs. `units` and `spare` are as for the gradient in the parameters.
    pub fn pull_back(
        &self,
        algebra: impl Algebra<T>,
        units: &mut [T],
        spare: &mut [T],
        gradients: &mut [T],
    ) -> Result<()> {
        let slopes = self.propagate(algebra, gradients.len() / self.widths[0], units, spare, |_, _, _, _| {})?;
        self.layer(0)?.pull_back(algebra, slopes, gradients);
        Ok(())
    }

    /// Returns the derivatives in the first layer's scores. `visit` sees each later layer, its inputs and its own.
    fn propagate<'u>(
        &self,
        algebra: impl Algebra<T>,
        count: usize,
        mut units: &'u mut [T],
        spare: &mut [T],
        mut visit: impl FnMut(usize, Linear<T>, Matrix<T>, &[T]),
    ) -> Result<&'u [T]> {
        for index in (1..self.depth()).rev() {
            let (earlier, slopes) = units.split_at_mut(units.len() - count * self.widths[index + 1]);
            let hidden_start = earlier.len() - count * self.widths[index];
            let (layer, hidden) = (self.layer(index)?, &mut earlier[hidden_start..]);
            visit(index, layer, Matrix::new(hidden, layer.inputs()), slopes);
            let pulled = &mut spare[..hidden.len()];
            layer.pull_back(algebra, slopes, pulled);
            for (unit, &pull) in hidden.iter_mut().zip(&*pulled) {
                *unit = pull * self.activations[index - 1].slope(*unit);
            }
            units = earlier;
        }
        Ok(units)
    }

    /// The inputs, each hidden layer and the outputs.
    pub fn widths(&self) -> &'a [usize] {
        self.widths
    }

    fn depth(&self) -> usize {
        self.widths.len() - 1
    }

    fn start_of(&self, layer: usize) -> usize {
        self.widths.array_windows().take(layer).map(|[inputs, units]| (inputs + 1) * units).sum()
    }

    fn layer(&self, index: usize) -> Result<Linear<'a, T>> {
        Linear::new(&self.parameters[self.start_of(index)..self.start_of(index + 1)], self.widths[index])
    }
}
