//! The core's serving loop on a thread of this process.

use std::collections::VecDeque;
use std::io::Read;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Duration;

use weightspill_core::wire::{Board, Server, Stream};

use crate::{Link, Result};

/// One end of it.
pub struct Loopback {
    outgoing: Sender<Vec<u8>>,
    incoming: Receiver<Vec<u8>>,
    arrived: VecDeque<u8>,
}

impl Loopback {
    /// Serves until this end is dropped.
    pub fn serve(board: impl Board + Send + 'static, frame_bytes: usize, memory_bytes: usize) -> Self {
        let ((requests, pending), (replies, answered)) = (channel(), channel());
        let mut far_end = Self { outgoing: replies, incoming: pending, arrived: VecDeque::new() };
        std::thread::spawn(move || {
            Server::new(board, &mut far_end, &mut vec![0; frame_bytes], &mut vec![0; memory_bytes / 8]).serve()
        });
        Self { outgoing: requests, incoming: answered, arrived: VecDeque::new() }
    }
}

impl Stream for Loopback {
    fn read(&mut self) -> Option<u8> {
        while self.arrived.is_empty() {
            self.arrived = self.incoming.recv().ok()?.into();
        }
        self.arrived.pop_front()
    }

    fn write(&mut self, bytes: &[u8]) {
        // The other end's next read shows that it has gone.
        let _ = self.outgoing.send(bytes.to_vec());
    }
}

impl Link for Loopback {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        Stream::write(self, bytes);
        Ok(())
    }

    fn read(&mut self, bytes: &mut [u8], patience: Duration) -> Result<usize> {
        if self.arrived.is_empty() {
            match self.incoming.recv_timeout(patience) {
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(std::io::Error::from(std::io::ErrorKind::BrokenPipe).into());
                }
                received => self.arrived = received.unwrap_or_default().into(),
            }
        }
        Ok(self.arrived.read(bytes)?)
    }
}
