//! Printing, for people and for scripts.

use std::io::{self, IsTerminal, Write};

use clap::ValueEnum;
use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Json,
    Yaml,
    /// KIND/NAME, one to a line
    Name,
    /// A table with more columns
    Wide,
}

/// For commands that otherwise say in a line what they did.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Json {
    Json,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum DataFormat {
    Json,
    Yaml,
}

impl DataFormat {
    pub fn print(self, value: &Value) -> anyhow::Result<()> {
        match self {
            Self::Json => json(value)?,
            Self::Yaml => print_line(serde_saphyr::to_string(value)?.trim_end())?,
        }
        Ok(())
    }
}

/// Text in which nothing but line breaks can act on a terminal.
pub fn replace_controls(text: &str) -> String {
    text.replace(|c| drupe_wire::text::is_terminal_control(c) && c != '\n', "\u{fffd}")
}

/// A reader that has seen enough must not stop a command between two of its changes.
pub fn print_line(text: &str) -> io::Result<()> {
    match writeln!(io::stdout(), "{}", replace_controls(text)) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

/// To stderr, which leaves stdout to scripts.
pub fn print_note(text: &str) {
    _ = writeln!(io::stderr(), "{}", replace_controls(text));
}

/// Shows on a terminal how far long work has come, and leaves no trace there.
pub struct Meter {
    title: String,
    total: u64,
    shown: Option<u64>,
}

impl Meter {
    pub fn new(title: String, total: u64) -> Self {
        Self { title: replace_controls(&title), total, shown: None }
    }

    pub fn show(&mut self, done: u64) {
        let percent = done.saturating_mul(100) / self.total.max(1);
        if io::stderr().is_terminal() && self.shown.replace(percent) != Some(percent) {
            _ = write!(io::stderr(), "\r{}: {percent}%", self.title);
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        if self.shown.is_some() {
            _ = write!(io::stderr(), "\r{:1$}\r", "", self.title.len() + 6);
        }
    }
}

pub fn json(value: &impl serde::Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string_pretty(value)?)
}

pub fn list(items: Vec<Value>) -> Value {
    json!({ "apiVersion": "v1", "kind": "List", "metadata": {}, "items": items })
}

/// One object that was named, as it is, and else a `List`. A selection is one however many it
/// holds, so that scripts can rely on its shape.
pub fn one_or_list(mut items: Vec<Value>, is_selection: bool) -> Value {
    if items.len() == 1 && !is_selection { items.remove(0) } else { list(items) }
}

/// Lines up the columns. The result has no final line break.
pub fn format_table(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max()
    };
    let widths: Vec<_> = (0..).map_while(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| cell.clone() + &" ".repeat(width + 3 - cell.chars().count()));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
