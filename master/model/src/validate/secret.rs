//! What makes ConfigMaps and Secrets valid.

use drupe_wire::names;

use super::is_too_long;
use crate::problem::join;
use crate::{ConfigMap, Findings, Labels, Problem, Secret, secret};

const MAX_DATA_BYTES: usize = 512 * 1024;

/// `plain` and `encoded` are each a field's name and its values. No error repeats a value.
fn values(plain: (&str, &Labels), encoded: (&str, &Labels), findings: &mut Findings) {
    let mut bytes: usize = plain.1.values().map(String::len).sum();
    for (field, map) in [plain, encoded] {
        is_too_long(field, map.len(), findings);
        map.keys().for_each(|key| findings.name(&join(field, key), key, file_name));
    }
    for (key, value) in encoded.1 {
        match secret::decode(value) {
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

pub(super) fn config_map(map: &ConfigMap, findings: &mut Findings) {
    values(("data", &map.data), ("binaryData", &map.binary_data), findings);
}

pub(super) fn secret(secret: &Secret, findings: &mut Findings) {
    values(("stringData", &secret.string_data), ("data", &secret.data), findings);
    let needed: &[&str] = match &*secret.r#type {
        "kubernetes.io/dockerconfigjson" => &[".dockerconfigjson"],
        "kubernetes.io/ssh-auth" => &["ssh-privatekey"],
        "kubernetes.io/tls" => &["tls.crt", "tls.key"],
        "kubernetes.io/service-account-token" => {
            return findings.refuse(
                Problem::new("type", "is not supported by Drupe")
                    .hint("use `drupe user kubeconfig NAMESPACE/NAME`"),
            );
        }
        _ => &[],
    };
    for key in needed.iter().filter(|key| !secret.data.contains_key(**key)) {
        findings.refuse(Problem::new(join("data", key), "is required for this type"));
    }
}

pub(super) fn file_name(text: &str) -> names::Verdict {
    let is_name = (1..=253).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
        && text != "."
        && !text.starts_with("..");
    is_name.then_some(()).ok_or("must be a file's name of letters, digits, '-', '_' and '.'")
}
