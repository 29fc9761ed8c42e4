//! What a reproduction reports.

use schemars::JsonSchema;
use serde::Serialize;
use weightspill_audit::chart::Chart;

#[derive(Default)]
pub struct Study {
    pub claims: Vec<Claim>,
    /// Each with a name for its file.
    pub charts: Vec<(String, Chart)>,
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

/// NaN, where there are none.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).map_or(f64::NAN, |&upper| upper.midpoint(values[(values.len() - 1) / 2]))
}
