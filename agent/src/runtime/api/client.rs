//! HTTP on the runtime's Unix socket, with a limit on every wait and every size.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use bytes::Bytes;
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

use super::body::{collect, from_json, to_json};
use super::error::{Error, ignore_not_found, invalid_response};
use crate::net::http;

/// The path prefix of Podman's own API.
pub const LIBPOD: &str = "/v4.0.0/libpod";
/// The usual timeout of a call. A Pi Zero with a slow card can take a minute to create a container.
pub const TIMEOUT: Duration = Duration::from_secs(120);
const SLOW_CALL: Duration = Duration::from_secs(5);
const MAX_HEAD_BYTES: usize = 4096;

pub fn query(path: &str, parameters: &[(&str, &str)]) -> String {
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish();
    format!("{path}?{query}")
}

/// Starts a request. The path has no API version, because Docker 20.10 supports none above 1.41,
/// and Docker 29 none below 1.44.
pub fn new_request(method: Method, path: &str) -> Builder {
    Request::builder()
        .method(method)
        .uri(path)
        .header(HOST, "localhost")
        .header(CONTENT_TYPE, "application/json")
}

pub struct Api {
    pub socket: PathBuf,
    pub may_be_down: Notify,
}

impl Api {
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        from_json(&self.call(Method::GET, path, String::new(), TIMEOUT).await?)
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
        self.call(Method::POST, path, to_json(body)?, TIMEOUT).await
    }

    /// Posts to a path that takes no body, such as that of `start`.
    pub async fn post_empty(&self, path: &str, timeout: Duration) -> Result<Bytes, Error> {
        self.call(Method::POST, path, String::new(), timeout).await
    }

    /// Deletes an object. It is not an error if the object is already gone.
    pub async fn delete(&self, path: &str) -> Result<(), Error> {
        ignore_not_found(self.call(Method::DELETE, path, String::new(), TIMEOUT).await)
    }

    async fn call(
        &self,
        method: Method,
        path: &str,
        body: String,
        timeout: Duration,
    ) -> Result<Bytes, Error> {
        let answer = self.open(new_request(method, path), body.into(), timeout).await?;
        with_timeout(timeout, collect(answer)).await
    }

    fn unreachable(&self, cause: impl ToString) -> Error {
        self.may_be_down.notify_waiters();
        Error::Unreachable { socket: self.socket.clone(), cause: cause.to_string() }
    }

    /// Sends a POST, and returns the connection, which then carries a process's input and output.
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
            // Read one byte at a time, so that none of the process's output is consumed with the
            // headers.
            let mut head = Vec::new();
            while !head.ends_with(b"\r\n\r\n") && head.len() < MAX_HEAD_BYTES {
                head.push(stream.read_u8().await?);
            }
            std::io::Result::Ok((stream, head))
        };
        let (mut stream, head) =
            with_timeout(TIMEOUT, async { exchange.await.map_err(|e| self.unreachable(e)) })
                .await?;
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
        timeout: Duration,
    ) -> Result<Incoming, Error> {
        let request = request.body(body).map_err(invalid_response)?;
        // Log only the method and the path, because headers and bodies hold logins and variables.
        let (method, path, start) =
            (request.method().clone(), request.uri().clone(), Instant::now());
        let unreachable = |cause: String| self.unreachable(cause);
        let mut exchange = std::pin::pin!(with_timeout(timeout, async {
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
        if let Ok(answer) = tokio::time::timeout(SLOW_CALL, &mut exchange).await {
            return answer;
        }
        self.may_be_down.notify_waiters();
        exchange.await
    }
}

pub async fn with_timeout<T>(
    timeout: Duration,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    tokio::time::timeout(timeout, work).await.unwrap_or(Err(Error::Stalled(timeout)))
}
