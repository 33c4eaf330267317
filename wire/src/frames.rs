//! Multiplexes several channels in one byte stream, in Docker's format.
//!
//! Each frame has a header of eight bytes. The first byte is the channel, and the last four are the
//! length.

use bytes::{Buf, Bytes};

pub const STDOUT: u8 = 1;
pub const STDERR: u8 = 2;
/// The channel for the exit code, in decimal. Drupe adds it to Docker's channels.
pub const EXIT: u8 = 3;

pub fn wrap(channel: u8, data: &[u8]) -> Vec<u8> {
    let length = u32::try_from(data.len()).unwrap_or(u32::MAX);
    [&[channel, 0, 0, 0], &length.to_be_bytes()[..], data].concat()
}

#[derive(Default)]
pub struct Frames {
    header: Vec<u8>,
    channel: u8,
    remaining: usize,
}

impl Frames {
    /// Returns the next piece of data in `input`, with its channel. It returns partial frames too,
    /// so it never buffers data, whatever length a header gives.
    pub fn next(&mut self, input: &mut Bytes) -> Option<(u8, Bytes)> {
        while self.remaining == 0 {
            self.header.push(input.try_get_u8().ok()?);
            if let [channel, _, _, _, a, b, c, d] = self.header[..] {
                (self.channel, self.remaining) =
                    (channel, u32::from_be_bytes([a, b, c, d]) as usize);
                self.header.clear();
            }
        }
        let piece = input.split_to(self.remaining.min(input.len()));
        self.remaining -= piece.len();
        (!piece.is_empty()).then_some((self.channel, piece))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_unwrap_wherever_the_stream_is_cut() {
        let stream = [wrap(STDOUT, b"out"), wrap(STDOUT, b""), wrap(STDERR, b"err")].concat();
        for size in 1..=stream.len() {
            let (mut frames, mut output) = (Frames::default(), [const { Vec::new() }; 3]);
            for mut input in stream.chunks(size).map(Bytes::copy_from_slice) {
                while let Some((channel, piece)) = frames.next(&mut input) {
                    output[usize::from(channel)].extend(piece);
                }
            }
            assert_eq!(output, [&b""[..], b"out", b"err"]);
        }
    }
}
