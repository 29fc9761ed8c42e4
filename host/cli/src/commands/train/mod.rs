mod prepared;
pub mod recipe;
mod values;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use clap::Args;
use schemars::JsonSchema;
use serde::Serialize;
use weightspill_audit::{count, duration, figure};
use weightspill_formats::{CheckpointFolder, check_output, write_graph};
use weightspill_learn::Backend;
use weightspill_learn::train::{DefenceKind, Job, Score};
use weightspill_model::Labels;

use crate::output::{self, Format, Page, Report};
use crate::settings::Settings;
use prepared::Prepared;
use recipe::{Purpose, Recipe};

pub const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(30);
/// The most training rows that a network is scored on.
const SCORED_ROWS: usize = 5000;

#[derive(Args)]
#[command(after_help = "Example: weightspill train examples/recipe.toml --out trained.onnx")]
pub struct Arguments {
    /// The data, the network and how to train it. Run it again to go on from its last checkpoint
    #[arg(value_name = "RECIPE.toml")]
    recipe: PathBuf,
    /// Where to write the model [default: the recipe's `out`, or its own name]
    #[arg(long, value_name = "MODEL.onnx")]
    out: Option<PathBuf>,
}

#[derive(Serialize, JsonSchema)]
pub struct Training {
    version: &'static str,
    backend: &'static str,
    label: Vec<String>,
    /// The labels in the order of the outputs; none for a regression.
    classes: Vec<String>,
    parameters: usize,
    rows: usize,
    /// Those of each network.
    steps: u64,
    defences: Vec<DefenceKind>,
    /// Of training alone, and of this run alone.
    seconds: f64,
    models: Vec<Written>,
}

#[derive(Serialize, JsonSchema)]
struct Written {
    out: String,
    seed: u64,
    /// The steps that a checkpoint already held.
    resumed: u64,
    /// Of PAST's passes over the reference rows.
    reference_seconds: f64,
    train: Score,
    holdout: Option<Score>,
}

/// Several networks are numbered from 1.
fn numbered(out: &Path, number: usize, count: usize) -> PathBuf {
    let mut name = out.file_stem().unwrap_or_default().to_owned();
    name.push(format!("-{number:0width$}.onnx", width = count.to_string().len()));
    if count == 1 { out.to_owned() } else { out.with_file_name(name) }
}

pub fn run(arguments: &Arguments, format: Format, seed: u64, backend: &Backend) -> Result<bool> {
    let (path, file) = (&arguments.recipe, Settings::read(&arguments.recipe)?);
    let recipe = Recipe::read(&file, path, Purpose::Training)?;
    let (out, models) = (
        arguments.out.clone().or(recipe.out.clone()).unwrap_or(path.with_extension("onnx")),
        recipe.count.map_or(1, |own| own.get().into()),
    );
    let outs: Vec<PathBuf> = (1..=models).map(|number| numbered(&out, number, models)).collect();
    let inputs = recipe
        .data
        .train
        .get_ref()
        .items()
        .iter()
        .chain(recipe.data.holdout.items())
        .chain(recipe.data.reference.items())
        .chain(&recipe.model.get_ref().like);
    let inputs: Vec<&Path> = inputs.chain([path]).map(PathBuf::as_path).collect();
    outs.iter().try_for_each(|out| check_output(out, &inputs))?;

    let Prepared { graph, loss, scaling, train, holdout, reference, labels, label_names } =
        Prepared::of(&recipe, &file)?;
    let settings = recipe.settings(loss, train.outputs);
    let first = recipe.seed.filter(|_| seed == 0).unwrap_or(seed);
    let seeds: Vec<u64> = (0..models as u64).map(|number| first.wrapping_add(number)).collect();
    let interval = recipe.checkpoint_seconds.map_or(CHECKPOINT_INTERVAL, |own| Duration::from_secs_f32(own.0.min(1e9)));
    let (store, job) = (
        CheckpointFolder::beside(&out, interval),
        Job {
            reference: reference.as_ref(),
            tuning: recipe.tuning(settings),
            ..Job::new(&graph, recipe.start(), settings, &train)
        },
    );
    let began = Instant::now();
    let trained = job.run(&seeds, backend, &store).map_err(|error| anyhow!("{}: {error}", path.display()))?;
    let (seconds, sample, mut written) = (began.elapsed().as_secs_f64(), train.sample(SCORED_ROWS), Vec::new());
    for ((own, out), seed) in trained.iter().zip(&outs).zip(seeds) {
        write_graph(out, &inputs, &own.graph.with_scaling(&scaling.centres, &scaling.factors))?;
        let (train, holdout) = (
            sample.score(&own.graph, loss, backend)?,
            holdout.as_ref().map(|rows| rows.score(&own.graph, loss, backend)).transpose()?,
        );
        written.push(Written {
            out: out.display().to_string(),
            seed,
            resumed: own.resumed,
            reference_seconds: own.reference_time.as_secs_f64(),
            train,
            holdout,
        });
    }
    store.clear();
    let report = Training {
        version: env!("CARGO_PKG_VERSION"),
        backend: backend.name(),
        label: label_names,
        classes: if let Labels::Classes(classes) = labels { classes } else { Vec::new() },
        parameters: job.start.variables(&graph).iter().map(|&node| graph.nodes[node].size()).sum(),
        rows: train.rows(),
        steps: job.tuning.iter().chain([&settings]).map(|own| own.steps(train.rows())).sum(),
        defences: job
            .settings
            .defence
            .into_iter()
            .chain(job.tuning.and_then(|own| own.defence))
            .map(|own| own.kind)
            .collect(),
        seconds,
        models: written,
    };
    output::print(&report, format).map(|()| true)
}

impl Report for Training {
    fn write_text(&self, page: &mut Page) {
        let classes = if self.classes.is_empty() { String::new() } else { format!(", {} classes", self.classes.len()) };
        page.line("data", format!("{} rows, label {}{classes}", count(self.rows as u64), self.label.join(", ")));
        page.line(
            "trained",
            format!(
                "{} parameters for {} steps in {}",
                count(self.parameters as u64),
                count(self.steps),
                duration(self.seconds)
            ),
        );
        self.defences.iter().for_each(|kind| page.line("defence", kind.name()));
        page.line("backend", self.backend);
        let shown = |score: &Score| match score.accuracy {
            Some(accuracy) => format!("{:.1}% right, loss {}", 100.0 * accuracy, figure(score.loss)),
            None => format!("loss {}", figure(score.loss)),
        };
        for Written { out, resumed, train, holdout, .. } in &self.models {
            let holdout = holdout.as_ref().map_or(String::new(), |score| format!("; held out {}", shown(score)));
            let resumed = if *resumed > 0 { format!("; resumed at step {}", count(*resumed)) } else { String::new() };
            page.line("wrote", format!("{out}: training {}{holdout}{resumed}", shown(train)));
        }
    }
}
