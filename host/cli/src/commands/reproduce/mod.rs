mod gradient_queries;

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::{Args, Subcommand, ValueEnum};
use schemars::JsonSchema;
use serde::Serialize;
use weightspill_audit::chart::Series;
use weightspill_formats::{CheckpointFolder, encode_png, write_bytes};
use weightspill_learn::Backend;
use weightspill_studies::images::Bench;
use weightspill_studies::study::{self, Claim, Study};
use weightspill_studies::{distillation, hyperparameters, membership, poisoning, reconstruction};

use super::setup::{Shape, shape};
use super::train::CHECKPOINT_INTERVAL;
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
    /// Milli et al.: copies trained on gradients, beside copies trained on outputs
    #[command(after_help = "Example: weightspill reproduce distillation --data datasets --out plots")]
    Distillation(Places),
    /// Haim et al.: training images rebuilt from the weights of MLPs
    #[command(after_help = "Example: weightspill reproduce reconstruction --data datasets --out plots")]
    Reconstruction(Places),
    /// Privacy-aware sparsity tuning: membership attacks against it, and against eight other defences
    #[command(after_help = "Example: weightspill reproduce membership --data datasets --out plots")]
    Membership(Places),
    /// Carnerero-Cano et al.: poisoning against small, large, cross-validated and learnt L2 penalties
    #[command(after_help = "Example: weightspill reproduce poisoning --data datasets --network resnet8.tflite")]
    Poisoning {
        #[command(flatten)]
        places: Places,
        /// For the ImageNet task: any labelled file of features, with two classes
        #[arg(long, value_name = "DATA")]
        features: Option<PathBuf>,
        /// Or, as a stand-in, this CIFAR-10 network's features of dogs and ships; it takes pixels from 0 to 255
        #[arg(long, value_name = "MODEL", conflicts_with = "features")]
        network: Option<PathBuf>,
    },
}

#[derive(Args)]
struct Places {
    /// The folder of the paper's data sets
    #[arg(long, value_name = "FOLDER")]
    data: PathBuf,
    /// Where to write the plots, and any checkpoints until the study ends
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
    pictures: Vec<String>,
    backend: &'static str,
}

#[derive(Serialize, JsonSchema)]
struct Plotted {
    file: String,
    title: String,
    axes: [String; 2],
    series: Vec<Series>,
}

type Experiment<'a> = &'a dyn Fn(Bench) -> study::Result<Study>;

pub fn run(arguments: &Arguments, format: Format, seed: u64, backend: &Backend) -> Result<bool> {
    let is_full = arguments.scale == Scale::Full;
    let scale = if is_full { hyperparameters::Scale::FULL } else { hyperparameters::Scale::QUICK };
    let (places, study, run): (_, _, Experiment) = match &arguments.paper {
        Paper::GradientQueries => return gradient_queries::run(is_full, format, seed).map(|()| true),
        Paper::Hyperparameters(places) => {
            (places, "hyperparameters", &|bench| hyperparameters::run(bench.folder, scale, seed))
        }
        Paper::Distillation(places) => (places, "distillation", &distillation::run),
        Paper::Reconstruction(places) => (places, "reconstruction", &reconstruction::run),
        Paper::Membership(places) => (places, "membership", &membership::run),
        Paper::Poisoning { places, features, network } => {
            (places, "poisoning", &|bench| poisoning::run(bench, features.as_deref(), network.as_deref()))
        }
    };
    let store = CheckpointFolder::new(places.out.join("checkpoints"), CHECKPOINT_INTERVAL);
    places.report(study, format, Bench { folder: &places.data, is_full, seed, backend, store: &store }, run)?;
    store.clear();
    Ok(true)
}

impl Places {
    fn report(&self, study: &'static str, format: Format, bench: Bench, run: Experiment) -> Result<()> {
        self.data.read_dir().map_err(|error| {
            anyhow!("{}: {error}; name the folder of the data sets with --data", self.data.display())
        })?;
        std::fs::create_dir_all(&self.out)
            .map_err(|error| anyhow!("{}: {error}; name another folder with --out", self.out.display()))?;
        let (Study { claims, charts, pictures, notes }, mut plots) = (run(bench)?, Vec::new());
        let write = |(name, picture): (String, _)| {
            write_bytes(&self.out.join(format!("{name}.png")), &[], &encode_png(&picture))
                .map(|()| format!("{name}.png"))
        };
        let pictures = pictures.into_iter().map(write).collect::<Result<_, _>>()?;
        for (name, chart) in charts {
            write_bytes(&self.out.join(format!("{name}.svg")), &[], plot::svg(&chart).as_bytes())?;
            plots.push(Plotted {
                file: format!("{name}.svg"),
                title: chart.title,
                axes: chart.axes.map(|axis| axis.label),
                series: chart.series,
            });
        }
        let (out, seed, backend) = (self.out.display().to_string(), bench.seed, bench.backend.name());
        output::print(&Reproduced { study, seed, claims, notes, out, plots, pictures, backend }, format)
    }
}

impl Report for Reproduced {
    fn write_text(&self, page: &mut Page) {
        page.line("wrote", format!("{} plots in {}", self.plots.len() + self.pictures.len(), self.out));
        page.line("backend", self.backend);
        self.notes.iter().for_each(|note| page.line("note", note));
        for Claim { published, measured, holds } in &self.claims {
            page.gap();
            page.line("published", published);
            page.line(if *holds { "holds" } else { "DIFFERS" }, measured);
        }
    }
}
