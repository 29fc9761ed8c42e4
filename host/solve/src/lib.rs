//! The host's solvers: fast linear algebra and linear programs behind the core's traits, and descent.

mod algebra;
mod balance;
mod descent;

pub use algebra::Faer;
pub use balance::Simplex;
pub use descent::fall;
