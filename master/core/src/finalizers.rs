//! Goes on with a deletion once nothing holds it up any more.

use std::collections::{BTreeMap, BTreeSet};

use drupe_model::meta::{BULK_DELETION, FOREGROUND_DELETION};
use drupe_model::{Change, Key, Time};

use crate::admission;
use crate::store::Store;

#[derive(Default)]
pub struct Finalizers {
    /// The deleted objects that may no longer have to wait.
    due: BTreeSet<Key>,
    /// For each object that has the finalizer [`BULK_DELETION`], what is left to delete.
    bulks: BTreeMap<Key, Vec<Key>>,
}

impl Finalizers {
    pub fn observe(&mut self, change: &Change, store: &Store) {
        if change.object().metadata().is_deleted()
            && change.objects().any(|it| !it.metadata().finalizers.is_empty())
        {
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

    /// Deletes one batch for an object that has many pods. It is called once in each round.
    pub fn continue_bulk(&mut self, store: &mut Store, now: Time) {
        let Some((key, mut rest)) = self.bulks.pop_first() else { return };
        let Some(mut object) = store.get(&key).filter(|it| it.metadata().is_deleted()).cloned()
        else {
            return;
        };
        let batch = rest.split_off(rest.len().saturating_sub(admission::MAX_AT_ONCE));
        if batch.is_empty() {
            object.metadata_mut().finalizers.retain(|it| it != BULK_DELETION);
            store.put(object);
        } else {
            admission::delete_bulk(store, object.metadata(), batch, now);
            self.bulks.insert(key, rest);
        }
    }

    pub fn has_backlog(&self) -> bool {
        !self.bulks.is_empty()
    }

    /// Looks at one object. Returns whether there was any.
    pub fn step(&mut self, store: &mut Store, now: Time) -> bool {
        let Some(key) = self.due.pop_first() else { return false };
        let Some(mut object) = store.get(&key).filter(|it| it.metadata().is_deleted()).cloned()
        else {
            return true;
        };
        if object.metadata().finalizers.is_empty() {
            admission::delete(store, &key, None, now);
        } else if object.metadata().finalizers.iter().any(|it| it == BULK_DELETION) {
            self.bulks.entry(key).or_insert_with(|| admission::bulk_of(store, &object).collect());
        } else if !admission::is_blocked(object.metadata(), store) {
            object.metadata_mut().finalizers.retain(|it| it != FOREGROUND_DELETION);
            store.put(object);
        }
        true
    }
}
