//! Arm's MPS2+ with the AN505 image: a Cortex-M33.

use crate::uart::{Cmsdk, Uart};

pub const NAME: &str = "mps2-an505";
pub const FRAME_BYTES: usize = 2048;
pub const MEMORY_BYTES: usize = 1920 * 1024;

pub fn uart() -> impl Uart {
    // SAFETY: this is its UART0, at the secure alias.
    unsafe { Cmsdk::new(0x5020_0000, 20_000_000) }
}
