//! The HTTPS API. It serves a subset of Kubernetes' REST API, the web page, and the enrolment of
//! boards.
//!
//! `router` lists the paths, and `objects` dispatches the requests about Kubernetes objects.

mod auth;
mod authority;
mod backup;
mod bearer;
mod body;
mod connection;
mod copies;
mod delete;
mod discovery;
mod download;
mod exec;
mod filter;
mod host;
pub mod images;
mod join;
mod list;
mod logs;
mod monitoring;
mod network;
mod objects;
mod patch;
mod placement;
mod port_forward;
mod quota;
mod read;
mod registry;
mod releases;
mod reviews;
mod revocation;
mod router;
mod scale;
pub mod server;
mod session;
mod snapshot;
mod spdy;
mod status;
mod target;
mod trace;
mod upload;
mod usage;
mod volumes;
mod watch;
mod web;
mod write;

pub use self::usage::measure_for_autoscalers;
pub use self::volumes::moves::run as copy_moving_volumes;
use crate::relay::Relay;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::{CONNECTION, CONTENT_TYPE, HeaderName};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use drupe_images::store::Full;
use drupe_model::api::failure::Failure;
use drupe_storage::Storage;
use tokio::sync::Mutex;

use crate::engine::EngineHandle;
use crate::files::Files;
use crate::membership::Membership;
use crate::mqtt::MqttServer;
use crate::pki::Pki;
use crate::watch_cache::WatchCache;

/// How long to wait for a request's headers, for its body, and for the next request.
const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_BODY_BYTES: usize = 1024 * 1024;
const NO_DRY_RUN: &str = "this request does not support a dry run";
/// The header of a response whose body is already JSON text.
const JSON: [(HeaderName, &str); 1] = [(CONTENT_TYPE, "application/json")];

/// The state that every request handler shares.
pub struct Api {
    pub relay: Relay,
    pub engine: EngineHandle,
    pub watch_cache: Arc<WatchCache>,
    pub mqtt_server: Arc<MqttServer>,
    pub pki: Arc<Pki>,
    pub storage: Arc<Storage>,
    pub membership: tokio::sync::watch::Receiver<Membership>,
    pub quotas: quota::Quotas,
    pub revocations: Arc<revocation::Revocations>,
    pub sessions: session::Sessions,
    pub files: Files,
    /// Serializes the uploads of releases, because two of one file would mix their chunks.
    pub uploading: std::sync::Mutex<()>,
    pub images: images::Images,
    pub uploads: registry::Uploads,
    pub downloads: download::Downloads,
    pub followers: copies::Followers,
    pub tickets: volumes::transfer::Tickets,
    /// Lets only one backup or administrator's plan run at a time, because each copies the store.
    pub admin_copy_lock: Arc<Mutex<()>>,
    /// Lets only one plan of any other user run at a time.
    pub plan_lock: Arc<Mutex<()>>,
}

/// What every request handler returns.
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
        Failure::new(413, format!("the request's body is incomplete, or over {} KiB", limit >> 10))
    })
}

/// Runs work that blocks, such as on the store of images. `code` is the status if it fails.
async fn blocking<T: Send + 'static>(
    code: u16,
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> Result<T, Failure> {
    let span = tracing::Span::current();
    let outcome = tokio::task::spawn_blocking(move || span.in_scope(work)).await;
    outcome.map_err(Into::into).flatten().map_err(|error: anyhow::Error| {
        match error.downcast_ref::<Full>() {
            Some(full) => {
                let remedy = "delete some with `drupe delete image`, or raise --image-store-size";
                Failure::new(507, format!("{full}; {remedy}"))
            }
            None => Failure::new(code, format!("{error:#}")),
        }
    })
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.0.code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        // Close a connection that is over its user's quota. Left open, it would keep one of the
        // slots for pending handshakes.
        let close = (status == StatusCode::TOO_MANY_REQUESTS).then_some([(CONNECTION, "close")]);
        (status, close, Json(self.0.to_json())).into_response()
    }
}

/// Does work that reads a whole fleet on a thread of its own, so that no connection waits for it.
async fn in_background<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Failure> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Failure::new(500, error.to_string()))
}
