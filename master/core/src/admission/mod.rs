//! The rules that involve more than one object. Every write by a user passes through here.

mod claim;
mod delete;
mod node;
mod room;
mod service;
mod work;

use std::sync::Arc;

use drupe_model::api::failure::Failure;
use drupe_model::group::Phase;
use drupe_model::meta::{Metadata, OwnerReference};
use drupe_model::people::subject_key;
use drupe_model::pod::PodSpec;
use drupe_model::token::TokenStatus;
use drupe_model::volume::NODE_ANNOTATION;
use drupe_model::{Key, Kind, Object, Problem, Time, Typed};

pub use self::delete::{check_delete, delete};
pub use self::node::set_operator_labels;
pub use self::room::{MAX_OBJECTS, require_room};
pub use self::work::check_exec;
use crate::authorization::Permissions;
use crate::store::Store;

const SYSTEM_NAMESPACE: &str = "kube-system";
pub const BUILT_IN_NAMESPACES: [&str; 2] = ["default", SYSTEM_NAMESPACE];

/// Judges a person's write, which replaces `old` or else creates. Returns the object as it would
/// be stored.
pub fn admit(
    store: &mut Store,
    permissions: &Permissions,
    old: Option<&Object>,
    mut new: Object,
    now: Time,
    warnings: &mut Vec<Problem>,
) -> Result<Object, Failure> {
    old.into_iter().chain([&new]).try_for_each(|object| permissions.check_change(store, object))?;
    work::admit(store, permissions, old, &mut new)?;
    work::check_config_write(store, permissions, &new.key())?;
    tie_to_subject(store, &mut new)?;
    if let Object::Service(new) = &mut new {
        service::allocate(store, old.and_then(Typed::of), Arc::make_mut(new))?;
    }
    if let Object::PersistentVolumeClaim(new) = &new {
        claim::admit(store, permissions, old.and_then(Typed::of), new)?;
    }
    if let Object::Settings(settings) = &new
        && settings.spec.enable_placement_options
        && !store.settings().enable_placement_options
    {
        warnings.extend(work::stranded_by_planes(store));
    }
    match old {
        Some(old) => {
            room::require(store, Some(old), &new).and_then(|()| update(old, new, now, warnings))
        }
        None => create(store, new, now),
    }
}

/// Grants and credentials go with their subject and namespace. So a later one of the same name
/// inherits nothing.
fn tie_to_subject(store: &Store, object: &mut Object) -> Result<(), Failure> {
    let (subject, namespace) = match &*object {
        Object::Grant(grant) => (&grant.spec.subject, &*grant.spec.namespace),
        Object::Credential(credential) => (&credential.spec.subject, ""),
        _ => return Ok(()),
    };
    let home = (!namespace.is_empty()).then(|| Key::new(Kind::Namespace, "", namespace));
    let owners = [subject_key(subject)].into_iter().chain(home).map(|key| {
        let owner = store.get(&key).filter(|owner| !owner.metadata().is_deleted());
        let reference =
            owner.ok_or_else(|| Failure::not_found(&key))?.metadata().as_controller(key.kind);
        Ok(OwnerReference { controller: false, ..reference })
    });
    object.metadata_mut().owner_references = owners.collect::<Result<_, Failure>>()?;
    Ok(())
}

/// What holds for any new object, a controller's too. Returns it as it would be stored.
pub fn create(store: &mut Store, mut object: Object, now: Time) -> Result<Object, Failure> {
    let metadata = object.metadata_mut();
    metadata.resource_version.clear();
    (metadata.deletion_timestamp, metadata.deletion_grace_period_seconds) = (None, None);
    store.init_metadata(&mut object, now);

    let key = object.key();
    if key.kind == Kind::Node {
        return Err(Failure::forbidden(
            &key,
            "a node appears when its board joins; see `drupe token create`",
        ));
    }
    if key.kind.is_namespaced() {
        let home = Key::new(Kind::Namespace, "", &key.namespace);
        if store.get(&home).ok_or_else(|| Failure::not_found(&home))?.metadata().is_deleted() {
            return Err(Failure::forbidden(&key, "its namespace is being deleted"));
        }
    }
    if store.get(&key).is_some() {
        return Err(Failure::already_exists(&key));
    }
    room::require(store, None, &object).map(|()| object)
}

/// Returns the object as it would be stored, with its status and the master's own fields kept.
fn update(
    old: &Object,
    mut new: Object,
    now: Time,
    warnings: &mut Vec<Problem>,
) -> Result<Object, Failure> {
    let (key, was) = (old.key(), old.metadata());
    let metadata = new.metadata_mut();
    require_version(old, &metadata.uid, &metadata.resource_version)?;
    *metadata = Metadata {
        labels: std::mem::take(&mut metadata.labels),
        annotations: std::mem::take(&mut metadata.annotations),
        owner_references: std::mem::take(&mut metadata.owner_references),
        ..was.clone()
    };

    let fixed = |path: &str, cause: &str| {
        let hint = format!("delete the {} and create it again", key.kind.name());
        Err(Failure::invalid(&key, &[Problem::new(path, cause).hint(hint)]))
    };
    if old.selector() != new.selector() {
        return fixed("spec.selector", "cannot change");
    }
    let keeps_spec = old.has_spec_of(&new);
    match (old, &mut new) {
        (Object::Pod(old), Object::Pod(new)) if !may_become(&old.spec, &new.spec) => {
            return fixed("spec", "can change only in its images, and by gaining tolerations");
        }
        (Object::Grant(_) | Object::Credential(_), _) if !keeps_spec => {
            return fixed("spec", "cannot change");
        }
        (Object::NodeGroup(old), Object::NodeGroup(new))
            if old.spec.provisioner != new.spec.provisioner
                && old.status.machines.iter().any(|it| it.phase != Phase::Stopping) =>
        {
            return fixed("spec.provisioner", "cannot change while the group has machines");
        }
        (Object::Upgrade(old), Object::Upgrade(new))
            if (&old.spec.version, &old.spec.files) != (&new.spec.version, &new.spec.files) =>
        {
            return fixed("spec", "cannot change its version or files");
        }
        (Object::ConfigMap(old), _) if old.immutable && !keeps_spec => {
            return fixed("data", "cannot change in an immutable ConfigMap");
        }
        (Object::PersistentVolumeClaim(old), Object::PersistentVolumeClaim(new)) => {
            if old.is_on_each_board() != new.is_on_each_board() {
                return fixed("spec.storageClassName", "cannot change");
            }

            // Replacing the manifest must not part a pod from its data.
            let new = Arc::make_mut(new);
            new.metadata
                .annotations
                .extend(old.node().map(|node| (NODE_ANNOTATION.into(), node.into())));
            new.status = old.status.clone();
            // Whoever writes it again still wants it. It would otherwise vanish later, with no word.
            new.metadata.deletion_timestamp = None;
        }
        (Object::Secret(old), _) if old.immutable && !keeps_spec => {
            return fixed("data", "cannot change in an immutable Secret");
        }
        (Object::Secret(old), Object::Secret(new)) if old.r#type != new.r#type => {
            return fixed("type", "cannot change");
        }
        (Object::Node(old), Object::Node(new)) => {
            node::update(old, Arc::make_mut(new), now, warnings)?
        }
        // A new life brings back the cards that hold it, as after a clock that ran ahead.
        (Object::Token(old), Object::Token(new)) => {
            let has_expired =
                old.status.has_expired && old.spec.ttl_seconds == new.spec.ttl_seconds;
            Arc::make_mut(new).status = TokenStatus { has_expired, ..old.status.clone() };
        }
        _ => new.take_status_of(old),
    }
    Ok(new)
}

/// An empty uid or version asks for nothing.
pub fn require_version(object: &Object, uid: &str, version: &str) -> Result<(), Failure> {
    let metadata = object.metadata();
    let agrees = |wanted: &str, actual: &str| wanted.is_empty() || wanted == actual;
    if agrees(uid, &metadata.uid) && agrees(version, &metadata.resource_version) {
        return Ok(());
    }
    Err(Failure::conflict(&object.key()))
}

fn may_become(old: &PodSpec, new: &PodSpec) -> bool {
    let mut allowed = PodSpec { tolerations: new.tolerations.clone(), ..old.clone() };
    for (container, changed) in allowed.all_containers_mut().zip(new.all_containers()) {
        container.image.clone_from(&changed.image);
        container.image_pull_policy = changed.image_pull_policy;
    }
    allowed == *new && old.tolerations.iter().all(|kept| new.tolerations.contains(kept))
}
