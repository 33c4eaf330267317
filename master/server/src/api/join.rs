//! The endpoints through which a board joins the fleet, and through which an operator accepts one.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::HeaderMap;
use axum::http::header::HOST;
use axum::response::IntoResponse;
use drupe_core::enrol;
use drupe_model::Time;
use drupe_model::api::failure::Failure;
use drupe_wire::address::Endpoint;
use drupe_wire::{enrol as wire, limits};

use super::target::Target;
use super::{Answer, Api, read_body};

pub async fn enrol(State(api): State<Arc<Api>>, request: Request) -> Answer {
    let (head, body) = request.into_parts();
    let body = read_body(body, limits::ENROLMENT_BYTES).await?;
    let request: wire::Request = serde_json::from_slice(&body).map_err(|error| {
        Failure::new(400, format!("the body is not an enrolment request: {error}"))
    })?;
    enrol::check(&request)?;
    let mut response = cluster_info(&api, &head.headers);
    let (pki, membership) = (api.pki.clone(), api.membership.borrow().clone());
    if !membership.brokers.is_empty() {
        response.mailbox =
            Some(enrol::certificate_name(&request.name, &hex::encode(&request.public_key)));
        crate::membership::sort_for_board(&mut response.brokers, &request.name);
    }
    let job = api.engine.call(move |cluster, now| {
        let authority = pki.authority();
        let certificate = enrol::enrol(
            &mut cluster.store,
            &*authority,
            &request,
            &membership.digest(),
            now.wall,
        )?;
        Ok(wire::Response { certificate, authorities: authority.pem.clone(), ..response })
    });
    Ok(Json(job.await?).into_response())
}

pub async fn accept(api: &Api, target: Target) -> Answer {
    if target.is_dry_run() {
        return Err(Failure::new(400, super::NO_DRY_RUN).into());
    }
    let job = api.engine.call(move |cluster, now| {
        let key = target.key();
        cluster.accept(&key.name, target.text("key"), now)?;
        let node = cluster.store.get(&key).cloned().ok_or_else(|| Failure::not_found(&key))?;
        cluster.store.audit(&target.permissions.name, "accept", &node, Vec::new(), now.wall);
        Ok(node)
    });
    Ok(Json(job.await?).into_response())
}

/// Returns the same response as enrolment, but without a certificate. Nothing in it is secret, so
/// it needs no token.
pub async fn probe(State(api): State<Arc<Api>>, headers: HeaderMap) -> Json<wire::Response> {
    Json(cluster_info(&api, &headers))
}

fn cluster_info(api: &Api, headers: &HeaderMap) -> wire::Response {
    let dialled = headers.get(HOST).and_then(|host| host.to_str().ok()?.parse::<Endpoint>().ok());
    let (authority, membership) = (api.pki.authority(), api.membership.borrow());
    wire::Response {
        cluster: authority.cluster().into(),
        certificate: None,
        authorities: authority.pem.clone(),
        masters: membership.api_endpoints(dialled.as_ref()),
        brokers: membership.mqtt_endpoints(dialled.as_ref()),
        mailbox: None,
        time: Some(Time::now().0),
    }
}
