//! Decoding for the agent, by way of a tree of values.
//!
//! [`crate::decode`] compiles a whole CBOR parser for each type, which would add 0.7 MB to the
//! agent. This function compiles the parser once. The master must not use it on a board's message,
//! because a small message can make a large tree.

use serde::de::{DeserializeOwned, Error};

use crate::DecodeError;

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    // serde_cbor's own `Value` cannot be turned into a type without parsing the bytes again.
    let tree: ciborium::Value = crate::decode(bytes)?;
    tree.deserialized()
        .map_err(|ciborium::value::Error::Custom(cause)| DecodeError(Error::custom(cause)))
}
