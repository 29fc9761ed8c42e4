use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use schemars::JsonSchema;
use serde::Serialize;
use weightspill_audit::count;
use weightspill_core::Random;
use weightspill_core::defend::Guard;
use weightspill_core::extract::{self, Access, Ending, Method, Oracle, Settings};
use weightspill_core::hyper::{Intercept, Loss, Penalty};
use weightspill_core::wire::{Command, Fit, Recovery, Usage, Victim};
use weightspill_device::boards::{Board, Build, footprint};
use weightspill_device::image::{Weights, pack};
use weightspill_device::qemu::{Qemu, Wiring};
use weightspill_device::{Device, Logs, Spec};
use weightspill_model::progress::Progress;
use weightspill_studies::synthetic::Synthetic;

use crate::output::{self, Format, Page, Report};

const PATIENCE: Duration = Duration::from_secs(60);
const FEATURES: u16 = 128;

#[derive(Args)]
#[command(after_help = "Example: weightspill device measure --device qemu:microbit")]
pub struct Arguments {
    /// These boards alone
    #[arg(long, value_name = "qemu:MACHINE")]
    device: Vec<Spec>,
    /// Also build each locked and with the estimators in double precision, and compare micromath with libm
    #[arg(long)]
    variants: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Measures {
    boards: Vec<Measured>,
}

#[derive(Serialize, JsonSchema)]
struct Measured {
    board: String,
    flash_bytes: u64,
    /// Besides the stack, and besides the memory for models and work.
    fixed_ram_bytes: u64,
    memory_bytes: usize,
    /// The most that any of the work below took.
    stack_bytes: usize,
    /// One gradient query to a 16-8-1 network.
    query_instructions: u64,
    /// The streamed ridge estimate at 128 features. Its RAM is its memory and stack.
    ridge_instructions_per_feature: f64,
    ridge_ram_bytes: usize,
    /// The attack on that network, with its answers.
    recovery_instructions: u64,
    recovery_queries: u64,
    recovery_memory_bytes: usize,
    variants: Option<Variants>,
}

#[derive(Serialize, JsonSchema)]
struct Variants {
    locked_flash_bytes: u64,
    vectors_flash_bytes: u64,
    micromath_recovery_instructions: u64,
    /// Each function's name, its instructions in libm and in micromath, and micromath's largest relative error.
    functions: Vec<String>,
}

fn instructions(usage: Usage) -> u64 {
    usage.ticks[0] * 1_000_000 / usage.ticks[1].max(1)
}

fn network() -> Result<Vec<u8>> {
    pack(&Synthetic::<f64>::new(&[16, 8, 1], 0.5, 0).model(), Some(Weights::F32), Guard::OPEN, [0; 2])
        .map_err(|reason| anyhow!(reason))
}

/// With the queries that it took.
fn recover(device: &mut Device) -> Result<(Usage, u64)> {
    let (settings, memory) = (Settings::new(10), extract::memory(16, 1, 10));
    let (summary, _) = device.recover(
        Recovery { victim: Victim::Own(Access::Gradient), method: Method::Exact, settings, budget: 1000, memory },
        None,
    )?;
    ensure!(
        summary.ending == Ending::Complete && summary.widths.1 == 8,
        "the attack on the chip failed: {}",
        summary.ending
    );
    Ok((device.usage()?, summary.queries))
}

fn measure(board: &Board, machine: &str, with_variants: bool) -> Result<Measured> {
    let (plain, logs) = (Build { is_emulated: true, ..Build::default() }, Logs::default());
    let start = |path: &std::path::Path| Qemu::start(machine, path, Wiring::Pipes, true, &logs);
    let firmware = board.build(plain)?;
    let mut device = Device::connect(Box::new(start(&firmware.path)?), PATIENCE)?;
    let ([flash_bytes, ram_bytes], memory_bytes) = (footprint(&firmware.path)?, device.description().memory[0]);

    // First, since the stack's mark only rises.
    let (mut random, width) = (Random::new(0), usize::from(FEATURES) + 1);
    let mut draw =
        |rows: usize| (0..rows * width).flat_map(|_| random.normal::<f32>().to_le_bytes()).collect::<Vec<_>>();
    let fit = Fit {
        inputs: FEATURES,
        outputs: 1,
        loss: Loss::Squared,
        classifies: false,
        penalty: Penalty::L2,
        intercept: Intercept::Free,
    };
    device.call(&Command::BeginFit(fit), &draw(1))?;
    let rows = device.rows_at_once(width);
    device.call(&Command::Rows(0), &draw(rows))?;
    let ridge = device.usage()?;
    device.call(&Command::EndFit, &[])?;
    let ridge_ram_bytes = ridge.memory + device.usage()?.stack;

    device.load(&network()?)?;
    device.set_access(Access::Gradient);
    device.ask(&[0.5; 16], &mut [0.0], Some((0, &mut [0.0; 16])))?;
    let (query, (recovery, recovery_queries)) = (device.usage()?, recover(&mut device)?);

    let variants = with_variants.then(|| {
        let flash = |build| anyhow::Ok(footprint(&board.build(build)?.path)?[0]);
        let mut rough =
            Device::connect(Box::new(start(&board.build(Build { has_micromath: true, ..plain })?.path)?), PATIENCE)?;
        rough.load(&network()?)?;
        let micromath_recovery_instructions = instructions(recover(&mut rough)?.0);
        let logs = Logs::default();
        let maths = board.build(Build { other: Some(["--bin", "maths"]), ..plain })?;
        Qemu::start(machine, &maths.path, Wiring::Pipes, true, &logs)?.has_ended(PATIENCE);
        anyhow::Ok(Variants {
            locked_flash_bytes: flash(Build { is_locked: true, image: Some(&network()?), ..plain })?,
            vectors_flash_bytes: flash(Build { has_jobs: true, ..plain })?,
            micromath_recovery_instructions,
            functions: logs.take(),
        })
    });
    Ok(Measured {
        board: board.name.clone(),
        flash_bytes,
        fixed_ram_bytes: ram_bytes - memory_bytes as u64,
        memory_bytes,
        stack_bytes: recovery.stack,
        query_instructions: instructions(query),
        ridge_instructions_per_feature: instructions(ridge) as f64 / (rows * usize::from(FEATURES)) as f64,
        ridge_ram_bytes,
        recovery_instructions: instructions(recovery),
        recovery_queries,
        recovery_memory_bytes: recovery.memory,
        variants: variants.transpose()?,
    })
}

pub fn run(arguments: &Arguments, format: Format) -> Result<()> {
    Qemu::check_installed()?;
    let chosen = arguments.device.iter().map(|spec| Board::find(spec).map_err(|error| anyhow!("{spec}: {error}")));
    let boards = if arguments.device.is_empty() { Board::all()? } else { chosen.collect::<Result<_>>()? };
    let emulated = Progress::over("boards", &boards).filter_map(|board| Some((board, board.qemu.as_ref()?)));
    let measured = emulated.map(|(board, machine)| {
        measure(board, machine, arguments.variants).map_err(|error| anyhow!("{}: {error}", board.name))
    });
    output::print(&Measures { boards: measured.collect::<Result<_>>()? }, format)
}

impl Report for Measures {
    fn write_text(&self, page: &mut Page) {
        type Figure = fn(&Measured) -> Option<String>;
        let figures: [(&str, Figure); 13] = [
            ("flash, bytes", |board| Some(count(board.flash_bytes))),
            ("locked, with a 16-8-1 network", |board| Some(count(board.variants.as_ref()?.locked_flash_bytes))),
            ("with --vectors", |board| Some(count(board.variants.as_ref()?.vectors_flash_bytes))),
            ("fixed RAM, bytes", |board| Some(count(board.fixed_ram_bytes))),
            ("memory for models and work", |board| Some(count(board.memory_bytes as u64))),
            ("stack, high-water mark", |board| Some(count(board.stack_bytes as u64))),
            ("ridge, 128 features: RAM with stack", |board| Some(count(board.ridge_ram_bytes as u64))),
            ("instructions a feature a row", |board| Some(format!("{:.1}", board.ridge_instructions_per_feature))),
            ("16-8-1: instructions a gradient", |board| Some(count(board.query_instructions))),
            ("its recovery: queries", |board| Some(count(board.recovery_queries))),
            ("memory", |board| Some(count(board.recovery_memory_bytes as u64))),
            ("instructions", |board| Some(count(board.recovery_instructions))),
            ("with micromath", |board| Some(count(board.variants.as_ref()?.micromath_recovery_instructions))),
        ];
        let row = |(title, figure): (&str, Figure)| {
            [Some(title.to_owned())].into_iter().chain(self.boards.iter().map(figure)).collect()
        };
        let titles: Vec<&str> = [""].into_iter().chain(self.boards.iter().map(|board| board.board.as_str())).collect();
        page.table(&titles, figures.into_iter().filter_map(row));
        for (board, variants) in self.boards.iter().filter_map(|board| Some((board, board.variants.as_ref()?))) {
            let rows = variants.functions.iter().map(|line| line.split(' ').map(str::to_owned).collect());
            page.table(&[&board.board, "libm", "micromath", "its relative error"], rows);
        }
    }
}
