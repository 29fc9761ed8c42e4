//! The `weightspill` program.

mod allocator;
mod backend;
mod board;
mod commands;
mod data;
mod findings;
mod guard;
mod hints;
mod model;
mod on_chip;
mod output;
mod plot;
mod policy;
mod progress;
mod render;
mod settings;
mod shadows;
mod shape;
mod shards;
mod shelf;
mod subject;
mod values;
mod victim;

use std::io::{IsTerminal, Write};
use std::process::ExitCode;
use std::sync::Mutex;

use clap::{CommandFactory, Parser, Subcommand};

use backend::BackendChoice;
use output::Format;

#[global_allocator]
static ALLOCATOR: allocator::Allocator = allocator::Allocator;

static EXITING: Mutex<()> = Mutex::new(());

/// Shows what the model on your device gives away.
#[derive(Parser)]
#[command(
    version,
    after_help = "Example: weightspill audit model.onnx --train train.csv\n\nExit status: 0 if the command ran, 1 if a denied check or a vector failed, 2 for bad usage or input."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// How to print the result
    #[arg(long, global = true, value_enum, default_value_t)]
    format: Format,
    /// Seeds any random choice; the same seed gives the same result on any number of threads
    #[arg(long, global = true, default_value_t = 0, value_name = "N")]
    seed: u64,
    /// Where networks are trained
    #[arg(long, global = true, value_enum, ignore_case = true, default_value_t)]
    backend: BackendChoice,
}

#[derive(Subcommand)]
enum Command {
    /// Run every check that the inputs allow
    Audit(Box<commands::audit::Arguments>),
    /// Print a script that completes commands and flags in a shell
    Completions(commands::setup::Completions),
    /// Build, flash, run and query the firmware
    #[command(subcommand, after_help = "Example: weightspill device list")]
    Device(Box<commands::device::Action>),
    /// Copy a model through its queries alone
    Extract(Box<commands::extract::Arguments>),
    /// Apply a defence, write the model back in its own format, and attack the result
    Harden(Box<commands::harden::Arguments>),
    /// Write a commented policy for the gate
    Init(commands::setup::Init),
    /// Show a model file's format, hash, layers and storage
    Inspect(commands::inspect::Arguments),
    /// Show the worst that a share of bad training rows can do, and the penalty that holds up
    Poison(Box<commands::poison::Arguments>),
    /// Write the model's outputs, to confirm that it is read as its runtime reads it
    Predict(Box<commands::predict::Arguments>),
    /// Rebuild training images from a network's weights alone
    Reconstruct(Box<commands::reconstruct::Arguments>),
    /// Rerun a paper's experiment, and print its figures beside the published ones
    Reproduce(commands::reproduce::Arguments),
    /// Print the JSON Schema of a command's result
    Schema(commands::setup::SchemaOf),
    /// Train a network from a recipe, and write it as ONNX
    Train(commands::train::Arguments),
    /// Golden vectors: answers from scikit-learn, SciPy and PyTorch that this build must give
    #[command(subcommand, after_help = "Example: weightspill vectors check")]
    Vectors(Box<commands::vectors::Action>),
}

fn run(Cli { command, format, seed, backend }: Cli) -> anyhow::Result<bool> {
    if matches!(format, Format::Sarif | Format::Markdown) && !matches!(command, Command::Audit(_)) {
        anyhow::bail!("only `audit` has that --format; use text or json");
    }
    let backend = &backend.open(matches!(command, Command::Vectors(_)))?;
    match command {
        Command::Audit(arguments) => commands::audit::run(&arguments, format, seed, backend),
        Command::Completions(arguments) => commands::setup::completions(&arguments, Cli::command()),
        Command::Init(arguments) => commands::setup::init(&arguments, format),
        Command::Schema(arguments) => commands::setup::schema(&arguments),
        Command::Device(action) => commands::device::run(&action, format, seed),
        Command::Extract(arguments) => commands::extract::run(&arguments, format, seed, backend),
        Command::Harden(arguments) => commands::harden::run(&arguments, format, seed, backend),
        Command::Inspect(arguments) => commands::inspect::run(&arguments, format),
        Command::Poison(arguments) => commands::poison::run(&arguments, format, seed),
        Command::Predict(arguments) => commands::predict::run(&arguments, format),
        Command::Reconstruct(arguments) => commands::reconstruct::run(&arguments, format, seed, backend),
        Command::Reproduce(arguments) => commands::reproduce::run(&arguments, format, seed, backend),
        Command::Train(arguments) => commands::train::run(&arguments, format, seed, backend),
        Command::Vectors(action) => commands::vectors::run(&action, format, backend),
    }
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    // It fails only where the signals are already taken, and the children then still see their input close.
    let _ = ctrlc::set_handler(|| {
        std::mem::forget(EXITING.lock());
        weightspill_device::stop_all();
        weightspill_formats::finish_writing();
        std::process::exit(130);
    });
    if std::io::stderr().is_terminal() {
        weightspill_model::progress::listen(progress::start);
    }
    let passed = run(cli);
    // A command whose oracle an interrupt has just stopped must not report that as its own failure.
    let _turn = EXITING.lock();
    match passed {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(1),
        Err(error) => {
            // Its reader may have gone.
            let _ = writeln!(std::io::stderr(), "error: {}", output::printable(&error.to_string()));
            ExitCode::from(2)
        }
    }
}
