//! Deletes objects, and deletes or orphans their dependents.

use drupe_model::api::failure::Failure;
use drupe_model::api::options::Propagation;
use drupe_model::meta::{FOREGROUND_DELETION, Metadata};
use drupe_model::{Credential, Key, Kind, Namespace, Object, Pod, Time, Typed};

use super::bulk::{BULK_KINDS, Bulk, MAX_AT_ONCE};
use super::rules;
use super::rules::Deletion;
use crate::authorization::Permissions;
use crate::store::{Store, Term};

/// These go with any of their owners. Left behind, one would give access to whoever next took its
/// owner's name, or would count as endpoints that a privileged user wrote.
const NEVER_ORPHANED: [Kind; 3] = [Kind::Credential, Kind::Grant, Kind::EndpointSlice];

/// Checks whether the user may delete the object, beyond what the request's path shows.
pub fn check_delete(
    store: &Store,
    permissions: &Permissions,
    object: &Object,
) -> Result<(), Failure> {
    // Users must be able to revoke their own leaked tokens.
    if Credential::of(object).is_none_or(|it| it.spec.subject != permissions.name) {
        permissions.check_object("delete", object)?;
    }
    if object.kind() == Kind::Grant {
        permissions.check_conferred(store, object)?;
    }
    rules::admit_deletion(object, store)
}

/// Deletes the object and all its dependents. `grace` applies only to the object itself.
pub fn delete(store: &mut Store, key: &Key, grace: Option<u32>, now: Time) {
    delete_with(store, key, grace, Propagation::Background, now);
}

pub fn delete_with(
    store: &mut Store,
    key: &Key,
    mut grace: Option<u32>,
    policy: Propagation,
    now: Time,
) {
    let mut pending = vec![key.clone()];
    // Deleting a user or a node revokes something, so it never waits.
    let is_foreground = policy == Propagation::Foreground && key.kind.is_namespaced();
    if let Some(owner) = store.get(key).cloned().filter(|_| policy == Propagation::Orphan) {
        orphan_dependents(store, owner);
    }
    while let Some(key) = pending.pop() {
        let grace = grace.take();
        let Some(mut object) = store.get(&key).cloned() else { continue };
        let was_deleted = object.metadata().is_deleted();
        if is_foreground && !was_deleted && is_blocked(object.metadata(), store) {
            object.metadata_mut().finalizers.push(FOREGROUND_DELETION.into());
            object = store.put(object);
        }
        // While only a finalizer holds an object, its dependents stay too. Owners can form a cycle,
        // so an object that stays is not followed twice.
        let mut deletion = rules::deletion(&object, store, grace, now);
        let is_marked = matches!(deletion, Deletion::Mark(_) | Deletion::MarkAndDelete(..));
        let goes_now = !is_marked && object.metadata().finalizers.is_empty();
        if goes_now || !was_deleted && (is_foreground || is_marked) {
            // Deleting another kind may revoke something, so no number of dependents may delay it.
            let may_wait = key.kind.is_workload() || key.kind == Kind::Namespace;
            let has_many = || bulk_of(store, &object).nth(MAX_AT_ONCE).is_some();
            if may_wait && (Bulk::of(object.metadata()).is_some() || has_many()) {
                let held = match &mut deletion {
                    Deletion::Mark(marked) | Deletion::MarkAndDelete(marked, _) => marked,
                    Deletion::Remove | Deletion::RemoveWith(_) => &mut object,
                };
                Bulk::Delete.begin(held.metadata_mut());
                store.put(held.clone());
            } else {
                let bulk = bulk_of(store, &object).collect();
                pending.extend(release(store, object.metadata(), bulk));
            }
            let others = Kind::ALL.iter().filter(|kind| !BULK_KINDS.contains(kind));
            let others =
                others.flat_map(|kind| store.dependent_keys(*kind, object.metadata())).collect();
            pending.extend(release(store, object.metadata(), others));
        }
        match deletion {
            Deletion::Remove => finish_deletion(store, &key, now),
            Deletion::RemoveWith(others) => {
                others.iter().chain([&key]).for_each(|key| finish_deletion(store, key, now))
            }
            Deletion::Mark(marked) => _ = store.put(marked),
            Deletion::MarkAndDelete(marked, others) => {
                store.put(marked);
                pending.extend(others);
            }
        }
    }
}

fn orphan_dependents(store: &mut Store, mut owner: Object) {
    let metadata = owner.metadata();
    let has_many = bulk_dependents(store, metadata).nth(MAX_AT_ONCE).is_some();
    let must_wait = owner.kind().is_workload() && (has_many || Bulk::of(metadata).is_some());
    let stays = |kind| NEVER_ORPHANED.contains(kind) || must_wait && BULK_KINDS.contains(kind);
    let kinds = Kind::ALL.iter().filter(|kind| !stays(kind));
    let keys = kinds.flat_map(|kind| store.dependent_keys(*kind, metadata)).collect();
    disown(store, metadata, keys);
    if must_wait {
        Bulk::Orphan.begin(owner.metadata_mut());
        store.put(owner);
    }
}

/// Removes an object that Drupe is done with. If it has finalizers, it stays until they are gone.
pub fn finish_deletion(store: &mut Store, key: &Key, now: Time) {
    let Some(held) = store.get(key).filter(|it| !it.metadata().finalizers.is_empty()) else {
        let crashes = store
            .get(key)
            .into_iter()
            .flat_map(|it| store.dependent_keys(Kind::Crash, it.metadata()));
        Vec::from_iter(crashes).iter().for_each(|it| store.remove(it));
        return store.remove(key);
    };
    let stopped = Pod::of(held).filter(|pod| !pod.is_finished()).map(|pod| pod.failed("", "", now));
    let mut held = stopped.map_or(held.clone(), Into::into);
    held.metadata_mut().deletion_timestamp.get_or_insert(now);
    store.put(held);
}

/// Whether a deletion in the foreground still has to wait for one of the owner's dependents.
pub fn is_blocked(owner: &Metadata, store: &Store) -> bool {
    store.dependents(owner).any(|dependent| {
        let mut references = dependent.metadata().owner_references.iter();
        references.any(|it| it.uid == owner.uid && *it.block_owner_deletion)
    })
}

pub fn bulk_dependents<'a>(
    store: &'a Store,
    owner: &'a Metadata,
) -> impl Iterator<Item = Key> + 'a {
    BULK_KINDS.into_iter().flat_map(|kind| store.dependent_keys(kind, owner))
}

/// Returns the pods and Overrides that go with an owner or a namespace, except the pods that are
/// already stopping.
pub fn bulk_of<'a>(store: &'a Store, object: &'a Object) -> impl Iterator<Item = Key> + 'a {
    let namespace = Namespace::of(object).map(|it| &*it.metadata.name);
    let inside = namespace.into_iter().flat_map(|name| {
        BULK_KINDS.into_iter().flat_map(|kind| store.keys(kind, Some(name), None))
    });
    let all = inside.chain(bulk_dependents(store, object.metadata()));
    all.filter(|key| !store.has_term(key, &Term::Terminating))
}

/// Deletes some of what [`bulk_of`] has returned.
pub fn delete_bulk(store: &mut Store, owner: &Metadata, keys: Vec<Key>, now: Time) {
    release(store, owner, keys).iter().for_each(|key| delete(store, key, None, now));
}

/// Returns those of the objects that go with `owner`, which may be their namespace. Those that have
/// another owner only lose this one.
fn release(store: &mut Store, owner: &Metadata, mut keys: Vec<Key>) -> Vec<Key> {
    keys.retain(|key| {
        let Some(dependent) = store.get(key).cloned() else { return false };
        let metadata = dependent.metadata();
        if store
            .find::<Namespace>("", &key.namespace)
            .is_some_and(|it| it.metadata.uid == owner.uid)
        {
            return true;
        } else if metadata.owner_references.iter().all(|it| it.uid != owner.uid) {
            return false;
        }
        let others = metadata.owner_references.iter().filter(|it| it.uid != owner.uid);
        let mut found =
            others.filter_map(|it| Some((it, store.get(&metadata.owner_key(it)?)?.metadata())));
        let has_other_owner = !NEVER_ORPHANED.contains(&key.kind)
            && found.any(|(it, other)| it.uid == other.uid && !other.is_deleted());
        if has_other_owner {
            disown(store, owner, vec![key.clone()]);
        }
        !has_other_owner
    });
    keys
}

pub fn disown(store: &mut Store, owner: &Metadata, keys: Vec<Key>) {
    for key in keys {
        if let Some(mut dependent) = store.get(&key).cloned() {
            dependent.metadata_mut().owner_references.retain(|it| it.uid != owner.uid);
            store.put(dependent);
        }
    }
}
