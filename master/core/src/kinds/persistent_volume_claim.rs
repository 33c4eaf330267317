//! PersistentVolumeClaims: binds each claim to a PersistentVolume, which keeps track of the data
//! after the claim is deleted.

mod moves;

use drupe_model::api::failure::Failure;
use drupe_model::kinds::persistent_volume::{
    AccessMode, ClaimReference, EACH_BOARD, NODE_ANNOTATION, handle, name_for,
};
use drupe_model::{
    Change, Key, Kind, Namespace, Node, Object, PersistentVolume, PersistentVolumeClaim, Pod,
    Problem, StorageClass, Time,
};

use super::persistent_volume::{holder, reference};
use super::static_volumes::{self, Match};
use crate::action::Action;
use crate::admission::{Admission, Deletion, Request, check_claim_size};
use crate::authorization::Permissions;
use crate::controller::{Context, Controller, Members, Runs, Watch, WorkQueue};
use crate::store::{Store, Term};

impl Admission for PersistentVolumeClaim {
    fn admit(&mut self, old: Option<&Self>, request: &mut Request) -> Result<(), Failure> {
        let (store, key) = (request.store, self.metadata.key(Kind::PersistentVolumeClaim));
        if old.is_some_and(|old| old.spec.resources != self.spec.resources) {
            check_claim_size(store, self).map_err(|cause| Failure::forbidden(&key, &cause))?;
        }
        let is_dynamic = || {
            old.is_none_or(|it| it.status.reach.is_none())
                && self.spec.volume_name.is_empty()
                && matches!(static_volumes::find(self, store), Match::Dynamic)
        };
        if self.spec.access_modes.iter().any(|mode| *mode != AccessMode::ReadWriteOnce)
            && !self.is_on_each_board()
            && is_dynamic()
        {
            let problem = Problem::new(
                "spec.accessModes",
                "asks for several boards, but the volume is on one",
            );
            request.warnings.push(problem.hint(format!("all its pods will run there; use NFS, or the class {EACH_BOARD} for a volume on each board")));
        }
        moves::admit(self, old, request.permissions)?;
        check_volume_name(store, request.permissions, old, self)
    }

    fn admit_deletion(&self, _: &Store) -> Result<(), Failure> {
        Ok(())
    }

    fn deletion(&self, store: &Store, _: Option<u32>, now: Time) -> Deletion {
        if consumer(self, store).is_some() || self.is_moving() {
            Deletion::mark(self, now)
        } else {
            Deletion::Remove
        }
    }
}

impl Controller for PersistentVolumeClaim {
    type State = ();
    const WATCHES: &[Watch] = &[
        Watch::itself::<Self>(),
        Watch::of(Kind::Pod, watch_pods),
        Watch::of(Kind::PersistentVolume, watch_volumes),
        Watch::of(Kind::StorageClass, |_, store, queue| add_unbound(store, queue)),
    ];
    const RUNS: Runs = Runs::BeforeScheduling;

    fn reconcile(&self, (): &mut (), _: Members, context: &mut Context) -> Vec<Action> {
        let (claim, store) = (self, context.store);
        let key = claim.metadata.key(Kind::PersistentVolumeClaim);
        let home = store.find::<Namespace>("", &key.namespace);
        let is_deleted =
            claim.metadata.is_deleted() || home.is_some_and(|it| it.metadata.is_deleted());
        if is_deleted && consumer(claim, store).is_none() && !claim.is_moving() {
            return vec![Action::Remove(key)];
        }
        let (mut claim, mut actions) = (claim.clone(), Vec::new());
        let held = store.find::<PersistentVolume>("", &claim.status.volume_name);
        let named = store.find::<PersistentVolume>("", &claim.spec.volume_name).filter(|named| {
            // Another claim may have taken it since this one was admitted.
            holder(named, store).is_none()
                && !named.metadata.is_deleted()
                && consumer(&claim, store).is_none()
                && !claim.is_moving()
        });
        let found = named.or(held).or_else(|| released_volume(&claim, store));
        let found = found.map_or_else(|| static_volumes::find(&claim, store), Match::Volume);
        claim.status.reach = match &found {
            Match::Volume(volume) => volume.is_static().then(|| static_volumes::reach(volume)),
            Match::Pending(reach) => Some(reach.clone()),
            Match::Dynamic => None,
        };
        // A claim that has no volume yet gets it where it is asked to go.
        if let (Match::Dynamic, None, Some(node)) = (&found, claim.node(), claim.destination())
            && store.find::<Node>("", node).is_some()
        {
            let node = node.to_owned();
            claim.metadata.annotations.insert(NODE_ANNOTATION.into(), node);
        }
        if let Match::Volume(volume) = found {
            let mut volume = volume.clone();
            if let Some(mut former) = held
                .filter(|held| held.metadata.name != volume.metadata.name && !held.is_static())
                .cloned()
            {
                former.spec.claim_ref.namespace_uid.clear();
                actions.push(Action::Update(former.into()));
            }
            let node = (volume.metadata.annotations.get(NODE_ANNOTATION).map(String::as_str))
                .or(claim.node())
                .map(|node| (NODE_ANNOTATION.to_owned(), node.to_owned()));
            let tie = node.clone().filter(|_| !claim.is_on_each_board());
            claim.metadata.annotations.extend(tie);
            volume.metadata.annotations.extend(node);
            volume.spec.claim_ref = reference(&claim.metadata, store);
            if claim.is_on_each_board() {
                volume.spec.storage_class_name = EACH_BOARD.into();
            }
            claim.status.volume_name = volume.metadata.name.to_string();
            claim.status.handle.clone_from(&volume.spec.handle);
            claim.status.has_data = volume.status.has_data && volume.node().is_some();
            actions.push(Action::Update(volume.into()));
        } else if claim.status.reach.is_none()
            && (claim.node().is_some() || claim.is_on_each_board())
        {
            let volume = new_volume(&claim, store);
            claim.status.volume_name = volume.metadata.name.to_string();
            claim.status.handle.clone_from(&volume.spec.handle);
            actions.push(Action::Create(key, volume.into()));
        }
        actions.extend(moves::advance(&mut claim, is_deleted, context));
        let is_bound = match claim.status.reach {
            Some(_) => !claim.status.volume_name.is_empty(),
            None => claim.node().is_some() || claim.is_on_each_board(),
        };
        claim.status.phase = if is_bound { "Bound" } else { "Pending" }.into();
        actions.push(Action::Update(claim.into()));
        actions
    }
}

fn watch_pods(change: &Change, _: &Store, queue: &mut WorkQueue) {
    for pod in change.each::<Pod>() {
        let key = |name| Key::new(Kind::PersistentVolumeClaim, &pod.metadata.namespace, name);
        pod.claims().for_each(|name| queue.add(key(name)));
    }
}

fn add_unbound(store: &Store, queue: &mut WorkQueue) {
    let unbound =
        store.all::<PersistentVolumeClaim>().filter(|it| it.status.volume_name.is_empty());
    unbound.for_each(|claim| queue.add(claim.metadata.key(Kind::PersistentVolumeClaim)));
}

fn watch_volumes(change: &Change, store: &Store, queue: &mut WorkQueue) {
    if change.each().any(PersistentVolume::is_static) {
        add_unbound(store, queue);
    }
    for PersistentVolume { spec, .. } in change.each() {
        queue.add(Key::new(
            Kind::PersistentVolumeClaim,
            &spec.claim_ref.namespace,
            &spec.claim_ref.name,
        ));
    }
}

/// Returns a bound pod that uses the claim, or that may roll back to a revision that does.
fn consumer<'a>(claim: &PersistentVolumeClaim, store: &'a Store) -> Option<&'a Pod> {
    let key = claim.metadata.key(Kind::PersistentVolumeClaim);
    store.find_all(&Term::Uses(key)).find(|pod: &&Pod| pod.node().is_some())
}

/// The claims whose `volumeName` is this volume.
fn claims_naming<'a>(
    volume: &PersistentVolume,
    store: &'a Store,
) -> impl Iterator<Item = &'a PersistentVolumeClaim> + use<'a> {
    store.find_all(&Term::Uses(volume.metadata.key(Kind::PersistentVolume)))
}

/// Returns the volume of a deleted claim that had the same name, unless this claim asks for another
/// board.
fn released_volume<'a>(
    claim: &PersistentVolumeClaim,
    store: &'a Store,
) -> Option<&'a PersistentVolume> {
    let own = reference(&claim.metadata, store);

    let fits = |volume: &&PersistentVolume| {
        volume.spec.claim_ref == own
            && claims_naming(volume, store).next().is_none()
            && !volume.metadata.is_deleted()
            && volume.node().zip(claim.node()).is_none_or(|(has, wanted)| has == wanted)
    };
    store
        .find_all(&Term::Uses(own.key()))
        .filter(fits)
        .max_by_key(|volume| volume.metadata.creation_timestamp)
}

fn new_volume(claim: &PersistentVolumeClaim, store: &Store) -> PersistentVolume {
    let mut volume = PersistentVolume::default();

    volume
        .metadata
        .annotations
        .extend(claim.node().map(|node| (NODE_ANNOTATION.into(), node.into())));
    volume.spec.storage_class_name.clone_from(&claim.spec.storage_class_name);
    let class = store.find::<StorageClass>("", &claim.spec.storage_class_name);
    *volume.spec.persistent_volume_reclaim_policy =
        class.and_then(|it| it.reclaim_policy).unwrap_or_default();
    volume.spec.claim_ref = reference(&claim.metadata, store);
    let ClaimReference { namespace, name, namespace_uid, .. } = &volume.spec.claim_ref;
    // The usual name may belong to a volume that is being erased, or that was given to another
    // claim.
    let usual = handle(namespace, name, Some(namespace_uid));
    let is_taken = store.find::<PersistentVolume>("", &name_for(&usual)).is_some();
    volume.spec.handle =
        if is_taken { handle(namespace, name, Some(&claim.metadata.uid)) } else { usual };
    volume.metadata.name = name_for(&volume.spec.handle).into();
    volume
}

/// Checks whether the user may bind the claim to the volume in its `volumeName`.
fn check_volume_name(
    store: &Store,
    permissions: &Permissions,
    old: Option<&PersistentVolumeClaim>,
    new: &PersistentVolumeClaim,
) -> Result<(), Failure> {
    let (key, name) = (new.metadata.key(Kind::PersistentVolumeClaim), &new.spec.volume_name);
    let refuse = |cause: String, hint: &str| {
        Err(Failure::invalid(&key, &[Problem::new("spec.volumeName", cause).hint(hint)]))
    };
    if name.is_empty() || old.is_some_and(|old| old.status.volume_name == *name) {
        return Ok(());
    }
    let home = reference(&new.metadata, store).namespace_uid;
    // A forbidden volume gets the same error as a missing one, so that the error reveals nothing
    // about other namespaces.
    let found = store.find::<PersistentVolume>("", name).filter(|it| {
        !(it.metadata.is_deleted() || it.is_static() && new.is_on_each_board())
            && (permissions.is_admin()
                || it.spec.claim_ref.namespace_uid == home
                || static_volumes::is_available(it, new))
    });
    let Some(found) = found else {
        let hint = "leave it out; or an administrator can pick one from `drupe get pv`";
        return refuse(
            format!("is {name}, which does not exist or is not available to this claim"),
            hint,
        );
    };
    // The name of an image's volume is fixed, so its stack would find it again and share the data.
    let owner = &found.spec.claim_ref;
    let is_owned = store
        .find::<Namespace>("", &owner.namespace)
        .is_some_and(|it| it.metadata.uid == owner.namespace_uid);
    if !owner.kind.is_empty() && is_owned && owner.namespace_uid != home {
        return refuse(
            format!("is {name}, which a stack's image declares"),
            "give it to a claim in its own namespace, or delete that namespace first",
        );
    }
    let other_claim =
        || claims_naming(found, store).map(|it| it.metadata.key(key.kind)).find(|it| *it != key);
    if let Some(holder) = holder(found, store).map(Object::key).or_else(other_claim) {
        return refuse(format!("is {name}, which is bound to {holder}"), "delete that first");
    }
    match old.and_then(|old| consumer(old, store)) {
        Some(pod) => refuse(
            format!("cannot change while pod/{} uses the claim", pod.metadata.name),
            "stop its workload first",
        ),
        None => Ok(()),
    }
}
