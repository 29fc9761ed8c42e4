use super::Refusal;

/// Why an attack stopped. Whatever it had recovered by then is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub enum Ending {
    /// The attack found nothing more to recover.
    #[error("the attack found nothing more to recover")]
    Complete,
    /// The query budget ran out.
    #[error("the query budget ran out")]
    Budget,
    /// The oracle stopped answering.
    #[error("the oracle stopped answering")]
    OracleFailed,
    /// The victim answered NaN or infinity.
    #[error("the victim answered NaN or infinity")]
    NotFinite,
    /// The victim's answers bend everywhere.
    #[error("the victim's answers bend everywhere: it is smooth, or has too many kinks to tell apart")]
    Smooth,
    /// The victim's answers are noisy.
    #[error("the victim's answers are noisy: queries that are all but equal get different ones")]
    Noisy,
    /// The victim's answers move in steps, as rounded or quantised ones do.
    #[error("the victim's answers move in steps, as rounded or quantised ones do")]
    Quantised,
    /// No input was found at which the victim's probabilities are clear of 0 and 1.
    #[error("no input was found at which the victim's probabilities are clear of 0 and 1")]
    Saturated,
    /// The victim is deeper than the attack can copy.
    #[error(
        "the victim is deeper than the attack can copy: one hidden layer, or two where the inputs are unbounded and \
         at least as many as the first layer's units"
    )]
    TooDeep,
    /// The victim has more units than the workspace has room for.
    #[error("the victim has more units than the workspace has room for")]
    Full,
    /// The copy still differs from the victim, and the attack cannot find where.
    #[error("the copy still differs from the victim, and the attack cannot find where")]
    Unsettled,
    /// The published algorithm failed.
    #[error(
        "the published algorithm failed: it needs unbounded inputs, one output, no biases and independent units, \
         and even then fails one time in ten"
    )]
    AssumptionsBroken,
}

impl From<Refusal> for Ending {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Budget => Self::Budget,
            Refusal::NotOffered | Refusal::OutOfBounds | Refusal::Failed => Self::OracleFailed,
        }
    }
}

/// Any part of an attack can end it.
pub(super) type Step<T = ()> = Result<T, Ending>;
