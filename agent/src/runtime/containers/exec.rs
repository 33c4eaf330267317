//! Runs a process in a container, or attaches to the container's main process.

use tokio::net::UnixStream;
use tokio::time::{Duration, sleep};

use crate::runtime::api::{
    CreateExec, CreatedExec, Empty, Error, ExecDetails, LIBPOD, StartExec, TIMEOUT, from_json,
    to_json, with_timeout,
};
use crate::runtime::handle::Runtime;
use crate::runtime::instance::Instance;

/// A process in a container. It holds the process's path in the runtime's API.
pub struct Process(String);

impl Runtime {
    /// Starts a process in a container. Without a terminal, its output is in
    /// [`drupe_wire::frames`].
    pub async fn exec(
        &self,
        id: &str,
        command: &[String],
        stdin: bool,
        tty: bool,
    ) -> Result<(Process, UnixStream), Error> {
        let body = CreateExec {
            attach_stderr: true,
            attach_stdin: stdin,
            attach_stdout: true,
            cmd: command,
            tty,
        };
        let exec: CreatedExec =
            from_json(&self.api.post(&format!("/containers/{id}/exec"), &body).await?)?;
        let path = format!("/exec/{}", exec.id);
        let stream =
            self.api.hijack(&format!("{path}/start"), &to_json(&StartExec { tty })?).await?;
        Ok((Process(path), stream))
    }

    pub async fn attach(
        &self,
        run: &Instance,
        stdin: bool,
    ) -> Result<(Process, UnixStream), Error> {
        let path = format!("/containers/{}", run.id);
        let stream = self
            .api
            .hijack(&format!("{path}/attach?stream=true&stdin={stdin}&stdout=true&stderr=true"), "")
            .await?;
        Ok((Process(path), stream))
    }

    pub async fn resize(&self, Process(path): &Process, width: u16, height: u16) {
        _ = self.api.post_empty(&format!("{path}/resize?w={width}&h={height}"), TIMEOUT).await;
    }

    /// Returns the exit code, once the output has ended. For an attached process, the code is
    /// always 0.
    pub async fn exit_code(&self, Process(path): &Process) -> Result<i64, Error> {
        with_timeout(TIMEOUT, async {
            loop {
                let state: ExecDetails = self.api.get(&format!("{path}/json")).await?;
                if !state.running {
                    // Remove the exec session, which Podman would keep for minutes. Docker has no
                    // such endpoint.
                    _ = self.api.post(&format!("{}{path}/remove", LIBPOD), &Empty {}).await;
                    return Ok(state.exit_code);
                }
                sleep(Duration::from_millis(50)).await;
            }
        })
        .await
    }
}
