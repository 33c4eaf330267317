//! A container's output, as one stream of plain bytes.

use anyhow::Context;
use bytes::Bytes;
use drupe_wire::frames::Frames;
use drupe_wire::limits::CHUNK_BYTES;
use drupe_wire::message::LogRequest;
use hyper::Method;
use hyper::body::Incoming;
use tokio::time::{Duration, Instant, timeout_at};

use crate::runtime::api::{Error, PATIENCE, new_request, next_data};
use crate::runtime::handle::Engine;
use crate::runtime::instance::Phase;

/// Runtimes write line by line. Lines this close together share a packet, which keeps
/// all of a board's streams together under the hub's rate.
const GATHER: Duration = Duration::from_millis(100);

impl Engine {
    pub async fn logs(&self, request: &LogRequest) -> anyhow::Result<Logs> {
        let instances = self.instances(Some(&request.pod)).await?;
        let mut runs = (instances.iter().rev())
            .filter(|run| run.container == request.container && run.phase != Phase::Created);
        let latest = runs.next().context("the container has not started yet")?;
        let run = match (request.previous, &latest.phase) {
            // Between restarts, the run that has just ended is the previous one.
            (false, _) | (true, Phase::Exited(_)) => latest,
            (true, _) => runs.next().context("the container has no previous run")?,
        };
        let LogRequest { follow, timestamps, .. } = request;
        let mut path = format!(
            "/containers/{}/logs?stdout=true&stderr=true&follow={follow}&timestamps={timestamps}",
            run.id
        );
        path.extend(request.tail.map(|lines| format!("&tail={lines}")));
        path.extend(request.since.map(|seconds| format!("&since={seconds}")));
        let body = self.api.open(new_request(Method::GET, &path), Bytes::new(), PATIENCE).await?;
        Ok(Logs { body, frames: (!run.has_tty).then(Frames::default) })
    }
}

pub struct Logs {
    body: Incoming,
    /// A terminal's output has none.
    frames: Option<Frames>,
}

impl Logs {
    fn unwrap(&mut self, mut input: Bytes, output: &mut Vec<u8>) {
        let Some(frames) = &mut self.frames else { return output.extend(input) };
        while let Some((_, piece)) = frames.next(&mut input) {
            output.extend(piece);
        }
    }

    pub async fn next(&mut self) -> Result<Option<Vec<u8>>, Error> {
        let Some(first) = next_data(&mut self.body).await? else { return Ok(None) };
        let mut output = Vec::new();
        self.unwrap(first, &mut output);
        let deadline = Instant::now() + GATHER;
        while output.len() < CHUNK_BYTES
            && let Ok(more) = timeout_at(deadline, next_data(&mut self.body)).await
            && let Some(more) = more?
        {
            self.unwrap(more, &mut output);
        }
        Ok(Some(output))
    }
}
