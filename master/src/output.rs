//! Prints text, tables and JSON.

use std::io::{self, Write};

use clap::ValueEnum;
use comfy_table::{Table, presets};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Json,
    Yaml,
    /// KIND/NAME, one on each line
    Name,
    /// A table with more columns
    Wide,
}

/// The `--output` format of commands that otherwise print one line about what they did.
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

/// Replaces every control character except the line break, so that the text cannot control a
/// terminal.
pub fn replace_controls(text: &str) -> String {
    text.replace(|c| drupe_wire::text::is_terminal_control(c) && c != '\n', "\u{fffd}")
}

/// Prints to stdout. A closed pipe is ignored, so that a reader such as `head` cannot stop a
/// command halfway through its changes.
pub fn print_line(text: &str) -> io::Result<()> {
    match writeln!(io::stdout(), "{}", replace_controls(text)) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

/// Prints to stderr, so that stdout holds only what scripts need.
pub fn print_note(text: &str) {
    _ = writeln!(io::stderr(), "{}", replace_controls(text));
}

/// Shows a percentage on stderr if that is a terminal, and erases it when dropped.
pub fn progress(title: &str, total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg}: {percent}%").expect("the template is valid");
    let bar = ProgressBar::new(total).with_style(style).with_finish(ProgressFinish::AndClear);
    bar.with_message(replace_controls(title))
}

pub fn json(value: &impl serde::Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string_pretty(value)?)
}

pub fn list(items: Vec<Value>) -> Value {
    json!({ "apiVersion": "v1", "kind": "List", "metadata": {}, "items": items })
}

/// Returns a single named object as it is, and anything else as a `List`. A selection is always a
/// `List`, even of one object, so that scripts can rely on its shape.
pub fn one_or_list(mut items: Vec<Value>, is_selection: bool) -> Value {
    // As in kubectl, the long record of who owns which field is left out.
    let metadata = items.iter_mut().filter_map(|it| it.get_mut("metadata")?.as_object_mut());
    metadata.for_each(|it| _ = it.remove("managedFields"));
    if items.len() == 1 && !is_selection { items.remove(0) } else { list(items) }
}

/// Aligns the columns, three spaces apart. The result has no final line break.
pub fn format_table(rows: &[Vec<String>]) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.add_rows(rows.iter().map(|row| row.iter().map(|cell| replace_controls(cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 3)));
    table.trim_fmt()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_are_three_spaces_apart_even_with_short_rows_and_empty_cells() {
        let rows = [&["NAME", "NODE", "WHY"][..], &["a", "pi-é-4"], &["", "", "a\x1bb"]];
        let rows = rows.map(|row| row.iter().map(ToString::to_string).collect());
        assert_eq!(
            format_table(&rows),
            "NAME   NODE     WHY\na      pi-é-4\n                a\u{fffd}b"
        );
    }
}
