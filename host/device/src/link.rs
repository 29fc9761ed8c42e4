use std::collections::VecDeque;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use defmt_decoder::{DecodeError, Table};

use crate::Result;

/// A stream of bytes to a device and back.
pub trait Link {
    fn write(&mut self, bytes: &[u8]) -> Result<()>;

    /// Waits up to this long for any bytes, and returns how many there are.
    fn read(&mut self, bytes: &mut [u8], patience: Duration) -> Result<usize>;

    /// The device's last line of log.
    fn last_words(&mut self) -> Option<String> {
        None
    }
}

/// A device's defmt log, decoded with the strings in its ELF file.
#[derive(Clone, Default)]
pub struct Logs {
    lines: Arc<Mutex<VecDeque<String>>>,
}

const MOST_LINES: usize = 1000;

impl Logs {
    /// Decodes what is sent, on a thread that ends when the sender is dropped. Without strings it decodes nothing.
    pub(crate) fn decode(&self, elf: &[u8]) -> (Sender<Vec<u8>>, JoinHandle<()>) {
        let ((sender, chunks), table, logs) = (channel::<Vec<u8>>(), Table::parse(elf).ok().flatten(), self.clone());
        let thread = std::thread::spawn(move || {
            let Some(mut decoder) = table.as_ref().map(Table::new_stream_decoder) else { return };
            for chunk in chunks {
                decoder.received(&chunk);
                loop {
                    match decoder.decode() {
                        Ok(frame) => logs.push(frame.display(false).to_string()),
                        Err(DecodeError::Malformed)
                            if table.as_ref().is_some_and(|table| table.encoding().can_recover()) => {}
                        Err(_) => break,
                    }
                }
            }
        });
        (sender, thread)
    }

    fn push(&self, line: String) {
        let mut lines = self.lines.lock().unwrap_or_else(PoisonError::into_inner);
        if lines.len() == MOST_LINES {
            lines.pop_front();
        }
        lines.push_back(line);
    }

    /// The lines since the last call.
    pub fn take(&self) -> Vec<String> {
        self.lines.lock().unwrap_or_else(PoisonError::into_inner).drain(..).collect()
    }
}
