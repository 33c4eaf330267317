//! Ends a watch or a stream when the permissions that opened it are revoked or expire.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use axum::BoxError;
use drupe_core::authorization::Permissions;
use drupe_model::{Change, Object, Time};
use futures_util::future::{Either, select_all};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tokio::sync::watch;

/// Signals that a request has lost its permissions: its credential expired or was revoked, its user
/// lost a grant, or its browser session ended. The default value never fires.
#[derive(Clone, Default)]
pub struct Revocation {
    /// The revocation fires when the sender of any of these is dropped.
    dependencies: Vec<watch::Receiver<()>>,
    deadline: Option<Instant>,
}

impl Revocation {
    pub fn or_when_dropped(mut self, sender: &watch::Sender<()>) -> Self {
        self.dependencies.push(sender.subscribe());
        self
    }

    pub fn or_at(self, deadline: Instant) -> Self {
        Self { deadline: Some(self.deadline.map_or(deadline, |own| own.min(deadline))), ..self }
    }

    pub async fn wait(mut self) {
        let dropped =
            self.dependencies.iter_mut().map(|dependency| async { _ = dependency.changed().await });
        let expired = self.deadline.map(|deadline| tokio::time::sleep_until(deadline.into()));
        let ends = dropped.map(Either::Left).chain(expired.map(Either::Right));
        let ends = Vec::from_iter(ends.map(Box::pin));
        if ends.is_empty() {
            return std::future::pending().await;
        }
        select_all(ends).await;
    }

    /// Ends the body with an error on revocation, so that the client cannot mistake it for a
    /// complete response.
    pub fn abort_body<T, E: Into<BoxError>>(
        self,
        body: impl Stream<Item = Result<T, E>>,
    ) -> impl Stream<Item = Result<T, BoxError>> {
        let pieces = Box::pin(body.map_err(Into::into)).take_until(Box::pin(self.wait()));
        stream::unfold(pieces, async |mut pieces| {
            let piece = pieces.next().await;
            let piece = piece.or_else(|| {
                pieces
                    .take_result()
                    .map(|()| Err("the user's permissions were revoked or have expired".into()))
            });
            Some((piece?, pieces))
        })
    }
}

/// Tracks the objects that open requests' permissions rest on, by their uids. It is told of every
/// commit, so it needs no history of changes.
#[derive(Default)]
pub struct Revocations(Mutex<BTreeMap<String, watch::Sender<()>>>);

impl Revocations {
    /// Makes `revocation` also fire when these permissions are revoked or expire.
    pub fn subscribe(&self, permissions: &Permissions, mut revocation: Revocation) -> Revocation {
        let mut all = self.0.lock().expect("the lock is not poisoned");
        for uid in &permissions.sources {
            if !all.contains_key(uid) {
                all.retain(|_, sender| !sender.is_closed());
            }
            revocation = revocation.or_when_dropped(all.entry(uid.clone()).or_default());
        }
        let seconds = permissions.expiry.map(|expiry| (expiry.0 - Time::now().0).max(0));
        let left = seconds.map(|seconds| Duration::from_secs(seconds.unsigned_abs()));
        left.and_then(|left| Instant::now().checked_add(left))
            .into_iter()
            .fold(revocation, Revocation::or_at)
    }

    pub fn publish(&self, changes: &[Change]) {
        let mut all = self.0.lock().expect("the lock is not poisoned");
        for Change { old, new, .. } in changes {
            let Some(old) = old.as_ref().filter(|old| all.contains_key(&*old.metadata().uid))
            else {
                continue;
            };
            let still_holds = new.as_ref().is_some_and(|new| match new {
                // A pod keeps its token while it stops, but must ask again to get a deadline.
                Object::Pod(pod) => {
                    !pod.is_finished()
                        && old.has_spec_of(new)
                        && old.metadata().deletion_timestamp == pod.metadata.deletion_timestamp
                }
                _ => !new.metadata().is_deleted() && old.has_spec_of(new),
            });
            if !still_holds {
                all.remove(&*old.metadata().uid);
            }
        }
    }
}
