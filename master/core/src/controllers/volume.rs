//! Gives each claim a PersistentVolume, which remembers where the data is after the claim has gone.

use std::collections::BTreeSet;

use drupe_model::meta::Metadata;
use drupe_model::pod::Phase;
use drupe_model::volume::{
    ClaimReference, EACH_BOARD, NODE_ANNOTATION, VolumeSpec, handle, image_claims, name_for,
};
use drupe_model::{
    Key, Kind, Namespace, Object, PersistentVolume, PersistentVolumeClaim, Pod, Typed,
};
use drupe_wire::assignment::is_derived_claim;

use super::Action;
use crate::store::Store;

/// A pod on a board that has the claim, or may go back to a version that has it.
pub fn user<'a>(claim: &'a PersistentVolumeClaim, store: &'a Store) -> Option<&'a Pod> {
    let mut pods = store.list(Kind::Pod, Some(&claim.metadata.namespace)).filter_map(Pod::of);
    pods.find(|pod| pod.node().is_some() && pod.claims().any(|name| name == claim.metadata.name))
}

/// The claim or the stack that has the volume now.
pub fn holder<'a>(volume: &PersistentVolume, store: &'a Store) -> Option<&'a Object> {
    let own @ ClaimReference { kind, namespace, name, .. } = &volume.spec.claim_ref;
    let kind = Kind::from_name(kind).unwrap_or(Kind::PersistentVolumeClaim);
    store.get(&Key::new(kind, namespace, name)).filter(|holder| match holder {
        Object::PersistentVolumeClaim(claim) => claim.status.volume_name == volume.metadata.name,
        _ => reference(holder.metadata(), store).namespace_uid == own.namespace_uid,
    })
}

pub fn reference(claim: &Metadata, store: &Store) -> ClaimReference {
    let (namespace, name) = (claim.namespace.clone(), claim.name.clone());
    let home = store.find::<Namespace>("", &namespace);
    let namespace_uid = home.map(|home| home.metadata.uid.clone()).unwrap_or_default();
    ClaimReference { kind: String::new(), namespace, name, namespace_uid }
}

pub fn decide_claim(claim: &PersistentVolumeClaim, store: &Store) -> Vec<Action> {
    let key = claim.metadata.key(Kind::PersistentVolumeClaim);
    let home = store.find::<Namespace>("", &key.namespace);
    let is_deleted = claim.metadata.is_deleted() || home.is_some_and(|it| it.metadata.is_deleted());
    if is_deleted && user(claim, store).is_none() {
        return vec![Action::Remove(key)];
    }
    let (mut claim, mut actions) = (claim.clone(), Vec::new());
    let held = store.find::<PersistentVolume>("", &claim.status.volume_name);
    let named = store.find::<PersistentVolume>("", &claim.spec.volume_name).filter(|named| {
        // Another claim may have taken it since this one was admitted.
        holder(named, store).is_none()
            && !named.metadata.is_deleted()
            && user(&claim, store).is_none()
    });
    let found = named.or(held).or_else(|| left_for(&claim, store));

    if let Some(mut volume) = found.cloned() {
        if let Some(mut former) =
            held.filter(|held| held.metadata.name != volume.metadata.name).cloned()
        {
            former.spec.claim_ref.namespace_uid.clear();
            actions.push(Action::Update(former.into()));
        }
        let node = (volume.metadata.annotations.get(NODE_ANNOTATION).map(String::as_str))
            .or(claim.node())
            .map(|node| (NODE_ANNOTATION.to_owned(), node.to_owned()));
        claim.metadata.annotations.extend(node.clone().filter(|_| !claim.is_on_each_board()));
        volume.metadata.annotations.extend(node);
        volume.spec.claim_ref = reference(&claim.metadata, store);
        if claim.is_on_each_board() {
            volume.spec.storage_class_name = EACH_BOARD.into();
        }
        claim.status.volume_name.clone_from(&volume.metadata.name);
        claim.status.handle.clone_from(&volume.spec.handle);
        claim.status.has_data = volume.status.has_data && volume.node().is_some();
        actions.push(Action::Update(volume.into()));
    } else if claim.node().is_some() || claim.is_on_each_board() {
        let volume = new_volume(&claim, store);
        claim.status.volume_name.clone_from(&volume.metadata.name);
        claim.status.handle.clone_from(&volume.spec.handle);
        actions.push(Action::Create(key, volume.into()));
    }
    let is_bound = claim.node().is_some() || claim.is_on_each_board();
    claim.status.phase = if is_bound { "Bound" } else { "Pending" }.into();
    actions.push(Action::Update(claim.into()));
    actions
}

/// The volume of a deleted claim of the same name, unless this claim asks for another board.
fn left_for<'a>(claim: &PersistentVolumeClaim, store: &'a Store) -> Option<&'a PersistentVolume> {
    let own = reference(&claim.metadata, store);
    let is_named = |volume: &PersistentVolume| {
        store
            .all::<PersistentVolumeClaim>()
            .any(|other| other.spec.volume_name == volume.metadata.name)
    };
    let fits = |volume: &&PersistentVolume| {
        volume.spec.claim_ref == own
            && !is_named(volume)
            && !volume.metadata.is_deleted()
            && volume.node().zip(claim.node()).is_none_or(|(has, wanted)| has == wanted)
    };
    store.all().filter(fits).max_by_key(|volume| volume.metadata.creation_timestamp)
}

fn new_volume(claim: &PersistentVolumeClaim, store: &Store) -> PersistentVolume {
    let mut volume = PersistentVolume::default();

    volume
        .metadata
        .annotations
        .extend(claim.node().map(|node| (NODE_ANNOTATION.into(), node.into())));
    volume.spec.storage_class_name.clone_from(&claim.spec.storage_class_name);
    volume.spec.claim_ref = reference(&claim.metadata, store);
    let ClaimReference { namespace, name, namespace_uid, .. } = &volume.spec.claim_ref;
    // The usual name may be that of data which is being erased, or which another claim was given.
    let usual = handle(namespace, name, Some(namespace_uid));
    let is_taken = store.find::<PersistentVolume>("", &name_for(&usual)).is_some();
    volume.spec.handle =
        if is_taken { handle(namespace, name, Some(&claim.metadata.uid)) } else { usual };
    volume.metadata.name = name_for(&volume.spec.handle);
    volume
}

pub fn decide_volume(volume: &PersistentVolume, store: &Store) -> Action {
    let mut volume = volume.clone();
    volume.status.phase =
        if holder(&volume, store).is_some() { "Bound" } else { "Released" }.into();
    Action::Update(volume.into())
}

/// Makes a PersistentVolume for each volume that a stack's images declare, so that it too is listed and can be erased.
pub fn list_image_volumes(pod: &Pod, store: &Store) -> Vec<Action> {
    let owner = pod.metadata.controller().filter(|owner| owner.kind == Kind::DaemonSet.name());
    let Some(owner) = owner.filter(|_| pod.is_active() && !pod.status.image_volumes.is_empty())
    else {
        return Vec::new();
    };
    let claim_ref = ClaimReference {
        kind: owner.kind.clone(),
        name: owner.name.clone(),
        ..reference(&pod.metadata, store)
    };
    // A board can name only the volumes of this stack.
    let is_own = |name: &&String| {
        let prefix = |it| {
            handle(
                &claim_ref.namespace,
                &image_claims(&owner.name, it),
                Some(&claim_ref.namespace_uid),
            )
        };
        pod.running_spec().all_containers().any(|it| is_derived_claim(name, &prefix(it)))
    };
    let volume = |handle: &String| {
        let mut volume = PersistentVolume::default();
        volume.metadata.name = name_for(handle);
        volume.spec = VolumeSpec {
            claim_ref: claim_ref.clone(),
            storage_class_name: EACH_BOARD.into(),
            handle: handle.clone(),
        };
        volume
    };
    let names = BTreeSet::from_iter(pod.status.image_volumes.iter().filter(is_own));
    let new = names
        .into_iter()
        .map(volume)
        .filter(|it| store.find::<PersistentVolume>("", &it.metadata.name).is_none());
    new.map(|volume| Action::Create(pod.metadata.key(Kind::Pod), volume.into())).collect()
}

/// Notes that a running pod's volumes have data, so that its board never replaces them by empty ones.
pub fn note_data(pod: &Pod, store: &Store) -> Vec<Action> {
    let spec = pod.running_spec();
    let has_run = matches!(pod.status.phase, Some(Phase::Running | Phase::Succeeded));
    let mounts = || spec.all_containers().flat_map(|container| &container.volume_mounts);
    let mounted =
        spec.volumes.iter().filter(|it| has_run && mounts().any(|mount| mount.name == it.name));
    let volumes = mounted.filter_map(|it| {
        let name = &it.persistent_volume_claim.as_ref()?.claim_name;
        let claim = store.find::<PersistentVolumeClaim>(&pod.metadata.namespace, name)?;
        store.find::<PersistentVolume>("", &claim.status.volume_name)
    });
    let noted = |volume: &PersistentVolume| {
        let mut volume = volume.clone();
        volume.status.has_data = true;
        Action::Update(volume.into())
    };
    // While a pod is updated in place, its phase may still be that of the version before.
    let is_current = pod.runs_own_revision() && pod.ready_since().is_some() || pod.is_finished();
    volumes
        .filter(|it| is_current && !it.status.has_data && it.node() == pod.node())
        .map(noted)
        .collect()
}
