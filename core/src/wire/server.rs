//! The serving loop.

use core::cell::RefCell;

use bytemuck::{cast_slice, cast_slice_mut, try_cast_slice};

use super::port::{Port, Stream};
use super::relay::{RelayedOracle, RelayedSolver};
use super::{Command, Description, Fault, Fit, Image, Recovery, Served, Status, Summary, Usage, Victim};
use crate::algebra::{Portable, first_largest};
use crate::defend::{Guard, Guarded, NoiseKey};
use crate::error::require_shape;
use crate::extract::{self, Access, Counted, Interface, Oracle};
use crate::hyper::Role;
use crate::jobs::Job;
use crate::{Arena, Error};

/// The most parameters of a job's model, and the most inputs, outputs or units of an attack.
const MOST_PARAMETERS: usize = 40;
const MOST_WIDTH: usize = 4096;

/// What differs from one device to the next.
pub trait Board {
    /// As `device` commands name it.
    const NAME: &'static str;
    /// A locked device only answers queries, and the code for all else is left out of it.
    const IS_LOCKED: bool = false;
    /// Whether it runs [`Job`]s, whose code in double precision is a third of all.
    const HAS_JOBS: bool = true;
    /// An [`Image`] in flash, served until another is loaded. It starts at a multiple of four bytes.
    const BUILT_IN: Option<&'static [u8]> = None;

    /// A clock that does not wrap.
    fn ticks(&mut self) -> u64 {
        0
    }

    /// The clock's ticks over a million instructions.
    fn calibrate(&mut self) -> u64 {
        0
    }

    /// The most stack in use so far, in bytes.
    fn stack_used(&mut self) -> usize {
        0
    }

    /// Hears of each command that was refused.
    fn refused(&mut self, _fault: Fault) {}
}

/// Answers commands. Its memory holds any loaded model, then any fit, then a command's bytes and its work.
pub struct Server<'a, B> {
    port: Port<'a>,
    memory: &'a mut [u64],
    state: State<B>,
}

struct State<B> {
    board: B,
    /// The bytes of the loaded model.
    loaded: usize,
    /// Any that replaces the image's own.
    guard: Option<(Guard, NoiseKey)>,
    answered: u32,
    /// With how many rows it has had.
    fit: Option<(Fit, u32)>,
    usage: Usage,
}

/// One command's share of the memory.
struct Lent<'a> {
    image: Option<&'a [u8]>,
    bytes: &'a [u8],
    arena: Arena<'a>,
}

type Handled<T = ()> = Result<T, Fault>;

impl<'a, B: Board> Server<'a, B> {
    /// `frame` is the longest frame, of at least 256 bytes.
    pub fn new(board: B, stream: &'a mut dyn Stream, frame: &'a mut [u8], memory: &'a mut [u64]) -> Self {
        let usage = Usage { stack: 0, memory: 0, ticks: [0; 2] };
        let state = State { board, loaded: 0, guard: None, answered: 0, fit: None, usage };
        Self { port: Port { stream, buffer: frame, sequence: 0, is_abandoned: false }, memory, state }
    }

    /// Returns when the stream ends.
    pub fn serve(&mut self) {
        while let Some((command, length)) =
            self.port.receive(cast_slice_mut(&mut self.memory[self.state.words_kept()..]))
        {
            self.port.is_abandoned = false;
            let handled = match command {
                Command::Hello | Command::Query(_) => self.work(&command, length),
                _ if B::IS_LOCKED => Err(Fault::Locked),
                Command::Job(_) | Command::Recover(_) | Command::Rows(_) | Command::EndFit => {
                    self.work(&command, length)
                }
                _ => self.change(&command, length),
            };
            if let Err(fault) = handled {
                self.state.board.refused(fault);
                self.port.send(Status::Refused(fault), &[]);
            }
        }
    }

    /// The commands that change what is kept.
    #[inline(never)]
    fn change(&mut self, command: &Command, length: usize) -> Handled {
        let (start, state) = (8 * self.state.words_kept(), &mut self.state);
        let (memory, mut status): (&mut [u8], _) = (cast_slice_mut(self.memory), Status::Done);
        match *command {
            Command::Unload => {
                memory[..start].fill(0);
                (state.loaded, state.guard, state.fit) = (0, None, None);
            }
            Command::Load => {
                Image::new(&memory[start..][..length])?;
                memory.copy_within(start..start + length, 0);
                memory[length..start + length].fill(0);
                (state.loaded, state.guard, state.answered, state.fit) = (length, None, 0, None);
            }
            Command::Guard(guard, key) => {
                require_shape(guard.is_valid())?;
                (state.guard, state.answered) = (Some((guard, key)), 0);
            }
            Command::Round(_) if state.loaded == 0 => return Err(Fault::NoModel),
            Command::Round(rounding) => Image::round(&mut memory[..state.loaded], rounding)?,
            Command::BeginFit(fit) => {
                require_shape(length == 4 * fit.parameter_count())?;
                let (own_start, given) = (state.loaded.next_multiple_of(8), memory.len());
                let needed = (own_start + 4 * fit.kept()).next_multiple_of(8);
                memory.get(..needed).ok_or(Error::BufferTooSmall { needed, given })?;
                memory.copy_within(start..start + length, own_start);
                memory[own_start + length..needed].fill(0);
                state.fit = Some((fit, 0));
            }
            Command::Usage => {
                let ticks = [state.usage.ticks[0], state.board.calibrate()];
                status = Status::Usage(Usage { stack: state.board.stack_used(), ticks, ..state.usage });
            }
            _ => return Err(Fault::Unknown),
        }
        self.port.send(status, &[]);
        Ok(())
    }

    /// The commands that compute.
    fn work(&mut self, command: &Command, length: usize) -> Handled {
        let (state, port, total) = (&mut self.state, &mut self.port, size_of_val(self.memory));
        let mut arena = Arena::new(self.memory);
        let loaded = &*arena.take_as_it_is::<u8>(state.loaded)?;
        let kept = arena.take_as_it_is::<f32>(state.fit.map_or(0, |(fit, _)| fit.kept()))?;
        let bytes = &*arena.take_as_it_is::<u8>(length)?;
        let lent = &mut Lent { image: if loaded.is_empty() { B::BUILT_IN } else { Some(loaded) }, bytes, arena };
        let start = state.board.ticks();
        let (status, parts): (_, [&[u8]; 4]) = match *command {
            Command::Hello => (Status::Hello(state.describe(port.buffer.len(), total, lent)), only(B::NAME.as_bytes())),
            Command::Query(output) => (Status::Done, only(cast_slice(state.query(output, lent)?))),
            _ if B::IS_LOCKED => return Err(Fault::Locked),
            Command::Rows(before) => {
                let (fit, rows) = state.fit.as_mut().filter(|(_, rows)| before <= *rows).ok_or(Fault::Unknown)?;
                // Rows that are sent again, because their reply was lost, count once.
                if before == *rows {
                    *rows = rows.saturating_add(fit.add(kept, numbers(bytes)?, &mut lent.arena)? as u32);
                }
                (Status::Done, only(&[]))
            }
            Command::EndFit => {
                let answer = lent.arena.take(3)?;
                answer.copy_from_slice(&state.fit.ok_or(Fault::Unknown)?.0.solve(kept)?);
                (Status::Done, only(cast_slice(answer)))
            }
            Command::Job(_) if !B::HAS_JOBS => return Err(Fault::NoJobs),
            Command::Job(count) => (Status::Done, only(cast_slice(run_job(count, lent, port)?))),
            Command::Recover(ref recovery) => state.recover(recovery, lent, port)?,
            _ => return Err(Fault::Unknown),
        };
        (state.usage.ticks[0], state.usage.memory) = (state.board.ticks() - start, lent.arena.taken());
        port.send(status, &parts[..parts.iter().rposition(|part| !part.is_empty()).map_or(0, |last| last + 1)]);
        Ok(())
    }
}

fn only(bytes: &[u8]) -> [&[u8]; 4] {
    [bytes, &[], &[], &[]]
}

fn numbers<T: bytemuck::Pod>(bytes: &[u8]) -> Result<&[T], Error> {
    try_cast_slice(bytes).or(Err(Error::Shape))
}

// Each command's work is kept apart, so that the stack holds only one's variables.
#[inline(never)]
fn run_job<'a>(count: u16, lent: &mut Lent<'a>, port: &mut Port) -> Handled<&'a [f64]> {
    let (given, job) = lent.bytes.split_at_checked(8 * usize::from(count)).ok_or(Error::Shape)?;
    let (job, roles) = (&postcard::from_bytes::<Job>(job).or(Err(Error::Shape))?, &mut [Role::Silent; MOST_PARAMETERS]);
    Ok(job.run(numbers(given)?, &mut lent.arena, roles, &RelayedSolver(RefCell::new(port)))?)
}

impl<B: Board> State<B> {
    fn words_kept(&self) -> usize {
        self.loaded.div_ceil(8) + self.fit.map_or(0, |(fit, _)| fit.kept().div_ceil(2))
    }

    fn model<'a>(&self, lent: &mut Lent<'a>) -> Handled<Guarded<Served<'a>>> {
        let model = Image::new(lent.image.ok_or(Fault::NoModel)?)?.serve(&mut lent.arena)?;
        let (guard, key) = self.guard.unwrap_or((model.guard, model.key));
        Ok(Guarded { guard, key, answered: self.answered, ..model })
    }

    #[inline(never)]
    fn describe(&self, frame: usize, total: usize, lent: &mut Lent) -> Description {
        let (memory, model) =
            ([total, total - self.loaded.next_multiple_of(8)], lent.image.and_then(|_| self.model(lent).ok()));
        let queries_left = model.as_ref().and_then(|model| Some(model.guard.budget?.saturating_sub(model.answered)));
        Description {
            frame,
            memory,
            is_locked: B::IS_LOCKED,
            model: model.map(|model| model.interface()),
            queries_left,
        }
    }

    #[inline(never)]
    fn query<'a>(&mut self, output: Option<usize>, lent: &mut Lent<'a>) -> Handled<&'a [f32]> {
        let (mut model, points) = (self.model(lent)?, numbers::<f32>(lent.bytes)?);
        let Interface { inputs, outputs, access, .. } = model.interface();
        require_shape(points.len().is_multiple_of(inputs) && output.is_none_or(|output| output < outputs))?;
        let (rows, slopes) = (points.len() / inputs, output.map_or(0, |_| points.len()));
        let answer = lent.arena.take(rows.saturating_mul(outputs).saturating_add(slopes))?;
        let (values, gradients) = answer.split_at_mut(rows * outputs);
        let asked = model.ask(points, values, output.map(|output| (output, gradients)));
        self.answered = model.answered;
        asked.map_err(Fault::Guard)?;
        if access != Access::Label || outputs == 1 {
            return Ok(answer);
        }
        (0..rows).for_each(|row| answer[row] = first_largest(&answer[row * outputs..][..outputs]) as f32);
        Ok(&answer[..rows])
    }

    #[inline(never)]
    fn recover<'a>(
        &mut self,
        recovery: &Recovery,
        lent: &mut Lent<'a>,
        port: &mut Port,
    ) -> Handled<(Status, [&'a [u8]; 4])> {
        let (mut own, mut relayed) = (None, None);
        let oracle: &mut dyn Oracle<f32> = match recovery.victim {
            Victim::Own(access) => {
                let model = own.insert(self.model(lent)?);
                if !model.guard.access.allows(access) {
                    return Err(Fault::Guard(extract::Refusal::NotOffered));
                }
                model.guard.access = access;
                model
            }
            Victim::Relayed(interface) => {
                let answer = lent.arena.take(interface.inputs.saturating_add(interface.outputs))?;
                relayed.insert(RelayedOracle { port, interface, answer })
            }
        };
        let Interface { inputs, outputs, .. } = oracle.interface();
        require_shape(inputs.max(outputs).max(recovery.settings.most_units) <= MOST_WIDTH)?;
        let (mut counted, memory) = (Counted::new(oracle, recovery.budget), lent.arena.take(recovery.memory)?);
        let copy = extract::recover_by(recovery.method, Portable, &mut counted, recovery.settings, memory)?;
        let summary = Summary::of(&copy, counted.queries());
        self.answered = own.map_or(self.answered, |model| model.answered);
        Ok((Status::Recovered(summary), copy.numbers().map(cast_slice)))
    }
}
