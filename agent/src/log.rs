//! Writes the agent's log to stderr, and keeps the latest lines in memory.
//!
//! No event at any level may hold a secret, a token or a container's variables. So never log a
//! message, a pod or a request whole: name the fields that are safe.

use std::collections::VecDeque;
use std::io;
use std::io::Write;
use std::sync::{Mutex, MutexGuard, OnceLock};

use drupe_wire::assignment::LogLevel;
use drupe_wire::text::is_terminal_control;
use tracing::{Subscriber, info};
use tracing_subscriber::filter::{LevelFilter, filter_fn};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::{Layer, Registry, fmt, reload};

const RECENT_BYTES: usize = 16 * 1024;

static RECENT: Mutex<VecDeque<u8>> = Mutex::new(VecDeque::new());

/// The level that the agent started with, and the handle that changes the current level.
static LEVEL: OnceLock<(LogLevel, LevelHandle)> = OnceLock::new();

static FORMAT: OnceLock<Format> = OnceLock::new();

type LevelHandle = reload::Handle<LevelFilter, Registry>;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// Starts logging. Only the first call has an effect.
pub fn init(format: Format, level: LogLevel) {
    _ = FORMAT.set(format);
    let (subscriber, handle) = subscriber(format, level);
    if tracing::subscriber::set_global_default(subscriber).is_ok() {
        _ = LEVEL.set((level, handle));
    }
}

/// Applies the level that the master asks for. The log never gets quieter than it was at the start.
pub fn set_assigned_level(assigned: Option<LogLevel>) {
    let Some((at_start, handle)) = LEVEL.get() else { return };
    let wanted = filter(assigned.unwrap_or_default().max(*at_start));
    if handle.clone_current() != Some(wanted) && handle.reload(wanted).is_ok() {
        info!(to = %wanted, "changed the log level");
    }
}

/// The value of `--log-format` for a program that should log as this one does.
pub fn format_flag() -> &'static str {
    if matches!(FORMAT.get(), Some(Format::Json)) { "json" } else { "text" }
}

/// Returns the latest lines of the log.
pub fn recent_lines() -> String {
    String::from_utf8_lossy(recent().make_contiguous()).into()
}

fn subscriber(format: Format, level: LogLevel) -> (impl Subscriber + Send + Sync, LevelHandle) {
    let (filter, handle) = reload::Layer::new(filter(level));
    // `Output` removes control characters from the whole line, and not only from the message.
    let lines =
        fmt::layer().with_writer(|| Output).with_target(false).with_ansi_sanitization(false);
    let lines = match format {
        Format::Text => lines.boxed(),
        Format::Json => lines.json().flatten_event(true).with_current_span(false).boxed(),
    };
    // WireGuard's library warns of every handshake that it repeats.
    let quiet = filter_fn(|event| !event.target().starts_with("boringtun"));
    (Registry::default().with(filter).with(quiet).with(lines), handle)
}

fn filter(level: LogLevel) -> LevelFilter {
    match level {
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Debug => LevelFilter::DEBUG,
        LogLevel::Trace => LevelFilter::TRACE,
    }
}

fn recent() -> MutexGuard<'static, VecDeque<u8>> {
    RECENT.lock().expect("no thread panics while it holds this lock")
}

/// Copies each event to stderr and to [`RECENT`]. The subscriber writes an event in one call.
struct Output;

impl Write for Output {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line =
            String::from_utf8_lossy(event).replace(|c| is_terminal_control(c) && c != '\n', " ");
        let mut recent = recent();
        while !recent.is_empty() && recent.len() + line.len() > RECENT_BYTES {
            while recent.pop_front().is_some_and(|byte| byte != b'\n') {}
        }
        recent.extend(line.bytes().take(RECENT_BYTES));
        // A closed stderr must not stop the agent.
        _ = io::stderr().write_all(line.as_bytes());
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tracing::{debug, info_span, warn};

    use super::*;

    /// Logs one warning and one debug event in a span, and returns the lines that have `mark`.
    fn logged(format: Format, level: LogLevel, mark: &str) -> Vec<String> {
        tracing::subscriber::with_default(subscriber(format, level).0, || {
            let _pod = info_span!("pod", id = %"barn/web\r").entered();
            warn!(error = %"b\x07", "{mark} a\x1b[2J");
            debug!("{mark} detail");
        });
        recent_lines().lines().filter(|line| line.contains(mark)).map(Into::into).collect()
    }

    #[test]
    fn a_text_line_has_its_span_and_fields_and_no_control_characters() {
        let lines = logged(Format::Text, LogLevel::Info, "in-text");
        let lines = Vec::from_iter(lines.iter().filter_map(|line| line.split_once("Z ")));
        assert_eq!(lines.len(), 1);
        assert_eq!(lines[0].0.len(), "1970-01-01T00:00:00.000000".len());
        assert_eq!(lines[0].1, " WARN pod{id=barn/web }: in-text a [2J error=b ");
    }

    #[test]
    fn a_json_line_has_a_timestamp_a_level_and_a_message() {
        let lines = logged(Format::Json, LogLevel::Debug, "in-json");
        let mut lines = Vec::from_iter(lines.iter().map(|line| line.parse::<Value>().unwrap()));
        assert!(lines[0]["timestamp"].take().is_string());
        let expected = json!({
            "timestamp": null,
            "level": "WARN",
            "message": "in-json a\x1b[2J",
            "error": "b\x07",
            "spans": [{ "name": "pod", "id": "barn/web\r" }],
        });
        assert_eq!((&lines[0], &lines[1]["level"]), (&expected, &json!("DEBUG")));
    }
}
