//! A child process that answers each line with one of JSON.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Duration;

use serde::Deserialize;

use super::{ChildError, Greeting, Place};
use crate::process::Supervised;

/// A line may have this many bytes, and this many more for each number asked for.
const LINE_BYTES: [usize; 2] = [1 << 16, 64];
/// How long a child has to finish once its input is closed.
const GRACE: Duration = Duration::from_secs(2);

/// A running child. A thread of its own writes and reads, so that either can be timed out.
pub(super) struct Conversation {
    requests: Option<Sender<(Vec<u8>, usize)>>,
    replies: Receiver<Vec<u8>>,
    process: Supervised,
    pub lines: usize,
    is_stuck: bool,
}

impl Conversation {
    pub fn start(words: &[String], timeout: Duration) -> Result<(Self, Greeting), ChildError> {
        let process =
            Supervised::spawn(Command::new(&words[0]).args(&words[1..]).stdin(Stdio::piped()).stdout(Stdio::piped()))
                .map_err(|error| ChildError::Start(words[0].clone(), error.to_string()))?;
        let pipes = {
            let mut child = process.child();
            child.stdin.take().zip(child.stdout.take())
        };
        let (mut input, output) = pipes.expect("both were piped");
        let ((requests, pending), (answered, replies)) = (channel::<(Vec<u8>, usize)>(), channel());
        std::thread::spawn(move || {
            let mut output = BufReader::with_capacity(1 << 16, output);
            for (request, limit) in pending {
                let mut line = Vec::new();
                let mut output = output.by_ref().take(limit as u64);
                let written = input.write_all(&request);
                while written.is_ok()
                    && line.trim_ascii().is_empty()
                    && output.read_until(b'\n', &mut line).is_ok_and(|count| count > 0)
                {}
                if line.is_empty() || answered.send(line).is_err() {
                    break;
                }
            }
        });
        let mut conversation = Self { requests: Some(requests), replies, process, lines: 0, is_stuck: false };
        let greeting = conversation.exchange(Vec::new(), 0, timeout)?;
        Ok((conversation, greeting))
    }

    pub fn exchange<T: for<'a> Deserialize<'a>>(
        &mut self,
        request: Vec<u8>,
        numbers: usize,
        timeout: Duration,
    ) -> Result<T, ChildError> {
        let (place, limit) = (Place(self.lines), LINE_BYTES[0] + numbers * LINE_BYTES[1]);
        self.lines += 1;
        // If the thread has gone, so has the channel of replies.
        let _ = self.requests.as_ref().map(|requests| requests.send((request, limit)));
        let line = self.replies.recv_timeout(timeout).map_err(|error| match error {
            RecvTimeoutError::Timeout => {
                self.is_stuck = true;
                ChildError::Stalled(timeout, place)
            }
            RecvTimeoutError::Disconnected => {
                let status =
                    self.process.wait(GRACE).map_or("it closed its output".to_owned(), |status| status.to_string());
                ChildError::Ended(status, place)
            }
        })?;
        serde_json::from_slice(&line).map_err(|error| {
            let text = String::from_utf8_lossy(&line);
            let holds = |word: &str| text.starts_with('{') && text.to_lowercase().contains(word);
            match error.to_string() {
                _ if line.len() >= limit => ChildError::TooLong(place),
                cause
                    if place.0 > 0
                        && (holds("nan")
                            || holds("inf")
                            || cause.contains("null, expected f64")
                            || cause.contains("out of range")) =>
                {
                    ChildError::NotFinite(place)
                }
                cause => ChildError::Malformed(place, text.trim().chars().take(60).collect(), cause),
            }
        })
    }
}

impl Drop for Conversation {
    fn drop(&mut self) {
        // That ends the thread, which closes the child's input.
        self.requests = None;
        self.process.wait(if self.is_stuck { Duration::ZERO } else { GRACE });
    }
}
