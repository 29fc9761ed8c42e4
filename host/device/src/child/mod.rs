//! A model behind a command, spoken to in JSON lines on its standard input and output.

mod conversation;

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use weightspill_core::extract::{Access, Gradients, Interface, Oracle, Refusal};

use conversation::Conversation;

const MOST_INPUTS: usize = 1 << 20;
const MOST_OUTPUTS: usize = 1 << 12;
const MOST_PAIRS: usize = 1 << 24;
/// The numbers in one request.
const MOST_BATCHED: usize = 1 << 16;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ChildError {
    #[error("it is empty, or a quote in it is not closed")]
    Words,
    #[error("{0:?} cannot be started ({1}); the command runs without a shell, so give a program and its arguments")]
    Start(String, String),
    #[error("it ended ({0}) {1}; its own errors, if any, are above")]
    Ended(String, Place),
    #[error("it sent nothing for {0:?} {1}; it must flush each line, and a slow one needs --oracle-timeout")]
    Stalled(Duration, Place),
    #[error("it sent a line far too long {0}")]
    TooLong(Place),
    #[error("it sent NaN, infinity or null for a number {0}")]
    NotFinite(Place),
    #[error(
        "it sent {1:?} {0}, which does not fit the protocol ({2}); anything else that it prints belongs on standard error"
    )]
    Malformed(Place, String, String),
    #[error("its first line {0}")]
    Greeting(&'static str),
    #[error("it sent no {1:?} {0}; choose an --access that it offers")]
    NotOffered(Place, &'static str),
    #[error("it sent a {1:?} of the wrong shape {0}: it must be {2} row(s) of {3} number(s)")]
    Shape(Place, &'static str, usize, usize),
}

/// A line of the child's, from zero.
#[derive(Clone, Copy, Debug)]
pub struct Place(usize);

impl std::fmt::Display for Place {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.0 {
            0 => write!(out, "where its first line should describe the model"),
            request => write!(out, "in reply to request {request}"),
        }
    }
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Precision {
    F32,
    F64,
}

#[derive(Deserialize)]
struct Greeting {
    inputs: usize,
    outputs: usize,
    precision: Precision,
    low: Option<f64>,
    high: Option<f64>,
    shape: Option<Vec<usize>>,
    max_batch: Option<usize>,
    step: Option<f64>,
    output: Option<String>,
}

#[derive(Serialize)]
struct Request<'a, T> {
    x: Vec<&'a [T]>,
    gradient: Option<usize>,
}

#[derive(Deserialize)]
struct Reply {
    y: Option<Vec<Vec<f64>>>,
    gradient: Option<Vec<Vec<f64>>>,
}

pub struct ChildOracle {
    words: Vec<String>,
    timeout: Duration,
    greeting: Greeting,
    access: Access,
    conversation: Option<Conversation>,
    /// As many queries as it has lately answered in a small share of the time-out.
    batch: usize,
    gives_values: bool,
    failure: Option<ChildError>,
}

impl Greeting {
    fn check(&self) -> Result<(), &'static str> {
        let size = |shape: &Vec<usize>| shape.iter().try_fold(1usize, |size, &axis| size.checked_mul(axis));
        match self {
            _ if !(1..=MOST_INPUTS).contains(&self.inputs) => Err("must give from 1 to 1,048,576 \"inputs\""),
            _ if !(1..=MOST_OUTPUTS).contains(&self.outputs) => Err("must give from 1 to 4,096 \"outputs\""),
            _ if self.inputs * self.outputs > MOST_PAIRS => {
                Err("must give \"inputs\" times \"outputs\" of at most 16,777,216")
            }
            Self { low: Some(low), high: Some(high), .. } if low >= high => {
                Err("must give a \"low\" under its \"high\"")
            }
            Self { shape: Some(shape), .. } if size(shape) != Some(self.inputs) => {
                Err("must give a \"shape\" that holds its \"inputs\"")
            }
            Self { max_batch: Some(0), .. } => Err("must give a \"max_batch\" of at least 1"),
            Self { output: Some(output), .. } if !["logits", "probabilities", "label"].contains(&output.as_str()) => {
                Err("must give \"logits\", \"probabilities\" or \"label\" for \"output\"")
            }
            _ => Ok(()),
        }
    }
}

impl ChildOracle {
    /// Splits a command into words as a shell would, starts it without one, and reads its first line.
    pub fn start(command: &str, timeout: Duration) -> Result<Self, ChildError> {
        let words = shlex::split(command).filter(|words| !words.is_empty()).ok_or(ChildError::Words)?;
        let (conversation, greeting) = Conversation::start(&words, timeout)?;
        greeting.check().map_err(ChildError::Greeting)?;
        let conversation = Some(conversation);
        Ok(Self {
            words,
            timeout,
            greeting,
            access: Access::Value,
            conversation,
            batch: 1,
            gives_values: false,
            failure: None,
        })
    }

    pub fn words(&self) -> &[String] {
        &self.words
    }

    pub fn set_access(&mut self, access: Access) {
        self.access = access;
    }

    /// The axes of one input.
    pub fn shape(&self) -> Vec<usize> {
        self.greeting.shape.clone().unwrap_or_default()
    }

    pub fn gives_labels(&self) -> bool {
        self.greeting.output.as_deref() == Some("label")
    }

    /// Whether it says that its outputs are scores or probabilities of classes.
    pub fn classifies(&self) -> bool {
        self.greeting.output.is_some()
    }

    /// Whether any reply so far had outputs.
    pub fn gives_values(&self) -> bool {
        self.gives_values
    }

    /// Why the last query failed. Until this is taken every query fails; after it, the command is started again.
    pub fn take_failure(&mut self) -> Option<ChildError> {
        self.failure.take()
    }

    fn exchange(&mut self, points: &[f64], values: &mut [f64], gradients: Gradients<f64>) -> Result<(), ChildError> {
        let Greeting { inputs, outputs, precision, .. } = self.greeting;
        let conversation = match &mut self.conversation {
            Some(conversation) => conversation,
            stopped => stopped.insert(Conversation::start(&self.words, self.timeout)?.0),
        };
        let (gradient, rows) = (gradients.as_ref().map(|(output, _)| *output), points.len() / inputs);
        let mut request = match precision {
            Precision::F64 => serde_json::to_vec(&Request { x: points.chunks(inputs).collect(), gradient }),
            Precision::F32 => {
                let singles: Vec<f32> = points.iter().map(|&value| value as f32).collect();
                serde_json::to_vec(&Request { x: singles.chunks(inputs).collect(), gradient })
            }
        }
        .expect("numbers always serialise");
        request.push(b'\n');
        let (place, start) = (Place(conversation.lines), Instant::now());
        let reply: Reply = conversation.exchange(request, rows * (inputs + outputs), self.timeout)?;
        let affordable = rows as f64 * self.timeout.as_secs_f64() / (20.0 * start.elapsed().as_secs_f64());
        self.batch = (affordable as usize)
            .clamp(1, self.greeting.max_batch.unwrap_or(usize::MAX).min(MOST_BATCHED.div_ceil(inputs)));
        self.gives_values |= reply.y.is_some();

        let copy = |name, given: Option<Vec<Vec<f64>>>, width: usize, out: &mut [f64]| {
            let given = given.ok_or(ChildError::NotOffered(place, name))?;
            if given.len() != rows || given.iter().any(|row| row.len() != width) {
                return Err(ChildError::Shape(place, name, rows, width));
            }
            out.chunks_exact_mut(width).zip(given).for_each(|(out, row)| out.copy_from_slice(&row));
            Ok(())
        };
        if self.access.has_values() {
            copy("y", reply.y, outputs, values)?;
        }
        gradients.map_or(Ok(()), |(_, gradients)| copy("gradient", reply.gradient, inputs, gradients))
    }
}

impl Oracle<f64> for ChildOracle {
    fn interface(&self) -> Interface<f64> {
        let Greeting { inputs, outputs, precision, low, high, step, .. } = self.greeting;
        let interface = Interface {
            quantised: step.is_some_and(|step| step > 0.0),
            ..Interface::unbounded(inputs, outputs, self.access)
        };
        let [low, high] = [low.unwrap_or(f64::NEG_INFINITY), high.unwrap_or(f64::INFINITY)];
        if precision == Precision::F64 {
            return Interface { bounds: [low, high], ..interface };
        }
        // The nearest singles inside the bounds, so that rounding a query never takes it out of them.
        let low = if f64::from(low as f32) < low { (low as f32).next_up() } else { low as f32 };
        let high = if f64::from(high as f32) > high { (high as f32).next_down() } else { high as f32 };
        Interface { bounds: [low.into(), high.into()], precision: f32::EPSILON.into(), ..interface }
    }

    fn ask(&mut self, points: &[f64], values: &mut [f64], mut gradients: Gradients<f64>) -> Result<(), Refusal> {
        let (Greeting { inputs, outputs, .. }, mut start) = (&self.greeting, 0);
        let (inputs, outputs) = (*inputs, *outputs);
        while start < points.len() / inputs && self.failure.is_none() {
            let end = (start + self.batch).min(points.len() / inputs);
            let wanted =
                gradients.as_mut().map(|(output, gradients)| (*output, &mut gradients[start * inputs..end * inputs]));
            self.failure = self
                .exchange(&points[start * inputs..end * inputs], &mut values[start * outputs..end * outputs], wanted)
                .err();
            start = end;
        }
        match &self.failure {
            None => Ok(()),
            Some(ChildError::NotOffered(..)) => Err(Refusal::Failed),
            Some(_) => {
                self.conversation = None;
                Err(Refusal::Failed)
            }
        }
    }
}
