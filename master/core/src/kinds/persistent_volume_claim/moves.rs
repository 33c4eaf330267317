//! Moves a claim to the board that its annotation names.
//!
//! The claim points to the new board from the start, so its pods are replaced by ones that wait
//! there. The PersistentVolume points to the old board until the new one has all the data on its
//! disk. Whichever copy is left over is then erased, as a deleted PersistentVolume of its own.

use drupe_model::api::failure::Failure;
use drupe_model::kinds::persistent_volume::{NODE_ANNOTATION, name_for};
use drupe_model::kinds::persistent_volume_claim::{MOVE_ANNOTATION, Move, MovePhase};
use drupe_model::kinds::pod::{NODE_NAMED, SCHEDULED};
use drupe_model::{Key, Kind, Node, PersistentVolume, PersistentVolumeClaim, Pod, Problem, Time};
use drupe_scheduler::NodeConstraints;
use drupe_wire::level::Feature;
use smol_str::SmolStr;

use crate::action::Action;
use crate::authorization::Permissions;
use crate::controller::Context;
use crate::store::{NewEvent, Store, Term};

/// How often a move looks at its two nodes again.
const RECHECK_SECONDS: i64 = 5;
const UNMOVABLE: &str = "only a volume that the master has made on one board can move";

pub fn admit(
    new: &PersistentVolumeClaim,
    old: Option<&PersistentVolumeClaim>,
    permissions: &Permissions,
) -> Result<(), Failure> {
    let key = new.metadata.key(Kind::PersistentVolumeClaim);
    let refuse =
        |path: &str, cause: &str| Err(Failure::invalid(&key, &[Problem::new(path, cause)]));
    if old.is_some_and(|old| old.is_moving() && old.spec.volume_name != new.spec.volume_name) {
        return refuse("spec.volumeName", "cannot change while the claim moves");
    }
    if new.destination().is_none() || new.destination() == old.and_then(|it| it.destination()) {
        return Ok(());
    }
    // A move writes to a board whatever the user's collections are.
    permissions.require_admin(&key)?;
    if new.is_on_each_board() || old.is_some_and(|it| it.status.reach.is_some()) {
        let path = format!("metadata.annotations.{MOVE_ANNOTATION}");
        return refuse(&path, &format!("cannot be set, because {UNMOVABLE}"));
    }
    Ok(())
}

/// Takes the next step. `claim` has just been given the node of its volume.
pub fn advance(
    claim: &mut PersistentVolumeClaim,
    is_deleted: bool,
    context: &Context,
) -> Vec<Action> {
    let (store, key) = (context.store, claim.metadata.key(Kind::PersistentVolumeClaim));
    let Some(volume) = store.find::<PersistentVolume>("", &claim.status.volume_name) else {
        claim.status.moving = None;
        return Vec::new();
    };
    let home = volume.node().unwrap_or_default();
    let wanted = claim.destination().filter(|to| *to != home && !is_deleted).map(String::from);
    if let Some(mut current) = claim.status.moving.take_if(|it| it.phase.is_under_way()) {
        if store.find::<Node>("", &current.to).is_none() {
            (current.phase, current.message) = (MovePhase::Undoing, "the node was deleted".into());
        }
        let is_wanted = wanted.as_ref() == Some(&current.to);
        if is_wanted && current.phase != MovePhase::Undoing {
            let mut actions = evict_strays(&key, &current.to, store);
            if strays(&key, &current.to, store).next().is_none() {
                current.phase = MovePhase::Copying;
            }
            claim.metadata.annotations.insert(NODE_ANNOTATION.into(), current.to.clone());
            claim.status.moving = Some(current);
            actions.push(Action::WakeAt(context.now.wall.plus(RECHECK_SECONDS)));
            return actions;
        }
        let left_over = if home == current.to { &current.from } else { &current.to };
        let mut actions =
            if current.has_copy { erase_copy(&key, volume, left_over, store) } else { Vec::new() };
        actions.extend(evict_strays(&key, home, store));
        claim.status.moving = is_wanted.then_some(Move { phase: MovePhase::Failed, ..current });
        return actions;
    }
    let Some(to) = wanted else {
        claim.status.moving = None;
        return Vec::new();
    };
    if claim.status.moving.as_ref().is_some_and(|it| it.phase == MovePhase::Failed && it.to == to) {
        return Vec::new();
    }
    let mut next = Move { from: home.into(), to, ..Move::default() };
    match obstacle(&key, volume, &next, context) {
        Some((phase, message)) => (next.phase, next.message) = (phase, message),
        None => {
            (next.phase, next.id) = (MovePhase::Stopping, store.version().to_string());
            claim.metadata.annotations.insert(NODE_ANNOTATION.into(), next.to.clone());
        }
    }
    claim.status.moving = Some(next);
    vec![Action::WakeAt(context.now.wall.plus(RECHECK_SECONDS))]
}

/// Says why the move cannot begin. Until it can, the claim's pods keep running.
fn obstacle(
    claim: &Key,
    volume: &PersistentVolume,
    Move { from, to, .. }: &Move,
    context: &Context,
) -> Option<(MovePhase, String)> {
    let (store, blocked) = (context.store, |cause| Some((MovePhase::Blocked, cause)));
    if volume.is_static() || from.is_empty() {
        return blocked(UNMOVABLE.into());
    }
    let mut nodes = Vec::new();
    for name in [to, from] {
        match store.find::<Node>("", name) {
            None => return blocked(format!("there is no node {name}")),
            Some(node) if !node.supports(Feature::VolumeTransfers) => {
                return blocked(format!(
                    "the agent of {name} is too old; upgrade the agent with `drupe upgrade agent`"
                ));
            }
            Some(node) => nodes.push(node),
        }
    }
    if let Some(node) = nodes.iter().find(|node| !node.is_connected()) {
        return Some((MovePhase::Waiting, format!("{} is not connected", node.metadata.name)));
    }
    for pod in store.find_all(&Term::Uses(claim.clone())).filter(|pod: &&Pod| pod.is_active()) {
        let (name, mut spec) = (&pod.metadata.name, pod.spec.clone());
        let binding = pod.status.conditions.get(SCHEDULED);
        if pod.node().is_some() && binding.is_some_and(|it| it.reason != NODE_NAMED) {
            spec.node_name = SmolStr::default();
        }
        if !NodeConstraints::new(&pod.metadata, &spec, context.has_planes()).admits(nodes[0]) {
            return blocked(format!(
                "pod/{name} could not run on {to}; check its nodeName, selector and tolerations, and that the node is not cordoned"
            ));
        }
        if pod.node().is_some() && pod.metadata.controller().is_none() {
            return blocked(format!("no workload would replace pod/{name}; delete that pod first"));
        }
    }
    if let Some(resource) = lacking_resource(claim, nodes[0], store) {
        return blocked(format!("{to} has too little free {resource} for the claim's pods"));
    }
    // That erasure would remove the new copy.
    let is_erasing = store.find::<PersistentVolume>("", &copy_name(volume, to)).is_some();
    is_erasing.then(|| (MovePhase::Waiting, format!("{to} is still erasing an earlier copy")))
}

fn lacking_resource<'a>(claim: &Key, node: &'a Node, store: &'a Store) -> Option<&'a str> {
    let name = &node.metadata.name;
    let requested = |pods: &mut dyn Iterator<Item = &Pod>, resource: &str| -> u128 {
        let requests = pods.filter(|pod| pod.is_active()).map(|pod| pod.spec.requests());
        requests.filter_map(|it| it.get(resource).copied()).map(u128::from).sum()
    };
    let mut resources = node.status.allocatable.iter();
    let lacking = resources.find(|(resource, allocatable)| {
        let arriving = requested(&mut strays(claim, name, store), resource);
        let present = requested(&mut store.pods_on(name), resource);
        arriving > 0 && arriving + present > allocatable.millis().into()
    });
    lacking.map(|(resource, _)| &**resource)
}

/// The claim's pods on other nodes. Even a finished one keeps its board from erasing the volume.
fn strays<'a>(
    claim: &Key,
    node: &'a str,
    store: &'a Store,
) -> impl Iterator<Item = &'a Pod> + use<'a> {
    let pods = store.find_all(&Term::Uses(claim.clone()));
    pods.filter(move |pod: &&Pod| pod.node().is_some_and(|it| it != node))
}

fn evict_strays(claim: &Key, node: &str, store: &Store) -> Vec<Action> {
    let pods = strays(claim, node, store).filter(|pod| !pod.metadata.is_deleted());
    let message = format!("Evicted, because its claim {} goes to {node}", claim.name);
    pods.flat_map(|pod| Action::evict(pod, "Evicted", message.clone())).collect()
}

fn copy_name(volume: &PersistentVolume, node: &str) -> String {
    name_for(&format!("{}/{node}", volume.spec.handle))
}

fn erase_copy(claim: &Key, volume: &PersistentVolume, node: &str, store: &Store) -> Vec<Action> {
    let mut copy = PersistentVolume::default();
    copy.metadata.name = copy_name(volume, node).into();
    copy.metadata.annotations.insert(NODE_ANNOTATION.into(), node.into());
    copy.spec.handle.clone_from(&volume.spec.handle);
    copy.spec.claim_ref = volume.spec.claim_ref.clone();
    copy.spec.claim_ref.namespace_uid.clear();
    let key = copy.metadata.key(Kind::PersistentVolume);
    let create = store.get(&key).is_none().then(|| Action::Create(claim.clone(), copy.into()));
    create.into_iter().chain([Action::Delete(key)]).collect()
}

/// What the server, which copies the data, reads and reports.
impl Store {
    pub fn claims_to_copy(&self) -> impl Iterator<Item = &PersistentVolumeClaim> {
        self.all().filter(|claim: &&PersistentVolumeClaim| {
            claim.status.moving.as_ref().is_some_and(|it| it.phase == MovePhase::Copying)
        })
    }

    /// Returns the claim as it is now, unless its move has ended. After that, pods may have changed
    /// the data, so a late copy must not count.
    fn still_copying(&self, claim: &PersistentVolumeClaim) -> Option<&PersistentVolumeClaim> {
        let now: &PersistentVolumeClaim =
            self.find(&claim.metadata.namespace, &claim.metadata.name)?;
        let (began, current) = (claim.status.moving.as_ref()?, now.status.moving.as_ref()?);
        (current.id == began.id && current.phase == MovePhase::Copying).then_some(now)
    }

    /// Changes the status of the claim's move, and returns false if that move has ended.
    pub fn update_move(
        &mut self,
        claim: &PersistentVolumeClaim,
        change: impl FnOnce(&mut Move),
    ) -> bool {
        let Some(mut claim) = self.still_copying(claim).cloned() else { return false };
        if let Some(moving) = &mut claim.status.moving {
            change(moving);
        }
        self.put(claim);
        true
    }

    /// Records that the new board has all the data on its disk.
    pub fn complete_move(&mut self, claim: &PersistentVolumeClaim, summary: String, now: Time) {
        let found = self.still_copying(claim).and_then(|claim| {
            let volume = self.find::<PersistentVolume>("", &claim.status.volume_name)?;
            Some((volume.clone(), claim.status.moving.as_ref()?.to.clone()))
        });
        let Some((mut volume, to)) = found else { return };
        volume.metadata.annotations.insert(NODE_ANNOTATION.into(), to);
        self.put(volume);
        let event = NewEvent::normal("controller", "Moved", summary);
        self.record(&claim.metadata.key(Kind::PersistentVolumeClaim), event, now);
    }
}
