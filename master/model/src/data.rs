//! Decoding and validation of the data in ConfigMaps and Secrets.

use base64::prelude::{BASE64_STANDARD, Engine};
use drupe_wire::Labels;

use crate::problem::{Findings, Problem, join};
use crate::validate::{file_name, is_too_long};

const MAX_DATA_BYTES: usize = 512 * 1024;

pub fn decode_base64(base64: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(base64.replace(['\r', '\n'], "")).ok()
}

/// Validates the plain and the base64 data, each given as a field name and its entries. Errors
/// never include a value, since it may be secret.
pub fn validate_data(plain: (&str, &Labels), encoded: (&str, &Labels), findings: &mut Findings) {
    let mut bytes: usize = plain.1.values().map(String::len).sum();
    for (field, map) in [plain, encoded] {
        is_too_long(field, map.len(), findings);
        map.keys().for_each(|key| findings.name(&join(field, key), key, file_name));
    }
    for (key, value) in encoded.1 {
        match decode_base64(value) {
            Some(value) => bytes += value.len(),
            None => findings.refuse(
                Problem::new(join(encoded.0, key), "is not base64")
                    .hint(format!("put plain text under {}", plain.0)),
            ),
        }
    }
    if bytes > MAX_DATA_BYTES {
        findings.refuse(Problem::new("data", format!("holds over {} KiB", MAX_DATA_BYTES >> 10)));
    }
}
