//! The endpoints of the network between boards: the relay's connections, and `drupe reach`.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{AUTHORIZATION, CONNECTION, UPGRADE};
use axum::response::IntoResponse;
use drupe_core::admission;
use drupe_core::explain::reach;
use drupe_model::api::failure::Failure;
use drupe_wire::message::{StreamKind, StreamRequest};
use drupe_wire::network::relay;
use hyper_util::rt::TokioIo;

use super::target::Target;
use super::usage::query_board;
use super::{Answer, Api, TIMEOUT};

/// Turns a board's HTTPS connection into one that carries the relay's frames.
pub async fn relay(State(api): State<Arc<Api>>, request: Request) -> Answer {
    let header = request.headers().get(AUTHORIZATION).and_then(|it| it.to_str().ok());
    let credential = header.and_then(relay::parse_credential);
    let Some((subnet, key, _)) =
        credential.filter(|(subnet, key, ticket)| api.relay.accepts(*subnet, key, ticket))
    else {
        return Err(Failure::new(401, "the relay needs a board's ticket").into());
    };
    // A ticket never expires, and its subnet may be another board's by now.
    if crate::relay::rate_for(&api.engine, subnet, key).await.is_none() {
        return Err(Failure::new(403, "this board is no longer a member of the fleet").into());
    }
    let (upgrade, server) = (hyper::upgrade::on(request), api.relay.clone());
    tokio::spawn(async move {
        if let Ok(stream) = upgrade.await {
            server.serve(subnet, TokioIo::new(stream)).await;
        }
    });
    Ok((StatusCode::SWITCHING_PROTOCOLS, [(CONNECTION, "upgrade"), (UPGRADE, relay::UPGRADE)])
        .into_response())
}

/// This opens connections as the pod, so it needs the same permissions as `exec`. Its answer describes
/// the Service's pods and policies, so the user must also be allowed to read those.
pub async fn reach(api: &Api, target: Target) -> Answer {
    let (key, permissions, service) =
        (target.key(), target.permissions.clone(), target.text("service").to_owned());
    permissions.check("get", &reach::parse_target(&service, &key.namespace).0, "")?;
    let job = api.engine.call(move |cluster, _| {
        let pod = cluster.store.get(&key).ok_or_else(|| Failure::not_found(&key))?;
        admission::check_exec(&cluster.store, &permissions, pod)?;
        cluster.reach(&key, &service)
    });
    let check = job.await?;
    let reached = match &check.trial {
        Some(trial) => {
            let request = StreamRequest {
                kind: StreamKind::Reach(trial.request.clone()),
                pod: trial.pod_uid.clone(),
                container: trial.container.clone(),
                ..StreamRequest::default()
            };
            let answer = query_board(api, &target.permissions, &trial.node, request, TIMEOUT).await;
            Some(answer.map_err(|failure| failure.message))
        }
        None => None,
    };
    Ok(Json(check.finish(reached)).into_response())
}
