use super::{Block, Fold, Loss, NO_SUPPORT, RowLoss};
use crate::algebra::{Algebra, add_scaled};
use crate::error::require_shape;
use crate::model::Linear;
use crate::scratch::carve;
use crate::{Matrix, Real, Result};

/// Which equations a model's rows are summed into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// The loss's gradient in the weights.
    Primal,
    /// That gradient with the kernel matrix divided out: each support vector's own row's derivative.
    Dual,
}

/// Sums a loss's gradient in the parameters of a linear or kernel model, and optionally its Jacobian.
///
/// The totals begin with the gradient, laid out as the parameters.
#[derive(Clone, Copy, Debug)]
pub struct LinearFold<'a, T, A> {
    algebra: A,
    model: Linear<'a, T>,
    loss: RowLoss<'a, T>,
    form: Form,
    second_order: bool,
}

/// The totals after the gradient: the sums of squared slopes and of curvatures.
const DISPERSION_TOTALS: usize = 2;

impl<T, A> LinearFold<'_, T, A> {
    /// [`Fold::totals_len`] and [`Fold::scratch_per_row`] for a model of this size.
    pub const fn memory(loss: Loss, inputs: usize, outputs: usize, second_order: bool) -> (usize, usize) {
        let (width, pairs) = (inputs + 1, if second_order { loss.pair_count(outputs) } else { outputs });
        let (blocks, scaled_rows) = if second_order { (pairs * width * width, 2 * width) } else { (0, 0) };
        (outputs * width + DISPERSION_TOTALS + blocks, outputs + pairs + scaled_rows)
    }
}

impl<'a, T: Real, A: Algebra<T>> LinearFold<'a, T, A> {
    /// The gradient alone, in O(d) memory.
    pub fn gradient(algebra: A, model: Linear<'a, T>, loss: RowLoss<'a, T>, form: Form) -> Self {
        Self { algebra, model, loss, form, second_order: false }
    }

    /// The same fold, also summing the gradient's derivative.
    pub fn with_jacobian(self) -> Self {
        Self { second_order: true, ..self }
    }

    /// The rows' squared slopes over their curvatures: the gradient's covariance across rows is about this
    /// times the loss's Hessian.
    pub fn dispersion(&self, totals: &[T]) -> T {
        let sums = &totals[self.parameter_count()..];
        sums[0] / sums[1].max(T::min_positive_value())
    }

    /// Writes the square matrix of each gradient entry's derivative in each parameter.
    pub fn write_jacobian(&self, totals: &[T], jacobian: &mut [T]) {
        let (size, width) = (self.parameter_count(), self.model.inputs() + 1);
        jacobian.fill(T::zero());
        let blocks = totals[size + DISPERSION_TOTALS..].chunks_exact(width * width);
        for (block, (k, l)) in blocks.zip(self.loss.loss.pairs(self.model.outputs())) {
            for row in 0..width {
                for column in 0..width {
                    let mirrored = self.form == Form::Primal && column > row;
                    let value = block[if mirrored { column * width + row } else { row * width + column }];
                    jacobian[(k * width + row) * size + l * width + column] = value;
                    jacobian[(l * width + row) * size + k * width + column] = value;
                }
            }
        }
    }

    fn parameter_count(&self) -> usize {
        self.model.outputs() * (self.model.inputs() + 1)
    }

    fn add_part(&self, part: Block<T>, totals: &mut [T], scratch: &mut [T]) -> Result<()> {
        let (rows, outputs, width) = (part.features.rows(), self.model.outputs(), self.model.inputs() + 1);
        let pairs = if self.second_order { self.loss.loss.pair_count(outputs) } else { outputs };
        let ([gradient, sums], blocks) = carve(totals, [self.parameter_count(), DISPERSION_TOTALS])?;
        let ([slopes, curvatures], scratch) = carve(scratch, [rows * outputs, rows * pairs])?;
        self.model.scores(self.algebra, part.features, slopes)?;
        let derivatives = slopes.chunks_exact_mut(outputs).zip(curvatures.chunks_exact_mut(pairs));
        for (row, (slopes, curvatures)) in derivatives.enumerate() {
            self.loss.differentiate(self.algebra, slopes, part.targets.row(row), part.weight(row), curvatures)?;
            sums[0] = slopes.iter().fold(sums[0], |sum, &slope| sum + slope * slope);
            // Off the diagonal, curvatures are negative.
            sums[1] = curvatures.iter().fold(sums[1], |sum, &own| sum + if own > T::zero() { own } else { T::zero() });
        }
        match self.form {
            Form::Primal => self.model.add_gradient(self.algebra, part.features, slopes, gradient),
            Form::Dual => for_own_equations(part, width, |row, equation| {
                (0..outputs).for_each(|output| gradient[output * width + equation] += slopes[row * outputs + output]);
            })?,
        }
        if self.second_order {
            let blocks = &mut blocks[..pairs * width * width];
            self.add_jacobian(part, Matrix::new(curvatures, pairs), blocks, scratch)?;
        }
        Ok(())
    }

    fn add_jacobian(&self, part: Block<T>, curvatures: Matrix<T>, blocks: &mut [T], scratch: &mut [T]) -> Result<()> {
        let width = self.model.inputs() + 1;
        let ([extended, scaled], _) = carve(scratch, [part.features.rows() * width; 2])?;
        for (extended, features) in extended.chunks_exact_mut(width).zip(part.features.each_row()) {
            extended[..width - 1].copy_from_slice(features);
            extended[width - 1] = T::one();
        }
        let extended = Matrix::new(extended, width);
        for (pair, block) in blocks.chunks_exact_mut(width * width).enumerate() {
            if self.form == Form::Dual {
                for_own_equations(part, width, |row, equation| {
                    add_scaled(&mut block[equation * width..][..width], curvatures.row(row)[pair], extended.row(row));
                })?;
                continue;
            }
            for (row, scaled) in scaled.chunks_exact_mut(width).enumerate() {
                let curvature = curvatures.row(row)[pair];
                scaled.iter_mut().zip(extended.row(row)).for_each(|(scaled, &value)| *scaled = curvature * value);
            }
            self.algebra.add_symmetric(block, Matrix::new(scaled, width), extended);
        }
        Ok(())
    }
}

/// Visits each row that is a support vector twice: with that vector's equation, and with the intercept's.
fn for_own_equations<T: Real>(part: Block<T>, width: usize, mut visit: impl FnMut(usize, usize)) -> Result<()> {
    require_shape(part.supports.len() == part.features.rows())?;
    for (row, &support) in part.supports.iter().enumerate().filter(|&(_, &support)| support != NO_SUPPORT) {
        require_shape((support as usize) < width - 1)?;
        visit(row, support as usize);
        visit(row, width - 1);
    }
    Ok(())
}

impl<T: Real, A: Algebra<T>> Fold<T> for LinearFold<'_, T, A> {
    fn totals_len(&self) -> usize {
        Self::memory(self.loss.loss, self.model.inputs(), self.model.outputs(), self.second_order).0
    }

    fn scratch_per_row(&self) -> usize {
        Self::memory(self.loss.loss, self.model.inputs(), self.model.outputs(), self.second_order).1
    }

    fn add(&self, block: Block<T>, totals: &mut [T], scratch: &mut [T]) -> Result<()> {
        let ([totals], _) = carve(totals, [self.totals_len()])?;
        block.parts(scratch, self.scratch_per_row())?.try_for_each(|part| self.add_part(part, totals, scratch))
    }
}
