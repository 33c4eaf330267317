//! From a bearer token to rights, and to a turn among its user's requests.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use axum::middleware::Next;
use drupe_core::authorization;
use drupe_core::authorization::Permissions;
use drupe_model::api::failure::Failure;

use super::lapse::Lapse;
use super::{Answer, Api, Recognised};

/// What is known of a bearer token, without the token.
#[derive(Clone, PartialEq)]
pub struct Proof {
    sha256: String,
    /// The name of the one that it claims to be.
    credential: Option<String>,
}

impl Proof {
    pub fn of(token: &str) -> Self {
        let credential = authorization::credential_name(token).map(Into::into);
        Self { sha256: hex::encode(drupe_wire::sha256(token.as_bytes())), credential }
    }
}

/// Empty if there is none.
pub fn bearer(headers: &HeaderMap) -> &str {
    let header = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    header
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("Bearer"))
        .map_or("", |(_, token)| token)
}

pub async fn authenticate(
    State(api): State<Arc<Api>>,
    Extension(recognised): Extension<Recognised>,
    mut request: Request,
    next: Next,
) -> Answer {
    let token = bearer(request.headers());
    let (proof, of_session) =
        api.sessions.find(token).unwrap_or_else(|| (Proof::of(token), Lapse::default()));
    let (permissions, lapse) = if api.directory.borrow().is_admin(&proof.sha256) {
        (Permissions::admin(), of_session)
    } else {
        let (Proof { sha256, credential }, revocations) = (proof.clone(), api.revocations.clone());
        let name = credential.ok_or_else(authorization::unknown_token)?;
        // Both in one job, so that no revocation can come between them.
        let job = api.engine.call(move |cluster, now| {
            let permissions = Permissions::of(&cluster.store, &name, &sha256, now.wall)?;
            let lapse = revocations.follow(&permissions, of_session);
            Ok((permissions, lapse))
        });
        job.await?
    };
    let account = api.accounts.of(&permissions);
    if recognised.seat.get().is_none() {
        _ = recognised.seat.set(account.seat()?);
    }
    recognised.signal.notify_one();
    let turn = tokio::select! {
        biased;
        turn = account.turn(request.method()) => turn?,
        () = lapse.clone().wait() => return Err(authorization::unknown_token().into()),
    };
    request.extensions_mut().insert(permissions);
    request.extensions_mut().insert(proof);
    request.extensions_mut().insert(lapse);
    request.extensions_mut().insert(account.clone());
    // In a task of its own, the turn lasts as long as the work does, even if the client goes.
    let work = tokio::spawn(async move {
        let _held = (account, turn);
        next.run(request).await
    });
    work.await.map_err(|error| Failure::new(500, error.to_string()).into())
}
