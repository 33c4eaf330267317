//! One shell in a container, which runs a probe's command again and again.
//!
//! Each exec of Podman's leaves a process behind for five minutes, and writes to the card.

use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use drupe_wire::frames::{Frames, STDOUT};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::time::timeout;

use crate::runtime::api::PATIENCE;
use crate::runtime::handle::Engine;

/// The shell prints only numbers.
const MAX_UNREAD_BYTES: usize = 4096;

/// It ends when it is dropped, since its input does.
pub struct Shell {
    stream: UnixStream,
    frames: Frames,
    unread: Vec<u8>,
}

impl Engine {
    /// Absent if the container has no shell.
    pub async fn shell(&self, id: &str) -> Option<Shell> {
        let (_, stream) = self.exec(id, &["/bin/sh".into()], true, false).await.ok()?;
        let mut shell = Shell { stream, frames: Frames::default(), unread: Vec::new() };
        shell.stream.write_all(b"exec 2>/dev/null; echo 0\n").await.ok()?;
        timeout(PATIENCE, shell.number()).await.ok()?.ok().map(|_| shell)
    }
}

impl Shell {
    /// The command's exit code. Absent if it took too long, and was killed.
    pub async fn run(
        &mut self,
        command: &[String],
        patience: Duration,
    ) -> anyhow::Result<Option<i64>> {
        // The words go in on standard input, where a probe such as `pgrep -f` does not see them.
        let words: String =
            command.iter().map(|it| format!(" '{}'", it.replace('\'', r"'\''"))).collect();
        let script = format!(
            "wait; {{ (exec{words}) </dev/null >/dev/null & echo $!; wait $!; echo $?; }} &\n"
        );
        self.stream.write_all(script.as_bytes()).await?;
        let process = timeout(PATIENCE, self.number()).await??;
        if let Ok(code) = timeout(patience, self.number()).await {
            return code.map(Some);
        }
        self.stream.write_all(format!("kill -9 {process}\n").as_bytes()).await?;
        timeout(PATIENCE, self.number()).await?.map(|_| None)
    }

    /// The next line. It loses nothing if it is cancelled.
    async fn number(&mut self) -> anyhow::Result<i64> {
        loop {
            if let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
                let line = String::from_utf8(self.unread.drain(..=end).collect())?;
                return line.trim().parse().context("the shell printed no number");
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
