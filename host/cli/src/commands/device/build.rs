use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::Args;
use schemars::JsonSchema;
use serde::Serialize;
use weightspill_audit::count;
use weightspill_device::Spec;
use weightspill_device::boards::{Build, Firmware, footprint, read_elf};
use weightspill_formats::{check_output, write_bytes};

use super::Served;
use crate::board::probe;
use crate::guard::secret_key;
use crate::output::{self, Format, Page, Report};

#[derive(Args)]
struct Contents {
    #[command(flatten)]
    served: Served,
    /// Only answer queries: refuse to load a model, change the guard or run anything else
    #[arg(long, requires = "model", help_heading = "Options")]
    locked: bool,
    /// Add the estimators in double precision, which `vectors check` needs
    #[arg(long, conflicts_with = "locked", help_heading = "Options")]
    vectors: bool,
}

#[derive(Args)]
#[command(
    after_help = "Example: weightspill device build model.onnx --device probe:nRF52840_xxAA --locked --out firmware.elf"
)]
pub struct BuildArguments {
    /// Where to write it [default: only show its size]
    #[arg(long, value_name = "FILE.elf")]
    out: Option<PathBuf>,
    #[command(flatten)]
    contents: Contents,
}

#[derive(Args)]
#[command(after_help = "Example: weightspill device flash --device probe:STM32F405RG")]
pub struct FlashArguments {
    /// Plan the flashing on a fake probe, and touch no hardware
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    contents: Contents,
}

impl Contents {
    fn firmware(&self) -> Result<Firmware> {
        let (Served { flags, guard, .. }, model) = (&self.served, self.served.model()?);
        if flags.firmware.is_some() && (model.is_some() || self.vectors) {
            bail!("--firmware names one that is already built, so nothing can be built into it");
        }
        if model.is_none() && guard.given().is_some() {
            bail!("a guard is built in with a model; name one");
        }
        let image =
            model.map(|(name, model)| flags.pack(&name, &model, guard.for_shipping(), secret_key()?)).transpose()?;
        flags.firmware(Build {
            is_locked: self.locked,
            has_jobs: self.vectors,
            image: image.as_deref(),
            ..Build::default()
        })
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Built {
    device: String,
    out: Option<String>,
    flash_bytes: u64,
    /// Besides the stack.
    ram_bytes: u64,
}

pub fn build(arguments: &BuildArguments, format: Format) -> Result<()> {
    let served = &arguments.contents.served;
    let inputs: Vec<&Path> = served.paths().collect();
    arguments.out.iter().try_for_each(|out| check_output(out, &inputs))?;
    let firmware = arguments.contents.firmware()?;
    if let Some(out) = &arguments.out {
        write_bytes(out, &inputs, &read_elf(&firmware.path)?)?;
    }
    let ([flash_bytes, ram_bytes], out) =
        (footprint(&firmware.path)?, arguments.out.as_ref().map(|out| out.display().to_string()));
    output::print(&Built { device: served.flags.spec()?.to_string(), out, flash_bytes, ram_bytes }, format)
}

impl Report for Built {
    fn write_text(&self, page: &mut Page) {
        let [flash, ram] = [self.flash_bytes, self.ram_bytes].map(count);
        page.line("built", format!("for {}: {flash} bytes of flash, and {ram} of RAM besides the stack", self.device));
        self.out.iter().for_each(|out| page.line("wrote", out));
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Flashed {
    device: String,
    dry_run: bool,
    blocks: Vec<Block>,
}

#[derive(Serialize, JsonSchema)]
struct Block {
    address: u64,
    bytes: usize,
}

pub fn flash(arguments: &FlashArguments, format: Format) -> Result<()> {
    let flags = &arguments.contents.served.flags;
    let spec @ Spec::Probe(chip) = flags.spec()? else { bail!("flashing needs a debug probe: --device probe:CHIP") };
    let blocks = probe::flash(flags, chip, arguments.dry_run, || arguments.contents.firmware())?;
    let blocks = blocks.into_iter().map(|(address, bytes)| Block { address, bytes }).collect();
    output::print(&Flashed { device: spec.to_string(), dry_run: arguments.dry_run, blocks }, format)
}

impl Report for Flashed {
    fn write_text(&self, page: &mut Page) {
        for Block { address, bytes } in &self.blocks {
            page.line(
                if self.dry_run { "would write" } else { "wrote" },
                format!("{} bytes at {address:#010x}", count(*bytes as u64)),
            );
        }
    }
}
