//! Kubernetes' WebSocket protocol for `exec` and `attach`. The first byte of a message is its
//! channel.

use bytes::Bytes;

pub const PROTOCOL: &str = "v5.channel.k8s.io";

pub const STDIN: u8 = 0;

pub const STDOUT: u8 = 1;

pub const STDERR: u8 = 2;

pub const STATUS: u8 = 3;

pub const RESIZE: u8 = 4;

/// Closes a channel. The payload is one byte: the number of that channel.
pub const CLOSE: u8 = 255;

pub fn message(channel: u8, data: &[u8]) -> Bytes {
    [&[channel], data].concat().into()
}
