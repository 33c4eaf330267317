//! The rules that involve more than one object. Every write by a user passes through here.
//!
//! This module has the rules that apply to all kinds or to all workloads. The rules for a single
//! kind are in `kinds`.

mod adoption;
mod bulk;
mod defaults;
mod delete;
mod limits;
mod rules;
mod workload;

use std::sync::Arc;

use drupe_model::api::failure::Failure;
use drupe_model::meta::{FOREGROUND_DELETION, Metadata};
use drupe_model::{Key, Kind, Node, Object, Pod, Problem, ServiceAccount, Time, Typed};

pub(crate) use self::adoption::adopt;
pub use self::adoption::adopt_orphans;
pub(crate) use self::bulk::{BULK_KINDS, Bulk, MAX_AT_ONCE};
pub(crate) use self::defaults::{check_claim_size, complete_pod};
pub(crate) use self::delete::{
    bulk_dependents, bulk_of, delete_bulk, disown, finish_deletion, is_blocked,
};
pub use self::delete::{check_delete, delete, delete_with};
pub use self::limits::{max_objects, require_room};
pub(crate) use self::rules::{Admission, Deletion, Request, no_admission_rules};
pub use self::workload::check_exec;
pub(crate) use self::workload::{check_scale, check_template};
use crate::authorization::Permissions;
use crate::config_rollouts::set_versions;
use crate::store::Store;
use drupe_model::config_versions;
use drupe_model::steering::{copy_author, set_author};
use smol_str::SmolStr;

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
    for object in old.into_iter().chain([&new]) {
        permissions.check_object(if old.is_some() { "update" } else { "create" }, object)?;
        permissions.check_conferred(store, object)?;
    }
    check_finalizers(old, &new)?;
    Bulk::keep_finalizers(old.map(Object::metadata), new.metadata_mut());
    if new.kind().has_revisions() {
        // An undo brings back its own versions. Any other write keeps those that the workload has.
        let known = old
            .into_iter()
            .chain([&new])
            .filter_map(Object::template)
            .flat_map(|(it, _)| config_versions::read(it))
            .collect();
        set_versions(store, &mut new, &known);
    }
    workload::admit(store, permissions, old, &mut new)?;
    if new.kind().has_revisions() {
        match old.filter(|old| old.template() == new.template()) {
            Some(old) => {
                copy_author(&old.metadata().annotations, &mut new.metadata_mut().annotations)
            }
            None => set_author(&mut new.metadata_mut().annotations, &permissions.name, now),
        }
    }
    if let Some(old) = old {
        prepare_update(old, &mut new)?;
    }
    if let Some((_, spec)) = new.template().filter(|_| new.kind() != Kind::Pod)
        && let Err(cause) =
            complete_pod(store, &mut spec.with_pod_defaults(), &new.metadata().namespace)
    {
        warnings.push(Problem::new(
            "spec",
            format!("has a template from which no pod can be created, because {cause}"),
        ));
    }
    if let Some((_, spec)) =
        new.template().filter(|(_, spec)| !spec.service_account_name.is_empty())
        && store.find::<ServiceAccount>(&new.metadata().namespace, spec.account()).is_none()
    {
        warnings.push(Problem::new(
            "spec",
            format!(
                "has a token that cannot work, because the ServiceAccount {} does not exist",
                spec.account()
            ),
        ));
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
    metadata.resource_version = SmolStr::default();
    (metadata.deletion_timestamp, metadata.deletion_grace_period_seconds) = (None, None);
    store.init_metadata(&mut object, now);
    let key = object.key();
    complete(store, &mut object)?;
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

/// Checks a pod that its controller gives a new spec in place.
pub(crate) fn replace(store: &Store, mut object: Object) -> Result<Object, Failure> {
    complete(store, &mut object)?;
    limits::require(store, store.get(&object.key()), &object).map(|()| object)
}

/// Sets the fields of a new object that depend on its uid or on other objects.
fn complete(store: &Store, object: &mut Object) -> Result<(), Failure> {
    let key = object.key();
    let outcome = match object {
        Object::Job(job) => {
            Arc::make_mut(job).generate_selector();
            Ok(())
        }
        Object::PersistentVolumeClaim(claim) => {
            defaults::complete_claim(store, Arc::make_mut(claim))
        }
        Object::Pod(pod) => {
            let Pod { spec, status, .. } = Arc::make_mut(pod);
            // A fallback that was made from a template lacks the default limits too.
            if let Some(trial) =
                status.rollout.trial.as_mut().filter(|_| store.count(Kind::LimitRange) > 0)
            {
                _ = complete_pod(
                    store,
                    &mut Arc::make_mut(&mut trial.fallback).spec,
                    &key.namespace,
                );
            }
            complete_pod(store, spec, &key.namespace)
        }
        _ => Ok(()),
    };
    outcome.map_err(|cause| Failure::forbidden(&key, &cause))
}

fn check_finalizers(old: Option<&Object>, new: &Object) -> Result<(), Failure> {
    let old = old.map(Object::metadata);
    let mut added = new
        .metadata()
        .finalizers
        .iter()
        .filter(|it| old.is_none_or(|old| !old.finalizers.contains(it)));
    let cause = match added.clone().next() {
        Some(_) if old.is_some_and(Metadata::is_deleted) => {
            "cannot gain any while the object is being deleted"
        }
        _ if added.any(|it| [Bulk::Orphan.finalizer(), FOREGROUND_DELETION].contains(&&**it)) => {
            "cannot choose how dependents are deleted; pass --cascade when you delete the object"
        }
        _ => return Ok(()),
    };
    Err(Failure::invalid(&new.key(), &[Problem::new("metadata.finalizers", cause)]))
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
        finalizers: std::mem::take(&mut metadata.finalizers),
        managed_fields: std::mem::take(&mut metadata.managed_fields),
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
