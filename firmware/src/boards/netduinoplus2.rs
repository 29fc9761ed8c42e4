//! The Netduino Plus 2: an STM32F405, through its HAL, with USART1 on PA9 and PA10.

use stm32f4xx_hal::prelude::*;
use stm32f4xx_hal::serial::{Config, Serial};
use stm32f4xx_hal::{nb, pac};

use crate::uart::Uart;

pub const NAME: &str = "netduinoplus2";
pub const FRAME_BYTES: usize = 2048;
pub const MEMORY_BYTES: usize = 108 * 1024;

pub fn uart() -> impl Uart {
    let peripherals = pac::Peripherals::take().unwrap();
    // It stays on the clock that it has from reset: QEMU has no PLL to lock.
    let mut clocks = peripherals.RCC.constrain();
    let pins = peripherals.GPIOA.split(&mut clocks);
    Serial::new(peripherals.USART1, (pins.pa9, pins.pa10), Config::default().baudrate(115_200.bps()), &mut clocks)
        .unwrap()
}

impl Uart for Serial<pac::USART1> {
    fn poll(&mut self) -> Option<u8> {
        self.read().ok()
    }

    fn send(&mut self, byte: u8) {
        // A lost byte fails its frame's checksum.
        let _ = nb::block!(self.write(byte));
    }
}
