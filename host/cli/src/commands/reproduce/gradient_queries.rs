use anyhow::Result;
use schemars::JsonSchema;
use serde::Serialize;
use weightspill_studies::gradient_queries::{self, Cost, Size};

use crate::output::{self, Format, Page, Report};

#[derive(Serialize, JsonSchema)]
pub struct GradientQueries {
    study: &'static str,
    seed: u64,
    published: &'static str,
    sizes: Vec<Size>,
}

pub fn run(is_full: bool, format: Format, seed: u64) -> Result<()> {
    let sizes = [[16, 8], [32, 16], [64, 32], [784, 32], [128, 64], [784, 128]];
    let sizes = gradient_queries::run(&sizes, if is_full { 100 } else { 10 }, seed);
    output::print(
        &GradientQueries { study: "gradient-queries", seed, published: gradient_queries::CLAIM, sizes },
        format,
    )
}

impl Report for GradientQueries {
    fn write_text(&self, page: &mut Page) {
        page.line("published", self.published);
        page.line(
            "measured",
            "the median queries of the copies that were exact, that for each unit, and how many were",
        );
        let cell = |cost: &Cost| match cost.queries.zip(cost.queries_per_unit) {
            Some((queries, each)) => format!("{queries:>5} {each:>5.1} {:>4}/{}", cost.copied, cost.networks),
            None => format!("none of {}", cost.networks),
        };
        let row = |size: &Size| {
            let [paper, bisection, ours] = [&size.paper, &size.bisection, &size.ours].map(cell);
            vec![size.inputs.to_string(), size.units.to_string(), paper, bisection, ours]
        };
        page.table(&["inputs", "units", "as published", "tuned bisection", "ours"], self.sizes.iter().map(row));
    }
}
