//! What is wrong with an object, and where.

use std::fmt;

use serde_json::Value;

/// Past this many errors, or warnings, more are no help.
const MAX_FINDINGS: usize = 20;

#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    /// As in `spec.containers[0].image`. Empty for the whole object.
    pub path: String,
    /// Finishes a sentence that starts with the path.
    pub cause: String,
    /// What to do about it, unless the cause says so.
    pub hint: Option<String>,
}

impl Problem {
    pub fn new(path: impl Into<String>, cause: impl Into<String>) -> Self {
        Self { path: path.into(), cause: cause.into(), hint: None }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// The cause and the mend, on one line.
    pub fn detail(&self) -> String {
        match &self.hint {
            Some(hint) => format!("{}; {hint}", self.cause),
            None => self.cause.clone(),
        }
    }

    /// What the cause is said of.
    pub fn subject(&self) -> &str {
        if self.path.is_empty() { "the object" } else { &self.path }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.subject(), self.detail())
    }
}

#[derive(Debug, Default)]
pub struct Findings {
    pub errors: Vec<Problem>,
    pub warnings: Vec<Problem>,
}

impl Findings {
    pub fn refuse(&mut self, problem: Problem) {
        if self.errors.len() < MAX_FINDINGS {
            self.errors.push(problem);
        }
    }

    pub fn warn(&mut self, problem: Problem) {
        if self.warnings.len() < MAX_FINDINGS {
            self.warnings.push(problem);
        }
    }

    /// Refuses a value that breaks one of the rules in [`drupe_wire::names`].
    pub fn name(&mut self, path: &str, value: &str, rule: fn(&str) -> Result<(), &'static str>) {
        match rule(value) {
            Ok(()) => {}
            Err(_) if value.is_empty() => self.refuse(Problem::new(path, "is required")),
            Err(rule) => {
                self.refuse(Problem::new(path, format!("is {}, but {rule}", quote(value))))
            }
        }
    }
}

pub fn join(path: &str, field: &str) -> String {
    if path.is_empty() { field.into() } else { [path, ".", field].concat() }
}

/// A user's value, short enough for a message.
pub fn quote(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(80)];
    format!("{start:?}{}", if start.len() < text.len() { "..." } else { "" })
}

/// The candidate that `word` is most likely a misspelling of.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.get(..word.floor_char_boundary(80))?.to_lowercase();
    (candidates.into_iter())
        .map(|candidate| (strsim::osa_distance(&word, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= (word.len() / 3).min(3))
        .min()
        .map(|(_, candidate)| candidate)
}

/// A value in words, such as "the number 3".
pub fn describe(value: &Value) -> String {
    match value {
        Value::Null => "empty".into(),
        Value::Bool(value) => format!("the boolean {value}"),
        Value::Number(value) => format!("the number {value}"),
        Value::String(text) => format!("the text {}", quote(text)),
        Value::Array(_) => "a list".into(),
        Value::Object(_) => "a map".into(),
    }
}

/// A hint for an unknown word: the nearest known one, or else all of them.
pub fn choices<'a>(word: &str, known: impl Iterator<Item = &'a str> + Clone) -> String {
    match closest(word, known.clone()) {
        Some(near) => format!("did you mean {near}?"),
        None => format!(
            "choose from {}",
            known.filter(|k| !k.is_empty()).collect::<Vec<_>>().join(", ")
        ),
    }
}
