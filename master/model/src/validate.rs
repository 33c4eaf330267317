//! Validation that many kinds share. Each function takes the value's path, to use in its messages.

use drupe_wire::{Labels, names};

use crate::meta::Metadata;
use crate::problem::{Findings, Problem, join, quote};
use crate::schema::MAX_LIST_ITEMS;
use crate::selector::{LabelSelector, Operator, Requirement};

const MAX_ANNOTATION_BYTES: usize = 256 * 1024;

/// Returns each item with its path. If the list is too long, it reports an error and returns
/// nothing.
pub(crate) fn items<'a, T>(
    path: &str,
    list: &'a [T],
    findings: &mut Findings,
) -> Vec<(String, &'a T)> {
    if is_too_long(path, list.len(), findings) {
        return Vec::new();
    }
    list.iter().enumerate().map(|(i, item)| (format!("{path}[{i}]"), item)).collect()
}

pub(crate) fn is_too_long(path: &str, length: usize, findings: &mut Findings) -> bool {
    if length > MAX_LIST_ITEMS {
        findings.refuse(Problem::new(
            path,
            format!("has {length} items, but the most is {MAX_LIST_ITEMS}"),
        ));
    }
    length > MAX_LIST_ITEMS
}

pub(crate) fn labels(path: &str, labels: &Labels, findings: &mut Findings) {
    is_too_long(path, labels.len(), findings);
    for (key, value) in labels {
        let path = join(path, key);
        key_name(&path, key, findings);
        findings.name(&path, value, names::label_value);
    }
}

pub(crate) fn key_name(path: &str, key: &str, findings: &mut Findings) {
    if let Err(rule) = names::label_key(key) {
        findings
            .refuse(Problem::new(path, format!("has the key {}, but a key {rule}", quote(key))));
    }
}

pub(crate) fn labels_and_annotations(path: &str, metadata: &Metadata, findings: &mut Findings) {
    labels(&join(path, "labels"), &metadata.labels, findings);
    let path = join(path, "annotations");
    for key in metadata.annotations.keys() {
        key_name(&join(&path, key), &key.to_lowercase(), findings);
    }
    let bytes: usize =
        metadata.annotations.iter().map(|(key, value)| key.len() + value.len()).sum();
    if bytes > MAX_ANNOTATION_BYTES {
        findings
            .refuse(Problem::new(path, format!("holds over {} KiB", MAX_ANNOTATION_BYTES >> 10)));
    }
}

pub(crate) fn label_selector(path: &str, selector: &LabelSelector, findings: &mut Findings) {
    labels(&join(path, "matchLabels"), &selector.match_labels, findings);
    for (path, wanted) in
        items(&join(path, "matchExpressions"), &selector.match_expressions, findings)
    {
        if matches!(wanted.operator, Some(Operator::Gt | Operator::Lt)) {
            findings.refuse(Problem::new(
                join(&path, "operator"),
                "can be Gt or Lt only in a node affinity",
            ));
        }
        requirement(&path, wanted, findings);
    }
}

pub(crate) fn requirement(path: &str, wanted: &Requirement, findings: &mut Findings) {
    findings.name(&join(path, "key"), &wanted.key, names::label_key);
    let Some(operator) = wanted.operator else {
        return findings.refuse(Problem::new(join(path, "operator"), "is required"));
    };
    let values = join(path, "values");
    let fault = match (operator, &wanted.values[..]) {
        (Operator::Exists | Operator::DoesNotExist, list) => {
            (!list.is_empty()).then_some("must be empty")
        }
        (Operator::Gt | Operator::Lt, [number]) if number.parse::<i64>().is_ok() => None,
        (Operator::Gt | Operator::Lt, [_]) => {
            findings
                .warn(Problem::new(&values, "is not a whole number, so its term matches no node"));
            None
        }
        (Operator::Gt | Operator::Lt, _) => Some("must be one whole number"),
        (_, list) => list.is_empty().then_some("is required"),
    };
    if let Some(fault) = fault {
        findings.refuse(Problem::new(&values, format!("{fault} with {operator:?}")));
    }
    let rule = match operator {
        Operator::Like | Operator::NotLike => pattern,
        // Kubernetes allows a negative number in a preference, although that is not a valid label
        // value.
        Operator::Gt | Operator::Lt if path.contains(".preference.") => return,
        _ => names::label_value,
    };
    for (path, value) in items(&values, &wanted.values, findings) {
        findings.name(&path, value, rule);
    }
}

fn pattern(text: &str) -> names::Verdict {
    let is_pattern =
        text.len() <= 63 && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.*?".contains(c));
    is_pattern.then_some(()).ok_or("must be up to 63 letters, digits, '-', '_', '.', '*' or '?'")
}

pub(crate) fn file_name(text: &str) -> names::Verdict {
    let is_name = (1..=253).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
        && text != "."
        && !text.starts_with("..");
    is_name.then_some(()).ok_or("must be a file's name of letters, digits, '-', '_' and '.'")
}
