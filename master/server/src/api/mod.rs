//! The HTTPS API: a subset of Kubernetes' REST API, the web page, and the door at which boards enrol.

mod accounts;
mod auth;
pub mod authority;
pub mod discovery;
pub mod exec;
mod filter;
pub mod join;
pub mod lapse;
mod list;
mod logs;
mod monitoring;
pub mod placement;
mod read;
pub mod releases;
mod scale;
pub mod session;

mod snapshot;
mod target;
pub mod usage;
mod watch;
pub mod web;
mod write;

use std::net::TcpListener;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::CONNECTION;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, middleware};
use bytes::Bytes;
use drupe_model::Kind;
use drupe_model::api::METRICS_VERSION;
use drupe_model::api::authority::{BACKUP_PATH, BROKER_PATH};
use drupe_model::api::failure::Failure;
use drupe_model::api::plan::PLAN_PATH;
use drupe_model::api::sign_in::SIGN_IN_PATH;
use drupe_storage::disk::Disk;
use drupe_wire::message::StreamKind;
use hyper::body::Incoming;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::sync::{Mutex, Notify};

use self::target::Target;
use crate::directory::Directory;
use crate::engine::Engine;
use crate::feed::Feed;
use crate::hub::Hub;
use crate::pki::Pki;

/// For a request's head, for its body, and between requests.
const PATIENCE: Duration = Duration::from_secs(60);
const MAX_BODY_BYTES: usize = 1024 * 1024;
const MAX_HEAD_BYTES: usize = 32 * 1024;

pub struct Api {
    pub engine: Engine,
    pub feed: Arc<Feed>,
    pub hub: Arc<Hub>,
    pub pki: Arc<Pki>,
    pub disk: Arc<Disk>,
    pub directory: tokio::sync::watch::Receiver<Directory>,
    pub accounts: accounts::Accounts,
    pub revocations: Arc<lapse::Revocations>,
    pub sessions: session::Sessions,
    pub releases: releases::Releases,
    /// A plan or a backup copies the store, so administrators make only one at a time.
    pub copying: Arc<Mutex<()>>,
    /// The same for the plans of all other users.
    pub planning: Arc<Mutex<()>>,
}

type Answer = Result<Response, ApiError>;

/// A [`Failure`] that can be sent as a response.
pub struct ApiError(Failure);

impl From<Failure> for ApiError {
    fn from(failure: Failure) -> Self {
        Self(failure)
    }
}

/// Fired by a connection's first authenticated request. Until then it counts as a stranger.
#[derive(Clone, Default)]
struct Recognised {
    signal: Arc<Notify>,
    /// Its place among its user's connections.
    seat: Arc<OnceLock<accounts::Seat>>,
    /// Closes it, even while its peer reads nothing.
    end: Arc<Notify>,
}

pub async fn serve(listener: TcpListener, api: Arc<Api>) {
    let pki = api.pki.clone();
    let router = discovery::routes()
        .route(PLAN_PATH, post(placement::plan))
        .route(&format!("/apis/{}/{{*path}}", METRICS_VERSION), get(usage::read))
        .route("/metrics", get(monitoring::metrics))
        .route(SIGN_IN_PATH, post(session::make_code).delete(session::withdraw))
        .route(drupe_model::api::authority::PATH, get(authority::change).post(authority::change))
        .route(BROKER_PATH, post(authority::certify_broker))
        .route(BACKUP_PATH, get(authority::backup))
        .route(
            &format!("{}/{{sha256}}", drupe_model::api::releases::PATH),
            get(releases::upload).put(releases::upload),
        )
        .route_layer(middleware::from_fn(refuse_dry_run))
        .fallback(objects)
        .layer(middleware::from_fn_with_state(api.clone(), auth::authenticate))
        .route(drupe_wire::enrol::PATH, post(join::enrol).get(join::probe))
        .route(
            &format!("{}/{{node}}/{{ticket}}", drupe_wire::upgrade::PATH),
            get(releases::download),
        )
        .route(session::PATH, post(session::begin).delete(session::end))
        .route("/healthz", get("ok"))
        .route("/readyz", get(monitoring::ready))
        .merge(web::routes())
        .method_not_allowed_fallback(async |method: Method| {
            ApiError(Failure::new(405, format!("{method} is not allowed on this path")))
        })
        .layer(middleware::from_fn(web::guard))
        .with_state(api);

    crate::listen::accept(listener, |tcp, lobby| {
        let ([tls, _], recognised) = (pki.acceptors(), Recognised::default());
        let (routes, own) = (TowerToHyperService::new(router.clone()), recognised.clone());
        let service = service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(own.clone());
            routes.call(request)
        });
        let mut connection = Box::pin(async move {
            let stream = TokioIo::new(tls.accept(tcp).await.ok()?);
            let mut http = hyper::server::conn::http1::Builder::new();
            http.timer(TokioTimer::new())
                .header_read_timeout(PATIENCE)
                .max_buf_size(MAX_HEAD_BYTES);
            http.serve_connection(stream, service).with_upgrades().await.ok()
        });
        async move {
            let recognition = async {
                tokio::select! {
                    _ = &mut connection => None,
                    () = recognised.signal.notified() => Some(()),
                }
            };
            if lobby.admit(recognition).await.is_some() {
                tokio::select! {
                    _ = connection => {}
                    () = recognised.end.notified() => {}
                }
            }
        }
    })
    .await;
}

const NO_DRY_RUN: &str = "this request has no dry run";

/// Only objects have one. Elsewhere, to pass over it would be to act in earnest.
async fn refuse_dry_run(request: Request, next: middleware::Next) -> Answer {
    let query = request.uri().query().unwrap_or_default().as_bytes();
    if form_urlencoded::parse(query).any(|(key, _)| key == "dryRun") {
        return Err(Failure::new(400, NO_DRY_RUN).into());
    }
    Ok(next.run(request).await)
}

async fn objects(State(api): State<Arc<Api>>, request: Request) -> Answer {
    let (head, body) = request.into_parts();
    let target = Target::parse(&head)?;
    let (kind, method) = (target.kind, &head.method);
    if kind == Kind::Pod
        && matches!(target.subresource.as_deref(), Some("exec" | "attach" | "portforward"))
    {
        target.permissions.check_write(&target.key())?;
        return exec::open(&api, target, head).await;
    }
    let verb = match (method, target.name.is_some()) {
        (&Method::GET, _) if target.flag("watch")? => "watch",
        (&Method::GET, true) => "get",
        (&Method::GET, false) => "list",
        (&Method::POST, false) => "create",
        (&Method::PUT, true) => "update",
        (&Method::PATCH, true) => "patch",
        (&Method::DELETE, true) => "delete",
        _ => "",
    };
    match *method {
        Method::GET => target.permissions.check_read(&target.key())?,
        _ => target.permissions.check_write(&target.key())?,
    }
    let is_scalable = kind.is_scalable();
    match (verb, target.subresource.as_deref()) {
        ("get", Some("log")) if kind == Kind::Pod => logs::read(&api, target).await,
        ("get", Some("log")) if kind == Kind::Node => {
            logs::of_board(&api, target, StreamKind::Log).await
        }
        ("get", Some("diagnosis")) if kind == Kind::Node => {
            logs::of_board(&api, target, StreamKind::Diagnosis).await
        }
        ("get", Some("history")) if kind == Kind::Node => usage::history(&api, target).await,
        ("get", Some("placement")) if kind.is_workload() => placement::why(&api, target).await,
        ("get", Some("rollout")) => {
            let job = api.engine.call(move |cluster, now| cluster.progress(&target.key(), now));
            Ok(Json(job.await?).into_response())
        }
        ("get", Some("scale")) if is_scalable => {
            Ok(Json(scale::view(&read::fetch(&api, &target).await?)).into_response())
        }
        ("update" | "patch", Some("scale")) if is_scalable => {
            write::update(&api, target, verb == "patch", body).await
        }
        (_, Some("accept")) if kind == Kind::Node && method == Method::POST => {
            join::accept(&api, target).await
        }
        (_, Some("eviction")) if kind == Kind::Pod && method == Method::POST => {
            write::delete(&api, target, body).await
        }
        // Only the master and the boards write it.
        ("get", Some("status")) => read::get(&api, target).await,
        (_, Some(other)) => {
            Err(Failure::new(404, format!("Drupe has no {}/{other}", kind.plural())).into())
        }
        ("watch", _) => watch::open(&api, target).await,
        ("get", _) => read::get(&api, target).await,
        ("list", _) => list::read(&api, target).await,
        // Admission says how a node comes to be.
        ("create", _) if kind == Kind::Node => write::create(&api, target, body).await,
        _ if !kind.verbs().contains(&verb) => Err(Failure::new(
            405,
            format!("{method} is not allowed on this path of {}", kind.plural()),
        )
        .into()),
        ("create", _) => write::create(&api, target, body).await,
        ("delete", _) => write::delete(&api, target, body).await,
        _ => write::update(&api, target, verb == "patch", body).await,
    }
}

async fn read_body(body: Body, limit: usize) -> Result<Bytes, Failure> {
    let bytes = tokio::time::timeout(PATIENCE, axum::body::to_bytes(body, limit)).await;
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
