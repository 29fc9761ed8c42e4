use std::time::Duration;

use weightspill_core::wire::Fault;
use weightspill_core::wire::frame::VERSION;

pub type Result<T> = std::result::Result<T, DeviceError>;

#[derive(Debug, thiserror::Error)]
pub enum DeviceError {
    #[error(
        "qemu-system-arm is not on the PATH; install it, as with `apt install qemu-system-arm` or `brew install qemu`"
    )]
    NoQemu,
    #[error("QEMU ended: {0}")]
    QemuEnded(String),
    #[error("the firmware's source is not beside this program; build it in a checkout, and name it with --firmware")]
    NoCheckout,
    #[error("no board is known by that name, only {0}; name your own firmware with --firmware, or add the board")]
    NoBoard(String),
    #[error("Rust's {0} target is missing; install it with `rustup target add {0}`")]
    NoTarget(String),
    #[error("the firmware did not build: {0}")]
    Build(String),
    #[error("{0}: it is no firmware for Arm in ELF; `weightspill device build` makes one")]
    NoElf(String),
    #[error(
        "no debug probe is connected, or it may not be opened; plug one in, and on Linux install probe-rs's udev rules"
    )]
    NoProbe,
    #[error("the debug probe failed: {0}")]
    Probe(String),
    #[error("the port cannot be opened ({0}); `weightspill device list` shows those that there are")]
    Port(String),
    #[error("the link failed: {0}")]
    Io(#[from] std::io::Error),
    #[error(
        "the device sent nothing for {0:?}{1}; check that it runs the firmware for its board, reset it, or raise --oracle-timeout"
    )]
    Silent(Duration, String),
    #[error(
        "the device speaks protocol version {0}, and this program {VERSION}; build and flash the firmware of this release"
    )]
    Version(u8),
    #[error("frames keep arriving corrupt; check the wiring, and that the port is at 115,200 baud")]
    Corrupt,
    #[error("the device's reply does not fit its request; build and flash the firmware of this release")]
    Unexpected,
    #[error("{what} needs {needed} bytes of RAM, and {board} has {given}; {cure}")]
    TooLarge { what: &'static str, needed: usize, given: usize, board: String, cure: &'static str },
    #[error("{0}{cure}", cure = cure(.0))]
    Refused(Fault),
}

fn cure(fault: &Fault) -> &'static str {
    match fault {
        Fault::Locked => "; build it without --locked to change it",
        Fault::NoModel => "; name a model file to load",
        Fault::NoJobs => "; build it with --vectors",
        _ => "",
    }
}
