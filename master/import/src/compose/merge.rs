//! Merges one Compose file or service over another, by the rules of the Compose specification.

use serde_json::{Value, json};
use serde_saphyr::granit_parser::{Event, Parser};

/// The keys of a service whose value is a map, or a list of `NAME=VALUE`.
const PAIRS: [&str; 8] = [
    "environment",
    "labels",
    "annotations",
    "sysctls",
    "extra_hosts",
    "build.args",
    "build.labels",
    "deploy.labels",
];
/// Those whose value is a map, or a list of its keys.
const NAMED: [&str; 2] = ["depends_on", "networks"];
/// Those whose value is a list, or its only item.
const LISTS: [&str; 4] = ["dns", "dns_search", "env_file", "tmpfs"];
/// Those whose items replace the ones with the same path in the container.
const MOUNTS: [&str; 4] = ["volumes", "devices", "configs", "secrets"];
const REPLACED: [&str; 3] = ["command", "entrypoint", "healthcheck.test"];

/// A value with the tag `!override`, or with `!reset`, which removes it.
pub struct Tagged {
    pub path: Vec<String>,
    pub is_reset: bool,
}

/// Finds the tagged values that are not inside a list. The text has already been parsed once.
pub fn tags(text: &str) -> Vec<Tagged> {
    // Each level is `None` for a list, or else has the key whose value comes next.
    let (mut levels, mut found) = (Vec::<Option<Option<String>>>::new(), Vec::new());
    if !text.contains("!reset") && !text.contains("!override") {
        return found;
    }
    for (event, _) in Parser::new_from_str(text).map_while(Result::ok) {
        let tag = event.tag().map(|it| it.suffix()).filter(|it| ["reset", "override"].contains(it));
        let path = levels.iter().map(|level| level.clone().flatten()).collect::<Option<_>>();
        found.extend(tag.zip(path).map(|(tag, path)| Tagged { path, is_reset: tag == "reset" }));
        match event {
            Event::MappingStart { .. } | Event::SequenceStart { .. } => {
                levels.push(matches!(event, Event::MappingStart { .. }).then_some(None));
                continue;
            }
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => _ = levels.pop(),
            Event::Scalar { .. } | Event::Alias { .. } => {}
            Event::DocumentEnd { .. } => break,
            _ => continue,
        }
        if let Some(Some(key)) = levels.last_mut() {
            *key = key.is_none().then(|| event.scalar().map_or("", |(text, _)| text).into());
        }
    }
    found
}

pub fn remove(value: &mut Value, path: &[String]) {
    match (value, path) {
        (Value::Object(fields), [key]) => _ = fields.remove(key),
        (Value::Array(items), [key]) => {
            items.retain(|it| it.as_str().and_then(|it| it.split('=').next()) != Some(key))
        }
        (value, [key, rest @ ..]) => {
            value.get_mut(key).into_iter().for_each(|inner| remove(inner, rest))
        }
        _ => {}
    }
}

pub fn file(base: &mut Value, mut over: Value) {
    if let (Some(Value::Object(services)), Some(Value::Object(others))) =
        (base.get_mut("services"), over.get_mut("services"))
    {
        for (name, other) in std::mem::take(others) {
            service(services.entry(name).or_insert(Value::Null), other);
        }
    }
    merge(base, over, None);
}

pub fn service(base: &mut Value, over: Value) {
    merge(base, over, Some(""));
}

/// `key` is the path in a service. Outside of services it is `None`, and a list is replaced.
fn merge(base: &mut Value, mut over: Value, key: Option<&str>) {
    if over.is_null() {
        return;
    }
    let name = key.unwrap_or_default();
    let has_other_driver = name == "logging"
        && !over["driver"].is_null()
        && !base["driver"].is_null()
        && over["driver"] != base["driver"];
    if base.is_null()
        || REPLACED.contains(&name)
        || name.starts_with("ulimits.")
        || has_other_driver
    {
        *base = over;
        return;
    }
    [&mut *base, &mut over].into_iter().for_each(|it| normalize(it, name));
    match (base, over) {
        (Value::Object(fields), Value::Object(others)) => {
            for (name, other) in others {
                let key = key.map(|key| format!("{key}.{name}"));
                merge(
                    fields.entry(name).or_insert(Value::Null),
                    other,
                    key.as_deref().map(|it| it.trim_start_matches('.')),
                );
            }
        }
        (Value::Array(items), Value::Array(others)) if key.is_some() => {
            for other in others {
                match items.iter_mut().find(|it| identity(it, name) == identity(&other, name)) {
                    Some(item) => *item = other,
                    None => items.push(other),
                }
            }
        }
        (base, over) => *base = over,
    }
}

/// Gives a value that has two syntaxes the one in which it is merged.
fn normalize(value: &mut Value, key: &str) {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    *value = match value.take() {
        Value::Object(fields) if PAIRS.contains(&key) => fields
            .into_iter()
            .map(|(name, it)| if it.is_null() { name } else { format!("{name}={}", text(&it)) })
            .collect(),
        Value::Array(names) if NAMED.contains(&key) => {
            let options = if key == "depends_on" {
                json!({ "condition": "service_started" })
            } else {
                json!({})
            };
            names.iter().map(|name| (text(name), options.clone())).collect()
        }
        item @ Value::String(_) if LISTS.contains(&key) => json!([item]),
        context @ Value::String(_) if key == "build" => json!({ "context": context }),
        other => other,
    };
}

/// Two items of a list with the same identity are one.
fn identity(item: &Value, key: &str) -> String {
    match item {
        Value::String(text) if PAIRS.contains(&key) && key != "extra_hosts" => {
            text.split('=').next().unwrap_or_default().into()
        }
        Value::String(text) if MOUNTS.contains(&key) => {
            // A colon inside `${...}` separates nothing.
            let mut depth = 0;
            let is_separator = |c| {
                depth += i32::from(c == '{') - i32::from(c == '}');
                c == ':' && depth == 0
            };
            text.split(is_separator).take(2).last().unwrap_or_default().into()
        }
        Value::Object(_) if MOUNTS.contains(&key) => {
            item["target"].as_str().or(item["source"].as_str()).unwrap_or_default().into()
        }
        Value::String(text) => text.clone(),
        _ => item.to_string(),
    }
}
