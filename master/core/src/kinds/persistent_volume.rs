//! PersistentVolumes: who holds one, whether it has data, and when it may be deleted.

use std::collections::BTreeSet;

use drupe_model::api::failure::Failure;
use drupe_model::kinds::persistent_volume::{
    ClaimReference, EACH_BOARD, ReclaimPolicy, VolumeSpec, handle, image_claims, name_for,
};
use drupe_model::kinds::pod::Phase;
use drupe_model::meta::Metadata;
use drupe_model::{
    Change, Key, Kind, Namespace, Node, Object, PersistentVolume, PersistentVolumeClaim, Pod,
    Problem, Time, Typed,
};
use drupe_wire::assignment::is_derived_claim;

use crate::action::Action;
use crate::admission::{Admission, Deletion, Request};
use crate::controller::{Context, Controller, Members, Runs, Watch, WorkQueue};
use crate::store::{Store, Term, controls};

impl Admission for PersistentVolume {
    fn admit(&mut self, old: Option<&Self>, request: &mut Request) -> Result<(), Failure> {
        if old.is_none() && !self.is_static() {
            let problem = Problem::new("spec.handle", "is only for volumes that the master makes");
            return Err(Failure::invalid(&self.metadata.key(Self::KIND), &[problem]));
        }
        // A manifest that is written again has no `claimRef`, and must not free a volume in use.
        if let Some(old) = old.filter(|old| holder(old, request.store).is_some()) {
            self.spec.claim_ref.clone_from(&old.spec.claim_ref);
        }
        Ok(())
    }

    fn admit_deletion(&self, store: &Store) -> Result<(), Failure> {
        let Some(holder) = holder(self, store) else { return Ok(()) };
        let why = format!(
            "it is bound to {} in {}; delete that first",
            holder.key(),
            holder.metadata().namespace
        );
        Err(Failure::forbidden(&self.metadata.key(Self::KIND), &why))
    }

    fn deletion(&self, store: &Store, _: Option<u32>, now: Time) -> Deletion {
        // The volume stays until every board that may have its data has erased it.
        let has_board = match self.node() {
            Some(node) => store.find::<Node>("", node).is_some(),
            None => store.count(Kind::Node) > 0,
        };
        if has_board && !self.is_static() { Deletion::mark(self, now) } else { Deletion::Remove }
    }
}

impl Controller for PersistentVolume {
    type State = ();
    const WATCHES: &[Watch] = &[
        Watch::itself::<Self>(),
        Watch::of(Kind::PersistentVolumeClaim, watch_claims),
        Watch::of(Kind::DaemonSet, watch_stacks),
    ];
    const RUNS: Runs = Runs::BeforeScheduling;

    fn reconcile(&self, (): &mut (), _: Members, context: &mut Context) -> Vec<Action> {
        // A volume whose claim has moved on to another one has no owner, and is kept.
        let had_owner = !self.spec.claim_ref.namespace_uid.is_empty();
        let phase = match holder(self, context.store) {
            Some(_) => "Bound",
            None if self.is_static() && !had_owner => "Available",
            None if had_owner
                && *self.spec.persistent_volume_reclaim_policy == ReclaimPolicy::Delete
                && !self.metadata.is_deleted() =>
            {
                return vec![Action::Delete(self.metadata.key(Self::KIND))];
            }
            None => "Released",
        };
        let mut volume = self.clone();
        volume.status.phase = phase.into();
        vec![Action::Update(volume.into())]
    }
}

fn watch_claims(change: &Change, _: &Store, queue: &mut WorkQueue) {
    for claim in change.each::<PersistentVolumeClaim>() {
        queue.add(Key::new(Kind::PersistentVolume, "", &claim.status.volume_name));
    }
}

/// A Compose stack holds the volumes that its images declare.
fn watch_stacks(change: &Change, store: &Store, queue: &mut WorkQueue) {
    if change.old.is_some() != change.new.is_some() {
        let volumes = store.find_all::<PersistentVolume>(&Term::Uses(change.object().key()));
        volumes.for_each(|volume| queue.add(volume.metadata.key(Kind::PersistentVolume)));
    }
}

/// Returns the claim or the stack that the volume is currently bound to.
pub fn holder<'a>(volume: &PersistentVolume, store: &'a Store) -> Option<&'a Object> {
    let own = &volume.spec.claim_ref;
    store.get(&own.key()).filter(|holder| match holder {
        Object::PersistentVolumeClaim(claim) => claim.status.volume_name == volume.metadata.name,
        _ => reference(holder.metadata(), store).namespace_uid == own.namespace_uid,
    })
}

impl Store {
    /// Returns a pod that has the volume on this node, or is about to.
    pub fn pod_using(&self, volume: &PersistentVolume, node: &str) -> Option<&Pod> {
        let owner = holder(volume, self)?;
        self.pods_on(node).filter(|pod| !pod.is_finished()).find(|pod| match owner.kind() {
            Kind::PersistentVolumeClaim => {
                pod.metadata.namespace == owner.metadata().namespace
                    && pod.claims().any(|name| name == owner.metadata().name)
            }
            _ => controls(owner.metadata(), &pod.metadata),
        })
    }
}

/// Returns the `claimRef` for the claim or the stack that has this metadata.
pub fn reference(claim: &Metadata, store: &Store) -> ClaimReference {
    let (namespace, name) = (claim.namespace.clone(), claim.name.clone());
    let home = store.find::<Namespace>("", &namespace);
    let namespace_uid = home.map(|home| home.metadata.uid.clone()).unwrap_or_default();
    ClaimReference {
        kind: String::new(),
        namespace: namespace.into(),
        name: name.into(),
        namespace_uid: namespace_uid.into(),
    }
}

/// Creates a PersistentVolume for each volume that a stack's images declare, so that those volumes
/// can also be listed and erased.
pub fn create_image_volumes(pod: &Pod, store: &Store) -> Vec<Action> {
    let owner = pod.metadata.controller().filter(|owner| owner.kind == Kind::DaemonSet.name());
    let Some(owner) = owner.filter(|_| pod.is_active() && !pod.status.image_volumes.is_empty())
    else {
        return Vec::new();
    };
    let claim_ref = ClaimReference {
        kind: owner.kind.to_string(),
        name: owner.name.to_string(),
        ..reference(&pod.metadata, store)
    };
    // A board is not trusted, so it may name only the volumes of this stack.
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
        volume.metadata.name = name_for(handle).into();
        volume.spec = VolumeSpec {
            claim_ref: claim_ref.clone(),
            storage_class_name: EACH_BOARD.into(),
            handle: handle.clone(),
            ..VolumeSpec::default()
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

/// Records that a running pod's volumes contain data, so that its board never replaces them with
/// empty ones.
pub fn mark_volumes_used(pod: &Pod, store: &Store) -> Vec<Action> {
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
    let mark_used = |volume: &PersistentVolume| {
        let mut volume = volume.clone();
        volume.status.has_data = true;
        Action::Update(volume.into())
    };
    // While a pod is updated in place, its phase may still be that of the version before.
    let is_current = pod.runs_own_revision() && pod.ready_since().is_some() || pod.is_finished();
    volumes
        .filter(|it| is_current && !it.status.has_data && it.node() == pod.node())
        .map(mark_used)
        .collect()
}
