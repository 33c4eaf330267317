//! The messages between the agent and the master, and the rules that both must apply in the same
//! way.
//!
//! `docs/reference/protocol.md` describes the protocol for people who write another agent.

pub mod address;
pub mod assignment;
pub mod board_settings;
pub mod devices;
pub mod enrol;
pub mod frames;
pub mod images;
pub mod level;
pub mod limits;
pub mod message;
pub mod names;
pub mod network;
pub mod report;
pub mod schedule;
pub mod sync;
#[cfg(feature = "net")]
pub mod tcp;
pub mod text;
#[cfg(feature = "net")]
pub mod tls;
pub mod token;
pub mod topic;
#[cfg(feature = "net")]
pub mod transfer;
pub mod tree;
pub mod upgrade;

use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};

/// What this build's agent understands. The master sends a board nothing above the board's level.
pub const LEVEL: u32 = 2;

pub type Labels = std::collections::BTreeMap<String, String>;

#[derive(Debug, thiserror::Error)]
#[error("unreadable CBOR: {0}")]
pub struct DecodeError(#[from] serde_cbor::Error);

/// Encodes a value as CBOR with text keys. Packed keys are field positions, so they would be
/// misread once a field is added.
pub fn encode(value: &impl Serialize) -> Bytes {
    // Most values fit in this, so the buffer seldom has to grow.
    let mut bytes = Vec::with_capacity(1024);
    let written = value.serialize(&mut serde_cbor::Serializer::new(&mut bytes));
    written.expect("plain data always encodes");
    bytes.into_boxed_slice().into()
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    Ok(serde_cbor::from_slice(bytes)?)
}

pub fn sha256(bytes: &[u8]) -> [u8; 32] {
    let mut hash = [0; 32];
    hash.copy_from_slice(ring::digest::digest(&ring::digest::SHA256, bytes).as_ref());
    hash
}

/// Returns random bytes that are suitable for a secret.
pub fn random<const N: usize>() -> [u8; N] {
    let source = ring::rand::SystemRandom::new();
    ring::rand::generate(&source).map(|r| r.expose()).expect("the kernel gives random bytes")
}

#[doc(hidden)]
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

// Lets `#[record]` name this crate the same way inside and outside it.
extern crate self as drupe_wire;
