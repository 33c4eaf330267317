//! ConfigMaps and Secrets: values that pods get as variables and files.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use drupe_wire::records;

use crate::meta::Metadata;
use crate::{Labels, Object};

records! {
    /// Viewers cannot read one.
    pub struct Secret {
        pub metadata: Metadata,
        pub r#type: String,
        pub immutable: bool,
        /// Each value is in base64.
        pub data: Labels,
        /// Plain text, which is moved into `data` as it is read.
        pub string_data: Labels,
    }

    pub struct ConfigMap {
        pub metadata: Metadata,
        pub immutable: bool,
        pub data: Labels,
        /// Each value is in base64.
        pub binary_data: Labels,
    }
}

pub fn decode(base64: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(base64.replace(['\r', '\n'], "")).ok()
}

/// Those of a ConfigMap or a Secret, in order.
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
            Some(encoded) => decode(encoded),
            None => Some(map.data.get(key)?.clone().into_bytes()),
        },
        Object::Secret(secret) => decode(secret.data.get(key)?),
        _ => None,
    }
}
