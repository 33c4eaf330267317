//! Collects the agent's log and the state of the system, for `drupe node logs` and
//! `drupe node bundle`.
//!
//! Only the files and commands that are listed here are read, and none of them shows a secret.

use std::time::Duration;

use super::program;
use crate::log;

const SECTION_BYTES: usize = 64 * 1024;
const TIMEOUT: Duration = Duration::from_secs(30);
const FILES: [&str; 6] = [
    "/etc/os-release",
    "/proc/cmdline",
    "/proc/uptime",
    "/proc/loadavg",
    "/proc/meminfo",
    "/proc/net/dev",
];

const COMMANDS: [&str; 8] = [
    "df --human-readable --local --exclude-type overlay",
    "ip -brief address",
    "ip route",
    "nft list ruleset",
    "systemctl --failed",
    "rauc status",
    "journalctl --lines 100 --unit rauc",
    "journalctl --lines 300 --dmesg",
];

async fn run(command: &str) -> anyhow::Result<String> {
    let words = Vec::from_iter(command.split(' '));
    program::output(words[0], &words[1..], TIMEOUT).await
}

/// Returns the agent's log. It prefers the journal, which also has the lines from before the agent
/// last restarted.
pub async fn log() -> String {
    if std::env::var_os("JOURNAL_STREAM").is_some()
        && let Ok(text) = run(
            "journalctl --quiet --lines 500 --output cat --unit drupelet --unit drupe-network-*",
        )
        .await
        && !text.is_empty()
    {
        return text;
    }
    log::recent_lines()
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
