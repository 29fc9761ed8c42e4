/// Something that a model file simply says, apart from the function that it computes.
#[derive(Clone, Debug, PartialEq)]
pub struct Written {
    pub kind: WrittenKind,
    /// What it is, in words. It never holds training rows.
    pub what: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WrittenKind {
    TrainingRows,
    Hyperparameter,
    OptimiserState,
    Vocabulary,
    Statistics,
    Names,
    Metadata,
}

impl WrittenKind {
    /// Whether it counts against a file, or is only a note.
    pub fn leaks(self) -> bool {
        matches!(self, Self::TrainingRows | Self::Hyperparameter | Self::OptimiserState)
    }

    pub fn says(self, what: impl Into<String>) -> Written {
        Written { kind: self, what: what.into() }
    }
}
