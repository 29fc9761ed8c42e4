//! All that an attack by queries sees of its victim.

use crate::Real;

/// What a victim answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub enum Access {
    /// Its outputs, and the gradient of any one of them in the inputs.
    Gradient,
    /// That gradient alone.
    GradientOnly,
    /// Its outputs alone.
    Value,
    /// The class that it predicts, as outputs of one there and zero elsewhere.
    Label,
}

impl Access {
    /// Every kind.
    pub const ALL: [Self; 4] = [Self::Value, Self::Gradient, Self::GradientOnly, Self::Label];

    /// As flags and reports spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Gradient => "gradient",
            Self::GradientOnly => "gradient-only",
            Self::Value => "value",
            Self::Label => "label",
        }
    }

    /// Whether the outputs are given.
    pub fn has_values(self) -> bool {
        self != Self::GradientOnly
    }

    /// Whether gradients are given.
    pub fn has_gradients(self) -> bool {
        matches!(self, Self::Gradient | Self::GradientOnly)
    }

    /// Whether this gives all that `other` does.
    pub fn allows(self, other: Self) -> bool {
        self == other || self == Self::Gradient || (self, other) == (Self::Value, Self::Label)
    }
}

/// What an attacker is told: nothing of the architecture.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Interface<T> {
    /// The numbers in one query.
    pub inputs: usize,
    /// The numbers in one answer.
    pub outputs: usize,
    /// What may be asked.
    pub access: Access,
    /// The machine epsilon of the victim's arithmetic.
    pub precision: T,
    /// The least and greatest value of every input; infinite where there is no bound.
    pub bounds: [T; 2],
    /// Where inputs are moved from the victim's own origin before they reach it, the largest such move.
    pub offset: T,
    /// Whether the victim rounds its inputs to a grid.
    pub quantised: bool,
}

impl<T: Real> Interface<T> {
    /// A victim that computes in `T` and takes any input.
    pub fn unbounded(inputs: usize, outputs: usize, access: Access) -> Self {
        let bounds = [T::neg_infinity(), T::infinity()];
        Self { inputs, outputs, access, precision: T::epsilon(), bounds, offset: T::zero(), quantised: false }
    }

    /// The same, in another precision.
    pub fn cast<U: Real>(self) -> Interface<U> {
        let (Self { inputs, outputs, access, quantised, .. }, cast) = (self, |value: T| U::of(value.widen()));
        let precision = cast(self.precision).max(U::epsilon());
        Interface {
            inputs,
            outputs,
            access,
            precision,
            bounds: self.bounds.map(cast),
            offset: cast(self.offset),
            quantised,
        }
    }
}

/// Why a query got no answer. The oracle keeps any details.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, thiserror::Error)]
pub enum Refusal {
    /// The query budget is spent.
    #[error("the query budget is spent")]
    Budget,
    /// That kind of answer is not offered.
    #[error("that kind of answer is not offered")]
    NotOffered,
    /// An input is out of bounds.
    #[error("an input is out of bounds")]
    OutOfBounds,
    /// The model could not answer.
    #[error("the model could not answer")]
    Failed,
}

/// An output's index, and room for its gradient at each point.
pub type Gradients<'a, T> = Option<(usize, &'a mut [T])>;

/// A model that can only be asked.
pub trait Oracle<T> {
    /// It does not change between queries.
    fn interface(&self) -> Interface<T>;

    /// Answers for each row of `points`, which is one query. `values` has room for a row of outputs for each, and
    /// is left as it is where the access gives none.
    fn ask(&mut self, points: &[T], values: &mut [T], gradients: Gradients<T>) -> Result<(), Refusal>;
}

/// Counts an oracle's answers, and refuses those past a budget.
pub struct Counted<'a, T> {
    oracle: &'a mut dyn Oracle<T>,
    budget: u64,
    queries: u64,
}

impl<'a, T> Counted<'a, T> {
    /// With none counted yet.
    pub fn new(oracle: &'a mut dyn Oracle<T>, budget: u64) -> Self {
        Self { oracle, budget, queries: 0 }
    }

    /// How many were answered.
    pub fn queries(&self) -> u64 {
        self.queries
    }
}

impl<T> Oracle<T> for Counted<'_, T> {
    fn interface(&self) -> Interface<T> {
        self.oracle.interface()
    }

    fn ask(&mut self, points: &[T], values: &mut [T], gradients: Gradients<T>) -> Result<(), Refusal> {
        let count = (points.len() / self.interface().inputs) as u64;
        if count > self.budget - self.queries {
            return Err(Refusal::Budget);
        }
        self.oracle.ask(points, values, gradients)?;
        self.queries += count;
        Ok(())
    }
}
