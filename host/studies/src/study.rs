//! What a reproduction reports.

use schemars::JsonSchema;
use serde::Serialize;
use weightspill_audit::chart::Chart;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    File(#[from] weightspill_formats::FileError),
    #[error(transparent)]
    Bind(#[from] Box<weightspill_model::BindError>),
    #[error("{0}: it is not the published file, which has {1} columns with no empty cell")]
    Layout(String, usize),
    #[error("{0}: it holds none of the data sets, such as {1}; docs/commands.md lists them")]
    Missing(String, &'static str),
    #[error("{0}: {1}")]
    Unfit(String, String),
    #[error(transparent)]
    Poison(#[from] weightspill_audit::poisoning::Error),
    #[error(transparent)]
    Solve(#[from] weightspill_solve::Error),
    #[error(transparent)]
    Core(#[from] weightspill_core::Error),
    #[error(transparent)]
    Learn(#[from] weightspill_learn::Error),
    #[error(transparent)]
    Store(#[from] weightspill_model::checkpoint::StoreError),
}

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Default)]
pub struct Study {
    pub claims: Vec<Claim>,
    /// Each with a name for its file.
    pub charts: Vec<(String, Chart)>,
    pub pictures: Vec<(String, weightspill_model::Picture)>,
    /// Where the experiment differs from the paper's.
    pub notes: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Claim {
    pub published: &'static str,
    pub measured: String,
    pub holds: bool,
}

impl Study {
    pub fn claim(&mut self, published: &'static str, measured: String, holds: bool) {
        self.claims.push(Claim { published, measured, holds });
    }
}

pub fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let (sum, count) = values.into_iter().fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / count
}

/// NaN, where there are none.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).map_or(f64::NAN, |&upper| upper.midpoint(values[(values.len() - 1) / 2]))
}
