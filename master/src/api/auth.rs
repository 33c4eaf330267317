//! From a bearer token to rights, and the end of streams whose rights have changed.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use axum::middleware::Next;
use drupe_model::{Object, Time};

use super::{Answer, Api, Recognised};
use crate::failure::Failure;
use crate::feed::Feed;
use crate::rights::{self, Rights};

/// The store's version at which the request's rights were read.
#[derive(Clone, Copy)]
pub struct CheckedAt(pub u64);

/// Far below the engine's queue, so that no user can fill it, nor take the sockets that boards need.
const CONNECTIONS_PER_USER: usize = 128;

/// Each user's connections hold clones of one `Arc`, which so counts them.
#[derive(Default)]
pub struct Seats(Mutex<BTreeMap<String, Weak<()>>>);

impl Seats {
    fn take(&self, user: &str) -> Result<Arc<()>, Failure> {
        let mut seats = self.0.lock().expect("nothing panics while holding it");
        seats.retain(|_, seat| seat.strong_count() > 0);
        let seat = seats.get(user).and_then(Weak::upgrade).unwrap_or_default();
        if Arc::strong_count(&seat) > CONNECTIONS_PER_USER {
            return Err(Failure::new(
                429,
                format!("{user} has {CONNECTIONS_PER_USER} connections open; close some"),
            ));
        }
        seats.insert(user.into(), Arc::downgrade(&seat));
        Ok(seat)
    }
}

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
    let proof = api.sessions.proof(token).unwrap_or_else(|| Proof::of(token));
    let (rights, version) = if api.directory.borrow().is_admin(&proof.sha256) {
        (Rights::admin(), 0)
    } else {
        let Proof { sha256, credential } = proof.clone();
        let name = credential.ok_or_else(rights::unknown_token)?;
        let job = api.engine.call(move |cluster, now| {
            Ok((Rights::of(&cluster.store, &name, &sha256, now.wall)?, cluster.store.version()))
        });
        job.await?
    };
    if recognised.seat.get().is_none() && !rights.is_admin() {
        _ = recognised.seat.set(api.seats.take(&rights.name)?);
    }
    recognised.signal.notify_one();
    request.extensions_mut().insert(rights);
    request.extensions_mut().insert(proof);
    request.extensions_mut().insert(CheckedAt(version));
    Ok(next.run(request).await)
}

/// Completes when the credential expires or is revoked, or its holder loses a grant. It also does
/// if it has lost track, since a client that is still allowed only has to ask again.
pub async fn lapse(feed: Arc<Feed>, rights: Rights, CheckedAt(mut version): CheckedAt) {
    let Some(credential) = &rights.credential else { return std::future::pending().await };
    let is_theirs = |object: &Object| match object {
        Object::Credential(gone) => gone.metadata.uid == credential.metadata.uid,
        Object::Grant(gone) => gone.spec.subject == rights.name,
        _ => false,
    };
    let revocation = async {
        while let Ok(changes) = feed.after(version).await {
            if changes.iter().any(|change| change.new.is_none() && is_theirs(change.object())) {
                return;
            }
            version = changes.last().map_or(version, |change| change.version);
        }
    };
    let seconds = credential
        .expiry()
        .map_or(u32::MAX.into(), |expiry| (expiry.0 - Time::now().0).max(0).unsigned_abs());
    _ = tokio::time::timeout(Duration::from_secs(seconds), revocation).await;
}
