mod problem;
mod report;

use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, anyhow, bail};
use clap::{Args, ValueEnum};
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::Serialize;
use weightspill_audit::poisoning::{self, Attack, Curve, DECAY_CAUTION, Setting, scored_rows};
use weightspill_formats::{check_output, write_bytes};
use weightspill_model::Labels;
use weightspill_solve::bilevel::Method;

use crate::data::Labelled;
use crate::output::{self, Format};
use crate::{plot, values};
use problem::Problem;
pub use report::Poisoned;
use report::Recommended;

#[derive(Args)]
#[command(
    after_help = "Example: weightspill poison --train train.csv --holdout test.csv --share 0.1 --C 1 --out poisoned.csv"
)]
pub struct Arguments {
    /// The most poison, over all rows, as 10% or 0.1
    #[arg(long, value_name = "SHARE", default_value = "10%", value_parser = share, allow_hyphen_values = true)]
    share: f64,
    /// Attack scikit-learn's logistic regression with this C [default: the model's, or a cross-validated one]
    #[arg(long = "C", alias = "c", value_name = "X", value_parser = values::positive, allow_hyphen_values = true)]
    c: Option<f64>,
    /// Attack scikit-learn's ridge regression with this alpha
    #[arg(long, value_name = "X", conflicts_with = "c", value_parser = values::positive, allow_hyphen_values = true)]
    alpha: Option<f64>,
    /// [default: logistic, which is multinomial for several classes]
    #[arg(long, ignore_case = true)]
    loss: Option<LossName>,
    /// Attack this model's last layer, on the features that it sees
    #[arg(long, value_name = "MODEL")]
    model: Option<PathBuf>,
    /// The range of every poisoned feature [default: each one's own in the training rows]
    #[arg(long, value_name = "LOW,HIGH", value_parser = values::range, allow_hyphen_values = true)]
    bounds: Option<[f64; 2]>,
    /// Write the training rows, and after them the poison
    #[arg(long, value_name = "FILE.csv")]
    out: Option<PathBuf>,
    /// Draw the curves
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    /// How many shares each curve has, up to --share
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..=50))]
    points: u8,
    /// Leave out the curves of the other strengths, and so the recommendation
    #[arg(long)]
    one_curve: bool,
    /// How hypergradients are taken
    #[arg(long, ignore_case = true, default_value = "implicit", help_heading = "Attack")]
    method: MethodName,
    /// The steps of the poison
    #[arg(long, value_name = "N", default_value = "40", help_heading = "Attack")]
    rounds: NonZeroU16,
    /// As the paper does: place this many rows at a time against the loss, and then hold them
    #[arg(long, value_name = "N", help_heading = "Attack")]
    batch: Option<NonZeroU16>,
    /// The steps of training that `reverse` goes back through
    #[arg(long, value_name = "N", default_value_t = 150, value_parser = clap::value_parser!(u16).range(1..=5000), help_heading = "Attack")]
    steps: u16,
    /// Their learning rate, on the mean loss [default: the largest that is safe]
    #[arg(long, value_name = "X", value_parser = values::positive, help_heading = "Attack")]
    rate: Option<f64>,
    #[command(flatten)]
    data: Labelled,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum LossName {
    Logistic,
    #[value(alias = "ridge")]
    Squared,
}

#[derive(Clone, Copy, Serialize, JsonSchema, ValueEnum)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "HypergradientMethod")]
enum MethodName {
    /// At the optimum
    Implicit,
    /// The paper's: back through the steps of training
    Reverse,
}

fn share(text: &str) -> Result<f64, String> {
    values::share(text)
        .ok()
        .filter(|&share| share > 0.0 && share <= 0.5)
        .ok_or(format!("{text:?} is not a share in (0, 0.5]; write it as 10% or 0.1"))
}

/// The attacked strength's curve first, and the label flips' last.
fn curves(
    attack: &Attack,
    counts: &[usize],
    stated: Option<(&'static str, f64)>,
    is_alone: bool,
) -> poisoning::Result<Vec<Curve>> {
    let [small, large] = attack.arena.strengths();
    let mut strengths = Vec::from_iter(stated);
    if stated.is_none() || !is_alone {
        strengths.push(("cross-validated", attack.arena.cross_validated([small, large])?));
    }
    let validated = strengths.len() - 1;
    strengths.extend([("small", small), ("large", large)].into_iter().filter(|_| !is_alone));
    let mut curves = strengths
        .par_iter()
        .map(|&(name, own)| attack.fixed(name, counts, own))
        .collect::<poisoning::Result<Vec<_>>>()?;
    if !is_alone {
        curves.push(attack.learnt(&curves[validated].points, [small, large])?);
    }
    curves.push(attack.flipping(counts, &curves[0].points[0])?);
    Ok(curves)
}

pub fn run(arguments: &Arguments, format: Format, seed: u64) -> Result<bool> {
    let inputs: Vec<&Path> = arguments.data.paths().chain(&arguments.model).map(PathBuf::as_path).collect();
    arguments.out.iter().chain(&arguments.plot).try_for_each(|path| check_output(path, &inputs))?;
    if arguments.out.is_some() && arguments.out == arguments.plot {
        bail!("--plot and --out name one file; choose another for the plot");
    }
    let (problem, began) = (Problem::read(arguments, seed)?, Instant::now());
    let (arena, named) = (&problem.arena, |error: poisoning::Error| anyhow!("{}: {error}", problem.name));
    let method = match arguments.method {
        MethodName::Implicit => Attack::IMPLICIT,
        MethodName::Reverse => Method::Reverse { steps: arguments.steps.into(), rate: arguments.rate },
    };
    let attack = Attack {
        arena,
        method,
        rounds: arguments.rounds.get().into(),
        batch: arguments.batch.map(|own| own.get().into()),
    };
    let mut counts: Vec<usize> = (1..=arguments.points)
        .map(|point| arena.count(arguments.share * f64::from(point) / f64::from(arguments.points)))
        .collect();
    counts.dedup();
    let curves = curves(&attack, &counts, problem.strength, arguments.one_curve).map_err(named)?;
    let (clean, worst, (flips, attacks)) =
        (&curves[0].points[0], &curves[0].points[counts.len()], curves.split_last().expect("there are curves"));

    let last = |curve: &&Curve| curve.points[counts.len()].tuning_error;
    let validated = attacks.iter().find(|curve| curve.name == "cross-validated").filter(|_| !arguments.one_curve);
    let recommend = |(validated, best): (&Curve, &Curve)| {
        let own = &best.points[counts.len()];
        let setting = Setting::new(arena, &arena.outcome(None, own.strength)?, own);
        Ok(Recommended { curve: best.name, clean_cost: setting.clean_error - validated.points[0].error, setting })
    };
    let recommended = validated
        .zip(attacks.iter().min_by(|a, b| last(a).total_cmp(&last(b))))
        .map(recommend)
        .transpose()
        .map_err(named)?;
    let mut notes = problem.notes.clone();
    let is_stronger = |own: &Recommended| {
        attacks.iter().any(|curve| curve.name == own.curve && curve.points[counts.len()].strength > worst.strength)
    };
    notes.extend(recommended.as_ref().is_some_and(is_stronger).then(|| DECAY_CAUTION.to_owned()));
    let seconds = began.elapsed().as_secs_f64();

    if let Some((path, poison)) = arguments.out.as_ref().zip(worst.poison.as_ref()) {
        problem.write(path, &inputs, &poison.rows())?;
    }
    if let Some(path) = &arguments.plot {
        let chart =
            poisoning::chart("Error under poisoning", &curves, !matches!(arena.train.labels, Labels::Classes(_)));
        write_bytes(path, &inputs, plot::svg(&chart).as_bytes())?;
    }
    let report = Poisoned {
        version: env!("CARGO_PKG_VERSION"),
        seed,
        label: problem.label_names.clone(),
        learner: problem.learner.clone(),
        method: arguments.method,
        share: worst.share,
        training_rows: arena.train.rows(),
        poison_rows: worst.rows,
        attacked: Setting::new(arena, clean, worst),
        flipped_error: flips.points[counts.len()].error,
        holdout_clean_error: arena.error(&clean.layer, &problem.holdout)?,
        holdout_error: arena.error(&worst.layer, &problem.holdout)?,
        recommended,
        scored_rows: scored_rows(&problem.holdout).iter().map(|row| row + 1).collect(),
        curves,
        out: arguments.out.as_ref().map(|path| path.display().to_string()),
        plot: arguments.plot.as_ref().map(|path| path.display().to_string()),
        seconds,
        notes,
    };
    output::print(&report, format).map(|()| true)
}
