//! The rules that involve more than one object. Every write by a user passes through here.
//!
//! This module has the rules that apply to all kinds or to all workloads. The rules for a single
//! kind are in `kinds`.

mod delete;
mod limits;
mod rules;
mod workload;

use drupe_model::api::failure::Failure;
use drupe_model::meta::Metadata;
use drupe_model::{Job, Key, Kind, Node, Object, Problem, Time, Typed};

pub use self::delete::{check_delete, delete};
pub use self::limits::{MAX_OBJECTS, require_room};
pub(crate) use self::rules::{Admission, Deletion, Request, no_admission_rules};
pub use self::workload::check_exec;
use crate::authorization::Permissions;
use crate::store::Store;

pub const SYSTEM_NAMESPACE: &str = "kube-system";
pub const BUILT_IN_NAMESPACES: [&str; 2] = ["default", SYSTEM_NAMESPACE];

/// Runs admission for a user's write, which creates an object or replaces `old`. Returns the object
/// as it would be stored.
pub fn admit(
    store: &mut Store,
    permissions: &Permissions,
    old: Option<&Object>,
    mut new: Object,
    now: Time,
    warnings: &mut Vec<Problem>,
) -> Result<Object, Failure> {
    old.into_iter().chain([&new]).try_for_each(|object| permissions.check_change(store, object))?;
    workload::admit(store, permissions, old, &mut new)?;
    if let Some(old) = old {
        prepare_update(old, &mut new)?;
    }
    rules::admit(&mut new, old, &mut Request { store, permissions, now, warnings })?;
    match old {
        Some(old) => limits::require(store, Some(old), &new).map(|()| new),
        None => create(store, new, now),
    }
}

/// Checks any new object, whether a user or a controller creates it. Returns it as it would be
/// stored.
pub fn create(store: &mut Store, mut object: Object, now: Time) -> Result<Object, Failure> {
    let metadata = object.metadata_mut();
    metadata.resource_version.clear();
    (metadata.deletion_timestamp, metadata.deletion_grace_period_seconds) = (None, None);
    store.init_metadata(&mut object, now);
    if let Some(job) = Job::of_mut(&mut object) {
        job.generate_selector();
    }

    let key = object.key();

    if key.kind.is_namespaced() {
        let home = Key::new(Kind::Namespace, "", &key.namespace);
        if store.get(&home).ok_or_else(|| Failure::not_found(&home))?.metadata().is_deleted() {
            return Err(Failure::forbidden(&key, "its namespace is being deleted"));
        }
    }
    if store.get(&key).is_some() {
        return Err(Failure::already_exists(&key));
    }
    limits::require(store, None, &object).map(|()| object)
}

/// Copies the status and the server-managed metadata from `old`, and rejects changes to immutable
/// fields.
fn prepare_update(old: &Object, new: &mut Object) -> Result<(), Failure> {
    let metadata = new.metadata_mut();
    require_version(old, &metadata.uid, &metadata.resource_version)?;
    *metadata = Metadata {
        labels: std::mem::take(&mut metadata.labels),
        annotations: std::mem::take(&mut metadata.annotations),
        owner_references: std::mem::take(&mut metadata.owner_references),
        ..old.metadata().clone()
    };
    new.prepare_update(old).map_err(|problem| {
        let hint = format!("delete the {} and create it again", old.kind().name());
        Failure::invalid(&old.key(), &[problem.hint(hint)])
    })
}

/// Refuses a write that was based on another version of the object. An empty uid or version matches
/// any.
pub fn require_version(object: &Object, uid: &str, version: &str) -> Result<(), Failure> {
    let metadata = object.metadata();
    let agrees = |wanted: &str, actual: &str| wanted.is_empty() || wanted == actual;
    if agrees(uid, &metadata.uid) && agrees(version, &metadata.resource_version) {
        return Ok(());
    }
    Err(Failure::conflict(&object.key()))
}

/// Marks each node label that the patch sets as an operator label, even if the board currently
/// reports the same value.
pub fn set_operator_labels(object: &mut Object, patch: &serde_json::Value) {
    let Some(Node { metadata, status, .. }) = Node::of_mut(object) else { return };
    let named =
        metadata.labels.iter().filter(|(key, _)| patch["metadata"]["labels"][key].is_string());
    status.attributes.operator.extend(named.map(|(key, value)| (key.clone(), value.clone())));
}
