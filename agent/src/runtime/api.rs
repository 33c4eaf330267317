//! HTTP on the runtime's socket, with a limit on every wait and every size.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use bytes::Bytes;
use drupe_wire::text::sanitize;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HOST};
use hyper::http::request::Builder;
use hyper::{Method, Request, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::Notify;
use tracing::debug;

use crate::http;

/// A Pi Zero with a slow card can take a minute to make a container.
pub const PATIENCE: Duration = Duration::from_secs(120);
const SLOW: Duration = Duration::from_secs(5);
const MAX_HEAD_BYTES: usize = 4096;
const MAX_ANSWER_BYTES: usize = 4 * 1024 * 1024;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach {}: {cause}", socket.display())]
    Unreachable { socket: PathBuf, cause: String },
    #[error("the runtime made no progress for {} s", .0.as_secs())]
    Stalled(Duration),
    #[error("the runtime's answer is broken: {0}")]
    Broken(String),
    #[error("{message}")]
    Refused { status: StatusCode, message: String },
    /// The board is not as the container needs it.
    #[error("{0}")]
    Unfit(String),
}

impl Error {
    pub(super) fn refused(status: StatusCode, message: &str) -> Self {
        Self::Refused { status, message: sanitize(message) }
    }

    pub(super) fn is(&self, wanted: StatusCode) -> bool {
        matches!(self, Self::Refused { status, .. } if *status == wanted)
    }
}

pub fn broken(cause: impl ToString) -> Error {
    Error::Broken(cause.to_string())
}

pub fn ignore_not_found(result: Result<Bytes, Error>) -> Result<(), Error> {
    match result {
        Err(error) if !error.is(StatusCode::NOT_FOUND) => Err(error),
        _ => Ok(()),
    }
}

pub fn to_json(body: &impl Serialize) -> Result<String, Error> {
    serde_json::to_string(body).map_err(broken)
}

pub fn from_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(body).map_err(broken)
}

pub fn query(path: &str, parameters: &[(&str, &str)]) -> String {
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish();
    format!("{path}?{query}")
}

/// Paths carry no API version. Docker 20.10 knows none above 1.41, and Docker 29 none below 1.44.
pub fn request(method: Method, path: &str) -> Builder {
    Request::builder()
        .method(method)
        .uri(path)
        .header(HOST, "localhost")
        .header(CONTENT_TYPE, "application/json")
}

pub struct Api {
    pub socket: PathBuf,
    pub trouble: Notify,
}

impl Api {
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        from_json(&self.call(Method::GET, path, String::new(), PATIENCE).await?)
    }

    /// Gets an object, or `None` if the runtime does not have it.
    pub async fn find<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, Error> {
        match self.get(path).await {
            Err(error) if error.is(StatusCode::NOT_FOUND) => Ok(None),
            result => result.map(Some),
        }
    }

    /// Posts a JSON body, and returns the body of the answer.
    pub async fn post(&self, path: &str, body: &(impl Serialize + Sync)) -> Result<Bytes, Error> {
        self.call(Method::POST, path, to_json(body)?, PATIENCE).await
    }

    /// Posts to a path that takes no body, such as that of `start`.
    pub async fn post_empty(&self, path: &str, timeout: Duration) -> Result<Bytes, Error> {
        self.call(Method::POST, path, String::new(), timeout).await
    }

    /// Deletes an object. An object that is already gone is no error.
    pub async fn delete(&self, path: &str) -> Result<(), Error> {
        ignore_not_found(self.call(Method::DELETE, path, String::new(), PATIENCE).await)
    }

    async fn call(
        &self,
        method: Method,
        path: &str,
        body: String,
        patience: Duration,
    ) -> Result<Bytes, Error> {
        let answer = self.open(request(method, path), body.into(), patience).await?;
        within(patience, collect(answer)).await
    }

    fn unreachable(&self, cause: impl ToString) -> Error {
        self.trouble.notify_waiters();
        Error::Unreachable { socket: self.socket.clone(), cause: cause.to_string() }
    }

    /// A POST after whose answer the connection carries a process's input and output.
    pub async fn hijack(&self, path: &str, body: &str) -> Result<UnixStream, Error> {
        debug!(path, "attaching to a process");
        let exchange = async {
            let mut stream = UnixStream::connect(&self.socket).await?;
            let headers = "Host: localhost\r\nConnection: Upgrade\r\nUpgrade: tcp\r\nContent-Type: application/json";
            let request = format!(
                "POST {path} HTTP/1.1\r\n{headers}\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            );
            stream.write_all(request.as_bytes()).await?;
            // A byte at a time, so that none of the output is read with it.
            let mut head = Vec::new();
            while !head.ends_with(b"\r\n\r\n") && head.len() < MAX_HEAD_BYTES {
                head.push(stream.read_u8().await?);
            }
            std::io::Result::Ok((stream, head))
        };
        let (mut stream, head) =
            within(PATIENCE, async { exchange.await.map_err(|e| self.unreachable(e)) }).await?;
        if matches!(head.get(9..12), Some(b"101" | b"200")) {
            return Ok(stream);
        }
        let mut body = Vec::with_capacity(MAX_HEAD_BYTES);
        _ = tokio::time::timeout(Duration::from_secs(1), stream.read_buf(&mut body)).await;
        Err(Error::refused(StatusCode::BAD_REQUEST, &http::error_message(&body)))
    }

    pub async fn open(
        &self,
        request: Builder,
        body: Bytes,
        patience: Duration,
    ) -> Result<Incoming, Error> {
        let request = request.body(body).map_err(broken)?;
        // Only these are logged, because headers and bodies hold logins and variables.
        let (method, path, start) =
            (request.method().clone(), request.uri().clone(), Instant::now());
        let unreachable = |cause: String| self.unreachable(cause);
        let mut exchange = std::pin::pin!(within(patience, async {
            let stream =
                UnixStream::connect(&self.socket).await.map_err(|e| unreachable(e.to_string()))?;
            let response =
                http::send(stream, request).await.map_err(|e| unreachable(e.to_string()))?;
            let (status, body) = (response.status(), response.into_body());
            debug!(%method, %path, status = status.as_u16(), took = ?start.elapsed(), "called the runtime");
            // 304 means "already started" or "already stopped".
            if status.is_success() || status == StatusCode::NOT_MODIFIED {
                return Ok(body);
            }
            Err(Error::refused(status, &http::error_message(&collect(body).await?)))
        }));
        if let Ok(answer) = tokio::time::timeout(SLOW, &mut exchange).await {
            return answer;
        }
        self.trouble.notify_waiters();
        exchange.await
    }
}

pub async fn within<T>(
    patience: Duration,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    tokio::time::timeout(patience, work).await.unwrap_or(Err(Error::Stalled(patience)))
}

async fn collect(body: Incoming) -> Result<Bytes, Error> {
    Ok(Limited::new(body, MAX_ANSWER_BYTES).collect().await.map_err(broken)?.to_bytes())
}

pub async fn next_data(body: &mut Incoming) -> Result<Option<Bytes>, Error> {
    let frame = body.frame().await.transpose().map_err(broken)?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

/// A response that is one JSON value to a line.
pub struct Lines {
    body: Incoming,
    unread: Vec<u8>,
}

impl Lines {
    pub fn new(body: Incoming) -> Self {
        Self { body, unread: Vec::new() }
    }

    /// Loses nothing if it is cancelled.
    pub async fn next<T: DeserializeOwned + Default>(&mut self) -> Result<Option<T>, Error> {
        loop {
            if let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
                let line: Vec<u8> = self.unread.drain(..=end).collect();
                return Ok(Some(serde_json::from_slice(&line).unwrap_or_default()));
            }
            if self.unread.len() > MAX_ANSWER_BYTES {
                return Err(broken("a line has no end"));
            }
            match next_data(&mut self.body).await? {
                Some(data) => self.unread.extend(data),
                None => return Ok(None),
            }
        }
    }
}
