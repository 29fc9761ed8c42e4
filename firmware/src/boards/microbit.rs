//! The BBC micro:bit v1: a Cortex-M0 with no FPU and 16 KiB of RAM.

use crate::uart::{Nordic, Uart};

pub const NAME: &str = "microbit";
pub const FRAME_BYTES: usize = 384;
/// The rest of the RAM is stack, of which the estimators in double precision need more.
pub const MEMORY_BYTES: usize = if cfg!(feature = "jobs") { 6 * 1024 } else { 8 * 1024 };

pub fn uart() -> impl Uart {
    // SAFETY: it is an nRF51822, whose pins 24 and 25 go to the USB interface.
    unsafe { Nordic::new(24, 25) }
}
