mod gradient_queries;

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::{Args, Subcommand, ValueEnum};
use schemars::JsonSchema;
use serde::Serialize;
use weightspill_audit::chart::Series;
use weightspill_formats::write_bytes;
use weightspill_studies::hyperparameters;
use weightspill_studies::study::{Claim, Study};

use super::setup::{Shape, shape};
use crate::output::{self, Format, Page, Report};
use crate::plot;

pub const SHAPES: &[Shape] = &[shape::<Reproduced>, shape::<gradient_queries::GradientQueries>];

#[derive(Args)]
#[command(after_help = "Example: weightspill reproduce gradient-queries")]
pub struct Arguments {
    #[command(subcommand)]
    paper: Paper,
    /// How many rows and repeats to run
    #[arg(long, global = true, default_value = "quick")]
    scale: Scale,
}

#[derive(Subcommand)]
enum Paper {
    /// Milli et al.: the gradient queries that copy a ReLU network, against its number of units
    #[command(after_help = "Example: weightspill reproduce gradient-queries --scale full")]
    GradientQueries,
    /// Wang and Gong: stealing the regularisation of fourteen algorithms, Train-Steal-Retrain, and rounding
    #[command(after_help = "Example: weightspill reproduce hyperparameters --data datasets --out plots")]
    Hyperparameters(Places),
}

#[derive(Args)]
struct Places {
    /// The folder of the paper's data sets
    #[arg(long, value_name = "FOLDER")]
    data: PathBuf,
    /// Where to write the plots
    #[arg(long, value_name = "FOLDER", default_value = "plots")]
    out: PathBuf,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Scale {
    Quick,
    Full,
}

#[derive(Serialize, JsonSchema)]
struct Reproduced {
    study: &'static str,
    seed: u64,
    claims: Vec<Claim>,
    notes: Vec<String>,
    out: String,
    plots: Vec<Plotted>,
}

#[derive(Serialize, JsonSchema)]
struct Plotted {
    file: String,
    title: String,
    axes: [String; 2],
    series: Vec<Series>,
}

pub fn run(arguments: &Arguments, format: Format, seed: u64) -> Result<bool> {
    let is_full = arguments.scale == Scale::Full;
    match &arguments.paper {
        Paper::GradientQueries => gradient_queries::run(is_full, format, seed),
        Paper::Hyperparameters(places) => places.report("hyperparameters", format, seed, || {
            let scale = if is_full { hyperparameters::Scale::FULL } else { hyperparameters::Scale::QUICK };
            Ok(hyperparameters::run(&places.data, scale, seed)?)
        }),
    }?;
    Ok(true)
}

impl Places {
    fn report(
        &self,
        study: &'static str,
        format: Format,
        seed: u64,
        run: impl FnOnce() -> Result<Study>,
    ) -> Result<()> {
        self.data.read_dir().map_err(|error| {
            anyhow!("{}: {error}; name the folder of the data sets with --data", self.data.display())
        })?;
        std::fs::create_dir_all(&self.out)
            .map_err(|error| anyhow!("{}: {error}; name another folder with --out", self.out.display()))?;
        let (Study { claims, charts, notes }, mut plots) = (run()?, Vec::new());
        for (name, chart) in charts {
            write_bytes(&self.out.join(format!("{name}.svg")), &[], plot::svg(&chart).as_bytes())?;
            plots.push(Plotted {
                file: format!("{name}.svg"),
                title: chart.title,
                axes: chart.axes.map(|axis| axis.label),
                series: chart.series,
            });
        }
        output::print(&Reproduced { study, seed, claims, notes, out: self.out.display().to_string(), plots }, format)
    }
}

impl Report for Reproduced {
    fn write_text(&self, page: &mut Page) {
        page.line("wrote", format!("{} plots in {}", self.plots.len(), self.out));
        self.notes.iter().for_each(|note| page.line("note", note));
        for Claim { published, measured, holds } in &self.claims {
            page.gap();
            page.line("published", published);
            page.line(if *holds { "holds" } else { "DIFFERS" }, measured);
        }
    }
}
