//! Gives a new workload the orphans that an earlier workload of the same name has left.

use drupe_model::{Key, Kind, Object};

use super::bulk::{Bulk, MAX_AT_ONCE};
use super::workload::check_exec;
use crate::authorization::Permissions;
use crate::store::{Store, Term};

/// Adopts only the orphans that the workload's author could have created.
pub fn adopt_orphans(store: &mut Store, permissions: &Permissions, owner: &Object) {
    let kinds: &[Kind] = match owner.kind() {
        Kind::Deployment => &[Kind::ReplicaSet],
        Kind::ReplicaSet => &[Kind::Pod],
        Kind::DaemonSet | Kind::StatefulSet => &[Kind::ControllerRevision, Kind::Pod],
        _ => return,
    };
    for kind in kinds {
        let candidates = match kind {
            Kind::Pod => Vec::from_iter(store.unsorted_with(Kind::Pod, &Term::Bare)),
            _ => store.packed(*kind, Some(&owner.metadata().namespace), None).collect(),
        };
        let (mut allowed, mut are_all_allowed) = (Vec::new(), true);
        for orphan in candidates.iter().map(|it| it.unpack()).filter(|it| is_orphan_of(owner, it)) {
            match check_exec(store, permissions, &orphan) {
                Ok(()) => allowed.push(orphan.key()),
                Err(_) => are_all_allowed = false,
            }
        }
        // The batches run without the author's permissions, so they could not leave any pod out.
        if *kind == Kind::Pod && are_all_allowed && allowed.len() > MAX_AT_ONCE {
            let mut held = owner.clone();
            Bulk::Adopt.begin(held.metadata_mut());
            store.put(held);
        } else {
            adopt(store, owner, allowed);
        }
    }
}

/// Adopts those of the objects that are the workload's orphans.
pub fn adopt(store: &mut Store, owner: &Object, keys: Vec<Key>) {
    for key in keys {
        if let Some(mut orphan) = store.get(&key).filter(|it| is_orphan_of(owner, it)).cloned() {
            let reference = owner.metadata().as_controller(owner.kind());
            orphan.metadata_mut().owner_references.push(reference);
            store.put(orphan);
        }
    }
}

fn is_orphan_of(owner: &Object, object: &Object) -> bool {
    let (own, metadata) = (owner.metadata(), object.metadata());
    let is_named_after_it = match object.kind() {
        Kind::ReplicaSet => metadata.name.rsplit_once('-').is_some_and(|(it, _)| it == own.name),
        _ => metadata.generate_name.strip_suffix('-') == Some(&own.name),
    };
    is_named_after_it
        && metadata.namespace == own.namespace
        && metadata.controller().is_none()
        && !metadata.is_deleted()
        && owner.selector().is_some_and(|it| it.matches(&metadata.labels))
}
