//! Runs the system's programs.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::process::Command;

/// Runs a program and returns its stdout. If the program fails, the error has the last line of its
/// stderr.
pub async fn output(name: &str, words: &[&str], timeout: Duration) -> anyhow::Result<String> {
    let mut command = Command::new(name);
    command.args(words).stdin(Stdio::null()).env_remove("NOTIFY_SOCKET").kill_on_drop(true);
    let output = tokio::time::timeout(timeout, command.output()).await;
    let output = output.with_context(|| format!("{name} took over {} s", timeout.as_secs()))?;
    let output = output.with_context(|| format!("cannot run {name}"))?;
    tracing::debug!(program = name, status = %output.status, "ran a program");
    let errors = String::from_utf8_lossy(&output.stderr);
    // RAUC prints the cause earlier. Its last line only says that it failed.
    let cause = errors.lines().find_map(|line| line.strip_prefix("LastError: "));
    let cause = cause.or(errors.trim_end().lines().next_back()).unwrap_or_default();
    ensure!(output.status.success(), "{name} failed: {cause}");
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

/// Runs a command as a transient systemd unit, which is free of the restrictions on the agent's own
/// unit.
pub(crate) async fn run_as_unit(command: &[&str], timeout: Duration) -> anyhow::Result<()> {
    let words = [&["--quiet", "--wait", "--pipe", "--collect"], command].concat();
    output("systemd-run", &words, timeout).await.map(drop)
}
