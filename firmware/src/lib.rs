//! What the server, the benchmark and the example share: the board, the clock, the links and the fault handlers.
#![no_std]

#[cfg_attr(feature = "microbit", path = "boards/microbit.rs")]
#[cfg_attr(feature = "mps2-an386", path = "boards/mps2-an386.rs")]
#[cfg_attr(feature = "mps2-an505", path = "boards/mps2-an505.rs")]
#[cfg_attr(feature = "netduinoplus2", path = "boards/netduinoplus2.rs")]
#[cfg_attr(feature = "nrf52840-dk", path = "boards/nrf52840-dk.rs")]
pub mod board;
#[cfg_attr(feature = "emulated", path = "emulated.rs")]
#[cfg_attr(feature = "hardware", path = "hardware.rs")]
pub mod link;
pub mod meters;
pub mod uart;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    defmt::error!("panic");
    link::give_up()
}

#[cortex_m_rt::exception]
unsafe fn HardFault(frame: &cortex_m_rt::ExceptionFrame) -> ! {
    defmt::error!("hard fault at {=u32:#x}", frame.pc());
    link::give_up()
}
