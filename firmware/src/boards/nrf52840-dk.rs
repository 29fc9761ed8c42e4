//! Nordic's nRF52840 DK: a Cortex-M4F.

use crate::uart::{Nordic, Uart};

pub const NAME: &str = "nrf52840-dk";
pub const FRAME_BYTES: usize = 2048;
pub const MEMORY_BYTES: usize = 224 * 1024;

pub fn uart() -> impl Uart {
    // SAFETY: its pins 6 and 8 go to the USB interface.
    unsafe { Nordic::new(6, 8) }
}
