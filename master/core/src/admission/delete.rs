//! Deleting an object, and what depends on it.

use drupe_model::api::failure::Failure;
use drupe_model::identity::Role;
use drupe_model::{Credential, Key, Object, Time, Typed};

use super::rules;
use super::rules::Deletion;
use crate::authorization::Permissions;
use crate::store::Store;

/// Judges a user's wish to delete the object.
pub fn check_delete(
    store: &Store,
    permissions: &Permissions,
    object: &Object,
) -> Result<(), Failure> {
    match Credential::of(object) {
        // Whoever finds that their token has leaked must be able to revoke it.
        Some(credential) if credential.spec.subject == permissions.name => {}
        // Revoking hands nothing out, so the administrator need not hold the subject's grants.
        Some(_) => permissions.require(&object.key(), Role::Admin, &object.home_namespace())?,
        None => permissions.check_change(store, object)?,
    }
    rules::admit_deletion(object, store)
}

/// Deletes the object and all that depends on it. The grace period is for the object alone.
pub fn delete(store: &mut Store, key: &Key, mut grace: Option<u32>, now: Time) {
    let mut pending = vec![key.clone()];
    while let Some(key) = pending.pop() {
        let grace = grace.take();
        let Some(object) = store.get(&key) else { continue };
        if !object.metadata().is_deleted() {
            pending.extend(store.dependents(object.metadata()).map(Object::key));
        }
        match rules::deletion(object, store, grace, now) {
            Deletion::Remove => store.remove(&key),
            Deletion::RemoveWith(others) => {
                others.iter().chain([&key]).for_each(|key| store.remove(key))
            }
            Deletion::Mark(marked) => _ = store.put(marked),
            Deletion::MarkAndDelete(marked, others) => {
                store.put(marked);
                pending.extend(others);
            }
        }
    }
}
