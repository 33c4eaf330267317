//! HTTP on the runtime's socket, with a limit on every wait and every size.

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
use super::error::{Error, broken, ignore_not_found};
use crate::net::http;

/// Where Podman has its own API.
pub const LIBPOD: &str = "/v4.0.0/libpod";
/// A Pi Zero with a slow card can take a minute to make a container.
pub const PATIENCE: Duration = Duration::from_secs(120);
const SLOW: Duration = Duration::from_secs(5);
const MAX_HEAD_BYTES: usize = 4096;

pub fn query(path: &str, parameters: &[(&str, &str)]) -> String {
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish();
    format!("{path}?{query}")
}

/// Paths carry no API version. Docker 20.10 knows none above 1.41, and Docker 29 none below 1.44.
pub fn new_request(method: Method, path: &str) -> Builder {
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
        let answer = self.open(new_request(method, path), body.into(), patience).await?;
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
