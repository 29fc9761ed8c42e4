//! The host's side of the protocol: connecting, and each command.

mod frames;
mod queries;

use std::time::{Duration, Instant};

use bytemuck::{Pod, cast_slice, pod_collect_to_vec};
use weightspill_core::defend::{Guard, NoiseKey, Rounding};
use weightspill_core::extract::{Access, Interface, Oracle, Refusal};
use weightspill_core::hyper::hinge::{Balance, BalanceSolver};
use weightspill_core::jobs::Job;
use weightspill_core::wire::frame;
use weightspill_core::wire::{Command, Description, Fault, Fit, Image, Recovery, Status, Summary, Usage};
use weightspill_core::{Error, Matrix};

use crate::{DeviceError, Link, Result};

/// A greeting is repeated this often, since a board that is still starting drops it.
const GREETING_PAUSE: Duration = Duration::from_millis(250);
/// A link is read in slices this long, so that it can notice its own end.
const SLICE: Duration = Duration::from_millis(50);
const LEAST_FRAME: usize = 256;
const MOST_FRAME: usize = 1 << 16;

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
        let bytes = [cast_slice(given), &postcard::to_vec(job).expect("a job always serialises")[..]].concat();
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
}
