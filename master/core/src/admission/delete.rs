//! Deleting an object, and what depends on it.

use drupe_model::api::failure::Failure;
use drupe_model::people::Role;
use drupe_model::{Key, Kind, Namespace, Node, Object, Pod, Time, Typed};

use super::BUILT_IN_NAMESPACES;
use crate::authorization;
use crate::authorization::Permissions;
use crate::controllers::volume;
use crate::store::Store;

pub fn check_delete(
    store: &Store,
    permissions: &Permissions,
    object: &Object,
) -> Result<(), Failure> {
    let key = object.key();
    if key.kind == Kind::Namespace && BUILT_IN_NAMESPACES.contains(&&*key.name) {
        return Err(Failure::forbidden(&key, "this namespace is built in"));
    }
    match object {
        Object::NodeGroup(group) if !group.status.machines.is_empty() => {
            permissions.check_change(store, object)?;
            Err(Failure::forbidden(
                &key,
                "it has machines, which would run on for ever; set its min and max to 0 first",
            ))
        }
        // Whoever finds that their token has leaked must be able to end it.
        Object::Credential(credential) if credential.spec.subject == permissions.name => Ok(()),
        Object::Credential(_) => {
            permissions.require(&key, Role::Admin, &authorization::realm(object))
        }
        Object::PersistentVolume(it) if let Some(holder) = volume::holder(it, store) => {
            permissions.check_change(store, object)?;
            let why = format!(
                "{} in {} has it; delete that first",
                holder.key(),
                holder.metadata().namespace
            );
            Err(Failure::forbidden(&key, &why))
        }
        Object::ConfigMap(_) | Object::Secret(_) => {
            permissions.check_change(store, object).and_then(|()| keep_for_fallback(store, &key))
        }
        _ => permissions.check_change(store, object),
    }
}

fn keep_for_fallback(store: &Store, key: &Key) -> Result<(), Failure> {
    let mut pods = store
        .list(Kind::Pod, Some(&key.namespace))
        .filter_map(Pod::of)
        .filter(|pod| pod.is_active());
    let may_need = |pod: &&Pod| {
        pod.status.rollout.trial.as_ref().is_some_and(|trial| trial.fallback.spec.uses(key))
            && !pod.spec.uses(key)
    };
    pods.find(may_need).map_or(Ok(()), |pod| {
        let why = format!("pod/{} is on trial, and needs it to go back; wait until it has been ready for ten minutes", pod.metadata.name);
        Err(Failure::forbidden(key, &why))
    })
}

/// Deletes the object and all that depends on it.
///
/// A pod that may be running is only marked, and goes once its board has stopped it. With a
/// `grace` of zero it goes at once. A namespace goes once it is empty, a claim once no pod has it,
/// and a volume once its data is erased.
pub fn delete(store: &mut Store, key: &Key, mut grace: Option<u32>, now: Time) {
    let mut doomed = vec![key.clone()];
    while let Some(key) = doomed.pop() {
        let grace = grace.take();
        let Some(object) = store.get(&key).cloned() else { continue };
        if !object.metadata().is_deleted() {
            doomed.extend(store.dependents(object.metadata()).map(Object::key));
        }
        match &object {
            Object::Pod(pod) if pod.node().is_some() && !pod.is_finished() && grace != Some(0) => {
                store.put(mark_pod(pod, grace, now));
            }
            Object::Namespace(namespace) if !namespace.metadata.is_deleted() => {
                let mut namespace = Namespace::clone(namespace);
                namespace.metadata.deletion_timestamp = Some(now);
                namespace.status.phase = "Terminating".into();
                store.put(namespace);
                let kinds = Kind::ALL.iter().filter(|kind| kind.is_namespaced());
                doomed.extend(
                    kinds.flat_map(|&kind| store.list(kind, Some(&key.name))).map(Object::key),
                );
            }
            Object::Namespace(_) => {}
            Object::PersistentVolumeClaim(claim) if volume::user(claim, store).is_some() => {
                mark(store, object, now)
            }
            Object::PersistentVolume(it)
                if store
                    .all::<Node>()
                    .any(|node| it.node().is_none_or(|own| own == node.metadata.name)) =>
            {
                mark(store, object, now)
            }
            Object::Node(_) => {
                // Nothing can confirm that they have stopped, now that the board is shut out.
                let pods: Vec<_> =
                    store.pods_on(&key.name).map(|pod| pod.metadata.key(Pod::KIND)).collect();
                pods.iter().chain([&key]).for_each(|key| store.remove(key));
            }
            _ => store.remove(&key),
        }
    }
}

fn mark(store: &mut Store, mut object: Object, now: Time) {
    object.metadata_mut().deletion_timestamp.get_or_insert(now);
    store.put(object);
}

/// Deleting again can shorten the grace period, but never lengthen it.
fn mark_pod(pod: &Pod, grace: Option<u32>, now: Time) -> Pod {
    let mut pod = pod.clone();
    let current = pod.metadata.deletion_grace_period_seconds;
    let wanted =
        grace.or(current).or(pod.spec.termination_grace_period_seconds).unwrap_or_default();
    if current.is_none_or(|current| wanted < current) {
        pod.metadata.deletion_grace_period_seconds = Some(wanted);
        pod.metadata.deletion_timestamp = Some(now.plus(wanted));
    }
    pod
}
