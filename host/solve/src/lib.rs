//! What the host supplies to the core from libraries: fast linear algebra and linear programs.

mod algebra;
mod balance;

pub use algebra::Faer;
pub use balance::Simplex;
