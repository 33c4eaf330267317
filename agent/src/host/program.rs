//! Runs the system's programs.

use std::process::Stdio;
use std::time::Duration;
use tokio::io::AsyncWriteExt;

use anyhow::{Context, ensure};
use tokio::process::Command;

/// Runs a program and returns its stdout. If the program fails, the error has the last line of its
/// stderr.
pub async fn output(name: &str, words: &[&str], timeout: Duration) -> anyhow::Result<String> {
    with_input(name, words, "", timeout).await
}

/// Like [`output`], but writes `input` to the program's stdin.
pub async fn with_input(
    name: &str,
    words: &[&str],
    input: &str,
    timeout: Duration,
) -> anyhow::Result<String> {
    let mut command = Command::new(name);
    command.args(words).env_remove("NOTIFY_SOCKET").kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let run = async {
        let mut child = command.spawn()?;
        let stdin = child.stdin.take();
        // A program that fails may not read all its input. Its own error says more than that.
        let write = async { stdin?.write_all(input.as_bytes()).await.ok() };
        tokio::join!(write, child.wait_with_output()).1
    };
    let output = tokio::time::timeout(timeout, run).await;
    let output = output.with_context(|| format!("{name} took over {} s", timeout.as_secs()))?;
    let output = output.with_context(|| format!("cannot run {name}"))?;
    tracing::debug!(program = name, status = %output.status, "ran a program");
    let errors = String::from_utf8_lossy(&output.stderr);
    // RAUC and nft print the cause earlier than their last line.
    let cause = errors.lines().find_map(|line| {
        line.strip_prefix("LastError: ").or(line.split_once(": Error: ").map(|it| it.1))
    });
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
