use crate::Table;

/// Why a table does not fit a model.
#[derive(Debug, thiserror::Error)]
#[error("{file}{place}: {problem}")]
pub struct BindError {
    pub file: String,
    /// Empty, or the line and column after a comma.
    pub place: String,
    pub problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("the file has no rows; give a file that holds the data")]
    NoRows,
    #[error("there is no column {name:?} for {flag}; the columns are {available}")]
    NoSuchColumn { flag: &'static str, name: String, available: String },
    #[error("several columns or categories match {0:?}; rename them so that one does")]
    AmbiguousName(String),
    #[error("{0} is used twice; give each of --label, --weight and --ignore its own column")]
    UsedTwice(String),
    #[error("the model takes a column {name:?}, and the file has {available}; add that column or rename one")]
    MissingInput { name: String, available: String },
    #[error("there is no label column: all {0} columns are the model's inputs. Add the labels as a column")]
    MissingLabel(usize),
    #[error("there are no labels; save them in the same .npz file under the key y, or give the IDX file of labels too")]
    MissingLabelArray,
    #[error("the model takes {expected} features, and the file has {found}{besides}. {cure}")]
    ColumnCount { expected: usize, found: usize, besides: String, cure: String },
    #[error("its {found} stands where {first_file} has {expected}; give the files the same columns")]
    DifferentColumns { found: String, expected: String, first_file: String },
    #[error(
        "the model predicts {expected} value(s) a row, and {found} label column(s) were given; name them with --label"
    )]
    LabelCount { expected: usize, found: usize },
    #[error(
        "the labels are continuous (such as {0}), and the model is a classifier; name the class column with --label"
    )]
    ContinuousLabel(String),
    #[error("the labels are {found}, and the model {expected}; name the class column with --label, or recode it")]
    OtherClasses { found: String, expected: String },
    #[error("the model takes {inputs} values, which do not make {length} time steps; give --window as training had it")]
    WindowLength { inputs: usize, length: usize },
    #[error("no run of one label and recording has {0} rows; give longer recordings, or pad them as training did")]
    NoWindow(usize),
    #[error("its windows are past the limit of {0} cells; give a longer --stride")]
    TooManyWindows(usize),
    #[error("the cell is empty or NaN; fill it in as training did, or remove the row")]
    Empty,
    #[error("the value is infinite; correct it or remove the row")]
    Infinite,
    #[error("{text:?} is not a number{hint}")]
    NotANumber { text: String, hint: &'static str },
    #[error("{text:?} is not one of the model's categories ({known}); correct it or remove the row")]
    UnknownCategory { text: String, known: String },
    #[error("the weight {0} is negative; weights are zero or more")]
    NegativeWeight(f64),
}

impl Problem {
    pub(super) fn in_table(self, table: &Table) -> BindError {
        BindError { file: table.source.clone(), place: String::new(), problem: self }
    }
}

/// A short list for a message.
pub(super) fn listed<S: AsRef<str>>(names: &[S]) -> String {
    const SHOWN: usize = 12;
    let shown: Vec<_> = names.iter().take(SHOWN).map(|name| format!("{:?}", name.as_ref())).collect();
    shown.join(", ") + if names.len() > SHOWN { ", …" } else { "" }
}
