//! A chip behind a debug probe: flashing it, and a link over RTT. No physical board has run this.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use probe_rs::architecture::arm::sequences::DefaultArmSequence;
use probe_rs::config::{DebugSequence, Registry};
use probe_rs::flashing::{DownloadOptions, ElfLoader, build_loader};
use probe_rs::integration::FakeProbe;
use probe_rs::probe::list::Lister;
use probe_rs::rtt::{Rtt, find_rtt_control_block_in_raw_file};
use probe_rs::{Permissions, Session};

use crate::boards::read_elf;
use crate::{DeviceError, Link, Logs, Result};

/// How long the firmware has to set up its channels, and to take a frame.
const PATIENCE: Duration = Duration::from_secs(5);
const LOG_CHANNEL: usize = 0;
const REPLY_CHANNEL: usize = 1;

fn failed(error: impl std::error::Error) -> DeviceError {
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    DeviceError::Probe(causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
}

pub fn probes() -> Vec<String> {
    Lister::new().list_all().iter().map(ToString::to_string).collect()
}

pub struct Chip(Session, Option<Silence>);

/// Keeps the fake probe's account of each access off standard output, which is given back when this is dropped.
struct Silence(OwnedFd);

impl Silence {
    fn new() -> std::io::Result<Self> {
        let own = nix::unistd::dup(std::io::stdout())?;
        nix::unistd::dup2_stdout(std::fs::File::create("/dev/null")?)?;
        Ok(Self(own))
    }
}

impl Drop for Silence {
    fn drop(&mut self) {
        // Both are open, so it cannot fail.
        let _ = nix::unistd::dup2_stdout(&self.0);
    }
}

impl Chip {
    /// Through the first probe found or, for a plan that touches no hardware, a fake one.
    pub fn attach(name: &str, is_fake: bool) -> Result<Self> {
        let mut target = Registry::from_builtin_families().get_target_by_name(name).map_err(failed)?;
        if is_fake {
            // The fake probe panics on the registers that a vendor's own start-up reads, and on all but Arm's.
            let DebugSequence::Arm(sequence) = &mut target.debug_sequence else {
                return Err(DeviceError::Probe("it is no Arm chip".to_owned()));
            };
            *sequence = DefaultArmSequence::create();
        }
        let probe = match is_fake {
            true => FakeProbe::with_mocked_core().into_probe(),
            false => Lister::new().list_all().first().ok_or(DeviceError::NoProbe)?.open().map_err(failed)?,
        };
        let silence = is_fake.then(Silence::new).transpose()?;
        Ok(Self(probe.attach(target, Permissions::default()).map_err(failed)?, silence))
    }

    /// Writes the firmware and starts it, or on a fake probe only plans to. Returns each block's address and size.
    pub fn flash(&mut self, firmware: &Path) -> Result<Vec<(u64, usize)>> {
        let only_plans = self.1.is_some();
        read_elf(firmware)?;
        let loader = build_loader(&mut self.0, firmware, ElfLoader(Default::default()), None).map_err(failed)?;
        let mut options = DownloadOptions::default();
        (options.dry_run, options.verify) = (only_plans, !only_plans);
        loader.commit(&mut self.0, options).map_err(failed)?;
        if !only_plans {
            self.0.core(0).and_then(|mut core| core.reset()).map_err(failed)?;
        }
        Ok(loader.data().map(|(address, bytes)| (address, bytes.len())).collect())
    }

    /// To the firmware that it runs. With that firmware's file its log is decoded too.
    pub fn link(mut self, firmware: Option<&Path>, logs: &Logs) -> Result<RttLink> {
        let elf = firmware.map(read_elf).transpose()?.unwrap_or_default();
        let (address, start) = (find_rtt_control_block_in_raw_file(&elf).ok().flatten(), Instant::now());
        let rtt = loop {
            let mut core = self.0.core(0).map_err(failed)?;
            let attached = match address {
                Some(address) => Rtt::attach_at(&mut core, address),
                None => Rtt::attach(&mut core),
            };
            match attached {
                Err(_) if start.elapsed() < PATIENCE => std::thread::sleep(Duration::from_millis(50)),
                attached => break attached.map_err(failed)?,
            }
        };
        Ok(RttLink { session: self.0, rtt, log: logs.decode(&elf).0, logs: logs.clone() })
    }
}

pub struct RttLink {
    session: Session,
    rtt: Rtt,
    log: Sender<Vec<u8>>,
    logs: Logs,
}

impl Link for RttLink {
    fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        let (mut core, start) = (self.session.core(0).map_err(failed)?, Instant::now());
        let channel = self.rtt.down_channel(0).ok_or(DeviceError::Unexpected)?;
        while !bytes.is_empty() {
            if start.elapsed() > PATIENCE {
                return Err(DeviceError::Silent(PATIENCE, String::new()));
            }
            bytes = &bytes[channel.write(&mut core, bytes).map_err(failed)?..];
        }
        Ok(())
    }

    fn read(&mut self, bytes: &mut [u8], patience: Duration) -> Result<usize> {
        let (mut core, start) = (self.session.core(0).map_err(failed)?, Instant::now());
        let mut read = |channel, bytes: &mut [u8]| {
            self.rtt.up_channel(channel).ok_or(DeviceError::Unexpected)?.read(&mut core, bytes).map_err(failed)
        };
        loop {
            let logged = read(LOG_CHANNEL, bytes)?;
            // Without the firmware's file, nothing listens.
            let _ = self.log.send(bytes[..logged].to_vec());
            match read(REPLY_CHANNEL, bytes)? {
                0 if start.elapsed() < patience => std::thread::sleep(Duration::from_millis(1)),
                count => return Ok(count),
            }
        }
    }

    fn last_words(&mut self) -> Option<String> {
        self.logs.take().pop()
    }
}
