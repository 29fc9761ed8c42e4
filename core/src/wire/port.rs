//! Whole messages over a stream of bytes, on the device's side.

use super::frame::{self, Frame, UNREAD};
use super::{Command, Fault, Status};
use crate::Error;

/// A UART, a debug probe's channel or a pipe.
pub trait Stream {
    /// Waits for a byte. `None` if there will be no more.
    fn read(&mut self) -> Option<u8>;
    /// Sends these.
    fn write(&mut self, bytes: &[u8]);
}

pub(super) struct Port<'a> {
    pub stream: &'a mut dyn Stream,
    pub buffer: &'a mut [u8],
    pub sequence: u8,
    /// Whether the host has given up on the command in hand, so that nothing more is asked of it.
    pub is_abandoned: bool,
}

impl Port<'_> {
    /// The next command, and how many of `bytes` are its own. Bad frames are answered here.
    pub fn receive(&mut self, bytes: &mut [u8]) -> Option<(Command, usize)> {
        let mut held = 0;
        loop {
            let mut length = 0usize;
            loop {
                match self.stream.read()? {
                    0 if length == 0 => {}
                    0 => break,
                    byte => {
                        self.buffer.get_mut(length).into_iter().for_each(|slot| *slot = byte);
                        length = length.saturating_add(1);
                    }
                }
            }
            match self.accept(length, bytes, &mut held) {
                Ok(Command::More) => self.send(Status::Done, &[]),
                Ok(command) => return Some((command, held)),
                Err(fault) => self.send(Status::Refused(fault), &[]),
            }
        }
    }

    /// Decodes the frame in the buffer, and adds its bytes to those `held`.
    fn accept(&mut self, length: usize, bytes: &mut [u8], held: &mut usize) -> Result<Command, Fault> {
        self.sequence = UNREAD;
        let frame = Frame::<Command>::decode(self.buffer.get_mut(..length).ok_or(Fault::Oversized)?)?;
        self.sequence = frame.sequence;
        // A gap would leave bytes of an earlier command among this one's.
        let start = Some(frame.offset as usize).filter(|start| start <= held).ok_or(Fault::Unknown)?;
        let (needed, given) = (start + frame.bytes.len(), bytes.len());
        bytes.get_mut(start..needed).ok_or(Error::BufferTooSmall { needed, given })?.copy_from_slice(frame.bytes);
        *held = needed;
        Ok(frame.message)
    }

    /// Sends a status, with these parts end to end as its bytes.
    pub fn send(&mut self, status: Status, parts: &[&[u8]]) {
        let (room, mut offset) = (frame::room(self.buffer.len()), 0);
        if let [bytes] = parts
            && self.send_frame(0, &status, bytes)
        {
            return;
        }
        for bytes in parts.iter().flat_map(|part| part.chunks(room.max(1))) {
            self.send_frame(offset, &Status::More, bytes);
            offset += bytes.len() as u32;
        }
        self.send_frame(offset, &status, &[]);
    }

    /// Whether it fitted.
    fn send_frame(&mut self, offset: u32, message: &Status, bytes: &[u8]) -> bool {
        let frame = Frame { sequence: self.sequence, offset, message, bytes };
        bytes.len() < self.buffer.len() && frame.encode(self.buffer).map(|encoded| self.stream.write(encoded)).is_some()
    }
}
