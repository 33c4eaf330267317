//! Requests to the masters' HTTPS port.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, anyhow};
use bytes::Bytes;
use drupe_wire::images::WAIT_SECONDS;
use drupe_wire::limits::TEXT_BYTES;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::header::HOST;
use hyper::http::request::Builder;
use hyper::{Response, StatusCode};
use tokio::time::timeout;

use crate::net::tls::Trust;
use crate::net::{http, tls};
use crate::state::State;

/// The timeout for a response, and for each piece of its body.
pub const TIMEOUT: Duration = Duration::from_secs(WAIT_SECONDS + 20);

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    status: StatusCode,
    message: String,
}

impl Refusal {
    /// Whether the master has said that it lacks a file. It may lose any other reason to refuse.
    pub fn is_gone(error: &anyhow::Error) -> bool {
        error.downcast_ref::<Self>().is_some_and(|it| it.status == StatusCode::GONE)
    }
}

pub struct Masters {
    state: Arc<State>,
    /// Which of the masters' addresses to try next.
    next: AtomicUsize,
}

impl Masters {
    pub fn new(state: Arc<State>) -> Self {
        Self { state, next: AtomicUsize::new(0) }
    }

    /// Tries each address until one answers.
    pub async fn call(&self, request: Builder, body: Bytes) -> anyhow::Result<Response<Incoming>> {
        let masters = self.state.membership()?.map(|it| it.masters).unwrap_or_default();
        let (request, mut outcome) =
            (request.header(HOST, "drupe").body(body)?, Err(anyhow!("the board knows no master")));
        for master in
            masters.iter().cycle().skip(self.next.load(Ordering::Relaxed)).take(masters.len())
        {
            let attempt = async {
                let stream = tls::connect(master, Trust::saved(&self.state)?.anonymous()).await?;
                anyhow::Ok(timeout(TIMEOUT, http::send(stream, request.clone())).await??)
            };
            let attempt = timeout(tls::CONNECT_TIMEOUT + TIMEOUT, attempt)
                .await
                .unwrap_or_else(|late| Err(late.into()));
            outcome = attempt.with_context(|| format!("cannot reach the master at {master}"));
            if outcome.is_ok() {
                break;
            }
            self.next
                .store((self.next.load(Ordering::Relaxed) + 1) % masters.len(), Ordering::Relaxed);
        }
        let response = outcome?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = collect(response.into_body(), 4 * TEXT_BYTES).await.unwrap_or_default();
        Err(Refusal { status, message: http::error_message(&body) }.into())
    }
}

pub async fn collect(body: Incoming, limit: usize) -> anyhow::Result<Bytes> {
    let body = timeout(TIMEOUT, Limited::new(body, limit).collect()).await?;
    Ok(body.map_err(anyhow::Error::from_boxed)?.to_bytes())
}
