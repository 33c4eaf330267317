//! Serves watches, with one line of JSON for each change.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::IntoResponse;
use drupe_model::api::failure::Failure;
use drupe_model::{Object, Packed, PackedChange};
use futures_util::{FutureExt, StreamExt, stream};
use tokio::time::{Instant, timeout_at};

use super::filter::Filter;
use super::read::present;
use super::snapshot::Unsent;
use super::target::Target;
use super::{Answer, Api, JSON, snapshot};
use crate::watch_cache::WatchCache;

/// Clients start a new watch when one ends, so this limit only cleans up after clients that have
/// vanished.
const MAX_WATCH_SECONDS: u64 = 3600;

/// Changes that are ready together are sent together, up to about this size.
const PIECE_BYTES: usize = 32 * 1024;

pub async fn open(api: &Api, target: Target) -> Answer {
    if target.flag("sendInitialEvents")? {
        // On this error, clients fall back to a list followed by a watch.
        return Err(
            Failure::new(422, "sendInitialEvents is not supported; list, then watch").into()
        );
    }
    let filter = Filter::new(&target)?;
    let (version, existing) = match target.value("resourceVersion")? {
        None | Some(0) => {
            let all = snapshot::take_all(api, filter.clone()).await?;
            (all.version, Some(Unsent::new(api.watch_cache.clone(), filter.clone(), all)))
        }
        Some(version) if version < target.permissions.since => {
            return Err(Failure::new(
                410,
                "that resource version is from before your latest grant; list again",
            )
            .into());
        }
        Some(version) => (version, None),
    };
    let seconds =
        target.value("timeoutSeconds")?.filter(|&seconds| seconds > 0).unwrap_or(u64::MAX);
    let end = Instant::now() + Duration::from_secs(seconds.min(MAX_WATCH_SECONDS));
    let revocation = target.revocation.clone().wait();
    let watch = Watch { watch_cache: api.watch_cache.clone(), filter, existing, version };
    let lines = stream::unfold(Some((watch, target)), move |state| async move {
        let (mut watch, target) = state?;
        let (mut piece, mut next) = (Vec::new(), Some(timeout_at(end, watch.next()).await.ok()?));
        while let Some(event) = next {
            match event {
                Ok((kind, object)) => add_line(kind, &present(&target, &object), &mut piece),
                Err(failure) => {
                    add_line("ERROR", &failure.to_json().to_string(), &mut piece);
                    return Some((Ok::<_, Infallible>(piece), None));
                }
            }
            next = (piece.len() < PIECE_BYTES).then(|| watch.next().now_or_never()).flatten();
        }
        Some((Ok(piece), Some((watch, target))))
    });
    Ok((JSON, Body::from_stream(lines.take_until(revocation))).into_response())
}

fn add_line(kind: &str, object: &str, piece: &mut Vec<u8>) {
    for part in [r#"{"type":""#, kind, r#"","object":"#, object, "}\n"] {
        piece.extend_from_slice(part.as_bytes());
    }
}

struct Watch {
    watch_cache: Arc<WatchCache>,
    filter: Filter,
    /// The objects that existed when the watch started, until they have all been sent.
    existing: Option<Unsent>,
    /// The resource version of the last change that was read.
    version: u64,
}

impl Watch {
    async fn next(&mut self) -> Result<(&'static str, Object), Failure> {
        if let Some(object) = self.existing.as_ref().map_or(Ok(None), Unsent::pop)? {
            return Ok(("ADDED", object));
        }
        self.existing = None;
        loop {
            let interest = |kind, namespace: &str| self.filter.covers(kind, namespace);
            let PackedChange { version, sides: [old, new] } =
                self.watch_cache.next(&mut self.version, interest).await?;
            let matching = |side: &Option<Packed>| {
                side.as_ref().map(Packed::unpack).filter(|object| self.filter.matches(object))
            };
            let new = matching(&new);
            // With no selector, the old object matches if the new one does, so it need not be unpacked.
            let is_alike = old.is_some() && new.is_some() && !self.filter.has_selector();
            // An object that starts or stops matching is, to this watcher, added or deleted.
            match [if is_alike { new.clone() } else { matching(&old) }, new] {
                [None, Some(new)] => return Ok(("ADDED", new)),
                [Some(_), Some(new)] => return Ok(("MODIFIED", new)),
                [Some(mut old), None] => {
                    old.metadata_mut().resource_version = version.to_string().into();
                    return Ok(("DELETED", old));
                }
                [None, None] => {}
            }
        }
    }
}
