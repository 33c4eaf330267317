//! Reads a container's logs as one stream of plain bytes.

use anyhow::Context;
use bytes::Bytes;
use drupe_wire::frames::Frames;
use drupe_wire::limits::CHUNK_BYTES;
use drupe_wire::message::LogRequest;
use hyper::Method;
use hyper::body::Incoming;
use tokio::time::{Duration, Instant, timeout_at};

use crate::host::clock;
use crate::runtime::api::{Error, TIMEOUT, new_request, next_data};
use crate::runtime::handle::Runtime;
use crate::runtime::instance::Phase;

/// Lines within this time of each other share a packet. Runtimes write line by line, which could
/// exceed the master's limit on packets.
const BATCH_DELAY: Duration = Duration::from_millis(100);

impl Runtime {
    pub async fn logs(&self, request: &LogRequest) -> anyhow::Result<Logs> {
        let instances = self.instances(Some(&request.pod)).await?;
        let mut runs = (instances.iter().rev())
            .filter(|run| run.container == request.container && run.phase != Phase::Created);
        let latest = runs.next().context("the container has not started yet")?;
        let run = match (request.previous, &latest.phase) {
            // Between restarts, the instance that has just exited counts as the previous one.
            (false, _) | (true, Phase::Exited(_)) => latest,
            (true, _) => runs.next().context("the container has no previous run")?,
        };
        let LogRequest { follow, timestamps, .. } = request;
        let mut path = format!(
            "/containers/{}/logs?stdout=true&stderr=true&follow={follow}&timestamps={timestamps}",
            run.id
        );
        path.extend(request.tail.map(|lines| format!("&tail={lines}")));
        let start = request.since_seconds.map(|ago| clock::now().saturating_sub(ago));
        let since = start.map(|time| time.max(0).unsigned_abs()).or(request.since);
        path.extend(since.map(|seconds| format!("&since={seconds}")));
        let body = self.api.open(new_request(Method::GET, &path), Bytes::new(), TIMEOUT).await?;
        Ok(Logs { body, frames: (!run.has_tty).then(Frames::default) })
    }
}

pub struct Logs {
    body: Incoming,
    /// `None` if the container has a terminal, whose output is not framed.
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
        let deadline = Instant::now() + BATCH_DELAY;
        while output.len() < CHUNK_BYTES
            && let Ok(more) = timeout_at(deadline, next_data(&mut self.body)).await
            && let Some(more) = more?
        {
            self.unwrap(more, &mut output);
        }
        Ok(Some(output))
    }
}
