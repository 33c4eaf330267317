//! The HTTPS API: a subset of Kubernetes' REST API, the web page, and the door at which boards enrol.

mod auth;
mod authority;
mod bearer;
mod connection;
mod discovery;
mod exec;
mod filter;
mod join;
mod list;
mod logs;
mod monitoring;
mod objects;
mod placement;
mod quota;
mod read;
pub mod releases;
mod revocation;
mod router;
mod scale;
pub mod server;
mod session;
mod snapshot;
mod target;
mod trace;
mod usage;
mod watch;
mod web;
mod write;

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::CONNECTION;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use drupe_model::api::failure::Failure;
use drupe_storage::Storage;
use tokio::sync::Mutex;

use crate::engine::EngineHandle;
use crate::membership::Membership;
use crate::mqtt::MqttServer;
use crate::pki::Pki;
use crate::watch_cache::WatchCache;

/// For a request's head, for its body, and between requests.
const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_BODY_BYTES: usize = 1024 * 1024;
const NO_DRY_RUN: &str = "this request has no dry run";

pub struct Api {
    pub engine: EngineHandle,
    pub watch_cache: Arc<WatchCache>,
    pub mqtt_server: Arc<MqttServer>,
    pub pki: Arc<Pki>,
    pub storage: Arc<Storage>,
    pub membership: tokio::sync::watch::Receiver<Membership>,
    pub quotas: quota::Quotas,
    pub revocations: Arc<revocation::Revocations>,
    pub sessions: session::Sessions,
    pub releases: releases::Releases,
    /// A plan or a backup copies the store, so administrators make only one at a time.
    pub admin_copy_lock: Arc<Mutex<()>>,
    /// The same for the plans of all other users.
    pub plan_lock: Arc<Mutex<()>>,
}

type Answer = Result<Response, ApiError>;

/// A [`Failure`] that can be sent as a response.
struct ApiError(Failure);

impl From<Failure> for ApiError {
    fn from(failure: Failure) -> Self {
        Self(failure)
    }
}

async fn read_body(body: Body, limit: usize) -> Result<Bytes, Failure> {
    let bytes = tokio::time::timeout(TIMEOUT, axum::body::to_bytes(body, limit)).await;
    let bytes = bytes.map_err(|_| Failure::new(408, "the request's body did not arrive"))?;
    bytes.map_err(|_| {
        Failure::new(413, format!("the request's body is cut off, or over {} KiB", limit >> 10))
    })
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.0.code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        // A connection that is over its user's limit must not stay, in a place that is for strangers.
        let close = (status == StatusCode::TOO_MANY_REQUESTS).then_some([(CONNECTION, "close")]);
        (status, close, Json(self.0.to_json())).into_response()
    }
}
