//! Middleware that authenticates each request by its bearer token, and applies the user's quota.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};

use axum::http::HeaderMap;
use axum::middleware::Next;
use axum::response::Response;
use drupe_core::authorization::{self, Permissions, TokenDigest};
use drupe_model::api::failure::Failure;
use drupe_model::{Key, Kind};
use tracing::{Instrument, Span};

use super::bearer::bearer;
use super::connection::ClientConnection;
use super::revocation::Revocation;
use super::{Answer, Api};

pub async fn authenticate(
    State(api): State<Arc<Api>>,
    Extension(connection): Extension<ClientConnection>,
    request: Request,
    next: Next,
) -> Answer {
    as_user(api, connection, request, |request| next.run(request)).await
}

/// Calls `serve` with the request, to which it has added the user's permissions.
pub async fn as_user<Served: Future<Output = Response> + Send>(
    api: Arc<Api>,
    connection: ClientConnection,
    mut request: Request,
    serve: impl FnOnce(Request) -> Served + Send + 'static,
) -> Answer {
    let token = &bearer(request.headers());
    let (digest, session_revocation) =
        api.sessions.find(token).unwrap_or_else(|| (TokenDigest::of(token), Revocation::default()));
    let (permissions, revocation) = if api.membership.borrow().is_admin(&digest.sha256) {
        (Permissions::admin(), session_revocation)
    } else if !digest.has_claim() {
        return Err(authorization::unknown_token().into());
    } else {
        let (digest, revocations) = (digest.clone(), api.revocations.clone());
        // Authenticate and subscribe in one job, so that no revocation can happen between the two.
        let job = api.engine.call(move |cluster, now| {
            let permissions = Permissions::of(&cluster.store, &digest, now.wall)?;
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
    let permissions = impersonate(&api, permissions, request.headers()).await?;
    request.extensions_mut().insert(permissions);
    request.extensions_mut().insert(digest);
    request.extensions_mut().insert(revocation);
    request.extensions_mut().insert(quota.clone());
    // The handler runs in its own task, so the permits are held until the work ends even if the
    // client disconnects.
    let work = async move {
        let _held = (quota, permits);
        serve(request).await
    };
    tokio::spawn(work.in_current_span())
        .await
        .map_err(|error| Failure::new(500, error.to_string()).into())
}

/// Lets an administrator act as another user, as with `kubectl --as`.
async fn impersonate(
    api: &Api,
    own: Permissions,
    headers: &HeaderMap,
) -> Result<Permissions, Failure> {
    let [users, groups] = ["impersonate-user", "impersonate-group"].map(|name| {
        Vec::from_iter(
            headers
                .get_all(name)
                .iter()
                .map(|it| String::from_utf8_lossy(it.as_bytes()).into_owned()),
        )
    });
    let name = match &users[..] {
        [] if groups.is_empty() => return Ok(own),
        [user] => authorization::from_user_name(user),
        _ => return Err(Failure::new(400, "impersonation needs exactly one user")),
    };
    if !own.is_admin() {
        return Err(Failure::forbidden(
            &Key::new(Kind::User, "", &name),
            "only a cluster administrator may act as another user",
        ));
    }
    tracing::info!("{}: acts as {name}", own.name);
    let job = api.engine.call(move |cluster, _| {
        let mut permissions = Permissions::of_subject(&cluster.store, &name);
        permissions.add_groups(&cluster.store, &groups);
        Ok(permissions)
    });
    job.await
}
