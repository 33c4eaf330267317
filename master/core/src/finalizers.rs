//! Does the work that Drupe's own finalizers stand for, and goes on with a deletion once nothing
//! holds it up any more.

use std::collections::{BTreeMap, BTreeSet};

use drupe_model::meta::FOREGROUND_DELETION;
use drupe_model::{Change, Key, Kind, Object, Time};

use crate::admission::{self, Bulk};
use crate::store::{Store, Term};

#[derive(Default)]
pub struct Finalizers {
    /// The deleted objects that may no longer have to wait, and those with new work for [`Bulk`].
    due: BTreeSet<Key>,
    /// For each object whose pods are changed in batches, what is left to change.
    bulks: BTreeMap<Key, (Bulk, Vec<Key>)>,
}

impl Finalizers {
    pub fn observe(&mut self, change: &Change, store: &Store) {
        let metadata = change.object().metadata();
        let is_held = change.objects().any(|it| !it.metadata().finalizers.is_empty());
        if is_held && (metadata.is_deleted() || Bulk::of(metadata).is_some()) {
            self.due.insert(change.object().key());
        }
        let Some(old) = change.old.as_ref().map(|it| it.metadata()) else { return };
        if change
            .new
            .as_ref()
            .is_none_or(|new| new.metadata().owner_references != old.owner_references)
        {
            let owners = old.owner_references.iter().filter_map(|it| old.owner_key(it));
            self.due.extend(
                owners.filter(|key| store.get(key).is_some_and(|it| it.metadata().is_deleted())),
            );
        }
    }

    /// Does one batch for an object that has many pods. It is called once in each round.
    pub fn continue_bulk(&mut self, store: &mut Store, now: Time) {
        let Some((key, (bulk, mut rest))) = self.bulks.pop_first() else { return };
        let is_current = |it: &&Object| Bulk::of(it.metadata()) == Some(bulk);
        let Some(mut object) = store.get(&key).filter(is_current).cloned() else { return };
        let batch = rest.split_off(rest.len().saturating_sub(admission::MAX_AT_ONCE));
        if batch.is_empty() {
            bulk.end(object.metadata_mut());
            store.put(object);
        } else {
            match bulk {
                Bulk::Adopt => admission::adopt(store, &object, batch),
                Bulk::Orphan => admission::disown(store, object.metadata(), batch),
                Bulk::Delete => admission::delete_bulk(store, object.metadata(), batch, now),
            }
            self.bulks.insert(key, (bulk, rest));
        }
    }

    pub fn has_backlog(&self) -> bool {
        !self.bulks.is_empty()
    }

    /// Looks at one object. Returns whether there was any.
    pub fn step(&mut self, store: &mut Store, now: Time) -> bool {
        let Some(key) = self.due.pop_first() else { return false };
        let Some(mut object) = store.get(&key).cloned() else { return true };
        if let Some(bulk) = Bulk::of(object.metadata()) {
            if self.bulks.get(&key).is_none_or(|(current, _)| *current != bulk) {
                self.bulks.insert(key, (bulk, keys_for(bulk, &object, store)));
            }
        } else if !object.metadata().is_deleted() {
            return true;
        } else if object.metadata().finalizers.is_empty() {
            admission::delete(store, &key, None, now);
        } else if !admission::is_blocked(object.metadata(), store) {
            object.metadata_mut().finalizers.retain(|it| it != FOREGROUND_DELETION);
            store.put(object);
        }
        true
    }
}

/// Returns the objects that the batches may have to change.
fn keys_for(bulk: Bulk, owner: &Object, store: &Store) -> Vec<Key> {
    match bulk {
        Bulk::Adopt => store.keys_with(Kind::Pod, &Term::Bare).collect(),
        Bulk::Orphan => admission::bulk_dependents(store, owner.metadata()).collect(),
        Bulk::Delete => admission::bulk_of(store, owner).collect(),
    }
}
