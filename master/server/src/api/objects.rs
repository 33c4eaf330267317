//! Routes a request about a Kubernetes object to the handler for its verb and subresource.

use super::network;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::response::IntoResponse;
use drupe_model::Kind;
use drupe_model::api::failure::Failure;
use drupe_wire::message::StreamKind;

use super::target::Target;
use super::{
    Answer, Api, delete, exec, host, join, list, logs, placement, port_forward, read, scale, usage,
    volumes, watch, write,
};

pub async fn dispatch(State(api): State<Arc<Api>>, request: Request) -> Answer {
    let (head, body) = request.into_parts();
    let target = Target::parse(&head)?;
    let (kind, verb, method) = (target.kind, target.verb, &head.method);
    let not_allowed =
        || Failure::new(405, format!("{method} is not allowed on this path of {}", kind.plural()));
    if verb.is_empty() {
        return Err(not_allowed().into());
    }
    if (verb, kind, target.subresource.as_deref()) == ("get", Kind::Node, Some("volumes")) {
        return volumes::sizes::serve(&api, target).await;
    }
    target.authorize()?;
    let is_scalable = kind.is_scalable();
    match (verb, target.subresource.as_deref()) {
        (_, Some("exec" | "attach")) if kind == Kind::Pod => exec::open(&api, target, head).await,
        (_, Some("portforward")) if kind == Kind::Pod && target.text("port").is_empty() => {
            port_forward::open(api, target, head).await
        }
        (_, Some("portforward")) if kind == Kind::Pod => exec::open(&api, target, head).await,
        (_, Some("exec" | "portforward")) if kind == Kind::Node => {
            host::open(&api, target, head).await
        }
        ("get", Some("backup" | "restore")) if kind == Kind::PersistentVolume => {
            volumes::archive::open(&api, target, head).await
        }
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
            Ok(Json(scale::view(&read::find(&api, &target).await?)).into_response())
        }
        ("update" | "patch", Some("scale")) if is_scalable => {
            write::update(&api, target, body).await
        }
        ("update" | "patch", Some("ephemeralcontainers")) if kind == Kind::Pod => {
            write::update(&api, target, body).await
        }
        ("create", Some("accept")) if kind == Kind::Node => join::accept(&api, target).await,
        ("create", Some("eviction")) if kind == Kind::Pod => {
            delete::serve(&api, target, body).await
        }
        // The status is read-only, because only the master and the boards may write it.
        ("get", Some("status")) => read::get(&api, target).await,
        (_, Some("token")) if kind == Kind::ServiceAccount => {
            Err(Failure::new(404, "Drupe has no serviceaccounts/token; get a token with `drupe user kubeconfig NAMESPACE/NAME`").into())
        }
        (_, Some(other)) => {
            Err(Failure::new(404, format!("Drupe has no {}/{other}", kind.plural())).into())
        }
        ("watch", _) => watch::open(&api, target).await,
        ("get", _) => read::get(&api, target).await,
        ("list", _) => list::read(&api, target).await,
        // Nodes cannot be created here, but admission's error tells the user how to add one.
        ("create", _) if kind == Kind::Node => write::create(&api, target, body).await,
        _ if !kind.verbs().contains(&verb) => Err(not_allowed().into()),
        ("create", _) => write::create(&api, target, body).await,
        ("delete", _) => delete::serve(&api, target, body).await,
        _ => write::update(&api, target, body).await,
    }
}
