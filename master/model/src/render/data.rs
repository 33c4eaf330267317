//! Reads the values of a ConfigMap or a Secret.

use std::collections::BTreeSet;

use drupe_wire::Labels;

use crate::data::decode_base64;
use crate::object::Object;

/// Returns the keys of a ConfigMap or a Secret, sorted.
pub fn keys(object: &Object) -> BTreeSet<&str> {
    let maps = match object {
        Object::ConfigMap(map) => vec![&map.data, &map.binary_data],
        Object::Secret(secret) => vec![&secret.data],
        _ => Vec::new(),
    };
    maps.into_iter().flat_map(Labels::keys).map(String::as_str).collect()
}

pub fn value(object: &Object, key: &str) -> Option<Vec<u8>> {
    match object {
        Object::ConfigMap(map) => match map.binary_data.get(key) {
            Some(encoded) => decode_base64(encoded),
            None => Some(map.data.get(key)?.clone().into_bytes()),
        },
        Object::Secret(secret) => decode_base64(secret.data.get(key)?),
        _ => None,
    }
}
