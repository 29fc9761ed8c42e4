//! The host's side of the protocol.

use std::time::{Duration, Instant};

use bytemuck::{Pod, cast_slice, pod_collect_to_vec};
use weightspill_core::defend::{Guard, NoiseKey, Rounding};
use weightspill_core::extract::{Access, Gradients, Interface, Oracle, Refusal};
use weightspill_core::hyper::hinge::{Balance, BalanceSolver};
use weightspill_core::jobs::Job;
use weightspill_core::wire::frame::{self, Frame, UNREAD};
use weightspill_core::wire::{Command, Description, Fault, Fit, Image, Recovery, Status, Summary, Usage};
use weightspill_core::{Error, Matrix};

use crate::{DeviceError, Link, Result};

/// How often a frame is sent before a bad line is given up on.
const ATTEMPTS: usize = 4;
/// A greeting is repeated this often, since a board that is still starting drops it.
const GREETING_PAUSE: Duration = Duration::from_millis(250);
/// A link is read in slices this long, so that it can notice its own end.
const SLICE: Duration = Duration::from_millis(50);
const LEAST_FRAME: usize = 256;
const MOST_FRAME: usize = 1 << 16;
const MOST_REPLY_BYTES: usize = 1 << 28;
/// Queries are sent about this many bytes at a time, which a serial line carries in under a second.
const BATCH_BYTES: usize = 8192;

/// The device holds a command's rows, so this bounds the RAM that an estimate takes.
const MOST_ROW_BYTES: usize = 1280;

type Reply = (Status, Vec<u8>);

pub struct Device {
    link: Box<dyn Link>,
    timeout: Duration,
    sequence: u8,
    /// Bytes read past the last whole frame.
    arrived: Vec<u8>,
    frame: Vec<u8>,
    description: Description,
    board: String,
    access: Access,
    failure: Option<DeviceError>,
}

fn numbers<T: Pod>(bytes: &[u8]) -> Vec<T> {
    pod_collect_to_vec(bytes)
}

impl Device {
    pub fn connect(link: Box<dyn Link>, timeout: Duration) -> Result<Self> {
        let description =
            Description { frame: LEAST_FRAME, memory: [0; 2], is_locked: false, model: None, queries_left: None };
        let (arrived, frame, board) = (Vec::new(), vec![0; LEAST_FRAME], String::new());
        let mut device = Self {
            link,
            timeout: GREETING_PAUSE,
            sequence: 0,
            arrived,
            frame,
            description,
            board,
            access: Access::Value,
            failure: None,
        };
        let start = Instant::now();
        loop {
            match device.describe() {
                Ok(()) => return Ok(Self { timeout, ..device }),
                // A slow line's reply to an earlier greeting is skipped as stale, so each waits longer.
                Err(DeviceError::Silent(..) | DeviceError::Corrupt) if start.elapsed() < timeout => {
                    device.timeout =
                        (device.timeout + GREETING_PAUSE).min(timeout.saturating_sub(start.elapsed()).max(SLICE));
                }
                Err(DeviceError::Silent(_, last_words)) => return Err(DeviceError::Silent(timeout, last_words)),
                Err(error) => return Err(error),
            }
        }
    }

    pub fn description(&self) -> Description {
        self.description
    }

    pub fn board(&self) -> &str {
        &self.board
    }

    pub fn describe(&mut self) -> Result<()> {
        let (Status::Hello(description), name) = self.call(&Command::Hello, &[])? else {
            return Err(DeviceError::Unexpected);
        };
        let is_sane = |model: Interface<f32>| {
            [model.inputs, model.outputs].iter().all(|size| (1..=usize::from(u16::MAX)).contains(size))
        };
        if !(LEAST_FRAME..=MOST_FRAME).contains(&description.frame) || !description.model.is_none_or(is_sane) {
            return Err(DeviceError::Unexpected);
        }
        self.frame.resize(description.frame, 0);
        (self.description, self.board) = (description, String::from_utf8_lossy(&name).into_owned());
        Ok(())
    }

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

    fn too_large(&self, what: &'static str, needed: usize, cure: &'static str) -> DeviceError {
        DeviceError::TooLarge { what, needed, given: self.description.memory[0], board: self.board.clone(), cure }
    }

    /// Replaces any model that it serves.
    pub fn load(&mut self, image: &[u8]) -> Result<()> {
        let cure =
            "store it as --weights int8, build it into flash with `device build MODEL`, or choose a larger board";
        if self.description.is_locked {
            return Err(DeviceError::Refused(Fault::Locked));
        }
        let needed = Image::memory(image).map_err(|error| DeviceError::Refused(error.into()))?;
        if needed > self.description.memory[0] {
            return Err(self.too_large("the model", needed, cure));
        }
        self.call(&Command::Unload, &[])?;
        self.call(&Command::Load, image)?;
        self.describe()
    }

    pub fn set_guard(&mut self, guard: Guard, key: NoiseKey) -> Result<()> {
        self.call(&Command::Guard(guard, key), &[])?;
        self.describe()
    }

    pub fn round_weights(&mut self, rounding: Rounding) -> Result<()> {
        self.call(&Command::Round(rounding), &[]).map(drop)
    }

    /// Outputs, or classes under label access, and then any gradients.
    fn query(&mut self, points: &[f32], output: Option<usize>) -> Result<Vec<f32>> {
        Ok(numbers(&self.call(&Command::Query(output), cast_slice(points))?.1))
    }

    /// How many rows of this many numbers an estimate is sent in one command.
    pub fn rows_at_once(&self, width: usize) -> usize {
        (frame::room(self.frame.len()).min(MOST_ROW_BYTES) / (4 * width)).max(1)
    }

    /// `λ1`, `λ2` and the misfit, over blocks of rows that each hold features and then targets.
    pub fn estimate(&mut self, fit: Fit, parameters: &[f32], rows: impl Iterator<Item = Vec<f32>>) -> Result<[f32; 3]> {
        self.call(&Command::BeginFit(fit), cast_slice(parameters))?;
        let width = usize::from(fit.inputs) + usize::from(if fit.classifies { 1 } else { fit.outputs });
        let (batch, mut sent) = (self.rows_at_once(width), 0);
        for block in rows {
            for rows in block.chunks(batch * width) {
                self.call(&Command::Rows(sent), cast_slice(rows))?;
                sent += (rows.len() / width) as u32;
            }
        }
        numbers(&self.call(&Command::EndFit, &[])?.1).try_into().or(Err(DeviceError::Unexpected))
    }

    /// Runs a command during which the device asks questions of its own.
    fn converse(
        &mut self,
        command: &Command,
        bytes: &[u8],
        mut answer: impl FnMut(&Reply) -> Option<std::result::Result<Vec<u8>, Refusal>>,
    ) -> Result<Reply> {
        let mut reply = self.call(command, bytes)?;
        while let Some(answered) = answer(&reply) {
            reply = self.call(&Command::Answer(answered.as_ref().err().copied()), &answered.unwrap_or_default())?;
        }
        Ok(reply)
    }

    /// The inner error is the job's own.
    pub fn run_job(
        &mut self,
        job: &Job,
        given: &[f64],
        solver: &dyn BalanceSolver,
    ) -> Result<std::result::Result<Vec<f64>, Error>> {
        let solve = |(status, bytes): &Reply| {
            let Status::Balance(width @ 1..) = *status else { return None };
            let all: Vec<f64> = numbers(bytes);
            let (vectors, undecided) = all.split_at_checked(width.checked_mul(4)?)?;
            let [slopes, slacks, pads, inside] = [0, 1, 2, 3].map(|index| &vectors[index * width..][..width]);
            let ends =
                solver.extremes(&Balance { slopes, slacks, pads, inside, undecided: Matrix::new(undecided, width) });
            Some(ends.map(|(low, high)| cast_slice(&[low, high]).to_vec()).ok_or(Refusal::Failed))
        };
        let count = given.len().try_into().or(Err(DeviceError::Refused(Fault::Oversized)))?;
        let bytes = postcard::to_extend(job, cast_slice(given).to_vec()).expect("a job always serialises");
        match self.converse(&Command::Job(count), &bytes, solve) {
            Ok((Status::Done, bytes)) => Ok(Ok(numbers(&bytes))),
            Ok(_) => Err(DeviceError::Unexpected),
            Err(DeviceError::Refused(Fault::Failed(error))) => Ok(Err(error)),
            Err(error) => Err(error),
        }
    }

    /// Has the device attack its own model, or `relayed`. Returns its copy.
    pub fn recover(
        &mut self,
        recovery: Recovery,
        mut relayed: Option<&mut dyn Oracle<f32>>,
    ) -> Result<(Summary, Vec<f32>)> {
        let relay = |(status, bytes): &Reply| {
            let (Status::Ask(output), oracle) = (status, relayed.as_mut()?) else { return None };
            let (point, Interface { inputs, outputs, .. }) = (numbers::<f32>(bytes), oracle.interface());
            let mut answer = vec![0.0; outputs + output.map_or(0, |_| inputs)];
            let (values, gradient) = answer.split_at_mut(outputs);
            let is_sane = point.len() == inputs && output.is_none_or(|output| output < outputs);
            is_sane
                .then(|| oracle.ask(&point, values, output.map(|output| (output, gradient))))?
                .map(|()| cast_slice(&answer).to_vec())
                .into()
        };
        match self.converse(&Command::Recover(recovery), &[], relay) {
            Ok((Status::Recovered(summary), bytes)) => Ok((summary, numbers(&bytes))),
            Ok(_) => Err(DeviceError::Unexpected),
            Err(DeviceError::Refused(Fault::Failed(Error::BufferTooSmall { needed, .. }))) => {
                Err(self.too_large("the attack", needed, "make room for fewer --units, or choose a larger board"))
            }
            Err(error) => Err(error),
        }
    }

    pub fn usage(&mut self) -> Result<Usage> {
        let (Status::Usage(usage), _) = self.call(&Command::Usage, &[])? else { return Err(DeviceError::Unexpected) };
        Ok(usage)
    }

    /// What is asked of it as an oracle, which may be less than its guard allows.
    pub fn set_access(&mut self, access: Access) {
        self.access = access;
    }

    /// Why the last query failed.
    pub fn take_failure(&mut self) -> Option<DeviceError> {
        self.failure.take()
    }

    fn answer(&mut self, points: &[f64], values: &mut [f64], mut gradients: Gradients<f64>) -> Result<()> {
        let Interface { inputs, outputs, access: offered, .. } =
            self.description.model.ok_or(DeviceError::Refused(Fault::NoModel))?;
        if !offered.allows(self.access) {
            return Err(DeviceError::Refused(Fault::Guard(Refusal::NotOffered)));
        }
        let output = gradients.as_ref().map(|(output, _)| *output);
        let batch = (BATCH_BYTES.min(self.description.memory[1] / 8) / (4 * (inputs + outputs))).max(1);
        for (index, (points, values)) in
            points.chunks(batch * inputs).zip(values.chunks_mut(batch * outputs)).enumerate()
        {
            let answer = self.query(&points.iter().map(|&value| value as f32).collect::<Vec<_>>(), output)?;
            let (gives_classes, rows) = (offered == Access::Label && outputs > 1, points.len() / inputs);
            let (given, slopes) = answer
                .split_at_checked(if gives_classes { rows } else { values.len() })
                .ok_or(DeviceError::Unexpected)?;
            if slopes.len() != output.map_or(0, |_| points.len()) {
                return Err(DeviceError::Unexpected);
            }
            for (place, value) in values.iter_mut().enumerate().filter(|_| self.access.has_values()) {
                *value = if gives_classes {
                    f64::from(given[place / outputs] == (place % outputs) as f32)
                } else {
                    given[place].into()
                };
            }
            let wanted = gradients.iter_mut().flat_map(|(_, gradients)| &mut gradients[index * batch * inputs..]);
            wanted.zip(slopes).for_each(|(out, &slope)| *out = slope.into());
        }
        Ok(())
    }
}

impl Oracle<f64> for Device {
    fn interface(&self) -> Interface<f64> {
        let served = self.description.model.unwrap_or(Interface::unbounded(1, 1, self.access));
        Interface { access: self.access, ..served.cast() }
    }

    fn ask(
        &mut self,
        points: &[f64],
        values: &mut [f64],
        gradients: Gradients<f64>,
    ) -> std::result::Result<(), Refusal> {
        self.answer(points, values, gradients).map_err(|error| {
            let refusal =
                if let DeviceError::Refused(Fault::Guard(refusal)) = error { refusal } else { Refusal::Failed };
            self.failure = Some(error);
            refusal
        })
    }
}
