use crate::algebra::{Algebra, add_scaled, dot};
use crate::error::require_shape;
use crate::{Matrix, Real, Result};

/// A kernel function, with scikit-learn's parameters. A kernel model is a [`super::Linear`] one over its values.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Kernel {
    /// `x·s`
    Linear,
    /// `exp(-gamma |x - s|²)`
    Rbf {
        /// The scale, above zero.
        gamma: f64,
    },
    /// `exp(-gamma |x - s|₁)`
    Laplacian {
        /// The scale, above zero.
        gamma: f64,
    },
    /// `(gamma x·s + coef0)^degree`
    Poly {
        /// The scale, above zero.
        gamma: f64,
        /// The offset.
        coef0: f64,
        /// The power.
        degree: u8,
    },
    /// `tanh(gamma x·s + coef0)`
    Sigmoid {
        /// The scale, above zero.
        gamma: f64,
        /// The offset.
        coef0: f64,
    },
}

impl Kernel {
    /// scikit-learn's name for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Linear => "linear",
            Self::Rbf { .. } => "rbf",
            Self::Laplacian { .. } => "laplacian",
            Self::Poly { .. } => "poly",
            Self::Sigmoid { .. } => "sigmoid",
        }
    }

    /// The same kernel with another `gamma`.
    pub fn with_gamma(mut self, value: f64) -> Self {
        if let Self::Rbf { gamma }
        | Self::Laplacian { gamma }
        | Self::Poly { gamma, .. }
        | Self::Sigmoid { gamma, .. } = &mut self
        {
            *gamma = value;
        }
        self
    }

    /// Writes, for each row, its kernel value with each support vector.
    pub fn values<T: Real>(
        self,
        algebra: impl Algebra<T>,
        rows: Matrix<T>,
        supports: Matrix<T>,
        out: &mut [T],
    ) -> Result<()> {
        self.arguments(algebra, rows, supports, out)?;
        self.apply(algebra, out);
        Ok(())
    }

    /// The part of [`Self::values`] that does not depend on `gamma`: distances or inner products.
    pub fn arguments<T: Real>(
        self,
        algebra: impl Algebra<T>,
        rows: Matrix<T>,
        supports: Matrix<T>,
        out: &mut [T],
    ) -> Result<()> {
        let count = supports.rows();
        require_shape(count > 0 && rows.columns() == supports.columns() && out.len() == rows.rows() * count)?;
        if let Self::Laplacian { .. } = self {
            for (out, row) in out.chunks_exact_mut(count).zip(rows.each_row()) {
                for (out, support) in out.iter_mut().zip(supports.each_row()) {
                    *out = row.iter().zip(support).fold(T::zero(), |sum, (&x, &s)| sum + (x - s).abs());
                }
            }
            return Ok(());
        }
        algebra.dot_rows(out, rows, supports);
        if let Self::Rbf { .. } = self {
            squared_distances(rows, supports, out);
        }
        Ok(())
    }

    /// Adds `factor` times the gradient in `row` of its kernel value with one support vector, which is `value`.
    pub fn add_gradient<T: Real>(self, [row, support]: [&[T]; 2], value: T, factor: T, gradient: &mut [T]) {
        let mut along_difference = |factor: T, part: fn(T) -> T| {
            let differences = row.iter().zip(support).map(|(&x, &s)| part(x - s));
            gradient.iter_mut().zip(differences).for_each(|(slope, difference)| *slope += factor * difference);
        };
        let slope = match self {
            Self::Rbf { gamma } => return along_difference(T::of(-2.0 * gamma) * value * factor, |part| part),
            Self::Laplacian { gamma } => return along_difference(T::of(-gamma) * value * factor, Real::sign),
            Self::Linear => T::one(),
            Self::Poly { gamma, coef0, degree } => {
                let inner = T::of(gamma) * dot(row, support) + T::of(coef0);
                T::of(gamma * f64::from(degree)) * inner.powi(i32::from(degree.max(1)) - 1)
            }
            Self::Sigmoid { gamma, .. } => T::of(gamma) * (T::one() - value * value),
        };
        add_scaled(gradient, factor * slope, support);
    }

    /// Turns [`Self::arguments`] into kernel values.
    pub fn apply<T: Real>(self, algebra: impl Algebra<T>, arguments: &mut [T]) {
        fn map<T: Real>(values: &mut [T], function: impl Fn(T) -> T) {
            values.iter_mut().for_each(|value| *value = function(*value));
        }
        match self {
            Self::Linear => {}
            Self::Rbf { gamma } | Self::Laplacian { gamma } => algebra.exponentiate(T::of(-gamma), arguments),
            Self::Poly { gamma, coef0, degree } => {
                map(arguments, |x| (T::of(gamma) * x + T::of(coef0)).powi(degree.into()));
            }
            Self::Sigmoid { gamma, coef0 } => map(arguments, |x| (T::of(gamma) * x + T::of(coef0)).tanh()),
        }
    }
}

/// Turns inner products into squared distances, a tile of support vectors at a time to keep their norms on the stack.
fn squared_distances<T: Real>(rows: Matrix<T>, supports: Matrix<T>, products: &mut [T]) {
    const TILE: usize = 64;
    for start in (0..supports.rows()).step_by(TILE) {
        let mut norms = [T::zero(); TILE];
        for (norm, support) in norms.iter_mut().zip(supports.take_rows(start..start + TILE).each_row()) {
            *norm = dot(support, support);
        }
        for (products, row) in products.chunks_exact_mut(supports.rows()).zip(rows.each_row()) {
            let own = dot(row, row);
            for (product, &norm) in products[start..].iter_mut().zip(&norms) {
                *product = (own + norm - *product - *product).max(T::zero());
            }
        }
    }
}
