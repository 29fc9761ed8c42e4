//! Polled UARTs at 115,200 baud.

pub trait Uart {
    /// A byte, if one has arrived.
    fn poll(&mut self) -> Option<u8>;
    fn send(&mut self, byte: u8);
}

/// A peripheral's 32-bit registers.
struct Registers(usize);

impl Registers {
    fn read(&self, offset: usize) -> u32 {
        // SAFETY: whoever made the UART vouched for its address, and the offsets are its own.
        unsafe { ((self.0 + offset) as *const u32).read_volatile() }
    }

    fn write(&self, offset: usize, value: u32) {
        // SAFETY: as above.
        unsafe { ((self.0 + offset) as *mut u32).write_volatile(value) }
    }
}

/// Arm's CMSDK APB UART.
pub struct Cmsdk(Registers);

impl Cmsdk {
    const DATA: usize = 0x00;
    const STATE: usize = 0x04;
    const CONTROL: usize = 0x08;
    const DIVIDER: usize = 0x10;

    /// # Safety
    /// One lies at this address, and nothing else uses it.
    pub unsafe fn new(address: usize, clock_hertz: u32) -> Self {
        let registers = Registers(address);
        registers.write(Self::DIVIDER, clock_hertz / 115_200);
        registers.write(Self::CONTROL, 0b11);
        // Without a first read, QEMU takes a second to notice that the receiver is on.
        registers.read(Self::DATA);
        Self(registers)
    }
}

impl Uart for Cmsdk {
    fn poll(&mut self) -> Option<u8> {
        (self.0.read(Self::STATE) & 2 != 0).then(|| self.0.read(Self::DATA) as u8)
    }

    fn send(&mut self, byte: u8) {
        while self.0.read(Self::STATE) & 1 != 0 {}
        self.0.write(Self::DATA, byte.into());
    }
}

/// The UART that the nRF51 and nRF52 share.
pub struct Nordic(Registers);

impl Nordic {
    const START_RX: usize = 0x000;
    const START_TX: usize = 0x008;
    const RX_READY: usize = 0x108;
    const TX_READY: usize = 0x11c;
    const ENABLE: usize = 0x500;
    const TX_PIN: usize = 0x50c;
    const RX_PIN: usize = 0x514;
    const RX_DATA: usize = 0x518;
    const TX_DATA: usize = 0x51c;
    const BAUD_RATE: usize = 0x524;

    /// # Safety
    /// The chip is one of those, and nothing else uses its UART or these pins of port 0.
    pub unsafe fn new(transmit_pin: u32, receive_pin: u32) -> Self {
        let (registers, pins) = (Registers(0x4000_2000), Registers(0x5000_0000));
        // The transmitter is an output that idles high; the receiver an input.
        pins.write(0x508, 1 << transmit_pin);
        pins.write(0x700 + 4 * transmit_pin as usize, 3);
        pins.write(0x700 + 4 * receive_pin as usize, 0);
        let settings = [(Self::TX_PIN, transmit_pin), (Self::RX_PIN, receive_pin), (Self::BAUD_RATE, 0x01d7_e000)];
        for (offset, value) in settings.into_iter().chain([(Self::ENABLE, 4), (Self::START_RX, 1), (Self::START_TX, 1)])
        {
            registers.write(offset, value);
        }
        Self(registers)
    }
}

impl Uart for Nordic {
    fn poll(&mut self) -> Option<u8> {
        (self.0.read(Self::RX_READY) != 0).then(|| {
            self.0.write(Self::RX_READY, 0);
            self.0.read(Self::RX_DATA) as u8
        })
    }

    fn send(&mut self, byte: u8) {
        self.0.write(Self::TX_READY, 0);
        self.0.write(Self::TX_DATA, byte.into());
        while self.0.read(Self::TX_READY) == 0 {}
    }
}
