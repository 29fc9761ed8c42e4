//! Fuzzes the firmware's request handler. An input is a list of frames, each after its length in two bytes.
#![no_main]

use libfuzzer_sys::fuzz_target;
use weightspill_core::wire::frame::Frame;
use weightspill_core::wire::{Board, Command, Server, Status, Stream};

const FRAME_BYTES: usize = 2048;
/// A host may ask for a long attack, which is no hang.
const MOST_QUERIES: u64 = 400;

struct Open;

impl Board for Open {
    const NAME: &str = "fuzzed";
}

struct Script {
    requests: std::vec::IntoIter<u8>,
    last_reply: Vec<u8>,
}

impl Stream for Script {
    fn read(&mut self) -> Option<u8> {
        self.requests.next()
    }

    fn write(&mut self, bytes: &[u8]) {
        self.last_reply = bytes[..bytes.len() - 1].to_vec();
        Frame::<Status>::decode(&mut self.last_reply.clone()).expect("every reply is a whole frame");
    }
}

/// What reads as a frame gets its checksum, so that it reaches the handler. The rest is sent as it is.
fn on_the_wire(body: &[u8]) -> Vec<u8> {
    let Ok(mut frame) = postcard::from_bytes::<Frame<Command>>(body) else { return [body, &[0]].concat() };
    if let Command::Recover(recovery) = &mut frame.message {
        recovery.budget = recovery.budget.min(MOST_QUERIES);
    }
    frame.encode(&mut vec![0; 2 * body.len() + 32]).unwrap().to_vec()
}

fuzz_target!(|input: &[u8]| {
    let (mut rest, mut requests) = (input, Vec::new());
    while let Some((length, later)) = rest.split_first_chunk() {
        let (body, later) = later.split_at(later.len().min(u16::from_le_bytes(*length).into()));
        requests.extend(on_the_wire(body));
        rest = later;
    }
    // The first greeting may only end an exchange that was under way.
    let hello = Frame { sequence: 1, offset: 0, message: Command::Hello, bytes: &[] };
    requests.extend(hello.encode(&mut [0; 32]).unwrap().repeat(2));
    let mut script = Script { requests: requests.into_iter(), last_reply: Vec::new() };
    Server::new(Open, &mut script, &mut [0; FRAME_BYTES], &mut [0; 4096]).serve();
    let last = Frame::<Status>::decode(&mut script.last_reply).unwrap().message;
    assert!(matches!(last, Status::Hello(_)), "the device ended by answering {last:?}");
});
