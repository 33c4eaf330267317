//! A collection is a group of nodes, named by a path such as `/shared/site-a`. A node's collection
//! is stored in a label, with dots in place of slashes.

use drupe_wire::names;

/// The collection of a node until an administrator moves it.
pub const DEFAULT: &str = "/shared";

pub fn check(path: &str) -> names::Verdict {
    let is_path = path == "/"
        || path.strip_prefix('/').is_some_and(|rest| {
            rest.len() <= 63 && rest.split('/').all(|part| names::dns_label(part).is_ok())
        });
    is_path.then_some(()).ok_or(
        "must be a path such as /shared/site-a, of up to 64 lower-case letters, digits, '-' and '/'",
    )
}

pub fn label_value(path: &str) -> String {
    path.trim_start_matches('/').replace('/', ".")
}

pub fn from_label_value(value: &str) -> String {
    format!("/{}", value.replace('.', "/"))
}

/// Whether `inner` is `outer` or one of its descendants.
pub fn contains(outer: &str, inner: &str) -> bool {
    let rest = inner.strip_prefix(outer.trim_end_matches('/'));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
