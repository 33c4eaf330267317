//! Gives a new workload the orphans that an earlier workload of the same name has left.

use drupe_model::{Kind, Object};

use super::workload::check_exec;
use crate::authorization::Permissions;
use crate::store::Store;

/// Adopts only the orphans that the workload's author could have created.
pub fn adopt_orphans(store: &mut Store, permissions: &Permissions, owner: &Object) {
    let kinds: &[Kind] = match owner.kind() {
        Kind::Deployment => &[Kind::ReplicaSet],
        Kind::ReplicaSet => &[Kind::Pod],
        Kind::DaemonSet | Kind::StatefulSet => &[Kind::ControllerRevision, Kind::Pod],
        _ => return,
    };
    let (own, prefix) = (owner.metadata(), format!("{}-", owner.metadata().name));
    let is_orphan = |object: &Object| {
        let metadata = object.metadata();
        let is_named_after_it = match object.kind() {
            Kind::ReplicaSet => {
                metadata.name.strip_prefix(&prefix).is_some_and(|hash| !hash.contains('-'))
            }
            _ => metadata.generate_name == prefix,
        };
        is_named_after_it
            && metadata.controller().is_none()
            && !metadata.is_deleted()
            && owner.selector().is_some_and(|it| it.matches(&metadata.labels))
            && check_exec(store, permissions, object).is_ok()
    };
    let revisions = store.scan_kind(Kind::ControllerRevision, Some(&own.namespace));
    let all = revisions.chain(store.workloads(Some(&own.namespace)));
    for mut orphan in Vec::from_iter(all.filter(|it| kinds.contains(&it.kind()) && is_orphan(it))) {
        orphan.metadata_mut().owner_references.push(own.as_controller(owner.kind()));
        store.put(orphan);
    }
}
