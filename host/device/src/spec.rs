use std::fmt;
use std::str::FromStr;

/// Where a device is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Spec {
    /// QEMU's name for a machine.
    Qemu(String),
    /// probe-rs's name for a chip.
    Probe(String),
    Serial(String),
}

impl FromStr for Spec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, name) = text.trim().split_once(':').unwrap_or((text, ""));
        // QEMU would read anything after a comma as options.
        let is_plain = name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
            && !name.starts_with('-');
        match kind.to_lowercase().as_str() {
            _ if name.is_empty() => None,
            "qemu" if is_plain => Some(Self::Qemu(name.to_lowercase())),
            "probe" if is_plain => Some(Self::Probe(name.to_owned())),
            "serial" => Some(Self::Serial(name.to_owned())),
            _ => None,
        }
        .ok_or_else(|| {
            "it is not qemu:MACHINE, probe:CHIP or serial:PORT; `weightspill device list` shows them".to_owned()
        })
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Qemu(machine) => write!(out, "qemu:{machine}"),
            Self::Probe(chip) => write!(out, "probe:{chip}"),
            Self::Serial(port) => write!(out, "serial:{port}"),
        }
    }
}
