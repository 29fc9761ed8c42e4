//! One frame, in either direction.

use cobs::{CobsEncoder, DestBufTooSmallError};
use crc::{CRC_32_ISCSI, Crc, Digest};
use postcard::ser_flavors::Flavor;
use serde::{Deserialize, Serialize};

use super::Fault;

/// Raised with any change to the messages. It is a frame's first byte in every version.
pub const VERSION: u8 = 1;
/// The sequence number of a reply to a frame whose own could not be read.
pub const UNREAD: u8 = 0;

static CHECKSUM: Crc<u32> = Crc::<u32>::new(&CRC_32_ISCSI);

/// A message, with some of its bytes.
#[derive(Debug, Serialize, Deserialize)]
pub struct Frame<'a, M> {
    /// A reply has its request's.
    pub sequence: u8,
    /// Where `bytes` lie among all of the message's.
    pub offset: u32,
    /// A [`super::Command`] or a [`super::Status`].
    pub message: M,
    /// The bytes.
    pub bytes: &'a [u8],
}

/// How many bytes a `More` frame can carry, in a buffer of this size.
pub const fn room(buffer: usize) -> usize {
    buffer.saturating_sub(24 + buffer / 254)
}

/// Sums and stuffs bytes as they are serialised, so that a chip needs no second buffer.
struct Framer<'a>(CobsEncoder<'a>, Digest<'static, u32>);

impl Flavor for Framer<'_> {
    type Output = usize;
    type PushError = DestBufTooSmallError;
    type FinalizeError = DestBufTooSmallError;

    fn try_push(&mut self, byte: u8) -> Result<(), DestBufTooSmallError> {
        self.try_extend(&[byte])
    }

    fn try_extend(&mut self, bytes: &[u8]) -> Result<(), DestBufTooSmallError> {
        self.1.update(bytes);
        self.0.push(bytes)
    }

    fn finalize(mut self) -> Result<usize, DestBufTooSmallError> {
        self.0.push(&self.1.finalize().to_le_bytes())?;
        Ok(self.0.finalize())
    }
}

impl<'a, M> Frame<'a, M> {
    /// With its final zero. `None` if it does not fit.
    pub fn encode<'b>(&self, buffer: &'b mut [u8]) -> Option<&'b [u8]>
    where
        M: Serialize,
    {
        let framer = Framer(CobsEncoder::new(buffer), CHECKSUM.digest());
        let length = postcard::serialize_with_flavor(&(VERSION, self), framer).ok()?;
        *buffer.get_mut(length)? = 0;
        Some(&buffer[..=length])
    }

    /// From what lay between two zeros, which it overwrites.
    pub fn decode(encoded: &'a mut [u8]) -> Result<Self, Fault>
    where
        M: Deserialize<'a>,
    {
        let length = cobs::decode_in_place(encoded).or(Err(Fault::Corrupt))?;
        match encoded[..length].split_last_chunk() {
            Some((body, sum)) if CHECKSUM.checksum(body) == u32::from_le_bytes(*sum) => match body.split_first() {
                Some((&VERSION, frame)) => postcard::from_bytes(frame).or(Err(Fault::Unknown)),
                Some((&version, _)) => Err(Fault::Version(version)),
                None => Err(Fault::Corrupt),
            },
            _ => Err(Fault::Corrupt),
        }
    }
}
