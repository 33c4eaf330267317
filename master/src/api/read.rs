//! Get, list and watch.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use drupe_model::{Object, Time};
use futures_util::StreamExt;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::filter::Filter;
use super::target::Target;
use super::{Answer, Api, auth, table};
use crate::failure::Failure;
use crate::feed::Feed;
use crate::store::Change;

/// Clients watch again when one ends, so this only clears away those that have vanished.
const LONGEST_WATCH_SECONDS: u64 = 3600;

pub async fn fetch(api: &Api, target: &Target) -> Result<Object, Failure> {
    let key = target.key();
    let job = api.engine.call(move |cluster, _| {
        cluster.store.get(&key).cloned().ok_or_else(|| Failure::not_found(&key))
    });
    let object = job.await?;
    if !target.rights.sees(&object) {
        return Err(Failure::forbidden(
            &object.key(),
            &format!("{} has no role that shows it", target.rights.name),
        ));
    }
    Ok(object)
}

pub async fn get(api: &Api, target: Target) -> Answer {
    let mut object = fetch(api, &target).await?;
    // It changes with every packet, so it is no part of what is stored or watched. It is a
    // condition because `kubectl describe` shows those.
    if let Object::Node(node) = &mut object
        && !target.wants_table
        && let Some(summary) = api.hub.traffic(&node.metadata.name)
    {
        let is_connected = node.is_connected();
        Arc::make_mut(node).status.conditions.set(
            "Traffic",
            is_connected,
            "",
            &summary,
            Time::now(),
        );
    }
    Ok(Json(present(&target, &object)).into_response())
}

fn present(target: &Target, object: &Object) -> Value {
    if !target.wants_table {
        return object.to_json();
    }
    json!(table::of(
        target,
        std::slice::from_ref(object),
        &object.metadata().resource_version,
        Time::now()
    ))
}

/// The matching objects, and the version at which they were so.
pub async fn snapshot(api: &Api, filter: Filter) -> Result<(Vec<Object>, u64), Failure> {
    let job = api.engine.call(move |cluster, _| {
        let all = cluster.store.list(filter.kind, filter.namespace.as_deref());
        Ok((
            all.filter(|object| filter.matches(object)).cloned().collect(),
            cluster.store.version(),
        ))
    });
    job.await
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct List {
    api_version: &'static str,
    kind: String,
    metadata: Value,
    items: Vec<Object>,
}

/// `limit` is ignored, as Kubernetes allows: a list always comes whole.
pub async fn list(api: &Api, target: Target) -> Answer {
    let (items, version) = snapshot(api, Filter::new(&target)?).await?;
    let version = version.to_string();
    if target.wants_table {
        return Ok(Json(table::of(&target, &items, &version, Time::now())).into_response());
    }
    let (api_version, kind) = (target.kind.api_version(), format!("{}List", target.kind.name()));
    Ok(Json(List { api_version, kind, metadata: json!({ "resourceVersion": version }), items })
        .into_response())
}

pub async fn watch(api: &Api, target: Target) -> Answer {
    if target.flag("sendInitialEvents")? {
        // Clients answer this by listing first.
        return Err(Failure::new(422, "sendInitialEvents is not supported; list, then watch"));
    }
    let filter = Filter::new(&target)?;
    let (existing, version) = match target.value("resourceVersion")? {
        None | Some(0) => snapshot(api, filter.clone()).await?,
        Some(version) if version < target.rights.since => {
            return Err(Failure::new(
                410,
                "that resource version is from before your latest grant; list again",
            ));
        }
        Some(version) => (Vec::new(), version),
    };
    let seconds =
        target.value("timeoutSeconds")?.filter(|&seconds| seconds > 0).unwrap_or(u64::MAX);
    let lapse = auth::lapse(api.feed.clone(), target.rights.clone(), target.checked_at);
    let watch = Watch {
        feed: api.feed.clone(),
        target,
        filter,
        unsent: existing.into_iter().map(|object| ("ADDED", object)).collect(),
        version: Some(version),
        end: Instant::now() + Duration::from_secs(seconds.min(LONGEST_WATCH_SECONDS)),
    };
    let lines = futures_util::stream::unfold(watch, async |mut watch| {
        let (kind, object) = watch.next().await?;
        Some((
            Ok::<_, Infallible>(format!("{}\n", json!({ "type": kind, "object": object }))),
            watch,
        ))
    });
    Ok(([(CONTENT_TYPE, "application/json")], Body::from_stream(lines.take_until(lapse)))
        .into_response())
}

struct Watch {
    feed: Arc<Feed>,
    target: Target,
    filter: Filter,
    unsent: VecDeque<(&'static str, Object)>,
    /// Of the last change that was read. Absent after an error.
    version: Option<u64>,
    end: Instant,
}

impl Watch {
    async fn next(&mut self) -> Option<(&'static str, Value)> {
        loop {
            if let Some((kind, object)) = self.unsent.pop_front() {
                return Some((kind, present(&self.target, &object)));
            }
            match timeout_at(self.end, self.feed.after(self.version.take()?)).await.ok()? {
                Ok(changes) => changes.into_iter().for_each(|change| self.take(change)),
                Err(failure) => return Some(("ERROR", failure.to_json())),
            }
        }
    }

    /// An object that starts or stops matching is, to this watcher, added or deleted.
    fn take(&mut self, Change { version, old, new }: Change) {
        self.version = Some(version);
        let [old, new] = [old, new].map(|side| side.filter(|object| self.filter.matches(object)));
        self.unsent.extend(match (old, new) {
            (None, Some(new)) => Some(("ADDED", new)),
            (Some(_), Some(new)) => Some(("MODIFIED", new)),
            (Some(mut old), None) => {
                old.metadata_mut().resource_version = version.to_string();
                Some(("DELETED", old))
            }
            (None, None) => None,
        });
    }
}
