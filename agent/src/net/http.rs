//! Sends HTTP requests, each on a connection of its own.

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};

/// Sends a request. Dropping the response closes the connection, which cancels the request.
pub async fn send(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    request: Request<Bytes>,
) -> hyper::Result<Response<Incoming>> {
    let (mut sender, connection) = hyper::client::conn::http1::Builder::new()
        .max_buf_size(32 * 1024)
        .handshake(TokioIo::new(stream))
        .await?;
    tokio::spawn(connection.with_upgrades());
    sender.send_request(request.map(Full::new)).await
}

/// Returns the message from the body of an error. The master and both runtimes send
/// `{"message": ...}`.
pub fn error_message(body: &[u8]) -> String {
    #[derive(serde::Deserialize)]
    struct Failure {
        message: String,
    }
    let failure = serde_json::from_slice::<Failure>(body);
    failure.map_or_else(|_| String::from_utf8_lossy(body).into(), |failure| failure.message)
}
