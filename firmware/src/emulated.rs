//! Under QEMU. An emulated UART takes about 36 kB a second, so where the host has made two named pipes, whole blocks
//! go through those by semihosting.

use core::ffi::CStr;

use cortex_m_semihosting::{debug, nr::open, syscall};
use defmt_semihosting as _;
use weightspill_core::wire::Stream;

use crate::uart::Uart;

pub struct Link<U> {
    uart: U,
    pipes: Option<[usize; 2]>,
    arrived: [u8; 128],
    unread: core::ops::Range<usize>,
}

fn open(name: &CStr, mode: usize) -> Option<usize> {
    // SAFETY: the name ends in a zero, and outlives the call.
    Some(unsafe { syscall!(OPEN, name.as_ptr(), mode, name.count_bytes()) }).filter(|&handle| handle != usize::MAX)
}

impl<U: Uart> Link<U> {
    pub fn new(uart: U) -> Self {
        let pipes = open(c"requests", open::R_BINARY)
            .and_then(|requests| Some([requests, open(c"replies", open::W_TRUNC_BINARY)?]));
        Self { uart, pipes, arrived: [0; 128], unread: 0..0 }
    }
}

impl<U: Uart> Stream for Link<U> {
    fn read(&mut self) -> Option<u8> {
        let Some([requests, _]) = self.pipes else {
            return core::iter::repeat_with(|| self.uart.poll()).flatten().next();
        };
        if self.unread.is_empty() {
            // SAFETY: the buffer has this length. The call returns how much of it was not filled.
            let unfilled = unsafe { syscall!(READ, requests, self.arrived.as_mut_ptr(), self.arrived.len()) };
            self.unread = 0..self.arrived.len().saturating_sub(unfilled);
        }
        self.unread.next().map(|place| self.arrived[place])
    }

    fn write(&mut self, bytes: &[u8]) {
        match self.pipes {
            // SAFETY: the bytes have this length.
            Some([_, replies]) => _ = unsafe { syscall!(WRITE, replies, bytes.as_ptr(), bytes.len()) },
            None => bytes.iter().for_each(|&byte| self.uart.send(byte)),
        }
    }
}

/// Ends the emulator.
pub fn give_up() -> ! {
    loop {
        debug::exit(debug::EXIT_FAILURE);
    }
}
