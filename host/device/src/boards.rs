//! The firmware's source in a checkout: its boards, and building for one.

use std::fs::File;
use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use object::read::elf::{ElfFile32, ProgramHeader};
use object::{Architecture, Endianness, Object};
use schemars::JsonSchema;
use serde::Serialize;

use crate::process::{Supervised, TemporaryFolder};
use crate::{DeviceError, Result, Spec};

const MOST_ELF_BYTES: u64 = 256 << 20;

/// As the first line of its memory map describes it.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Board {
    pub name: String,
    pub target: String,
    pub qemu: Option<String>,
    pub chip: Option<String>,
}

/// What to build.
#[derive(Clone, Copy, Debug, Default)]
pub struct Build<'a> {
    pub is_emulated: bool,
    pub is_locked: bool,
    pub has_jobs: bool,
    pub has_micromath: bool,
    /// A model to put in flash.
    pub image: Option<&'a [u8]>,
    /// In place of the server: cargo's flag for a program, and its name.
    pub other: Option<[&'a str; 2]>,
}

/// A built ELF file, which is removed when this is dropped, since it may hold a model.
pub struct Firmware {
    pub path: PathBuf,
    _folder: Option<TemporaryFolder>,
}

impl From<PathBuf> for Firmware {
    fn from(path: PathBuf) -> Self {
        Self { path, _folder: None }
    }
}

/// It is sought only where this program was built or lies, since building it runs its code.
fn source() -> Result<PathBuf> {
    let program = std::env::current_exe()?;
    let roots = program.ancestors().nth(3).into_iter().chain(Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2));
    let is_ours = |source: &PathBuf| {
        std::fs::read_to_string(source.join("Cargo.toml")).is_ok_and(|text| text.contains("\"weightspill-firmware\""))
    };
    roots.map(|root| root.join("firmware")).find(is_ours).ok_or(DeviceError::NoCheckout)
}

impl Board {
    pub fn all() -> Result<Vec<Self>> {
        let mut boards = Vec::new();
        for entry in source()?.join("memory").read_dir()? {
            let path = entry?.path();
            let (text, name) =
                (std::fs::read_to_string(&path)?, path.file_stem().unwrap_or_default().to_string_lossy().into_owned());
            let field = |key: &str| text.split_whitespace().find_map(|word| word.strip_prefix(key)).map(str::to_owned);
            boards.extend(field("target=").map(|target| Self {
                name,
                target,
                qemu: field("qemu="),
                chip: field("chip="),
            }));
        }
        boards.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(boards)
    }

    pub fn specs(&self) -> impl Iterator<Item = Spec> + use<> {
        self.qemu.clone().map(Spec::Qemu).into_iter().chain(self.chip.clone().map(Spec::Probe))
    }

    pub fn find(spec: &Spec) -> Result<Self> {
        let boards = Self::all()?;
        let is_named = |board: &&Self| board.specs().any(|own| own.to_string().eq_ignore_ascii_case(&spec.to_string()));
        let known = || boards.iter().flat_map(Self::specs).map(|spec| spec.to_string()).collect::<Vec<_>>().join(", ");
        boards.iter().find(is_named).cloned().ok_or_else(|| DeviceError::NoBoard(known()))
    }

    /// Whether Rust's library for its target is installed.
    pub fn has_target(&self) -> bool {
        let asked = Command::new("rustc").args(["--print", "target-libdir", "--target", &self.target]).output();
        asked.is_ok_and(|output| Path::new(String::from_utf8_lossy(&output.stdout).trim()).is_dir())
    }

    pub fn build(&self, build: Build) -> Result<Firmware> {
        let (source, folder) = (source()?, TemporaryFolder::new()?);
        let optional = [("locked", build.is_locked), ("jobs", build.has_jobs), ("micromath", build.has_micromath)];
        let chosen = optional.into_iter().filter(|(_, is_on)| *is_on).map(|(name, _)| name);
        let features: Vec<&str> = [self.name.as_str(), if build.is_emulated { "emulated" } else { "hardware" }]
            .into_iter()
            .chain(chosen)
            .collect();
        let [kind, program] = build.other.unwrap_or(["--bin", "weightspill-firmware"]);
        let mut command = Command::new("cargo");
        command.args([
            "build",
            "--release",
            "--locked",
            "--quiet",
            "--target-dir",
            "target",
            "--target",
            &self.target,
            kind,
            program,
        ]);
        command.args(["--features", &features.join(",")]).current_dir(&source).stdin(Stdio::null());
        // Flags meant for the host's own build would reach the chip's.
        for variable in ["RUSTFLAGS", "CARGO_ENCODED_RUSTFLAGS", "WEIGHTSPILL_IMAGE"] {
            command.env_remove(variable);
        }
        if let Some(image) = build.image {
            let path = folder.path().join("image.bin");
            std::fs::write(&path, image)?;
            command.env("WEIGHTSPILL_IMAGE", path);
        }
        if std::io::stderr().is_terminal() {
            eprintln!("building the firmware for {}", self.name);
        }
        // Every build of a target leaves its result under one name.
        std::fs::create_dir_all(source.join("target"))?;
        let turn = File::create(source.join("target/weightspill.lock"))?;
        turn.lock()?;
        let cargo = Supervised::spawn(command.stdout(Stdio::null()).stderr(Stdio::piped())).map_err(|error| {
            DeviceError::Build(format!(
                "cargo cannot be started ({error}); install Rust, or name a built one with --firmware"
            ))
        })?;
        let (mut errors, stream) = (String::new(), cargo.child().stderr.take());
        stream.expect("it was piped").read_to_string(&mut errors)?;
        match cargo.wait(Duration::MAX) {
            Some(status) if status.success() => {}
            _ if !self.has_target() => return Err(DeviceError::NoTarget(self.target.clone())),
            _ if errors.contains("will not fit in region") => {
                return Err(DeviceError::Build(format!(
                    "it does not fit {}; store the weights as --weights int8, or choose a larger board",
                    self.name
                )));
            }
            _ => {
                return Err(DeviceError::Build(
                    errors.lines().filter(|line| line.contains("error")).take(3).collect::<Vec<_>>().join(" "),
                ));
            }
        }
        let built = source.join("target").join(&self.target).join("release").join(if kind == "--bin" {
            ""
        } else {
            "examples"
        });
        let path = folder.path().join("firmware.elf");
        std::fs::copy(built.join(program), &path)?;
        Ok(Firmware { path, _folder: Some(folder) })
    }
}

pub fn read_elf(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MOST_ELF_BYTES).read_to_end(&mut bytes));
    let is_arm = read.is_ok()
        && ElfFile32::<Endianness>::parse(&bytes[..]).is_ok_and(|elf| elf.architecture() == Architecture::Arm);
    if is_arm { Ok(bytes) } else { Err(DeviceError::NoElf(path.display().to_string())) }
}

/// The bytes of flash that a firmware takes, and of RAM besides its stack.
pub fn footprint(path: &Path) -> Result<[u64; 2]> {
    let bytes = read_elf(path)?;
    let elf = ElfFile32::<Endianness>::parse(&bytes[..]).expect("it was just parsed");
    let loaded =
        elf.elf_program_headers().iter().filter(|segment| segment.p_type(elf.endian()) == object::elf::PT_LOAD);
    Ok(loaded.fold([0, 0], |[flash, ram], segment| {
        let is_writable = segment.p_flags(elf.endian()).contains(object::elf::PF_W);
        [
            flash + u64::from(segment.p_filesz(elf.endian())),
            ram + if is_writable { segment.p_memsz(elf.endian()).into() } else { 0 },
        ]
    }))
}
