//! The endpoints for the cluster's administrator: CA rotation, a broker's certificate, and backups.

use std::sync::Arc;

use axum::extract::{RawQuery, State};
use axum::http::Method;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use drupe_core::authorization::Permissions;
use drupe_core::cluster::{Cluster, Now};
use drupe_core::enrol::CertificateAuthority;
use drupe_model::api::authority::{BrokerFiles, Status};
use drupe_model::api::failure::Failure;
use drupe_model::kinds::settings;
use drupe_model::{Key, Kind, Node};

use super::{Answer, Api};
use crate::pki::Pki;

pub(super) fn key() -> Key {
    Key::new(Kind::Settings, "", settings::NAME)
}

pub(super) fn record(cluster: &mut Cluster, permissions: &Permissions, verb: &str, now: Now) {
    if let Some(settings) = cluster.store.get(&key()).cloned() {
        cluster.store.audit(&permissions.name, verb, &settings, Vec::new(), now.wall);
    }
}

fn status(cluster: &Cluster, pki: &Pki) -> Status {
    let (authority, nodes) = (pki.authority(), cluster.store.scan::<Node>(None));
    let trust = authority.trust_sha256();
    let waiting = nodes.filter(|node| node.status.identity.trust_sha256 != trust);
    Status {
        is_changing: authority.is_changing(),
        waiting: waiting.map(|node| node.metadata.name.to_string()).collect(),
    }
}

/// `waiting` must not be empty.
fn boards_lack_ca(waiting: &[String]) -> Failure {
    let message = format!(
        "{} and {} more lack the new CA, and would be locked out; wait for them, or add --force",
        waiting[0],
        waiting.len() - 1
    );
    Failure::new(409, message)
}

/// `GET` reports on the CA's rotation, and `POST` starts or finishes it.
pub async fn change(
    State(api): State<Arc<Api>>,
    Extension(permissions): Extension<Permissions>,
    method: Method,
    RawQuery(query): RawQuery,
) -> Answer {
    permissions.require_admin(&key())?;
    let query = query.unwrap_or_default();
    let has = |name: &str, value: &str| {
        form_urlencoded::parse(query.as_bytes()).any(|pair| pair == (name.into(), value.into()))
    };
    let (steps, force) = ((has("step", "start"), has("step", "finish")), has("force", "true"));
    let pki = api.pki.clone();
    // This runs on the engine's thread, so that no board can enrol between the check and the change.
    let job = api.engine.call(move |cluster, now| {
        let Status { is_changing, waiting } = status(cluster, &pki);
        let (verb, outcome) = match steps {
            _ if method != Method::POST => return Ok(status(cluster, &pki)),
            (true, false) if is_changing => return Ok(status(cluster, &pki)),
            (true, false) => ("start-ca", pki.start_change()),
            (false, true) if !is_changing => {
                return Err(Failure::new(409, "there is no new CA; run `drupe ca start`"));
            }
            (false, true) if !waiting.is_empty() && !force => return Err(boards_lack_ca(&waiting)),
            (false, true) => ("finish-ca", pki.finish_change()),
            _ => return Err(Failure::new(400, "step must be start or finish")),
        };
        cluster.set_trust(&pki.authority().pem, now);
        outcome.map_err(|error| Failure::new(500, format!("{error:#}")))?;
        record(cluster, &permissions, verb, now);
        Ok(status(cluster, &pki))
    });
    Ok(Json(job.await?).into_response())
}

pub async fn certify_broker(
    State(api): State<Arc<Api>>,
    Extension(permissions): Extension<Permissions>,
) -> Answer {
    permissions.require_admin(&key())?;
    api.engine
        .update(move |cluster, now| record(cluster, &permissions, "certify-broker", now))
        .await;
    let authority = api.pki.authority();
    let [certificate, key] =
        authority.certify_broker().map_err(|error| Failure::new(500, format!("{error:#}")))?;
    Ok(Json(BrokerFiles { certificate, key, authorities: authority.pem.clone() }).into_response())
}
