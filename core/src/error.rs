/// Why a routine gave no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, thiserror::Error)]
pub enum Error {
    /// The lent memory is too short.
    #[error("the lent buffer holds {given} values and {needed} are needed")]
    BufferTooSmall {
        /// Values needed; from an arena, bytes.
        needed: usize,
        /// Values lent.
        given: usize,
    },
    /// Two slices that describe one problem disagree about its size, or a class index is out of range.
    #[error("the sizes of the model and the rows do not agree")]
    Shape,
    /// A weight, a row or a sum of them is NaN or infinite.
    #[error("a weight or a row is not finite")]
    NotFinite,
    /// Fewer independent equations than unknowns, as when an L1 penalty has set every weight to zero.
    #[error("the weights give fewer independent equations than there are hyperparameters")]
    Underdetermined,
    /// A matrix that must be positive definite is not.
    #[error("the equations are numerically singular")]
    Singular,
}

/// The result of a routine in this crate.
pub type Result<T> = core::result::Result<T, Error>;

pub(crate) fn require_shape(agrees: bool) -> Result<()> {
    if agrees { Ok(()) } else { Err(Error::Shape) }
}
