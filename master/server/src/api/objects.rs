//! Routes a request about a Kubernetes object to the handler for its verb and subresource.

use super::network;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::Method;
use axum::response::IntoResponse;
use drupe_model::Kind;
use drupe_model::api::failure::Failure;
use drupe_wire::message::StreamKind;

use super::target::Target;
use super::{Answer, Api, exec, join, list, logs, placement, read, scale, usage, watch, write};

pub async fn dispatch(State(api): State<Arc<Api>>, request: Request) -> Answer {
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
        ("get", Some("reach")) if kind == Kind::Pod => network::reach(&api, target).await,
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
        // The status is read-only, because only the master and the boards may write it.
        ("get", Some("status")) => read::get(&api, target).await,
        (_, Some(other)) => {
            Err(Failure::new(404, format!("Drupe has no {}/{other}", kind.plural())).into())
        }
        ("watch", _) => watch::open(&api, target).await,
        ("get", _) => read::get(&api, target).await,
        ("list", _) => list::read(&api, target).await,
        // Nodes cannot be created here, but admission's error tells the user how to add one.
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
