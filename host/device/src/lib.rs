//! Oracles outside the process: a child process, or firmware under QEMU, on a serial port or behind a debug probe.

pub mod boards;
mod child;
mod device;
mod error;
pub mod image;
mod link;
mod loopback;
#[cfg(feature = "probe")]
pub mod probe;
mod process;
pub mod qemu;
pub mod serial;
mod spec;

pub use child::{ChildError, ChildOracle};
pub use device::Device;
pub use error::{DeviceError, Result};
pub use link::{Link, Logs};
pub use loopback::Loopback;
pub use process::stop_all;
pub use spec::Spec;
