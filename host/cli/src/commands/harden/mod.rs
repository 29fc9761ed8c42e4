mod guard;
mod past;
mod weights;

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use clap::Args;
use weightspill_audit::Finding;
use weightspill_audit::chart::Chart;
use weightspill_audit::harden::Defence;
use weightspill_formats::{check_output, write_bytes};
use weightspill_model::Grid;

use super::setup::{Shape, shape};
use crate::data::Labelled;
use crate::findings::write_finding;
use crate::hints::Hints;
use crate::model::ModelChoice;
use crate::output::{Format, Page};
use crate::policy::PolicyFlag;
use crate::shadows::ShadowFlags;
use crate::{plot, values};

pub const SHAPES: &[Shape] = &[shape::<weights::Hardened>, shape::<guard::Swept>, shape::<past::Tuned>];
const RELINK: &str = "The output is the TFLite model alone. Link it into your firmware again.";

#[derive(Args)]
#[command(
    after_help = "Example: weightspill harden model.onnx --train train.csv --holdout test.csv --out hardened.onnx"
)]
pub struct Arguments {
    #[command(flatten)]
    model: ModelChoice,
    /// Where to write the model, in its own format; for `guard`, the settings that --guard takes
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// round barely hinders our estimator. decoy refits at another strength, which does not stop someone with the data
    /// from cross-validating. noise perturbs the objective. strip removes what the file simply says. guard is for
    /// query access. past hides which records trained a network [default: the one of the first three that hides most]
    #[arg(long, alias = "defense", ignore_case = true, value_parser = values::one_of(&Defence::ALL, Into::into))]
    defence: Option<Defence>,
    /// The most that the loss may rise, as 2% or 0.02
    #[arg(long, value_name = "SHARE", default_value = "2%", value_parser = values::share)]
    max_loss: f64,
    /// Round to this many decimals [default: search]
    #[arg(long, value_name = "N", group = "setting", value_parser = clap::value_parser!(u8).range(..=15))]
    decimals: Option<u8>,
    /// Round to an integer grid of this many bits
    #[arg(long, value_name = "N", group = "setting", value_parser = clap::value_parser!(u8).range(2..=16))]
    bits: Option<u8>,
    /// Round to half precision
    #[arg(long, group = "setting")]
    f16: bool,
    /// The noise's deviation, over the length of the penalty's gradient [default: search]
    #[arg(long, value_name = "X", group = "setting", value_parser = values::positive)]
    noise_size: Option<f64>,
    /// Draw the decoy and the noise from this file's contents, so that they repeat [default: the system's entropy]
    #[arg(long, value_name = "FILE")]
    secret_file: Option<PathBuf>,
    /// Where a search draws its trade-off [default: beside the output]
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    #[command(flatten)]
    policy: PolicyFlag,
    #[command(flatten)]
    data: Labelled,
    #[command(flatten)]
    hints: Hints,
    #[command(flatten)]
    sweep: guard::Flags,
    #[command(flatten)]
    past: past::Flags,
    #[command(flatten)]
    shadows: ShadowFlags,
}

impl Arguments {
    fn inputs(&self) -> Vec<&Path> {
        [&self.model.model]
            .into_iter()
            .chain(self.data.paths())
            .chain(&self.secret_file)
            .chain(self.policy.path())
            .chain(self.shadows.named())
            .map(PathBuf::as_path)
            .collect()
    }

    fn grid(&self) -> Option<Grid> {
        self.decimals.map(Grid::Decimals).or(self.bits.map(Grid::Bits)).or(self.f16.then_some(Grid::F16))
    }

    /// The one that is named, or that a setting belongs to.
    fn defence(&self) -> Result<Option<Defence>> {
        let implied = self
            .grid()
            .map(|_| Defence::Round)
            .or(self.noise_size.map(|_| Defence::Noise))
            .or(self.sweep.is_given().then_some(Defence::Guard))
            .or((self.past.is_given() || self.shadows.is_given()).then_some(Defence::Past));
        match (self.defence, implied) {
            (Some(named), Some(implied)) if named != implied => bail!(
                "a setting of {} was given with --defence {}; leave one out",
                <&str>::from(implied),
                <&str>::from(named)
            ),
            (named, implied) => Ok(named.or(implied)),
        }
    }

    fn plot_path(&self) -> PathBuf {
        self.plot.clone().unwrap_or_else(|| self.out.with_extension("trade-off.svg"))
    }

    /// Returns where.
    fn draw(&self, chart: &Chart) -> Result<String> {
        write_bytes(&self.plot_path(), &[self.inputs(), vec![&self.out]].concat(), plot::svg(chart).as_bytes())?;
        Ok(self.plot_path().display().to_string())
    }
}

pub fn run(arguments: &Arguments, format: Format, seed: u64, backend: &weightspill_learn::Backend) -> Result<bool> {
    let defence = arguments.defence()?;
    [&arguments.out, &arguments.plot_path()]
        .into_iter()
        .try_for_each(|path| check_output(path, &arguments.inputs()))?;
    if arguments.plot_path() == arguments.out {
        bail!("--plot and --out name one file; choose another for the plot");
    }
    let (source, mut found) = arguments.model.read()?;
    let model = found
        .model
        .as_mut()
        .map_err(|reason| anyhow!("{}: it cannot be hardened, since it cannot be run: {reason}", source.path))?;
    let data = arguments.data.read(model, true)?;
    match defence {
        Some(Defence::Guard) => guard::run(arguments, source, model, data, format, seed, backend),
        Some(Defence::Past) => past::run(arguments, (source, model), data, format, seed, backend),
        _ => weights::run(arguments, defence, (source, found), data, format, seed),
    }?;
    Ok(true)
}

/// Each check's verdict before a defence and after it.
fn write_changes(before: &[Finding], after: &[Finding], page: &mut Page) {
    for (place, before) in before.iter().enumerate() {
        let Some(after) = after.get(place) else {
            write_finding(before, page);
            continue;
        };
        page.heading(before.check.into());
        for (label, finding) in [("  before", before), ("  after", after)] {
            page.line(label, format!("{}: {}", <&str>::from(finding.verdict).to_uppercase(), finding.summary));
        }
        page.line("  next", &after.advice);
    }
}

fn percent(share: f64) -> String {
    if share.abs() < 100.0 { format!("{:+.2}%", 100.0 * share) } else { format!("{:+.0e}%", 100.0 * share) }
}
