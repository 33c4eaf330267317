//! Making tokens, and answering the boards that bring them.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::HeaderMap;
use axum::http::header::HOST;
use axum::response::IntoResponse;
use drupe_model::Time;
use drupe_wire::address::Endpoint;
use drupe_wire::{enrol as wire, limits};

use super::target::Target;
use super::{Answer, Api, read_body};
use crate::enrol;
use crate::failure::Failure;

fn endpoints(hosts: &[String], port: u16) -> Vec<Endpoint> {
    hosts.iter().map(|host| Endpoint { host: host.clone(), port }).collect()
}

/// Returns the token's text.
pub fn mint(api: &Api, object: &mut drupe_model::Token) -> String {
    enrol::mint(object, &api.pki.authority(), endpoints(&api.hosts, api.api_port)).to_string()
}

pub async fn enrol(State(api): State<Arc<Api>>, request: Request) -> Answer {
    let (head, body) = request.into_parts();
    let body = read_body(body, limits::ENROLMENT_BYTES).await?;
    let request: wire::Request = serde_json::from_slice(&body)
        .map_err(|error| Failure::new(400, format!("this is no enrolment request: {error}")))?;
    enrol::check(&request)?;
    let shared = api.clone();
    let job = api.engine.call(move |cluster, now| {
        enrol::enrol(&mut cluster.store, &shared.pki.authority(), &request, now.wall)
    });
    Ok(Json(directions(&api, &head.headers, job.await?)).into_response())
}

pub async fn accept(api: &Api, target: Target) -> Answer {
    let job = api.engine.call(move |cluster, now| {
        let key = target.key();
        cluster.accept(&key.name, target.text("key"), now)?;
        let node = cluster.store.get(&key).cloned().ok_or_else(|| Failure::not_found(&key))?;
        cluster.store.audit(&target.rights.name, "accept", &node, Vec::new(), now.wall);
        Ok(node)
    });
    Ok(Json(job.await?).into_response())
}

/// Tells anyone what enrolling would, but for a certificate. None of it is secret.
pub async fn probe(State(api): State<Arc<Api>>, headers: HeaderMap) -> Json<wire::Response> {
    Json(directions(&api, &headers, None))
}

fn directions(api: &Api, headers: &HeaderMap, certificate: Option<String>) -> wire::Response {
    let dialled = headers.get(HOST).and_then(|host| host.to_str().ok()?.parse::<Endpoint>().ok());
    // The address that has just worked comes first. Behind a port forward, it is the only one that does.
    let (mut masters, mut brokers) =
        (endpoints(&api.hosts, api.api_port), endpoints(&api.hosts, api.mqtt_port));
    if let Some(dialled) = dialled {
        for (list, port) in [(&mut masters, dialled.port), (&mut brokers, api.mqtt_port)] {
            let first = Endpoint { port, ..dialled.clone() };
            list.retain(|other| *other != first);
            list.insert(0, first);
        }
    }
    let authority = api.pki.authority();
    let (cluster, authorities) = (authority.cluster().into(), authority.pem.clone());
    wire::Response {
        cluster,
        certificate,
        authorities,
        masters,
        brokers,
        time: Some(Time::now().0),
    }
}
