//! Keeps the latest changes, for watches and for paginated lists. Readers share this one history,
//! so none needs a queue of its own.
//!
//! The history is limited in bytes. When it is full, the scope (a kind and a namespace) that uses
//! the most loses its oldest change. A reader gets 410 only if it has missed a change in a scope
//! that it reads.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound::{Excluded, Unbounded};

use drupe_model::api::failure::Failure;
use drupe_model::{Change, Kind, Packed, PackedChange};
use smol_str::SmolStr;
use tokio::sync::watch;

/// The size limit of the history. The latest commit is kept whole on top of it, so that a large
/// commit cannot make a watch expire.
const MAX_BYTES: usize = 16 << 20;
/// The size that [`WatchCache::trim`] shrinks the history to.
const IDLE_BYTES: usize = 4 << 20;
/// A large fleet adds this to both sizes, because paging through a list of it takes long.
const BYTES_PER_OBJECT: usize = 16;
/// The estimated memory of a change, not counting its object.
const CHANGE_BYTES: usize = 256;
/// A reader blocks the next commit while it reads, so it reads at most this many changes at once.
const CHANGES_PER_READ: usize = 256;
/// When more scopes than this have no changes left, they are all forgotten. Otherwise deleted
/// namespaces would pile up.
const MAX_SCOPES: usize = 20_000;

/// A kind and a namespace.
type Scope = (Kind, SmolStr);

/// Says whether a reader cares about a kind and a namespace.
pub trait Interest: Fn(Kind, &str) -> bool {}

impl<F: Fn(Kind, &str) -> bool> Interest for F {}

pub struct WatchCache(watch::Sender<History>);

#[derive(Default)]
struct History {
    changes: BTreeMap<u64, PackedChange>,
    scopes: BTreeMap<Scope, ScopeHistory>,
    /// The scopes that have changes, sorted by their size in bytes.
    by_size: BTreeSet<(usize, Scope)>,
    bytes: usize,
    /// About how many objects the store has.
    objects: usize,
    /// The history has no changes up to and including this version.
    start: u64,
    /// The latest version that was dropped from any scope.
    dropped: u64,
    end: u64,
}

#[derive(Default)]
struct ScopeHistory {
    /// The version and size of each change, oldest first.
    changes: VecDeque<(u64, usize)>,
    bytes: usize,
    /// The latest version that was dropped from this scope.
    dropped: u64,
}

impl WatchCache {
    pub fn new(version: u64) -> Self {
        Self(watch::Sender::new(History { start: version, end: version, ..History::default() }))
    }

    /// Returns the resource version of the latest change.
    pub fn version(&self) -> u64 {
        self.0.borrow().end
    }

    pub fn publish(&self, changes: Vec<Change>) {
        if changes.is_empty() {
            return;
        }
        let changes =
            changes.into_iter().map(|it| PackedChange { version: it.version, sides: it.packed });
        let changes = Vec::from_iter(changes);
        let sizes = Vec::from_iter(changes.iter().map(bytes_of));
        self.0.send_modify(|history| {
            history.trim(MAX_BYTES, history.end);
            changes.into_iter().zip(sizes).for_each(|(change, bytes)| history.add(change, bytes));
        });
    }

    /// Shrinks the history to [`IDLE_BYTES`], but keeps the changes after `version`.
    pub fn trim(&self, version: u64, objects: usize) {
        self.0.send_if_modified(|history| {
            history.objects = objects;
            history.trim(IDLE_BYTES, version)
        });
    }

    /// Waits for changes of any kind that follow `version`.
    pub async fn after(&self, version: u64) -> Result<Vec<PackedChange>, Failure> {
        let mut receiver = self.0.subscribe();
        let history = receiver.wait_for(|history| history.end != version).await;
        let history = history.expect("the sender is in self");
        history.require(version, &|_, _: &str| true)?;
        Ok(history.after(version).take(CHANGES_PER_READ).cloned().collect())
    }

    /// Waits for the next change of interest after `version`, and advances `version` to it.
    ///
    /// It returns one change at a time, so that a stalled reader keeps no old objects in memory.
    pub async fn next(
        &self,
        version: &mut u64,
        interest: impl Interest,
    ) -> Result<PackedChange, Failure> {
        let mut receiver = self.0.subscribe();
        loop {
            let history = receiver.wait_for(|history| history.end != *version).await;
            let history = history.expect("the sender is in self");
            history.require(*version, &interest)?;
            let mut changes = history.after(*version);
            for change in changes.by_ref().take(CHANGES_PER_READ) {
                *version = change.version;
                if is_of_interest(change.object(), &interest) {
                    return Ok(change.clone());
                }
            }
            if changes.next().is_none() {
                *version = history.end;
            }
        }
    }

    /// Returns the old copies of the objects of interest that were replaced or deleted after
    /// version `from`, up to version `to`.
    pub fn replaced(
        &self,
        from: u64,
        to: u64,
        interest: impl Interest,
    ) -> Result<Vec<Packed>, Failure> {
        let history = self.0.borrow();
        history.require(from, &interest)?;
        let changes = history.after(from).take_while(|change| change.version <= to);
        let objects = changes.filter_map(|change| change.sides[0].as_ref());
        Ok(objects.filter(|object| is_of_interest(object, &interest)).cloned().collect())
    }

    /// Completes when a change of interest after `version` has left the history.
    pub async fn expiry(&self, version: u64, interest: impl Interest) {
        _ = self.0.subscribe().wait_for(|history| history.has_lost(version, &interest)).await;
    }
}

pub fn too_old(version: u64) -> Failure {
    Failure::new(410, format!("too old resource version: {version}; list again"))
}

fn is_of_interest(object: &Packed, interest: &impl Interest) -> bool {
    interest(object.kind(), object.namespace())
}

/// Estimates a change's memory. Only the old object counts, because the new one is shared with the
/// store or with a later change.
fn bytes_of(change: &PackedChange) -> usize {
    let whole = |old: &Packed| Some(old.whole()?.to_json_text().len());
    let old = change.sides[0].as_ref().and_then(|old| old.diff_bytes().or_else(|| whole(old)));
    CHANGE_BYTES + old.unwrap_or(0)
}

impl History {
    fn after(&self, version: u64) -> impl Iterator<Item = &PackedChange> + use<'_> {
        self.changes.range((Excluded(version), Unbounded)).map(|(_, change)| change)
    }

    fn has_lost(&self, version: u64, interest: &impl Interest) -> bool {
        let mut scopes = self.scopes.iter();
        !(self.start..=self.end).contains(&version)
            || version < self.dropped
                && scopes.any(|((kind, namespace), entry)| {
                    version < entry.dropped && interest(*kind, namespace)
                })
    }

    fn require(&self, version: u64, interest: &impl Interest) -> Result<(), Failure> {
        if self.has_lost(version, interest) { Err(too_old(version)) } else { Ok(()) }
    }

    fn add(&mut self, change: PackedChange, bytes: usize) {
        let object = change.object();
        let scope: Scope = (object.kind(), object.namespace().into());
        let entry = self.scopes.entry(scope.clone()).or_default();
        let mut rank = (entry.bytes, scope);
        self.by_size.remove(&rank);
        entry.changes.push_back((change.version, bytes));
        entry.bytes += bytes;
        rank.0 = entry.bytes;
        self.by_size.insert(rank);
        self.bytes += bytes;
        self.end = change.version;
        self.changes.insert(change.version, change);
    }

    /// Drops the oldest changes of the largest scope until the history fits. It stops at a change
    /// after `version`, rather than take from a smaller scope. Returns whether it dropped any.
    fn trim(&mut self, max_bytes: usize, version: u64) -> bool {
        let before = self.bytes;
        while self.bytes > max_bytes + BYTES_PER_OBJECT * self.objects
            && let Some(entry) =
                self.by_size.last().and_then(|(_, scope)| self.scopes.get_mut(scope))
            && let Some((oldest, bytes)) =
                entry.changes.pop_front_if(|(oldest, _)| *oldest <= version)
            && let Some((_, scope)) = self.by_size.pop_last()
        {
            (entry.bytes, entry.dropped) = (entry.bytes - bytes, oldest);
            if entry.changes.len() < entry.changes.capacity() / 4 {
                entry.changes.shrink_to_fit();
            }
            if entry.bytes > 0 {
                self.by_size.insert((entry.bytes, scope));
            }
            self.bytes -= bytes;
            self.dropped = self.dropped.max(oldest);
            self.changes.remove(&oldest);
        }
        if self.scopes.len() - self.by_size.len() > MAX_SCOPES {
            self.scopes.retain(|_, entry| entry.bytes > 0);
            self.start = self.dropped;
        }
        self.bytes < before
    }
}

#[cfg(test)]
mod tests {
    use drupe_model::ConfigMap;

    use super::*;

    fn edit(watch_cache: &WatchCache, namespace: &str, bytes: usize) {
        let mut map = ConfigMap::default();
        map.metadata.namespace = namespace.into();
        map.data.insert("key".into(), "x".repeat(bytes));
        watch_cache.publish(vec![Change {
            version: watch_cache.version() + 1,
            old: None,
            new: None,
            packed: [Some(drupe_model::Object::from(map).into()), None],
        }]);
    }

    #[tokio::test]
    async fn a_busy_namespace_loses_only_its_own_history() {
        let watch_cache = WatchCache::new(10);
        edit(&watch_cache, "quiet", 10);
        (0..12).for_each(|_| edit(&watch_cache, "busy", 500_000));
        let first_of = async |wanted: &str| {
            let change = watch_cache.next(&mut 10, |_, namespace: &str| namespace == wanted).await;
            change.map(|change| change.version).map_err(|failure| failure.code)
        };
        watch_cache.trim(11, 0);
        assert_eq!([first_of("quiet").await, first_of("busy").await], [Ok(11), Ok(12)]);
        watch_cache.trim(watch_cache.version(), 0);
        assert_eq!([first_of("quiet").await, first_of("busy").await], [Ok(11), Err(410)]);
        assert!(watch_cache.0.borrow().bytes <= IDLE_BYTES);
    }
}
