mod student;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use clap::{Args, ValueEnum};
use schemars::JsonSchema;
use serde::Serialize;
use weightspill_audit::extraction::{self, Copied, Extraction, Plan, USUAL_QUERIES};
use weightspill_audit::{Finding, count};
use weightspill_core::extract::{self, Access, Ending};
use weightspill_formats::{ReluStack, check_output, write_graph, write_onnx};
use weightspill_learn::Backend;
use weightspill_model::{bind_inputs, bind_labelled};

use crate::data::Columns;
use crate::findings::{write_finding, write_measures};
use crate::hints::Hints;
use crate::on_chip::{self, OnChip};
use crate::output::{self, Format, Page, Report};
use crate::shape::ShapeFlag;
use crate::subject::{Origin, Subject};
use crate::values;
use student::StudentFlags;

#[derive(Args)]
#[command(after_help = "Example: weightspill extract model.onnx --access gradient --out copy.onnx")]
pub struct Arguments {
    /// What the attacker may ask for: outputs and their gradients, gradients alone, outputs alone, or the class alone
    #[arg(long, ignore_case = true, value_parser = values::one_of(&Access::ALL, Access::name))]
    access: Access,
    /// Where to write the copy
    #[arg(long, value_name = "COPY.onnx")]
    out: Option<PathBuf>,
    /// Which attack to run [default: exact, and then distill if the model allows no exact copy]
    #[arg(long, ignore_case = true)]
    method: Option<Method>,
    /// The most queries that the attack may make [default: 5,000,000, of which 10,000 to distil]
    #[arg(long, value_name = "N")]
    budget: Option<u64>,
    /// How many fresh inputs to measure the copy on, counted apart; 0 skips that
    #[arg(long, value_name = "N", default_value_t = 2000)]
    verify: usize,
    /// The most hidden units in a layer to make room for; for --method paper, their number
    #[arg(long, value_name = "N")]
    units: Option<NonZeroUsize>,
    /// Have the device run the attack itself
    #[arg(long, value_name = "VICTIM", requires = "device")]
    on_chip: Option<OnChip>,
    /// Real inputs, with or without labels. The attacker learns each input's range from them, and distils on them
    #[arg(long, value_name = "DATA")]
    data: Vec<PathBuf>,
    /// Real inputs to judge the copy on
    #[arg(long, value_name = "DATA")]
    holdout: Vec<PathBuf>,
    /// The rows that trained the model: its hyperparameters are then read from the copy
    #[arg(long, value_name = "DATA")]
    train: Vec<PathBuf>,
    #[command(flatten, next_help_heading = None)]
    subject: Subject,
    #[command(flatten)]
    shape: ShapeFlag,
    #[command(flatten)]
    student: StudentFlags,
    #[command(flatten)]
    columns: Columns,
    #[command(flatten)]
    hints: Hints,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Method {
    /// Ours, for linear models and ReLU networks with one or two hidden layers
    Exact,
    /// The published algorithm, for one hidden layer with no biases
    Paper,
    /// Train a copy on the answers, which works roughly on any model
    Distill,
}

const USUAL_BUDGET: u64 = 5_000_000;

/// The limits of --units and --verify, which keep memory in bounds.
const MOST_UNITS: usize = 8192;
const MOST_VERIFIED_NUMBERS: usize = 1 << 25;

#[derive(Serialize, JsonSchema)]
pub struct Extracted {
    version: &'static str,
    seed: u64,
    model: Origin,
    device: Option<String>,
    backend: &'static str,
    #[serde(flatten)]
    extraction: Extraction,
    out: Option<String>,
    findings: Vec<Finding>,
}

pub fn run(arguments: &Arguments, format: Format, seed: u64, backend: &Backend) -> Result<bool> {
    let (access, on_chip) = (arguments.access, arguments.on_chip);
    let method =
        arguments.method.or((access == Access::Label || arguments.student.are_given()).then_some(Method::Distill));
    match method {
        Some(Method::Distill) if on_chip.is_some() => {
            bail!("--on-chip: a chip runs the exact attacks alone, which need more than labels")
        }
        Some(Method::Distill) => {}
        _ if access == Access::Label => bail!("--access label: labels alone allow no exact copy; use --method distill"),
        _ if arguments.student.are_given() => bail!("the flags of a distillation need --method distill"),
        _ => {}
    }
    let units = arguments.units.map(NonZeroUsize::get);
    if units.is_some_and(|units| units > MOST_UNITS) {
        bail!("--units: there is room for at most {MOST_UNITS}");
    }
    let opened = arguments.subject.open(seed)?;
    let (name, own_paths) = (opened.origin.name(), arguments.subject.paths(&opened));
    let data_paths = [&arguments.data, &arguments.holdout, &arguments.train, &own_paths];
    let inputs: Vec<&Path> = data_paths.into_iter().flatten().map(PathBuf::as_path).collect();
    arguments.out.iter().try_for_each(|out| check_output(out, &inputs))?;

    let mut model = opened.model.map_err(|reason| anyhow!("{name}: it cannot be run: {reason}"))?;
    let [data, holdout, train] =
        arguments.columns.read(&mut model, [&arguments.data, &arguments.holdout, &arguments.train])?;
    let binding = arguments.columns.binding();
    let train = (!train.is_empty()).then(|| bind_labelled(&model, train, &binding, None)).transpose()?;
    let [data, holdout] =
        [data, holdout].map(|tables| (!tables.is_empty()).then(|| bind_inputs(&model, tables, &binding)).transpose());
    let (data, holdout) = (data?, holdout?);
    let victim =
        arguments.subject.victim((&name, &model), opened.remote, arguments.on_chip != Some(OnChip::Relay), seed)?;
    let mut victim = victim.map_err(|reason| anyhow!("{name}: {reason}"))?;
    if !victim.offered().allows(access) {
        bail!("{name}: it gives only {} access; name that in --access", victim.offered().name());
    }
    let known = data.as_ref().or(train.as_ref());
    let plan = Plan {
        method: match method {
            // The algorithm needs no more units than inputs.
            Some(Method::Paper) => extract::Method::Paper(units.unwrap_or(model.inputs.len())),
            _ => extract::Method::Exact,
        },
        access,
        budget: arguments.budget.unwrap_or(USUAL_BUDGET),
        most_units: units,
        verify: arguments.verify.min(MOST_VERIFIED_NUMBERS / model.inputs.len()),
        seed,
        ranges: &victim.real_rows(known.or(holdout.as_ref()))?,
        holdout: &victim.real_rows(holdout.as_ref().or(known))?,
        classifies: victim.classifies(&model, train.as_ref()),
    };
    let axes = arguments.shape.axes(&model)?;
    let how = arguments.student.distilling(&axes, [!plan.ranges.is_empty(), access.has_gradients()], backend)?;
    let distill = |victim: &mut dyn extraction::Victim, spent: u64| {
        let budget = arguments.budget.map_or(USUAL_QUERIES, |budget| budget.saturating_sub(spent));
        extraction::distill(victim, &Plan { budget, ..plan }, &how).map_err(|error| anyhow!("{name}: {error}"))
    };
    let mut extraction = match on_chip {
        Some(place) => on_chip::extract(place, &arguments.subject.device, &mut victim, &plan)?,
        None if method == Some(Method::Distill) => distill(&mut victim, 0)?,
        None => extraction::extract(&mut victim, &plan)?,
    };
    if method.is_none() && on_chip.is_none() && extraction.calls_for_distillation() {
        let trained = distill(&mut victim, extraction.queries)?;
        extraction = extraction.or_trained(trained);
    }
    drop(victim);

    let out = arguments.out.as_ref().filter(|_| !extraction.is_blank() || extraction.ending == Ending::Complete);
    match (out, &extraction.copy) {
        (Some(out), Copied::Recovered(copy)) => {
            let (layers, input_shape) = (&copy.layers(), &model.input_shape);
            write_onnx(
                out,
                &inputs,
                &ReluStack { layers, reading: copy.reading, is_single: copy.is_single, input_shape },
            )?;
        }
        (Some(out), Copied::Trained(graph)) => write_graph(out, &inputs, &graph.taking(&model.input_shape))?,
        _ => {}
    }
    let chained =
        train.as_ref().map(|train| extraction::chain(Some(&extraction), Some(train), &arguments.hints.options()));
    let report = Extracted {
        version: env!("CARGO_PKG_VERSION"),
        seed,
        model: opened.origin,
        device: arguments.subject.device.device.as_ref().map(ToString::to_string),
        backend: backend.name(),
        extraction,
        out: out.map(|out| out.display().to_string()),
        findings: chained.into_iter().collect::<Result<_, _>>()?,
    };
    output::print(&report, format)?;
    if report.extraction.is_broken() { bail!("{name}: {}", report.extraction.reason) } else { Ok(true) }
}

impl Report for Extracted {
    fn write_text(&self, page: &mut Page) {
        let extraction = &self.extraction;
        page.line("model", format!("{}, under {} access", self.model.name(), extraction.access.name()));
        self.device.iter().for_each(|device| page.line("device", device));
        page.line("recovered", if extraction.is_blank() { "nothing".to_owned() } else { extraction.describe() });
        if !extraction.exact {
            page.line("why", &extraction.reason);
        }
        page.line(
            "queries",
            format!(
                "{}, and {} more to measure the copy",
                count(extraction.queries),
                count(extraction.verification_queries)
            ),
        );
        if let Some(own) = &extraction.distilled {
            let [inputs, real, gradients] =
                [own.inputs, own.real_inputs, own.gradient_requests].map(|number| count(number as u64));
            page.line(
                "distilled",
                format!(
                    "from {inputs} inputs, {real} of them real, and {gradients} gradients, in {} steps",
                    count(own.steps)
                ),
            );
            page.line("backend", self.backend);
        }
        write_measures("error", extraction, page);
        self.out.iter().for_each(|out| page.line("wrote", out));
        self.findings.iter().for_each(|finding| write_finding(finding, page));
    }
}
