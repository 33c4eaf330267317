//! What the board tells of itself on request: the agent's log, and the state of the system.
//!
//! Only what is listed here is read, and none of it holds a secret.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use crate::program;

const LOG_BYTES: usize = 16 * 1024;
const SECTION_BYTES: usize = 64 * 1024;
const PATIENCE: Duration = Duration::from_secs(30);

const FILES: [&str; 6] = [
    "/etc/os-release",
    "/proc/cmdline",
    "/proc/uptime",
    "/proc/loadavg",
    "/proc/meminfo",
    "/proc/net/dev",
];
const COMMANDS: [&str; 6] = [
    "df --human-readable --local --exclude-type overlay",
    "ip -brief address",
    "systemctl --failed",
    "rauc status",
    "journalctl --lines 100 --unit rauc",
    "journalctl --lines 300 --dmesg",
];

static LOG: Mutex<VecDeque<u8>> = Mutex::new(VecDeque::new());

fn kept_log() -> MutexGuard<'static, VecDeque<u8>> {
    LOG.lock().expect("nothing panics while holding it")
}

/// Writes to stderr, and keeps the latest lines.
pub struct Log;

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut log = kept_log();
        while !log.is_empty() && log.len() + line.len() > LOG_BYTES {
            while log.pop_front().is_some_and(|byte| byte != b'\n') {}
        }
        log.extend(line.iter().take(LOG_BYTES));
        io::stderr().write_all(line).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

async fn run(command: &str) -> anyhow::Result<String> {
    let words = Vec::from_iter(command.split(' '));
    program::output(words[0], &words[1..], PATIENCE).await
}

/// The journal's if it is there, since that also has what earlier agents said before they ended.
pub async fn log() -> String {
    if std::env::var_os("JOURNAL_STREAM").is_some()
        && let Ok(text) = run("journalctl --quiet --lines 500 --output cat --unit drupelet").await
        && !text.is_empty()
    {
        return text;
    }
    String::from_utf8_lossy(kept_log().make_contiguous()).into()
}

pub async fn report() -> String {
    let mut report = String::new();
    let mut add = |title: &str, text: anyhow::Result<String>| {
        let text = text.unwrap_or_else(|error| format!("{error:#}"));
        let start = text.ceil_char_boundary(text.len().saturating_sub(SECTION_BYTES));
        report += &format!("\n## {title}\n\n{}\n", text[start..].trim_end());
    };
    add("The agent's log", Ok(log().await));
    for path in FILES {
        add(path, std::fs::read_to_string(path).map_err(Into::into));
    }
    for command in COMMANDS {
        add(command, run(command).await);
    }
    report
}
