//! Checks a user's JSON against the schema, with errors that name the field.
//!
//! Only user input is checked this strictly. The store reads the same types with plain serde.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{Field, Format, Record, Schema, Support, Type};
use crate::problem::{Findings, Problem, choices, closest, describe, join, quote};

/// Reads the value as a `T`. It reports every unknown or unsupported field, and the first value of
/// a wrong type. The top-level `status` is ignored, as in Kubernetes.
pub fn decode<T: Schema + DeserializeOwned>(value: &Value, findings: &mut Findings) -> Option<T> {
    let decoded = check(value, T::TYPE, "", findings).and_then(|checked| {
        serde_json::from_value(checked).map_err(|error| Problem::new("", error.to_string()))
    });
    decoded.map_err(|problem| findings.refuse(problem)).ok()
}

/// Returns a copy of the value that has only the supported fields that are set.
fn check(value: &Value, ty: Type, path: &str, findings: &mut Findings) -> Result<Value, Problem> {
    let mismatch = |wanted: &str| mismatch(value, path, wanted);
    let entries = || value.as_object().ok_or_else(|| mismatch("a map of keys and values"));
    match ty {
        Type::Bool if !value.is_boolean() => Err(mismatch("true or false, without quotes")),
        Type::Bool | Type::Any => Ok(value.clone()),
        Type::Integer { min, max } => integer(value, path, min, max).map(Value::from),
        Type::Text => text(value, path).map(Value::from),
        Type::OneOf(words) => {
            let hint = |word| choices(word, words().iter().copied());
            match value.as_str() {
                Some(word) if words().contains(&word) => Ok(value.clone()),
                Some(word) => {
                    Err(Problem::new(path, format!("cannot be {}", quote(word))).hint(hint(word)))
                }
                None => Err(mismatch("text").hint(hint(""))),
            }
        }
        Type::Parsed(format, parse) => {
            if matches!(format, Format::Text | Format::Time | Format::MicroTime) {
                text(value, path)?;
            }
            parse(value).map(|()| value.clone()).map_err(|cause| Problem::new(path, cause))
        }
        Type::List(item) => {
            let hint = "start each item with '- ', or write [a, b]";
            let items = value.as_array().ok_or_else(|| mismatch("a list").hint(hint))?;
            (items.iter().enumerate())
                .map(|(index, value)| check(value, *item, &format!("{path}[{index}]"), findings))
                .collect()
        }
        Type::Map(item) => (entries()?.iter())
            .map(|(key, value)| Ok((key, check(value, *item, &join(path, key), findings)?)))
            .collect(),
        Type::Record(record) => check_record(entries()?, record, path, findings).map(Value::from),
    }
}

fn check_record(
    entries: &Map<String, Value>,
    record: &'static Record,
    path: &str,
    findings: &mut Findings,
) -> Result<Map<String, Value>, Problem> {
    let mut checked = Map::new();
    for (name, value) in entries {
        if path.is_empty() && matches!(&**name, "apiVersion" | "kind" | "status") {
            continue;
        }
        let path = join(path, name);
        let Some(field) = Type::Record(record).field(name) else {
            findings.refuse(unknown_field(&path, name, record));
            continue;
        };
        match field.support {
            Support::Full if is_unset(field, value) => {}
            Support::Full => {
                _ = checked.insert(name.clone(), check(value, field.ty, &path, findings)?)
            }
            Support::Ignore => {}
            _ if is_empty_or_default(field, value) => {}
            Support::Warn => {
                findings.warn(Problem::new(path, "has no effect in Drupe, and is left out"))
            }
            Support::Refuse => findings.refuse(
                Problem::new(path, "is not supported by Drupe")
                    .hint("remove it, if the workload can do without"),
            ),
        }
    }
    Ok(checked)
}

/// Whether the value means that the field is unset. That is true of null, and of an empty string
/// for an enum, as in a toleration's `effect: ""`.
fn is_unset(field: &Field, value: &Value) -> bool {
    let is_empty_word =
        matches!(field.ty, Type::OneOf(words) if value == "" && !words().contains(&""));
    value.is_null() || (field.keeps_zero && is_empty_word)
}

/// Whether the value is empty or the default. Manifests exported from Kubernetes have many of
/// these, so they are accepted even in unsupported fields.
fn is_empty_or_default(field: &Field, value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(entries) => entries.is_empty(),
        Value::String(text) => text.is_empty() || text == field.default,
        Value::Bool(_) | Value::Number(_) => {
            field.default.parse::<Value>().is_ok_and(|it| it == *value)
        }
    }
}

fn unknown_field(path: &str, name: &str, record: &Record) -> Problem {
    let known = Vec::from_iter(record.supported_fields().map(|field| field.name));
    let hint = match closest(name, known.iter().copied()) {
        Some(near) => format!("did you mean {near}?"),
        None => format!("check its indentation; the fields here are {}", known.join(", ")),
    };
    Problem::new(path, "is an unknown field").hint(hint)
}

fn mismatch(value: &Value, path: &str, wanted: &str) -> Problem {
    Problem::new(path, format!("is {}, but must be {wanted}", describe(value)))
}

fn text<'a>(value: &'a Value, path: &str) -> Result<&'a str, Problem> {
    let problem = || mismatch(value, path, "text");
    match value {
        Value::String(text) => Ok(text),
        Value::Null => Err(problem().hint("give it a value, or write \"\" for none")),
        // The hint does not repeat the value, because YAML parsing may have turned `no` into false,
        // or `0022` into 18.
        Value::Bool(_) | Value::Number(_) => Err(problem().hint("put quotes around it")),
        Value::Array(_) | Value::Object(_) => Err(problem()),
    }
}

fn integer(value: &Value, path: &str, min: i64, max: i64) -> Result<i64, Problem> {
    // Accept 80.0 as 80. kubectl converts it, so such a file works with Kubernetes.
    let whole = || value.as_f64().filter(|it| it.abs() < 1e15)?.to_string().parse().ok();
    let number = value.as_i64().or_else(whole).filter(|number| (min..=max).contains(number));
    number.ok_or_else(|| match value.as_str().map(str::parse::<i64>) {
        Some(Ok(number)) => {
            mismatch(value, path, "a number").hint(format!("write {number} without quotes"))
        }
        _ => mismatch(value, path, &format!("a whole number from {min} to {max}")),
    })
}
