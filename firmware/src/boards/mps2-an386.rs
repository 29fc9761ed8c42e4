//! Arm's MPS2 with the AN386 image: a Cortex-M4F.

use crate::uart::{Cmsdk, Uart};

pub const NAME: &str = "mps2-an386";
pub const FRAME_BYTES: usize = 2048;
pub const MEMORY_BYTES: usize = 3 * 1024 * 1024;

pub fn uart() -> impl Uart {
    // SAFETY: this is its UART0.
    unsafe { Cmsdk::new(0x4000_4000, 25_000_000) }
}
