//! ConfigMaps and Secrets: values that pods get as variables and files.

use std::collections::BTreeMap;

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

/// Those of a ConfigMap or a Secret.
pub fn values(object: &Object) -> BTreeMap<&str, Vec<u8>> {
    let (plain, encoded) = match object {
        Object::ConfigMap(map) => (Some(&map.data), &map.binary_data),
        Object::Secret(secret) => (None, &secret.data),
        _ => return BTreeMap::new(),
    };
    (plain.into_iter().flatten().map(|(key, text)| (&**key, text.clone().into_bytes())))
        .chain(encoded.iter().filter_map(|(key, text)| Some((&**key, decode(text)?))))
        .collect()
}
