//! Takes a snapshot of the objects that match a filter at one resource version.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use drupe_model::api::failure::Failure;
use drupe_model::{Kind, Object};
use serde::{Deserialize, Serialize};
use tokio::task::AbortHandle;

use super::Api;
use super::filter::Filter;
use crate::watch_cache;
use crate::watch_cache::WatchCache;

/// The part of a list that a client asks for.
#[derive(Clone, Default)]
pub struct Range {
    /// The resource version, or `None` for the latest.
    pub version: Option<u64>,
    pub after: Option<Position>,
    pub limit: Option<usize>,
    /// Sort by each object's last change instead of by name.
    pub by_age: bool,
}

/// An object's sort key in a list: its version (zero unless the list is sorted by age), its
/// namespace and its name.
#[derive(Clone, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct Position(u64, String, String);

pub struct Snapshot {
    pub objects: Vec<Object>,
    pub version: u64,
    /// How many objects follow beyond the limit. With a selector, counting may stop at one.
    pub remaining: usize,
}

fn version_of(object: &Object) -> u64 {
    object.metadata().resource_version.parse().unwrap_or_default()
}

impl Range {
    fn order<'a>(&self, object: &'a Object) -> (u64, &'a str, &'a str) {
        let metadata = object.metadata();
        (if self.by_age { version_of(object) } else { 0 }, &metadata.namespace, &metadata.name)
    }

    pub fn position(&self, object: &Object) -> Position {
        let (age, namespace, name) = self.order(object);
        Position(age, namespace.into(), name.into())
    }

    fn contains(&self, object: &Object) -> bool {
        let is_after = |Position(age, namespace, name): &Position| {
            self.order(object) > (*age, &**namespace, &**name)
        };
        self.after.as_ref().is_none_or(is_after)
            && self.version.is_none_or(|version| version_of(object) <= version)
    }
}

pub async fn take_all(api: &Api, filter: Filter) -> Result<Snapshot, Failure> {
    take(api, filter, Range::default()).await
}

/// Takes a snapshot. An earlier version is rebuilt from the objects that have not changed since,
/// plus the watch cache's old copies of the others.
pub async fn take(api: &Api, filter: Filter, range: Range) -> Result<Snapshot, Failure> {
    let limit = range.limit.unwrap_or(usize::MAX);
    // Running a selector over all later pages just to count them would be too slow, so stop at the
    // first extra match.
    let enough =
        if filter.has_selector() && !range.by_age { limit.saturating_add(1) } else { usize::MAX };
    let job = api.engine.call(move |cluster, _| {
        let all = cluster.store.list(filter.kind, filter.namespace.as_deref());
        let mut matching =
            all.filter(|object| range.contains(object) && filter.matches(object)).take(enough);
        let kept = if range.by_age { usize::MAX } else { limit };
        let objects = Vec::from_iter(matching.by_ref().take(kept).cloned());
        let snapshot =
            Snapshot { objects, version: cluster.store.version(), remaining: matching.count() };
        Ok((snapshot, filter, range))
    });
    let (Snapshot { mut objects, version: latest, remaining }, filter, range) = job.await?;
    if let Some(version) = range.version {
        let interest = |kind, namespace: &str| filter.covers(kind, namespace);
        let replaced = api.watch_cache.replaced(version, latest, interest)?.into_iter();
        objects.extend(replaced.filter(|object| range.contains(object) && filter.matches(object)));
    }
    if range.version.is_some() || range.by_age {
        objects.sort_by(|a, b| range.order(a).cmp(&range.order(b)));
    }
    let remaining = remaining + objects.len().saturating_sub(limit);
    objects.truncate(limit);
    Ok(Snapshot { objects, version: range.version.unwrap_or(latest), remaining })
}

/// The objects of a snapshot that have not been sent to the client yet.
///
/// They are dropped once the watch cache no longer reaches back to the snapshot's version. Until
/// then the store or the cache holds them anyway, so a slow reader costs no extra memory.
pub struct Unsent {
    objects: Arc<Mutex<Option<VecDeque<Object>>>>,
    version: u64,
    expiry: AbortHandle,
}

impl Unsent {
    pub fn new(watch_cache: Arc<WatchCache>, filter: Filter, snapshot: Snapshot) -> Self {
        let Snapshot { objects, version, .. } = snapshot;
        let objects = Arc::new(Mutex::new(Some(objects.into())));
        let shared = objects.clone();
        let expiry = tokio::spawn(async move {
            watch_cache
                .expiry(version, |kind: Kind, namespace: &str| filter.covers(kind, namespace))
                .await;
            let mut objects = shared.lock().expect("the lock is not poisoned");
            objects.take_if(|objects: &mut VecDeque<_>| !objects.is_empty());
        });
        Self { objects, version, expiry: expiry.abort_handle() }
    }

    pub fn pop(&self) -> Result<Option<Object>, Failure> {
        let mut objects = self.objects.lock().expect("the lock is not poisoned");
        objects.as_mut().map(VecDeque::pop_front).ok_or_else(|| watch_cache::too_old(self.version))
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        self.expiry.abort();
    }
}
