//! Recovering regularisation hyperparameters from trained weights.
//!
//! Every model is put in one form, with the loss summed over rows:
//!
//! ```text
//! Σ loss_i(w)  +  λ1 |w|₁  +  (λ2 / 2) |w|²
//! ```
//!
//! At its optimum `b + λ1 sign(w) + λ2 w = 0`, where `b` is the loss's gradient. Given the rows, that is one
//! equation a weight, linear in `λ`. Arrays of two in this module are `[λ1, λ2]`.
//!
//! | routine | passes | memory | precision |
//! |---|---|---|---|
//! | [`closed_form`], the estimate of Wang and Gong (2018) | one | O(d) | `f32` or `f64` |
//! | [`weighted::fit`], with an interval and a likelihood | a few | O(d²) | `f64` |
//! | [`matrix_free::fit`], for thousands of parameters | hundreds | O(d) | `f64` |
//! | [`feasible::range`], [`hinge::range`] | tens | O(d²) | `f64` |
//!
//! ```
//! use weightspill_core::algebra::Portable;
//! use weightspill_core::hyper::{Block, Fold, Form, Intercept, LinearFold, Loss, Penalty, RowLoss, closed_form, roles};
//! use weightspill_core::{Matrix, model::Linear};
//!
//! // Ridge through the origin on (1, 2) and (2, 4) with λ2 = 5 has w = 10 / (5 + 5).
//! let parameters = [1.0f32, 0.0];
//! let loss = RowLoss::regression(Loss::Squared);
//! let fold = LinearFold::gradient(Portable, Linear::new(&parameters, 1)?, loss, Form::Primal);
//! let (mut totals, mut scratch) = ([0.0; 4], [0.0; 2]);
//! for [x, y] in [[1.0, 2.0], [2.0, 4.0]] {
//!     fold.add(Block::new(Matrix::new(&[x], 1), Matrix::new(&[y], 1)), &mut totals, &mut scratch)?;
//! }
//! let solution = closed_form(Penalty::L2, roles(1, 1, Intercept::Absent), &parameters, &totals[..2])?;
//! assert_eq!(solution.value[1], 5.0);
//! # Ok::<(), weightspill_core::Error>(())
//! ```

pub mod ceiling;
pub mod class_weights;
mod closed_form;
mod equations;
mod estimate;
pub mod feasible;
pub mod gamma;
pub mod hinge;
pub mod identify;
mod least_squares;
mod linear_fold;
mod loss;
pub mod matrix_free;
mod network_fold;
mod objective;
mod rows;
pub mod sensitivity;
pub mod weighted;
pub mod whitening;

pub use closed_form::closed_form;
pub use equations::{Equations, LinearEquations};
pub use estimate::{Estimate, Range};
pub use least_squares::{LeastSquares, Solution};
pub use linear_fold::{Form, LinearFold};
pub use loss::{Loss, RowLoss};
pub use network_fold::NetworkFold;
pub use objective::{FeatureMap, Intercept, Objective, Penalty, Role, roles};
pub use rows::{Block, Fold, NO_SUPPORT, Rows, merge};
pub use weighted::Noise;
