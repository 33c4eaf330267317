//! Matches claims with the PersistentVolumes that an administrator wrote.

use drupe_model::kinds::persistent_volume_claim::VolumeReach;
use drupe_model::kinds::storage_class::{BindingMode, NO_PROVISIONER};
use drupe_model::pod_spec::affinity::NodeTerm;
use drupe_model::quantity::{Quantities, Quantity, STORAGE};
use drupe_model::{Kind, Node, PersistentVolume, PersistentVolumeClaim, StorageClass};

use crate::store::{Store, Term};

pub enum Match<'a> {
    /// The master makes a volume for the claim.
    Dynamic,
    Volume(&'a PersistentVolume),
    /// The claim waits for a volume, or for its first pod to be placed.
    Pending(VolumeReach),
}

pub fn reach(volume: &PersistentVolume) -> VolumeReach {
    let own = || volume.spec.node_affinity.required.node_selector_terms.clone();
    let node_selector_terms = volume.node().map_or_else(own, |node| vec![NodeTerm::named(node)]);
    VolumeReach { exists: true, node_selector_terms, shared: volume.spec.nfs.is_some() }
}

/// Whether no claim has had the volume, and it is not reserved for another claim than this.
pub fn is_available(volume: &PersistentVolume, claim: &PersistentVolumeClaim) -> bool {
    let owner = &volume.spec.claim_ref;
    let is_free = owner.name.is_empty()
        || owner.namespace_uid.is_empty()
            && owner.key() == claim.metadata.key(Kind::PersistentVolumeClaim);
    volume.is_static() && is_free && !volume.metadata.is_deleted() && !claim.is_on_each_board()
}

fn size(amounts: &Quantities) -> Option<u64> {
    amounts.get(STORAGE).map(Quantity::millis)
}

fn suits(volume: &PersistentVolume, claim: &PersistentVolumeClaim, store: &Store) -> bool {
    let (has, wants) = (&volume.spec, &claim.spec);
    let mut naming = store.find_all::<PersistentVolumeClaim>(&Term::Uses(
        volume.metadata.key(Kind::PersistentVolume),
    ));
    size(&has.capacity) >= size(&wants.resources.requests)
        && wants.access_modes.iter().all(|mode| has.access_modes.contains(mode))
        && wants.selector.iter().all(|it| it.matches(&volume.metadata.labels))
        && naming.next().is_none()
}

/// Finds the smallest volume that suits a claim that has none.
pub fn find<'a>(claim: &PersistentVolumeClaim, store: &'a Store) -> Match<'a> {
    let mut reserved = store.find_all(&Term::Uses(claim.metadata.key(Kind::PersistentVolumeClaim)));
    if let Some(volume) = reserved.find(|it| is_available(it, claim)) {
        return Match::Volume(volume);
    }
    let (name, has_selector) = (&claim.spec.storage_class_name, claim.spec.selector.is_some());
    if name.is_unset() && !has_selector {
        return Match::Dynamic;
    }
    let class = store.find::<StorageClass>("", name);
    let mut volumes =
        Vec::from_iter(store.find_all::<PersistentVolume>(&Term::StaticVolumes(name.to_string())));
    // A claim that was meant for one of these must not get an empty volume instead.
    let is_static = has_selector
        || class
            .map_or(!name.is_empty() && !volumes.is_empty(), |it| it.provisioner == NO_PROVISIONER);
    let node = claim.node().and_then(|name| store.find::<Node>("", name));
    volumes.retain(|it| {
        is_available(it, claim)
            && suits(it, claim, store)
            && node.is_none_or(|node| reach(it).admits(&node.metadata))
    });
    let waits = node.is_none()
        && class
            .is_some_and(|it| it.volume_binding_mode == Some(BindingMode::WaitForFirstConsumer));
    let reaches = Vec::from_iter(volumes.iter().map(|it| reach(it)));
    match volumes.into_iter().min_by_key(|it| size(&it.spec.capacity)) {
        Some(_)
            if waits
                && reaches.iter().all(|it| !it.shared && !it.node_selector_terms.is_empty()) =>
        {
            let node_selector_terms =
                reaches.into_iter().flat_map(|it| it.node_selector_terms).collect();
            Match::Pending(VolumeReach { exists: true, node_selector_terms, shared: false })
        }
        Some(volume) => Match::Volume(volume),
        None if is_static => Match::Pending(VolumeReach::default()),
        None => Match::Dynamic,
    }
}
