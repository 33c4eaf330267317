//! Middleware that authenticates each request by its bearer token, and applies the user's quota.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};

use axum::middleware::Next;
use drupe_core::authorization;
use drupe_core::authorization::Permissions;
use drupe_model::api::failure::Failure;
use tracing::{Instrument, Span};

use super::bearer::{TokenDigest, bearer};
use super::connection::ClientConnection;
use super::revocation::Revocation;
use super::{Answer, Api};

pub async fn authenticate(
    State(api): State<Arc<Api>>,
    Extension(connection): Extension<ClientConnection>,
    mut request: Request,
    next: Next,
) -> Answer {
    let token = bearer(request.headers());
    let (digest, session_revocation) =
        api.sessions.find(token).unwrap_or_else(|| (TokenDigest::of(token), Revocation::default()));
    let (permissions, revocation) = if api.membership.borrow().is_admin(&digest.sha256) {
        (Permissions::admin(), session_revocation)
    } else {
        let (TokenDigest { sha256, credential }, revocations) =
            (digest.clone(), api.revocations.clone());
        let name = credential.ok_or_else(authorization::unknown_token)?;
        // Authenticate and subscribe in one job, so that no revocation can happen between the two.
        let job = api.engine.call(move |cluster, now| {
            let permissions = Permissions::of(&cluster.store, &name, &sha256, now.wall)?;
            let revocation = revocations.subscribe(&permissions, session_revocation);
            Ok((permissions, revocation))
        });
        job.await?
    };
    Span::current().record("user", &*permissions.name);
    let quota = api.quotas.of(&permissions);
    if connection.permit.get().is_none() {
        _ = connection.permit.set(quota.acquire_connection()?);
    }
    connection.authenticated.notify_one();
    let permits = tokio::select! {
        biased;
        permits = quota.acquire_request(request.method()) => permits?,
        () = revocation.clone().wait() => return Err(authorization::unknown_token().into()),
    };
    request.extensions_mut().insert(permissions);
    request.extensions_mut().insert(digest);
    request.extensions_mut().insert(revocation);
    request.extensions_mut().insert(quota.clone());
    // The handler runs in its own task, so the permits are held until the work ends even if the
    // client disconnects.
    let work = async move {
        let _held = (quota, permits);
        next.run(request).await
    };
    tokio::spawn(work.in_current_span())
        .await
        .map_err(|error| Failure::new(500, error.to_string()).into())
}
