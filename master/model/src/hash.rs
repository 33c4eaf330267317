//! The hashes that name revisions, containers and volumes. If one of them changes, whole fleets restart.
//!
//! They are taken of CBOR. Each struct that they cover fixes the order of its fields with `hash_order`.

use serde::Serialize;

use crate::schema::Schema;

/// The letters of generated names. With no vowels, they spell no words.
pub const NAME_ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";

/// A copy to be hashed, in which a field that was written with its default value is unset.
pub fn canonical<T: Schema + Clone>(value: &T) -> T {
    let mut copy = value.clone();
    copy.unset_defaults();
    copy
}

pub fn hash(value: &impl Serialize) -> [u8; 32] {
    drupe_wire::sha256(&drupe_wire::encode(value))
}

/// Eight hex digits.
pub fn short_hash(value: &impl Serialize) -> String {
    hex::encode(&hash(value)[..4])
}
