//! A value in a Compose file, with its path. Most fields have two syntaxes, and any may contain
//! variables.

use drupe_model::Problem;
use drupe_model::problem::{closest, join, quote};
use drupe_model::quantity::Quantity;
use serde_json::Value;

use super::variables::Variables;
use crate::docker_run;

pub type Outcome<T = ()> = Result<T, Problem>;

#[derive(Clone)]
pub struct Field<'a> {
    pub value: &'a Value,
    pub path: String,
    pub variables: &'a Variables,
}

/// An entry written as `NAME=VALUE` in a list, or as `NAME: VALUE` in a map.
pub struct Pair<'a> {
    pub name: String,
    pub value: Option<String>,
    pub field: Field<'a>,
}

impl<'a> Field<'a> {
    pub fn problem(&self, cause: impl Into<String>) -> Problem {
        Problem::new(&self.path, cause)
    }

    pub fn wrong(&self, form: &str) -> Problem {
        self.problem(format!(
            "is {}, but must be {form}",
            drupe_model::problem::describe(self.value)
        ))
    }

    pub fn unsupported(&self) -> Problem {
        self.problem("is not supported by Drupe").hint("remove it, if the stack can do without")
    }

    pub fn get(&self, key: &str) -> Option<Self> {
        let value = self.value.get(key).filter(|value| !value.is_null())?;
        Some(Self { value, path: join(&self.path, key), variables: self.variables })
    }

    pub fn need(&self, key: &str) -> Outcome<Self> {
        self.get(key).ok_or_else(|| Problem::new(join(&self.path, key), "is required"))
    }

    pub fn entries(&self) -> Outcome<Vec<(&'a str, Self)>> {
        let child = |(key, value): (&'a String, _)| {
            (&**key, Self { value, path: join(&self.path, key), variables: self.variables })
        };
        match self.value {
            Value::Null => Ok(Vec::new()),
            Value::Object(fields) => Ok(fields.iter().map(child).collect()),
            _ => Err(self.wrong("a map of keys and values")),
        }
    }

    /// Refuses any key that is not in the space-separated list `known`. Keys that start with `x-`
    /// are allowed.
    pub fn only(&self, known: &str) -> Outcome {
        self.entries()?.iter().try_for_each(|(key, field)| field.known(key, known))
    }

    pub fn known(&self, key: &str, known: &str) -> Outcome {
        match closest(key, known.split(' ')) {
            Some(near) if near == key => Ok(()),
            Some(near) => {
                Err(self.problem("is an unknown field").hint(format!("did you mean {near}?")))
            }
            // If a misplaced `x-drupe` were ignored, its selector would be lost and the stack would
            // run on every board.
            None if closest(key, [super::EXTENSION]).is_some() => {
                Err(self.problem("belongs at the top of the file"))
            }
            None if key.starts_with("x-") => Ok(()),
            None => Err(self.unsupported()),
        }
    }

    /// Returns the items of a list. Any other value is treated as a list of one.
    pub fn items(&self) -> Vec<Self> {
        let item = |(i, value)| Self {
            value,
            path: format!("{}[{i}]", self.path),
            variables: self.variables,
        };
        self.value.as_array().map_or_else(
            || vec![self.clone()],
            |items| items.iter().enumerate().map(item).collect(),
        )
    }

    pub fn has_variable(&self) -> bool {
        self.value.as_str().is_some_and(|text| text.replace("$$", "").contains('$'))
    }

    pub fn text(&self) -> Outcome<String> {
        match self.value {
            Value::String(text) => self.variables.expand(text).map_err(|cause| self.problem(cause)),
            Value::Bool(_) | Value::Number(_) => Ok(self.value.to_string()),
            _ => Err(self.wrong("text")),
        }
    }

    /// Returns the text under `key`, or an empty string if the key is absent.
    pub fn text_of(&self, key: &str) -> Outcome<String> {
        self.get(key).map_or(Ok(String::new()), |field| field.text())
    }

    pub fn texts(&self) -> Outcome<Vec<String>> {
        self.items().iter().map(Self::text).collect()
    }

    pub fn parse<T>(&self, form: &str, parse: impl Fn(&str) -> Option<T>) -> Outcome<T> {
        let text = self.text()?;
        parse(&text).ok_or_else(|| self.problem(format!("is {}, but must be {form}", quote(&text))))
    }

    pub fn flag(&self) -> Outcome<bool> {
        self.parse("true or false", |text| match &*text.to_lowercase() {
            "true" | "yes" | "on" | "y" => Some(true),
            "false" | "no" | "off" | "n" => Some(false),
            _ => None,
        })
    }

    pub fn flag_of(&self, key: &str) -> Outcome<Option<bool>> {
        self.get(key).map(|field| field.flag()).transpose()
    }

    pub fn bytes(&self) -> Outcome<Quantity> {
        self.parse("an amount such as 128m", docker_run::bytes).map(Quantity::from_bytes)
    }

    /// Parses a duration, and rounds it up to whole seconds.
    pub fn seconds(&self) -> Outcome<u32> {
        self.parse("a time such as 30s or 1m30s", |text| {
            let time: jiff::SignedDuration = if text == "0" { "0s" } else { text }.parse().ok()?;
            u32::try_from(time.as_secs().checked_add((time.subsec_nanos() > 0).into())?).ok()
        })
    }

    pub fn pairs(&self) -> Outcome<Vec<Pair<'a>>> {
        let entry = |(name, field): (&str, Self)| {
            let value = (!field.value.is_null()).then(|| field.text()).transpose()?;
            Ok(Pair { name: name.into(), value, field })
        };
        let item = |field: Self| {
            let text = field.text()?;
            let (name, value) = text
                .split_once('=')
                .map_or((&*text, None), |(name, value)| (name, Some(value.into())));
            Ok(Pair { name: name.into(), value, field })
        };
        match self.value {
            Value::Array(_) => self.items().into_iter().map(item).collect(),
            _ => self.entries()?.into_iter().map(entry).collect(),
        }
    }

    /// Reads a list of names, or a map from each name to its options.
    pub fn named(&self) -> Outcome<Vec<(String, Self)>> {
        match self.value {
            Value::Object(_) => {
                Ok(self.entries()?.into_iter().map(|(name, field)| (name.into(), field)).collect())
            }
            _ => self
                .items()
                .into_iter()
                .map(|item| Ok((item.text()?, Self { value: &Value::Null, ..item })))
                .collect(),
        }
    }

    /// Reads a list of words, or one string that is split as a shell would split it.
    pub fn words(&self) -> Outcome<Vec<String>> {
        match self.value {
            Value::Array(_) => self.texts(),
            _ => shell_words::split(&self.text()?)
                .map_err(|_| self.problem("has a quote that is never closed")),
        }
    }
}
