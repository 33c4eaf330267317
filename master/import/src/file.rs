//! Parses a YAML or JSON file into documents, and finds the line of any field for a message.

use std::fmt;
use std::sync::{Arc, OnceLock};

use drupe_model::Problem;
use serde_json::Value;

use crate::lines::Lines;
use crate::{json, lines};

/// Enough for `plan` to take 10,000 nodes and 50,000 pods.
pub const MAX_FILE_BYTES: usize = 64 * 1024 * 1024;
const MAX_DEPTH: usize = 32;
const MAX_DOCUMENTS: usize = 100_000;
/// The most keys and values in a file.
const MAX_NODES: usize = 5_000_000;
const MAX_NODES_FROM_ALIASES: usize = 100_000;

/// One object from a file.
#[derive(Debug)]
pub struct Document {
    pub value: Value,
    /// What was left out when it was converted from another system's file.
    pub warnings: Vec<Note>,
    /// The images that its Compose file says how to build.
    pub builds: Vec<Build>,
    origin: Origin,
}

/// How to build one container's image.
#[derive(Clone, Debug, Default)]
pub struct Build {
    pub container: String,
    /// The image's repository in its namespace.
    pub repository: String,
    /// A folder, relative to the Compose file, or a URL.
    pub context: String,
    /// The Dockerfile's path in the context, if it is not the usual one.
    pub dockerfile: String,
    pub inline_dockerfile: String,
    /// The platforms to build for if no board is selected yet.
    pub platforms: Vec<String>,
    /// The other flags for `docker build`. Their paths are relative to the Compose file.
    pub flags: Vec<String>,
}

#[derive(Debug)]
enum Origin {
    /// The file, and which of its documents this is.
    Written(Arc<Source>, usize),
    Converted {
        line: u64,
    },
}

/// The text of a file. Finding line numbers is slow, so it is done only when a message needs one.
#[derive(Debug)]
struct Source {
    text: String,
    lines: OnceLock<Vec<Lines>>,
}

/// An error or a warning about a file.
#[derive(Clone, Debug, PartialEq)]
pub struct Note {
    pub line: Option<u64>,
    pub message: String,
}

impl Note {
    /// As in `web.yaml:14: ...`.
    pub fn at(&self, file: &impl fmt::Display) -> String {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        format!("{file}{line}: {}", self.message)
    }
}

impl Document {
    pub(crate) fn converted(value: Value, line: u64, warnings: Vec<Note>) -> Self {
        Self { value, warnings, builds: Vec::new(), origin: Origin::Converted { line } }
    }

    /// To kubectl, `yes` and `no` are booleans. To Compose they are text.
    pub(crate) fn into_yaml_1_2(mut self) -> Self {
        if let Origin::Written(source, 0) = &self.origin
            && let Some(value) = yaml::<Value>(&source.text, true)
                .ok()
                .and_then(|all| all.into_iter().find(|value| !value.is_null()))
        {
            self.value = value;
        }
        self
    }

    /// The text of its file, if it is the first document there.
    pub(crate) fn text(&self) -> &str {
        if let Origin::Written(source, 0) = &self.origin { &source.text } else { "" }
    }

    pub fn note(&self, problem: &Problem) -> Note {
        let hint = problem.hint.as_ref().map(|hint| format!("\n  {hint}")).unwrap_or_default();
        let context =
            if matches!(self.origin, Origin::Converted { .. }) { "once converted, " } else { "" };
        let message = format!("{context}{} {}{hint}", problem.subject(), problem.cause);
        Note { line: Some(self.line(&problem.path)), message }
    }

    /// The line of the field, or else that of the nearest field around it.
    pub fn line(&self, path: &str) -> u64 {
        match &self.origin {
            Origin::Written(source, index) => {
                let all = source
                    .lines
                    .get_or_init(|| lines::of(yaml(&source.text, false).unwrap_or_default()));
                all.get(*index).map_or(1, |lines| lines.find(path))
            }
            Origin::Converted { line } => *line,
        }
    }
}

/// Skips empty documents, and takes the items out of a `List`.
pub fn parse(bytes: &[u8]) -> Result<Vec<Document>, Note> {
    parse_text(text(bytes)?)
}

pub(crate) fn text(bytes: &[u8]) -> Result<String, Note> {
    let whole_file = |message: String| Note { line: None, message };
    if bytes.len() > MAX_FILE_BYTES {
        return Err(whole_file(format!("it is over {} MiB; split it", MAX_FILE_BYTES >> 20)));
    }
    drupe_config::text::decode(bytes).map_err(|error| whole_file(error.to_string()))
}

pub(crate) fn parse_text(text: String) -> Result<Vec<Document>, Note> {
    let values = match json::parse(&text, MAX_DEPTH, MAX_NODES) {
        Some(value) => vec![value],
        None => yaml::<Value>(&text, false).map_err(|error| syntax_error(&error, &text))?,
    };
    let items = values.into_iter().flat_map(|mut value| {
        let is_list = value["kind"] == "List";
        match value.get_mut("items") {
            Some(Value::Array(items)) if is_list => std::mem::take(items),
            _ => vec![value],
        }
    });
    let source = Arc::new(Source { text, lines: OnceLock::new() });
    let document = |(index, value)| Document {
        value,
        warnings: Vec::new(),
        builds: Vec::new(),
        origin: Origin::Written(source.clone(), index),
    };
    Ok(items.filter(|value| !value.is_null()).enumerate().map(document).collect())
}

fn yaml<T: serde::de::DeserializeOwned>(
    text: &str,
    strict_booleans: bool,
) -> Result<Vec<T>, serde_saphyr::Error> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_documents: MAX_DOCUMENTS,
            max_nodes: MAX_NODES,
            max_events: 2 * MAX_NODES,
            max_total_scalar_bytes: MAX_FILE_BYTES,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_NODES_FROM_ALIASES },
        // kubectl reads YAML 1.1, where 0644 is octal.
        legacy_octal_numbers: true,
        strict_booleans: strict_booleans,
        with_snippet: false,
    };
    serde_saphyr::from_multiple_with_options(text, options)
}

fn syntax_error(error: &serde_saphyr::Error, text: &str) -> Note {
    let line = error.location().map(|at| at.line());
    let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
    let message = message.split_once(" at line ").map_or(&*message, |(start, _)| start);
    let is_number = ["number out of range", "finite number"].iter().any(|it| message.contains(it));
    let message =
        if is_number { "this is too large for a number; put quotes around it" } else { message };
    // The parser may report the error one line after the character that caused it.
    let mut nearby = (1..)
        .zip(text.lines())
        .filter(|(number, _)| line.is_some_and(|line| line.abs_diff(*number) < 2));
    match nearby
        .find_map(|(number, text)| Some((number, drupe_config::text::pasted_character_hint(text)?)))
    {
        Some((number, sign)) => Note { line: Some(number), message: sign.into() },
        None => Note { line, message: drupe_wire::text::sanitize(message) },
    }
}
