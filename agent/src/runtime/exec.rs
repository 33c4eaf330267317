//! A process in a container, with its input and output.

use hyper::Method;
use serde_json::json;
use tokio::net::UnixStream;
use tokio::time::{Duration, sleep};

use super::api::{Error, PATIENCE, within};
use super::{Engine, Instance, text};

/// The runtime's path for it.
pub struct Process(String);

impl Engine {
    /// Without a terminal, the output is in [`drupe_wire::frames`].
    pub async fn exec(
        &self,
        id: &str,
        command: &[String],
        stdin: bool,
        tty: bool,
    ) -> Result<(Process, UnixStream), Error> {
        let body = json!({ "Cmd": command, "AttachStdin": stdin, "AttachStdout": true, "AttachStderr": true, "Tty": tty });
        let made = self
            .api
            .call(Method::POST, &format!("/containers/{id}/exec"), Some(body), PATIENCE)
            .await?;
        let path = format!("/exec/{}", text(&made["Id"]));
        let stream =
            self.api.hijack(&format!("{path}/start"), &json!({ "Tty": tty }).to_string()).await?;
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
        _ = self
            .api
            .call(Method::POST, &format!("{path}/resize?w={width}&h={height}"), None, PATIENCE)
            .await;
    }

    /// Call it once the output has ended. An attached process that runs on counts as 0.
    pub async fn exit_code(&self, Process(path): &Process) -> Result<i64, Error> {
        within(PATIENCE, async {
            loop {
                let state = self.api.get(&format!("{path}/json")).await?;
                if state["Running"] != true {
                    // Podman would keep a record of it for minutes. Docker has no such path.
                    _ = self
                        .api
                        .call(
                            Method::POST,
                            &format!("{}{path}/remove", super::LIBPOD),
                            Some(json!({})),
                            PATIENCE,
                        )
                        .await;
                    return Ok(state["ExitCode"].as_i64().unwrap_or_default());
                }
                sleep(Duration::from_millis(50)).await;
            }
        })
        .await
    }
}
