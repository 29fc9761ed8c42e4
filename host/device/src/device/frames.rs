//! Whole messages over a link that may damage, drop or delay their frames.

use std::time::Instant;

use weightspill_core::wire::frame::{self, Frame, UNREAD};
use weightspill_core::wire::{Command, Fault, Status};

use super::{Device, MOST_FRAME, Reply, SLICE};
use crate::{DeviceError, Result};

/// How often a frame is sent before a bad line is given up on.
const ATTEMPTS: usize = 4;
const MOST_REPLY_BYTES: usize = 1 << 28;

impl Device {
    /// Sends a command with its bytes. A refusal is an error.
    pub fn call(&mut self, command: &Command, bytes: &[u8]) -> Result<Reply> {
        let fits = Frame { sequence: u8::MAX, offset: 0, message: command, bytes }.encode(&mut self.frame).is_some();
        let (ahead, own) = bytes.split_at(if fits { 0 } else { bytes.len() });
        let room = frame::room(self.frame.len());
        for (index, bytes) in ahead.chunks(room).enumerate() {
            self.exchange(&Command::More, index * room, bytes)?;
        }
        self.exchange(command, ahead.len(), own)
    }

    fn exchange(&mut self, message: &Command, offset: usize, bytes: &[u8]) -> Result<Reply> {
        for _ in 0..ATTEMPTS {
            self.sequence = self.sequence.checked_add(1).unwrap_or(UNREAD + 1);
            let frame = Frame { sequence: self.sequence, offset: offset as u32, message, bytes };
            let encoded = frame.encode(&mut self.frame).ok_or(DeviceError::Refused(Fault::Oversized))?;
            // The first zero ends whatever the device has of an earlier frame.
            self.link.write(&[&[0], encoded].concat())?;
            match self.receive()? {
                Some((Status::Refused(fault), _)) => return Err(DeviceError::Refused(fault)),
                Some(reply) => return Ok(reply),
                // The device has acted on it, and would take the same again for the answer to its next question.
                None if matches!(message, Command::Answer(_)) => break,
                None => {}
            }
        }
        Err(DeviceError::Corrupt)
    }

    /// The reply to the last frame; `None` if either was damaged on its way.
    fn receive(&mut self) -> Result<Option<Reply>> {
        let (mut bytes, mut deadline) = (Vec::new(), Instant::now() + self.timeout);
        loop {
            let mut encoded = self.next_frame(deadline)?;
            match Frame::<Status>::decode(&mut encoded) {
                Err(Fault::Version(version)) => return Err(DeviceError::Version(version)),
                Err(Fault::Unknown) => return Err(DeviceError::Unexpected),
                Err(_) | Ok(Frame { sequence: UNREAD, .. }) => return Ok(None),
                Ok(frame) if frame.sequence != self.sequence => {}
                Ok(frame) if frame.offset as usize != bytes.len() || bytes.len() > MOST_REPLY_BYTES => return Ok(None),
                Ok(frame) => {
                    bytes.extend(frame.bytes);
                    if !matches!(frame.message, Status::More) {
                        return Ok(Some((frame.message, bytes)));
                    }
                    deadline = Instant::now() + self.timeout;
                }
            }
        }
    }

    fn next_frame(&mut self, deadline: Instant) -> Result<Vec<u8>> {
        let mut block = [0; 4096];
        loop {
            match self.arrived.iter().position(|&byte| byte == 0) {
                _ if Instant::now() > deadline => {
                    let last_words =
                        self.link.last_words().map_or(String::new(), |line| format!(" after it logged {line:?}"));
                    return Err(DeviceError::Silent(self.timeout, last_words));
                }
                Some(0) => drop(self.arrived.remove(0)),
                Some(end) => return Ok(self.arrived.drain(..end).collect()),
                None if self.arrived.len() > MOST_FRAME => return Ok(std::mem::take(&mut self.arrived)),
                None => {
                    let count = self.link.read(&mut block, SLICE)?;
                    self.arrived.extend(&block[..count]);
                }
            }
        }
    }
}
