//! Writes the agent's log to stderr, and keeps the latest lines.
//!
//! The agent logs only plain messages, so it does without tracing-subscriber and its 64 kB.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io::Write;
use std::sync::{Mutex, MutexGuard};
use std::time::SystemTime;

use serde_json::json;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

const KEPT_BYTES: usize = 16 * 1024;

static KEPT: Mutex<VecDeque<u8>> = Mutex::new(VecDeque::new());

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

impl Format {
    fn line(self, time: SystemTime, level: Level, message: &str) -> String {
        let time = humantime::format_rfc3339_micros(time.max(SystemTime::UNIX_EPOCH)).to_string();
        match self {
            Self::Text => {
                let message = message.replace(|c: char| c.is_control() && c != '\n', " ");
                format!("{time} {level:>5} {message}\n")
            }
            Self::Json => {
                let object =
                    json!({ "timestamp": time, "level": level.as_str(), "message": message });
                format!("{object}\n")
            }
        }
    }
}

impl Subscriber for Format {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.is_event() && *metadata.level() <= Level::INFO
    }

    fn event(&self, event: &Event) {
        let mut message = String::new();
        event.record(&mut |_: &Field, value: &dyn Debug| message += &format!("{value:?}"));
        let line = self.line(SystemTime::now(), *event.metadata().level(), &message);
        let mut kept = kept();
        while !kept.is_empty() && kept.len() + line.len() > KEPT_BYTES {
            while kept.pop_front().is_some_and(|byte| byte != b'\n') {}
        }
        kept.extend(line.bytes().take(KEPT_BYTES));
        _ = std::io::stderr().write_all(line.as_bytes());
    }

    fn new_span(&self, _: &Attributes) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

fn kept() -> MutexGuard<'static, VecDeque<u8>> {
    KEPT.lock().expect("nothing panics while holding it")
}

pub fn latest() -> String {
    String::from_utf8_lossy(kept().make_contiguous()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_has_no_escape_and_a_clock_before_1970_is_no_fault() {
        let time = SystemTime::UNIX_EPOCH - std::time::Duration::from_secs(1);
        assert_eq!(
            Format::Text.line(time, Level::WARN, "a\x1b[2J"),
            "1970-01-01T00:00:00.000000Z  WARN a [2J\n"
        );
    }
}
