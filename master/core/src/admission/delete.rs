//! Deletes objects together with their dependents.

use drupe_model::api::failure::Failure;
use drupe_model::identity::Role;
use drupe_model::{Credential, Key, Object, Time, Typed};

use super::rules;
use super::rules::Deletion;
use crate::authorization::Permissions;
use crate::store::Store;

/// Checks whether the user may delete the object.
pub fn check_delete(
    store: &Store,
    permissions: &Permissions,
    object: &Object,
) -> Result<(), Failure> {
    match Credential::of(object) {
        // Users must be able to revoke their own leaked tokens.
        Some(credential) if credential.spec.subject == permissions.name => {}
        // Revoking gives nobody a permission, so the administrator does not need the subject's
        // grants.
        Some(_) => permissions.require(&object.key(), Role::Admin, &object.home_namespace())?,
        None => permissions.check_change(store, object)?,
    }
    rules::admit_deletion(object, store)
}

/// Deletes the object and all its dependents. `grace` applies only to the object itself.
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
