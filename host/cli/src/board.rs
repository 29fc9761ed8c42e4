//! The flags that name a device, and reaching it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use clap::{Args, ValueEnum};
use weightspill_core::defend::{Guard, NoiseKey};
use weightspill_device::boards::{Board, Build, Firmware};
use weightspill_device::image::{Weights, pack};
use weightspill_device::qemu::{Qemu, Wiring};
use weightspill_device::serial::Serial;
use weightspill_device::{Device, DeviceError, Link, Logs, Spec};
use weightspill_model::Model;

use crate::guard::{key_of_seed, secret_key};
use crate::values;

#[derive(Args)]
#[command(next_help_heading = "Device")]
pub struct DeviceFlags {
    /// qemu:MACHINE, probe:CHIP or serial:PORT; `device list` shows them
    #[arg(long, value_name = "SPEC")]
    pub device: Option<Spec>,
    /// The firmware that QEMU runs, or that a probe flashes and reads the log of [default: build it, in a checkout]
    #[arg(long, value_name = "ELF", requires = "device")]
    pub firmware: Option<PathBuf>,
    /// How to reach QEMU
    #[arg(long, default_value = "pipes")]
    link: LinkChoice,
    /// How the device stores a model's weights [default: int8 where the file does]
    #[arg(long)]
    weights: Option<WeightsChoice>,
    /// How long a device or an oracle's command may take over any one reply
    #[arg(long, value_name = "SECONDS", default_value = "20", value_parser = values::seconds)]
    pub oracle_timeout: Duration,
}

#[derive(Clone, Copy, ValueEnum)]
enum LinkChoice {
    /// Named pipes, by semihosting
    Pipes,
    /// The emulated UART, which is a hundred times slower
    Uart,
}

#[derive(Clone, Copy, ValueEnum)]
enum WeightsChoice {
    F32,
    Int8,
}

impl DeviceFlags {
    pub fn spec(&self) -> Result<&Spec> {
        self.device.as_ref().ok_or_else(|| anyhow!("name a device with --device; `weightspill device list` shows them"))
    }

    /// An error of the device's, with its name.
    pub fn named(&self, error: impl std::fmt::Display) -> anyhow::Error {
        anyhow!("{}: {error}", self.device.as_ref().map_or(String::new(), Spec::to_string))
    }

    pub fn firmware(&self, build: Build) -> Result<Firmware> {
        let spec = self.spec()?;
        match &self.firmware {
            Some(path) => Ok(path.clone().into()),
            None if matches!(spec, Spec::Serial(_)) => {
                bail!("{spec}: a port names no board; use qemu:MACHINE or probe:CHIP")
            }
            None => {
                let built = Board::find(spec)
                    .and_then(|board| board.build(Build { is_emulated: matches!(spec, Spec::Qemu(_)), ..build }));
                built.map_err(|error| self.named(error))
            }
        }
    }

    pub fn start_qemu(&self, machine: &str, build: Build, wiring: Wiring, logs: &Logs) -> Result<Qemu> {
        // Before a build, which takes far longer than this.
        Qemu::check_installed().map_err(|error| self.named(error))?;
        Qemu::start(machine, &self.firmware(build)?.path, wiring, false, logs).map_err(|error| self.named(error))
    }

    /// `build` is what QEMU is to run. A real board runs whatever it was flashed with.
    pub fn connect(&self, build: Build, logs: &Logs) -> Result<Device> {
        let wiring = if matches!(self.link, LinkChoice::Pipes) { Wiring::Pipes } else { Wiring::Uart };
        let link: Result<Box<dyn Link>, DeviceError> = match self.spec()? {
            Spec::Qemu(machine) => Ok(Box::new(self.start_qemu(machine, build, wiring, logs)?)),
            Spec::Serial(port) => Serial::open(port).map(|port| Box::new(port) as _),
            Spec::Probe(chip) => probe::link(chip, self.firmware.as_deref(), logs),
        };
        link.and_then(|link| Device::connect(link, self.oracle_timeout)).map_err(|error| self.named(error))
    }

    /// A trial under QEMU repeats with its seed. A real device's noise is secret.
    pub fn noise_key(&self, seed: u64) -> Result<NoiseKey> {
        if matches!(self.device, Some(Spec::Probe(_) | Spec::Serial(_))) { secret_key() } else { Ok(key_of_seed(seed)) }
    }

    pub fn pack(&self, name: &str, model: &Model, guard: Guard, key: NoiseKey) -> Result<Vec<u8>> {
        let weights =
            self.weights.map(|choice| if matches!(choice, WeightsChoice::F32) { Weights::F32 } else { Weights::Int8 });
        pack(model, weights, guard, key).map_err(|reason| anyhow!("{name}: {reason}"))
    }

    /// Has a device serve any model, behind any guard.
    pub fn prepare(
        &self,
        device: &mut Device,
        model: Option<(&str, &Model)>,
        guard: Option<Guard>,
        seed: u64,
    ) -> Result<()> {
        let key = self.noise_key(seed)?;
        match (model, guard) {
            (Some((name, model)), _) => device.load(&self.pack(name, model, guard.unwrap_or(Guard::OPEN), key)?),
            (None, Some(guard)) => device.set_guard(guard, key),
            (None, None) => Ok(()),
        }
        .map_err(|error| self.named(error))
    }
}

/// What needs probe-rs, which a build may leave out.
#[cfg(feature = "probe")]
pub mod probe {
    use weightspill_device::probe::Chip;
    pub use weightspill_device::probe::probes;

    use super::*;

    pub fn link(chip: &str, firmware: Option<&Path>, logs: &Logs) -> Result<Box<dyn Link>, DeviceError> {
        Ok(Box::new(Chip::attach(chip, false)?.link(firmware, logs)?))
    }

    /// The probe is sought first, since building takes far longer.
    pub fn flash(
        flags: &DeviceFlags,
        chip: &str,
        only_plans: bool,
        firmware: impl FnOnce() -> Result<Firmware>,
    ) -> Result<Vec<(u64, usize)>> {
        let mut chip = Chip::attach(chip, only_plans).map_err(|error| flags.named(error))?;
        chip.flash(&firmware()?.path).map_err(|error| flags.named(error))
    }
}

#[cfg(not(feature = "probe"))]
pub mod probe {
    use super::*;

    const LEFT_OUT: &str = "this program was built without its `probe` feature";

    pub fn probes() -> Vec<String> {
        Vec::new()
    }

    pub fn link(_: &str, _: Option<&Path>, _: &Logs) -> Result<Box<dyn Link>, DeviceError> {
        Err(DeviceError::Probe(LEFT_OUT.to_owned()))
    }

    pub fn flash(
        flags: &DeviceFlags,
        _: &str,
        _: bool,
        _: impl FnOnce() -> Result<Firmware>,
    ) -> Result<Vec<(u64, usize)>> {
        Err(flags.named(LEFT_OUT))
    }
}
