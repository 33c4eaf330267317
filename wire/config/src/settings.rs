//! Reads the TOML files that people write for a board: the agent's settings and the card's.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, Read};
use std::path::Path;

use drupe_wire::{Labels, limits, names};
use serde::de::DeserializeOwned;
use toml::{Spanned, Value};

use crate::text;

pub const MAX_BYTES: usize = 64 * 1024;

/// A `[labels]` table, as it was written.
pub type LabelTable = BTreeMap<Spanned<String>, Value>;

/// The text of a settings file. Its errors give a line's number but never the line itself, which
/// may hold a secret.
pub struct Source {
    name: String,
    pub text: String,
}

impl Source {
    pub fn new(name: impl Display, bytes: &[u8]) -> Result<Self, String> {
        if bytes.len() > MAX_BYTES {
            return Err(format!("{name} is over {} KiB", MAX_BYTES >> 10));
        }
        let text = text::decode(bytes).map_err(|cause| format!("{name}: {cause}"))?;
        Ok(Self { name: name.to_string(), text })
    }

    /// Reads a file. Returns `None` if the file does not exist.
    pub fn read(path: &Path) -> Result<Option<Self>, String> {
        let mut bytes = Vec::new();
        match std::fs::File::open(path)
            .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        {
            Ok(_) => Self::new(path.display(), &bytes).map(Some),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(format!("cannot read {}: {error}", path.display())),
        }
    }

    pub fn error(&self, cause: impl Display) -> String {
        format!("{}: {cause}", self.name)
    }

    pub fn error_on_line(&self, line: usize, cause: impl Display) -> String {
        format!("{}:{line}: {cause}", self.name)
    }

    fn error_at(&self, offset: usize, cause: &str) -> String {
        let line = self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        let pasted = self.text.lines().nth(line).and_then(text::pasted_character_hint);
        self.error_on_line(line + 1, pasted.unwrap_or(cause))
    }

    /// Parses the file. The version is checked first, because errors about a newer format's keys
    /// would be confusing.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, String> {
        let located = |error: toml::de::Error| {
            let hint = match error.message() {
                cause if cause.ends_with("expected a string") => "; put quotes around it",
                cause if cause.ends_with("expected a sequence") => "; put [ and ] around it",
                _ => "",
            };
            self.error_at(
                error.span().map_or(0, |span| span.start),
                &[error.message(), hint].concat(),
            )
        };
        match toml::from_str::<toml::Table>(&self.text).map_err(located)?.get("version") {
            None | Some(Value::Integer(1)) => toml::from_str(&self.text).map_err(located),
            Some(_) => Err(self.error("this Drupe reads only `version = 1`, with no quotes")),
        }
    }

    pub fn labels(&self, table: &LabelTable) -> Result<Labels, String> {
        let label = |key: &String, value: &Value| {
            let value = match value {
                Value::String(text) => text.clone(),
                Value::Boolean(flag) => flag.to_string(),
                Value::Integer(number) => number.to_string(),
                Value::Table(_) => {
                    return Err(format!("put the label key that starts with {key}. in quotes"));
                }
                _ => return Err(format!("put the value of the label {key} in quotes")),
            };
            check_declared_label(key, &value).map(|()| (key.clone(), value))
        };
        let located = |(key, value): (&Spanned<String>, _)| {
            label(key.get_ref(), value).map_err(|cause| self.error_at(key.span().start, &cause))
        };
        let labels = table.iter().map(located).collect::<Result<_, _>>()?;
        check_label_limits(&labels).map_err(|cause| self.error(cause)).map(|()| labels)
    }
}

/// Checks that a board's declared labels are within the limits that the master enforces.
pub fn check_label_limits(labels: &Labels) -> Result<(), String> {
    let bytes: usize = labels.iter().map(|(key, value)| key.len() + value.len()).sum();
    let (count, most) = (limits::LABELS, limits::LABEL_BYTES);
    if labels.len() > count || bytes > most {
        return Err(format!("a board can declare at most {count} labels, of {most} bytes in all"));
    }
    Ok(())
}

/// Checks that a board may declare this label for itself.
pub fn check_declared_label(key: &str, value: &str) -> Result<(), String> {
    if names::is_reserved_label(key) {
        return Err(format!(
            "a board cannot give itself the label {key}; use `drupe label node` or `drupe token create --label`"
        ));
    }
    // Catch a setting that was added at the end of the file, where TOML puts it into the `[labels]`
    // table.
    let settings = "token state-dir keep-alive reserve-memory reserve-cpu facts-dir data-mount \
        data-disk no-proxy ssh-keys console-login release-certificate";
    if settings.split(' ').any(|setting| setting == key) {
        return Err(format!(
            "{key} is a setting, not a label; in a file, settings go above [labels]"
        ));
    }
    names::label(key, value)?;
    names::attribute(key, value)
}

/// The MQTT keep-alive, in seconds.
#[derive(Clone, Copy, Debug, serde::Deserialize)]
#[serde(try_from = "Value")]
pub struct KeepAlive(pub u16);

impl TryFrom<Value> for KeepAlive {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        value
            .as_integer()
            .ok_or("write keep-alive as a number of seconds, without quotes")?
            .to_string()
            .parse()
    }
}

impl std::str::FromStr for KeepAlive {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (min, max) = limits::KEEP_ALIVE_SECONDS.into_inner();
        let seconds = text.parse().ok().filter(|seconds| (min..=max).contains(seconds));
        seconds
            .map(Self)
            .ok_or(format!("keep-alive is {text}, but must be from {min} to {max} seconds"))
    }
}
