//! What a host and a device say to each other, and the device's side of it.
//!
//! A frame is `COBS(postcard(version, sequence, offset, message, bytes), CRC-32)` and a zero. Bytes that do not fit
//! one frame go ahead of their message, in frames whose message is `More`; the device acknowledges each of those.
//! Numbers in bytes are little-endian, and `f32` unless a message says otherwise.

mod fit;
pub mod frame;
mod image;
mod messages;
mod port;
mod relay;
mod server;

pub use fit::Fit;
pub use image::{Header, Image, Served, Stage};
pub use messages::{Command, Description, Fault, Recovery, Status, Summary, Usage, Victim};
pub use port::Stream;
pub use server::{Board, Server};
