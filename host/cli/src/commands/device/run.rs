use std::time::Duration;

use anyhow::Result;
use schemars::JsonSchema;
use serde::Serialize;
use weightspill_device::boards::Build;
use weightspill_device::qemu::Wiring;
use weightspill_device::serial::Serial;
use weightspill_device::{Device, Logs, Spec};

use super::{Served, borrowed};
use crate::output::{self, Format, Page, Report, printable};

const PAUSE: Duration = Duration::from_millis(100);

#[derive(Serialize, JsonSchema)]
pub struct Running {
    board: String,
    /// How another command reaches it.
    device: String,
}

pub fn run(served: &Served, format: Format, seed: u64) -> Result<()> {
    let (Served { flags, guard, .. }, model, logs) = (served, served.model()?, Logs::default());
    let mut qemu = match flags.spec()? {
        Spec::Qemu(machine) => Some(flags.start_qemu(machine, Build::default(), Wiring::Uart, &logs)?),
        _ => None,
    };
    let terminal = qemu.as_ref().and_then(|qemu| qemu.terminal()).map(str::to_owned);
    let mut device = match &terminal {
        Some(path) => Serial::open(path)
            .and_then(|port| Device::connect(Box::new(port), flags.oracle_timeout))
            .map_err(|error| flags.named(error))?,
        None => flags.connect(Build::default(), &logs)?,
    };
    flags.prepare(&mut device, borrowed(&model), guard.given(), seed)?;
    let running = Running {
        board: device.board().to_owned(),
        device: terminal.map_or(flags.spec()?.clone(), Spec::Serial).to_string(),
    };
    // A serial port takes one program at a time, and carries no log.
    let mut probed = matches!(flags.device, Some(Spec::Probe(_))).then_some(device);
    output::print(&running, format)?;
    while qemu.is_some() || probed.is_some() {
        logs.take().iter().for_each(|line| eprintln!("{}", printable(line)));
        qemu.iter_mut().try_for_each(|qemu| qemu.check_running(PAUSE)).map_err(|error| flags.named(error))?;
        if let Some(device) = &mut probed {
            device.describe().map_err(|error| flags.named(error))?;
            std::thread::sleep(PAUSE);
        }
    }
    Ok(())
}

impl Report for Running {
    fn write_text(&self, page: &mut Page) {
        page.line("serving", format!("{} at --device {}", self.board, self.device));
    }
}
