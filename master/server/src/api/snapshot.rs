//! Takes a snapshot of the objects that match a filter at one resource version.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use drupe_core::store::Store;
use drupe_model::api::failure::Failure;
use drupe_model::{Key, Kind, Object, Packed};
use serde::{Deserialize, Serialize};
use tokio::task::AbortHandle;

use super::Api;
use super::filter::Filter;
use crate::watch_cache;
use crate::watch_cache::WatchCache;

/// The engine's thread reads this many objects for a list. Another thread reads any more.
const READ_AT_ONCE: usize = 2000;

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
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position(u64, String, String);

pub struct Snapshot {
    pub objects: Vec<Packed>,
    pub version: u64,
    /// How many objects follow beyond the limit. Unless `is_counted`, counting may have stopped at one.
    pub remaining: usize,
    pub is_counted: bool,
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
    let is_wanted = {
        let (filter, range) = (filter.clone(), range.clone());
        move |packed: &Packed| {
            let object = packed.unpack();
            range.contains(&object) && filter.matches(&object)
        }
    };
    // Running a selector over all later pages just to count them would be too slow, so stop at the
    // first extra match.
    let enough = if range.by_age { usize::MAX } else { limit.saturating_add(1) };
    let (own, after, test) =
        (filter.clone(), range.after.clone().filter(|_| !range.by_age), is_wanted.clone());
    let job = api.engine.call(move |cluster, _| {
        let after = after.as_ref().map(|Position(_, namespace, name)| (&**namespace, &**name));
        let mut all = candidates(&cluster.store, &own, after).peekable();
        let found = Vec::from_iter(all.by_ref().take(READ_AT_ONCE).filter(test));
        let is_whole = all.peek().is_none();
        let unread = if found.len() < enough { all.collect() } else { Vec::new() };
        Ok((found, unread, is_whole, cluster.store.version()))
    });
    let (mut objects, unread, is_whole, latest) = job.await?;
    let interest = |kind, namespace: &str| filter.covers(kind, namespace);
    let replaced = range.version.map(|version| api.watch_cache.replaced(version, latest, interest));
    let (replaced, version) =
        (replaced.transpose()?.unwrap_or_default(), range.version.unwrap_or(latest));
    let is_long = !unread.is_empty() || replaced.len() > READ_AT_ONCE;
    let finish = move || {
        let missing = enough.saturating_sub(objects.len());
        objects.extend(unread.into_iter().filter(&is_wanted).take(missing));
        if !replaced.is_empty() || range.by_age {
            objects.extend(replaced.into_iter().filter(&is_wanted));
            objects.sort_by_cached_key(|packed| range.position(&packed.unpack()));
        }
        objects
    };
    let mut objects = if is_long { super::in_background(finish).await? } else { finish() };
    let remaining = objects.len().saturating_sub(limit);
    objects.truncate(limit);
    Ok(Snapshot { objects, version, remaining, is_counted: is_whole && !filter.has_selector() })
}

/// Returns a superset of the objects that match the filter, sorted by key.
fn candidates<'a>(
    store: &'a Store,
    filter: &'a Filter,
    after: Option<(&'a str, &'a str)>,
) -> Box<dyn Iterator<Item = Packed> + 'a> {
    let (kind, namespace) = (filter.kind, filter.namespace.as_deref());
    if let Some(name) = filter.name().filter(|_| namespace.is_some() || !kind.is_namespaced()) {
        let key = Key::new(kind, namespace.unwrap_or_default(), name);
        return Box::new(store.get(&key).cloned().map(Packed::from).into_iter());
    }
    // The objects of a term must be sorted first, which is slower than reading on if they are many.
    match filter.term(store).filter(|term| store.count_with(kind, term) <= 10 * READ_AT_ONCE) {
        Some(term) => Box::new(store.packed_with_after(kind, &term, after).cloned()),
        None => Box::new(store.packed(kind, namespace, after).cloned()),
    }
}

/// The objects of a snapshot that have not been sent to the client yet.
///
/// They are dropped once the watch cache no longer reaches back to the snapshot's version. Until
/// then the store or the cache holds them anyway, so a slow reader costs no extra memory.
pub struct Unsent {
    objects: Arc<Mutex<Option<VecDeque<Packed>>>>,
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
        let next = self
            .objects
            .lock()
            .expect("the lock is not poisoned")
            .as_mut()
            .map(VecDeque::pop_front);
        Ok(next.ok_or_else(|| watch_cache::too_old(self.version))?.map(|packed| packed.unpack()))
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        self.expiry.abort();
    }
}
