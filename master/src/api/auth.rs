//! From a bearer token to rights, and to a turn among its user's requests.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use axum::middleware::Next;

use super::lapse::Lapse;
use super::{Answer, Api, Recognised};
use crate::failure::Failure;
use crate::rights::{self, Rights};

/// What is known of a bearer token, without the token.
#[derive(Clone, PartialEq)]
pub struct Proof {
    sha256: String,
    /// The name of the one that it claims to be.
    credential: Option<String>,
}

impl Proof {
    pub fn of(token: &str) -> Self {
        let credential = rights::credential_name(token).map(Into::into);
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
    let (rights, lapse) = if api.directory.borrow().is_admin(&proof.sha256) {
        (Rights::admin(), of_session)
    } else {
        let (Proof { sha256, credential }, revocations) = (proof.clone(), api.revocations.clone());
        let name = credential.ok_or_else(rights::unknown_token)?;
        // Both in one job, so that no revocation can come between them.
        let job = api.engine.call(move |cluster, now| {
            let rights = Rights::of(&cluster.store, &name, &sha256, now.wall)?;
            let lapse = revocations.follow(&rights, of_session);
            Ok((rights, lapse))
        });
        job.await?
    };
    let account = api.accounts.of(&rights);
    if recognised.seat.get().is_none() {
        _ = recognised.seat.set(account.seat()?);
    }
    recognised.signal.notify_one();
    let turn = tokio::select! {
        biased;
        turn = account.turn(request.method()) => turn?,
        () = lapse.clone().wait() => return Err(rights::unknown_token()),
    };
    request.extensions_mut().insert(rights);
    request.extensions_mut().insert(proof);
    request.extensions_mut().insert(lapse);
    request.extensions_mut().insert(account.clone());
    // In a task of its own, the turn lasts as long as the work does, even if the client goes.
    let work = tokio::spawn(async move {
        let _held = (account, turn);
        next.run(request).await
    });
    work.await.map_err(|error| Failure::new(500, error.to_string()))
}
