//! Runs one of the system's own programs.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::process::Command;

/// Its stdout. If it fails, the error has its last words.
pub async fn output(name: &str, words: &[&str], patience: Duration) -> anyhow::Result<String> {
    let mut command = Command::new(name);
    command.args(words).stdin(Stdio::null()).env_remove("NOTIFY_SOCKET").kill_on_drop(true);
    let output = tokio::time::timeout(patience, command.output()).await;
    let output = output.with_context(|| format!("{name} took over {} s", patience.as_secs()))?;
    let output = output.with_context(|| format!("cannot run {name}"))?;
    tracing::debug!(program = name, status = %output.status, "ran a program");
    let errors = String::from_utf8_lossy(&output.stderr);
    // RAUC gives its cause before a last line that only says that it failed.
    let cause = errors.lines().find_map(|line| line.strip_prefix("LastError: "));
    let cause = cause.or(errors.trim_end().lines().next_back()).unwrap_or_default();
    ensure!(output.status.success(), "{name} failed: {cause}");
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

/// Runs a command as a systemd unit of its own, which has none of the limits of the agent's unit.
pub(crate) async fn run_as_unit(command: &[&str], patience: Duration) -> anyhow::Result<()> {
    let words = [&["--quiet", "--wait", "--pipe", "--collect"], command].concat();
    output("systemd-run", &words, patience).await.map(drop)
}
