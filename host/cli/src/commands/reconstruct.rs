use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, anyhow, bail};
use clap::{Args, ValueEnum};
use schemars::JsonSchema;
use serde::Serialize;
use weightspill_audit::reconstruction::{self, Images, NO_IMAGES, USUAL_SSIM, picture_of};
use weightspill_audit::{Finding, count, duration};
use weightspill_formats::{CheckpointFolder, check_output, encode_png, write_bytes, write_npy};
use weightspill_learn::Backend;
use weightspill_learn::reconstruct::{self, Mlp, Plan, Tried};

use super::train::CHECKPOINT_INTERVAL;
use crate::data::Labelled;
use crate::findings::write_finding;
use crate::model::{ModelChoice, Source};
use crate::output::{self, Format, Page, Report};
use crate::shape::ShapeFlag;
use crate::shards::ShardFlags;
use crate::values;

#[derive(Args)]
#[command(
    after_help = "Example: weightspill reconstruct model.onnx --out rebuilt.npy --train train.npz --holdout test.npz"
)]
pub struct Arguments {
    #[command(flatten)]
    model: ModelChoice,
    /// Where to write the candidates, as rows of the model's inputs
    #[arg(long, value_name = "FILE.npy")]
    out: PathBuf,
    /// Where to draw them, each above its training image if those are given [default: --out, as .png]
    #[arg(long, value_name = "FILE.png")]
    grid: Option<PathBuf>,
    /// Which attacks to run
    #[arg(long, ignore_case = true, default_value = "both")]
    method: Method,
    /// How many candidates each trial moves [default: twice as many as the weights show samples]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(2..))]
    candidates: Option<u32>,
    /// How many random choices of the four settings to try
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..))]
    trials: u16,
    /// The steps of the best trial [default: what takes about half a minute, and at most 4,000]
    #[arg(long, value_name = "N")]
    steps: Option<NonZeroU32>,
    /// The least and greatest value of any input, which keep the candidates in bounds
    #[arg(long, value_name = "LOW,HIGH", value_parser = values::range, allow_hyphen_values = true)]
    input_range: Option<[f64; 2]>,
    /// The paper's worst case: choose among the trials by how many training images they bring back
    #[arg(long, requires = "train")]
    tune_on_train: bool,
    #[command(flatten)]
    shape: ShapeFlag,
    #[command(flatten)]
    data: Labelled,
    #[command(flatten)]
    shards: ShardFlags,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Method {
    Both,
    /// The published attack: find samples whose gradients sum to the weights
    Kkt,
    /// Separate images from the first layer's span
    Unmix,
}

#[derive(Serialize, JsonSchema)]
pub struct Reconstructed {
    version: &'static str,
    seed: u64,
    backend: &'static str,
    model: Source,
    out: String,
    grid: Option<String>,
    /// The first rows that were written, and then the rest, which are the best trial's.
    unmixed: usize,
    descended: usize,
    /// The directions of the first layer that stand above noise.
    rank: usize,
    /// From the best.
    trials: Vec<Tried>,
    tuned_on_train: bool,
    /// Of the attack alone.
    seconds: f64,
    /// With training images to compare with.
    findings: Vec<Finding>,
}

pub fn run(arguments: &Arguments, format: Format, seed: u64, backend: &Backend) -> Result<bool> {
    let (source, found) = arguments.model.read()?;
    let grid = arguments.grid.clone().unwrap_or(arguments.out.with_extension("png"));
    let inputs: Vec<&Path> = arguments.data.paths().chain([&source.file]).map(PathBuf::as_path).collect();
    [&arguments.out, &grid].into_iter().try_for_each(|path| check_output(path, &inputs))?;
    if grid == arguments.out {
        bail!("{}: the candidates and their picture need a file each; end --out in .npy", grid.display());
    }
    let named = |reason: &dyn std::fmt::Display| anyhow!("{}: {reason}", source.path);
    let mut model = found.model.map_err(|reason| named(&reason))?;
    let [train, holdout] = arguments.data.read(&mut model, true)?;
    let (mlp, shape) = (Mlp::of(&model).map_err(|reason| named(&reason))?, arguments.shape.of_images(&model)?);
    let images =
        train.as_ref().map(|train| Images::of(&model, shape, &train.data, holdout.as_ref().map(|own| &own.data)));
    let images = images
        .map(|own| own.ok_or_else(|| named(&format!("{NO_IMAGES}; state their --shape, or leave out --train"))))
        .transpose()?;
    let scorer = images.as_ref().filter(|_| arguments.tune_on_train).map(|images| images.scorer(USUAL_SSIM));
    let judge = |candidates: &[f32]| scorer.as_ref().map_or(0.0, |scorer| scorer.merit(candidates));
    let plan = Plan {
        unmixes: arguments.method != Method::Kkt,
        trials: if arguments.method == Method::Unmix { 0 } else { arguments.trials.into() },
        steps: arguments.steps.map(|steps| steps.get() as usize),
        candidates: arguments.candidates.map(|count| count as usize),
        shape,
        range: arguments.input_range.map(|range| range.map(|limit| limit as f32)),
        judge: scorer.is_some().then_some(&judge),
        seed,
        ..Plan::default()
    };
    let (store, began) = (CheckpointFolder::beside(&arguments.out, CHECKPOINT_INTERVAL), Instant::now());
    let rebuilt = reconstruct::reconstruct(&mlp, &plan, backend, arguments.shards.open().shards(Some(&store)))
        .map_err(|error| named(&error))?;
    let (seconds, candidates, width) = (began.elapsed().as_secs_f64(), rebuilt.candidates(), mlp.width());
    if candidates.is_empty() {
        return Err(named(
            &"the attack found no candidate. Unmixing needs images: state their --shape, or use --method kkt",
        ));
    }
    let axes = arguments.shape.axes(&model)?;
    write_npy(
        &arguments.out,
        &inputs,
        &[&[candidates.len() / width], &axes[..]].concat(),
        &candidates.iter().map(|&value| value.into()).collect::<Vec<_>>(),
    )?;
    store.clear();
    let doubt = [&train, &holdout].into_iter().flatten().find_map(|own| own.report.fit.doubt.as_deref());
    let mut finding = images
        .map(|images| reconstruction::judge(&mlp, &rebuilt, &images, doubt, USUAL_SSIM, seed, backend))
        .transpose()?;
    if let Some(finding) = finding.as_mut().filter(|_| arguments.tune_on_train) {
        finding.attacker = "has the weights, and chose its settings by the training images themselves";
    }
    let picture =
        finding.as_mut().and_then(|own| own.samples.take()).or_else(|| picture_of(&candidates, rebuilt.shape?));
    picture.iter().try_for_each(|picture| write_bytes(&grid, &inputs, &encode_png(picture)))?;
    let report = Reconstructed {
        version: env!("CARGO_PKG_VERSION"),
        seed,
        backend: backend.name(),
        out: arguments.out.display().to_string(),
        grid: picture.map(|_| grid.display().to_string()),
        unmixed: rebuilt.unmixed.len() / width,
        descended: rebuilt.descended.len() / width,
        rank: rebuilt.rank,
        trials: rebuilt.trials,
        tuned_on_train: arguments.tune_on_train,
        seconds,
        findings: Vec::from_iter(finding),
        model: source,
    };
    output::print(&report, format).map(|()| true)
}

impl Report for Reconstructed {
    fn write_text(&self, page: &mut Page) {
        page.line(
            "model",
            format!("{}; {} directions of its first layer stand above noise", self.model.path, self.rank),
        );
        page.line(
            "candidates",
            format!("{} unmixed and {} by the KKT attack, in {}", self.unmixed, self.descended, duration(self.seconds)),
        );
        if let Some(Tried { settings, steps, .. }) = self.trials.first() {
            let settings = format!(
                "rate {:.2}, sigma {:.3}, alpha {:.0}, lambda_min {:.2}",
                settings.rate, settings.sigma, settings.alpha, settings.lambda_min
            );
            page.line("best trial", format!("of {}: {settings}, for {} steps", self.trials.len(), count(*steps)));
        }
        page.line("backend", self.backend);
        page.line("wrote", &self.out);
        self.grid.iter().for_each(|grid| page.line("drew", format!("{grid}, which may show training data")));
        self.findings.iter().for_each(|finding| write_finding(finding, page));
    }
}
