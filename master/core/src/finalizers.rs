//! Goes on with a deletion once nothing holds it up any more.

use std::collections::BTreeSet;

use drupe_model::meta::FOREGROUND_DELETION;
use drupe_model::{Change, Key, Time};

use crate::admission;
use crate::store::Store;

/// The deleted objects that may no longer have to wait.
#[derive(Default)]
pub struct Finalizers(BTreeSet<Key>);

impl Finalizers {
    pub fn observe(&mut self, change: &Change, store: &Store) {
        if change.object().metadata().is_deleted()
            && change.objects().any(|it| !it.metadata().finalizers.is_empty())
        {
            self.0.insert(change.object().key());
        }
        let Some(old) = change.old.as_ref().map(|it| it.metadata()) else { return };
        if change
            .new
            .as_ref()
            .is_none_or(|new| new.metadata().owner_references != old.owner_references)
        {
            let owners = old.owner_references.iter().filter_map(|it| old.owner_key(it));
            self.0.extend(
                owners.filter(|key| store.get(key).is_some_and(|it| it.metadata().is_deleted())),
            );
        }
    }

    /// Looks at one object. Returns whether there was any.
    pub fn step(&mut self, store: &mut Store, now: Time) -> bool {
        let Some(key) = self.0.pop_first() else { return false };
        let Some(mut object) = store.get(&key).filter(|it| it.metadata().is_deleted()).cloned()
        else {
            return true;
        };
        if object.metadata().finalizers.is_empty() {
            admission::delete(store, &key, None, now);
        } else if !admission::is_blocked(object.metadata(), store) {
            object.metadata_mut().finalizers.retain(|it| it != FOREGROUND_DELETION);
            store.put(object);
        }
        true
    }
}
