//! Validation errors and warnings, each with the path of its field.

use std::fmt;

use serde_json::Value;

/// The maximum number of errors, and of warnings, to report. More would not help the user.
const MAX_FINDINGS: usize = 20;

#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    /// The field's path, such as `spec.containers[0].image`. It is empty for the whole object.
    pub path: String,
    /// What is wrong, as a phrase that completes a sentence starting with the path.
    pub cause: String,
    /// How to fix the problem, unless the cause makes that clear.
    pub hint: Option<String>,
}

impl Problem {
    pub fn new(path: impl Into<String>, cause: impl Into<String>) -> Self {
        Self { path: path.into(), cause: cause.into(), hint: None }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Returns the cause and the hint on one line.
    pub fn detail(&self) -> String {
        match &self.hint {
            Some(hint) => format!("{}; {hint}", self.cause),
            None => self.cause.clone(),
        }
    }

    /// Returns the subject of the message: the path, or "the object".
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

/// Quotes a user's value for a message, and truncates it if it is long.
pub fn quote(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(80)];
    format!("{start:?}{}", if start.len() < text.len() { "..." } else { "" })
}

/// Returns the candidate that `word` is most likely a misspelling of.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.get(..word.floor_char_boundary(80))?.to_lowercase();
    (candidates.into_iter())
        .map(|candidate| (strsim::osa_distance(&word, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= (word.len() / 3).min(3))
        .min()
        .map(|(_, candidate)| candidate)
}

/// Describes a value for a message, as in "the number 3".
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

/// Returns a hint for an unknown word: the closest known word or, if none is close, the whole list.
pub fn choices<'a>(word: &str, known: impl Iterator<Item = &'a str> + Clone) -> String {
    match closest(word, known.clone()) {
        Some(near) => format!("did you mean {near}?"),
        None => format!(
            "choose from {}",
            known.filter(|k| !k.is_empty()).collect::<Vec<_>>().join(", ")
        ),
    }
}
