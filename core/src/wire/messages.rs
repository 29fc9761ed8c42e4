//! The messages. None of them reads a served model's weights: only queries, through its guard, reach those.

use serde::{Deserialize, Serialize};

use super::Fit;
use crate::defend::{Guard, NoiseKey, Rounding};
use crate::extract::{Access, Ending, Interface, Method, Reading, Recovered, Refusal, Replica, Settings};
use crate::{Error, Real};

/// What a host asks. A locked device takes only `More`, `Hello` and `Query`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    /// Bytes for a later command.
    More,
    /// Answered by [`Status::Hello`].
    Hello,
    /// The bytes are rows of inputs. The reply's are their outputs, and then this output's gradients if one is named.
    /// Under label access each row's output is its class.
    Query(Option<usize>),
    /// Wipes any loaded model, which makes room for another.
    Unload,
    /// The bytes are an [`super::Image`], to serve.
    Load,
    /// Replaces the guard, and starts its budget again.
    Guard(Guard, NoiseKey),
    /// Rounds a loaded model's float weights.
    Round(Rounding),
    /// The bytes are a linear model's parameters, whose penalty is to be estimated from rows.
    BeginFit(Fit),
    /// The bytes are rows, each its features and then its targets, which follow this many others.
    Rows(u32),
    /// The reply's bytes are `λ1`, `λ2` and the misfit.
    EndFit,
    /// The bytes are this many `f64` and then a [`crate::jobs::Job`] in postcard, which would make every command
    /// large. The reply's are its answer, as `f64`.
    Job(u16),
    /// Answered by [`Status::Recovered`].
    Recover(Recovery),
    /// The reply to [`Status::Ask`] or [`Status::Balance`], or why there is none.
    Answer(Option<Refusal>),
    /// Answered by [`Status::Usage`].
    Usage,
}

/// What a device replies.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Status {
    /// Bytes for a later status.
    More,
    /// The command was carried out.
    Done,
    /// It was not.
    Refused(Fault),
    /// The bytes are the board's name.
    Hello(Description),
    /// The bytes are the linear part and the rows of each layer of the copy.
    Recovered(Summary),
    /// The device's attack asks about the row in the bytes. The answer is laid out as a query's.
    Ask(Option<usize>),
    /// The bytes are a [`crate::hyper::hinge::Balance`] of this many equations, as `f64`. The answer is its extremes.
    Balance(usize),
    /// What the device has used.
    Usage(Usage),
}

/// Why a command was refused.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Fault {
    /// A frame arrived corrupt or cut short.
    #[error("a frame arrived corrupt or cut short")]
    Corrupt,
    /// A frame was longer than the device's buffer.
    #[error("a frame was longer than the device's buffer")]
    Oversized,
    /// A frame held no known message, or one out of turn.
    #[error("a frame held no known message, or one out of turn")]
    Unknown,
    /// A frame was of this other protocol version.
    #[error("a frame was of protocol version {0}")]
    Version(u8),
    /// The firmware is locked.
    #[error("the firmware is locked: it only answers queries")]
    Locked,
    /// The firmware was built without the estimators in double precision.
    #[error("the firmware was built without the estimators in double precision")]
    NoJobs,
    /// The device has no model, or none that this can change.
    #[error("the device has no model, or none that this can change")]
    NoModel,
    /// The device's guard refused.
    #[error("the device's guard refused: {0}")]
    Guard(Refusal),
    /// The core refused the work.
    #[error("{0}")]
    Failed(#[from] Error),
}

/// What anyone on the link may know of a device.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Description {
    /// The bytes of the longest frame.
    pub frame: usize,
    /// The bytes that a model, a command's bytes and its work share, and those of them that the model leaves.
    pub memory: [usize; 2],
    /// Whether it only answers queries.
    pub is_locked: bool,
    /// Its model, as its guard shows it.
    pub model: Option<Interface<f32>>,
    /// What is left of any budget.
    pub queries_left: Option<u32>,
}

/// An attack for the device itself to run, in `f32`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Recovery {
    /// Whom it asks.
    pub victim: Victim,
    /// Which attack.
    pub method: Method,
    /// The attacker's choices.
    pub settings: Settings,
    /// The most queries.
    pub budget: u64,
    /// The values of memory to give it. What an attack asks depends on that.
    pub memory: usize,
}

/// Whom a device attacks.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Victim {
    /// Its own model, through its guard.
    Own(Access),
    /// One that the host answers for.
    Relayed(Interface<f32>),
}

/// A [`crate::extract::Recovered`], less its numbers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    /// Why the attack stopped.
    pub ending: Ending,
    /// How the victim's outputs come from the copy's scores.
    pub reading: Reading,
    /// As [`Recovered::check_error`].
    pub check_error: f32,
    /// Those that it asked.
    pub queries: u64,
    /// The units of any first layer, and of the last.
    pub widths: (Option<usize>, usize),
}

impl Summary {
    /// With the queries that it took.
    pub fn of<T: Real>(copy: &Recovered<T>, queries: u64) -> Self {
        let (widths, check_error) =
            ((copy.first.map(|first| first.width()), copy.last.width()), copy.check_error.to_f32());
        Self {
            ending: copy.ending,
            reading: copy.reading,
            check_error: check_error.unwrap_or(f32::INFINITY),
            queries,
            widths,
        }
    }

    /// The copy, from the numbers that came with this. `None` if they are too few.
    pub fn recovered<'a, T: Real>(
        &self,
        [inputs, outputs]: [usize; 2],
        mut numbers: &'a [T],
    ) -> Option<Recovered<'a, T>> {
        let (first_width, width) = self.widths;
        let first = match first_width {
            Some(units) => Some(Replica::take(&mut numbers, [inputs, units, outputs])?),
            None => None,
        };
        let last = Replica::take(&mut numbers, [first_width.unwrap_or(inputs), width, outputs])?;
        Some(Recovered {
            first,
            last,
            reading: self.reading,
            ending: self.ending,
            check_error: T::of_single(self.check_error),
        })
    }
}

/// A device's own measurements.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Usage {
    /// The most stack in use since the start, in bytes.
    pub stack: usize,
    /// The bytes of memory that the last command took, with its own and any model's.
    pub memory: usize,
    /// The clock's ticks over that command, without the link's, and over a million instructions.
    pub ticks: [u64; 2],
}
