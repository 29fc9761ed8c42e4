//! On a real board. Requests come over the UART or a probe's RTT channel, and each is answered where it came from.

use rtt_target::{ChannelMode, DownChannel, UpChannel, rtt_init};
use weightspill_core::wire::Stream;

use crate::uart::Uart;

pub struct Link<U> {
    uart: U,
    requests: DownChannel,
    replies: UpChannel,
    is_probed: bool,
}

impl<U: Uart> Link<U> {
    pub fn new(uart: U) -> Self {
        let channels = rtt_init! {
            up: { 0: { size: 128, name: "defmt" } 1: { size: 256, mode: ChannelMode::BlockIfFull, name: "replies" } }
            down: { 0: { size: 256, name: "requests" } }
        };
        rtt_target::set_defmt_channel(channels.up.0);
        Self { uart, requests: channels.down.0, replies: channels.up.1, is_probed: false }
    }
}

impl<U: Uart> Stream for Link<U> {
    fn read(&mut self) -> Option<u8> {
        let mut byte = [0];
        loop {
            if let Some(byte) = self.uart.poll() {
                self.is_probed = false;
                return Some(byte);
            }
            if self.requests.read(&mut byte) == 1 {
                self.is_probed = true;
                return Some(byte[0]);
            }
        }
    }

    fn write(&mut self, bytes: &[u8]) {
        match self.is_probed {
            true => _ = self.replies.write(bytes),
            false => bytes.iter().for_each(|&byte| self.uart.send(byte)),
        }
    }
}

/// Stops. A reset would clear the query budget.
pub fn give_up() -> ! {
    loop {
        cortex_m::asm::wfi();
    }
}
