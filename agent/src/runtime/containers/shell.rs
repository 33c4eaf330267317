//! A long-lived shell in a container, which runs an exec probe's command repeatedly.
//!
//! A separate exec for each attempt would be costly. In Podman, each one writes to the card and
//! leaves a process behind for five minutes.

use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use drupe_wire::frames::{Frames, STDOUT};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::time::timeout;

use crate::runtime::api::TIMEOUT;
use crate::runtime::handle::Runtime;

/// The shell prints only numbers, so more than this means that something is wrong.
const MAX_UNREAD_BYTES: usize = 4096;

/// A running shell. Dropping it closes the shell's input, which ends the shell.
pub struct Shell {
    stream: UnixStream,
    frames: Frames,
    unread: Vec<u8>,
}

impl Runtime {
    /// Starts a shell in the container. Returns `None` if the container has no shell.
    pub async fn shell(&self, id: &str) -> Option<Shell> {
        let (_, stream) = self.exec(id, &["/bin/sh".into()], true, false).await.ok()?;
        let mut shell = Shell { stream, frames: Frames::default(), unread: Vec::new() };
        shell.stream.write_all(b"exec 2>/dev/null; echo 0\n").await.ok()?;
        timeout(TIMEOUT, shell.number()).await.ok()?.ok().map(|_| shell)
    }
}

impl Shell {
    /// Runs the command and returns its exit code, or `None` if it timed out and was killed.
    pub async fn run(
        &mut self,
        command: &[String],
        time_limit: Duration,
    ) -> anyhow::Result<Option<i64>> {
        // Send the command on standard input, so that a probe such as `pgrep -f` does not match the
        // shell itself.
        let words: String =
            command.iter().map(|it| format!(" '{}'", it.replace('\'', r"'\''"))).collect();
        let script = format!(
            "wait; {{ (exec{words}) </dev/null >/dev/null & echo $!; wait $!; echo $?; }} &\n"
        );
        self.stream.write_all(script.as_bytes()).await?;
        let process = timeout(TIMEOUT, self.number()).await??;
        if let Ok(code) = timeout(time_limit, self.number()).await {
            return code.map(Some);
        }
        self.stream.write_all(format!("kill -9 {process}\n").as_bytes()).await?;
        timeout(TIMEOUT, self.number()).await?.map(|_| None)
    }

    /// Reads the next line as a number. This method is cancel safe.
    async fn number(&mut self) -> anyhow::Result<i64> {
        loop {
            if let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
                let line = String::from_utf8(self.unread.drain(..=end).collect())?;
                return line.trim().parse().context("the shell did not print a number");
            }
            let mut buffer = [0; 64];
            let length = self.stream.read(&mut buffer).await?;
            ensure!(length > 0 && self.unread.len() < MAX_UNREAD_BYTES, "the shell has ended");
            let mut input = Bytes::copy_from_slice(&buffer[..length]);
            while let Some((channel, piece)) = self.frames.next(&mut input) {
                self.unread.extend(piece.iter().filter(|_| channel == STDOUT));
            }
        }
    }
}
