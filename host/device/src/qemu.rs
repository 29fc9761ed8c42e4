//! Firmware under `qemu-system-arm`, which is started here and stopped when this is dropped.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::JoinHandle;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::boards::read_elf;
use crate::process::{Supervised, TemporaryFolder};
use crate::serial::Serial;
use crate::{DeviceError, Link, Logs, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wiring {
    /// Named pipes, by semihosting: a hundred times faster than the UART.
    Pipes,
    /// The board's UART, on a pseudo-terminal.
    Uart,
}

enum Ends {
    Pipes {
        requests: File,
        replies: File,
    },
    /// It is opened at the first write, so that another program can have it instead.
    Terminal(String, Option<Serial>),
}

pub struct Qemu {
    process: Supervised,
    ends: Ends,
    logs: Logs,
    decoder: Option<JoinHandle<()>>,
    folder: TemporaryFolder,
}

const PROGRAM: &str = "qemu-system-arm";

impl Qemu {
    pub fn check_installed() -> Result<()> {
        let folders = std::env::var_os("PATH").unwrap_or_default();
        std::env::split_paths(&folders)
            .any(|folder| folder.join(PROGRAM).is_file())
            .then_some(())
            .ok_or(DeviceError::NoQemu)
    }

    /// With `counts_instructions`, the chip's clock does that.
    pub fn start(
        machine: &str,
        firmware: &Path,
        wiring: Wiring,
        counts_instructions: bool,
        logs: &Logs,
    ) -> Result<Self> {
        let (elf, folder) = (read_elf(firmware)?, TemporaryFolder::new()?);
        std::fs::write(folder.path().join("firmware.elf"), &elf)?;
        let pipe = |name: &str| {
            let path = folder.path().join(name);
            nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU)?;
            // Opening both ways waits for no other end, and leaves QEMU an end of file if this program is killed.
            File::options().read(true).write(true).open(path)
        };
        let pipes = (wiring == Wiring::Pipes)
            .then(|| Ok::<_, std::io::Error>(Ends::Pipes { requests: pipe("requests")?, replies: pipe("replies")? }));
        let pipes = pipes.transpose()?;
        let mut command = Command::new(PROGRAM);
        command.args([
            "-M",
            machine,
            "-kernel",
            "firmware.elf",
            "-display",
            "none",
            "-monitor",
            "none",
            "-nic",
            "none",
        ]);
        command.args([
            "-semihosting-config",
            "enable=on,target=native",
            "-serial",
            if pipes.is_some() { "null" } else { "pty" },
        ]);
        command.args(if counts_instructions { &["-icount", "shift=0"][..] } else { &[] });
        command
            .current_dir(folder.path())
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(File::create(folder.path().join("errors"))?);
        let process = Supervised::spawn(&mut command)?;

        let mut output = BufReader::new(process.child().stdout.take().expect("it was piped"));
        let mut announcement = String::new();
        if pipes.is_none() {
            output.read_line(&mut announcement)?;
        }
        let terminal =
            announcement.split_whitespace().find(|word| word.starts_with("/dev/")).unwrap_or_default().to_owned();
        let (sender, decoder) = logs.decode(&elf);
        std::thread::spawn(move || {
            // It reads on even if nothing decodes, or QEMU would block.
            while let Ok(chunk @ [_, ..]) = output.fill_buf() {
                let (_, length) = (sender.send(chunk.to_vec()), chunk.len());
                output.consume(length);
            }
        });
        let is_unheard = pipes.is_none() && terminal.is_empty();
        let mut qemu = Self {
            process,
            ends: pipes.unwrap_or(Ends::Terminal(terminal, None)),
            logs: logs.clone(),
            decoder: Some(decoder),
            folder,
        };
        qemu.check_running(Duration::from_secs(is_unheard.into()))?;
        Ok(qemu)
    }

    /// The pseudo-terminal that the UART is on.
    pub fn terminal(&self) -> Option<&str> {
        if let Ends::Terminal(path, _) = &self.ends { Some(path) } else { None }
    }

    /// Waits up to this long for it to end, and then has every line of its log.
    pub fn has_ended(&mut self, patience: Duration) -> bool {
        let has_ended = self.process.wait(patience).is_some();
        self.decoder.take_if(|_| has_ended).map(JoinHandle::join);
        has_ended
    }

    pub fn check_running(&mut self, patience: Duration) -> Result<()> {
        if !self.has_ended(patience) {
            return Ok(());
        }
        let errors = std::fs::read_to_string(self.folder.path().join("errors"))?;
        let complaint =
            errors.lines().find(|line| !line.contains("warning")).map(str::to_owned).or_else(|| self.last_words());
        Err(DeviceError::QemuEnded(format!(
            "{}; check that the firmware is for this machine",
            complaint.as_deref().unwrap_or("it gave no cause")
        )))
    }
}

impl Link for Qemu {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        match &mut self.ends {
            Ends::Pipes { requests, .. } => Ok(requests.write_all(bytes)?),
            Ends::Terminal(_, Some(port)) => port.write(bytes),
            Ends::Terminal(path, closed) => closed.insert(Serial::open(path)?).write(bytes),
        }
    }

    fn read(&mut self, bytes: &mut [u8], patience: Duration) -> Result<usize> {
        let read = match &mut self.ends {
            Ends::Pipes { replies, .. } => {
                let limit = PollTimeout::try_from(patience).unwrap_or(PollTimeout::MAX);
                match poll(&mut [PollFd::new(replies.as_fd(), PollFlags::POLLIN)], limit) {
                    Ok(1..) => Ok(replies.read(bytes)?),
                    _ => Ok(0),
                }
            }
            Ends::Terminal(_, port) => port.as_mut().map_or(Ok(0), |port| port.read(bytes, patience)),
        };
        if !matches!(read, Ok(1..)) {
            self.check_running(if read.is_err() { Duration::from_secs(1) } else { Duration::ZERO })?;
        }
        read
    }

    fn last_words(&mut self) -> Option<String> {
        self.logs.take().pop()
    }
}
