//! The hashes that name revisions, containers and volumes. Changing how one is computed restarts
//! containers across whole fleets.
//!
//! Values are hashed in their CBOR encoding. Each hashed struct fixes the order of its fields with
//! `hash_order`.

use serde::Serialize;

use crate::schema::Schema;

/// The characters used in generated names. There are no vowels, so a name cannot spell a word.
pub const NAME_ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";

/// Returns a copy for hashing, in which fields that were explicitly set to their defaults are
/// unset.
pub fn canonical<T: Schema + Clone>(value: &T) -> T {
    let mut copy = value.clone();
    copy.unset_defaults();
    copy
}

pub fn hash(value: &impl Serialize) -> [u8; 32] {
    drupe_wire::sha256(&drupe_wire::encode(value))
}

/// Returns the first eight hex digits of the hash.
pub fn short_hash(value: &impl Serialize) -> String {
    hex::encode(&hash(value)[..4])
}
