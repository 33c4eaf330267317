//! Controllers bring objects in line with their specs. Each is a plain function from objects and
//! the time to actions. This file decides when to call which, and carries the actions out.

pub mod daemon_set;
pub mod daemon_update;
pub mod deployment;
mod endpoints;
mod eviction;
mod group;
pub mod history;
pub mod machine;
mod outage;
mod replica_set;
mod rest;
mod rollout;
mod scheduler;
pub mod upgrade;
pub mod volume;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use drupe_model::apps::PodTemplate;
use drupe_model::meta::Metadata;
use drupe_model::{
    Change, Credential, Key, Kind, Namespace, Node, Object, PersistentVolume,
    PersistentVolumeClaim, Pod, ReplicaSet, Settings, Time, Token, Typed, settings,
};
use drupe_wire::upgrade::Part;

use self::history::History;
use self::outage::Outages;
pub use self::rest::Rests;
use self::scheduler::Scheduler;
use crate::admission;
use crate::cluster::Now;
use crate::store::{NAME_ALPHABET, NewEvent, Store};
use crate::timer_queue::TimerQueue;

/// Also how soon a jump of the wall clock is noticed.
const LONGEST_SLEEP: i64 = 3600;
/// After something could not be done for want of room.
const LOOK_AGAIN: i64 = 60;

#[derive(Debug)]
pub enum Action {
    /// The key is the owner's, which hears of a failure.
    Create(Key, Object),
    Update(Object),
    /// As a user would: gracefully, and with its dependents.
    Delete(Key),
    /// At once, and alone.
    Remove(Key),
    Record(Key, NewEvent),
    /// Run this controller again then, even if nothing has changed.
    WakeAt(Time),
}

#[derive(Default)]
pub struct Controllers {
    /// Sorted by kind, which puts dependents before their owners.
    due: BTreeSet<Key>,
    timers: TimerQueue<Key>,
    /// Nodes that have just become managers, and must be cleared.
    promoted: Vec<String>,
    outages: Outages,
    /// Pods whose boards are down, and when to look at each again.
    stranded: TimerQueue<Key>,
    /// Node groups to look at, once all that can be placed has been.
    groups: BTreeSet<Key>,
    /// Absent where no time passes.
    pub rests: Option<Rests>,
    pub scheduler: Scheduler,
}

impl Controllers {
    /// Fills an empty store with `saved`, and with whichever built-in objects that lacks.
    pub fn load(store: &mut Store, saved: Vec<Object>, now: Time) -> Self {
        let mut controllers = Self::default();
        // Nodes go first, so that their pods have somewhere to be counted.
        let (nodes, others): (Vec<_>, _) =
            saved.into_iter().partition(|object| object.kind() == Kind::Node);
        for object in nodes.into_iter().chain(others) {
            store.put(object);
            store.take_journal().iter().for_each(|change| controllers.observe(change, store));
        }
        let named = |name: &str| Metadata { name: name.into(), ..Metadata::default() };
        let namespaces = admission::BUILT_IN_NAMESPACES
            .map(|name| Namespace { metadata: named(name), ..Namespace::default() }.into());
        let settings = Settings { metadata: named(settings::NAME), ..Settings::default() };
        for mut object in namespaces.into_iter().chain([Object::from(settings)]) {
            if store.get(&object.key()).is_none() {
                drupe_model::defaults::fill(&mut object);
                store.init_metadata(&mut object, now);
                store.put(object);
            }
        }
        controllers
    }

    /// Takes the bound pods to be where they may be, until something changes.
    pub fn accept_bindings(&mut self) {
        self.due.retain(|key| key.kind != Kind::Pod);
    }

    /// Runs until there is nothing left to do, and passes on each change that it has seen.
    pub fn settle(&mut self, store: &mut Store, now: Now, mut seen: impl FnMut(Change)) {
        loop {
            for change in store.take_journal() {
                self.observe(&change, store);
                seen(change);
            }
            if !self.step(store, now) {
                return;
            }
        }
    }

    /// Notes whom a change concerns.
    fn observe(&mut self, change: &Change, store: &Store) {
        let key = change.object().key();
        if matches!(key.kind, Kind::Event | Kind::AuditRecord) {
            return;
        }
        self.scheduler.observe(change);
        for object in [&change.old, &change.new].into_iter().flatten() {
            self.due.extend(owner_of(object.metadata()));
            let claim = |namespace: &str, name: &str| {
                Key::new(Kind::PersistentVolumeClaim, namespace, name)
            };
            if let Some(pod) = Pod::of(object) {
                self.due.extend(pod.claims().map(|name| claim(&key.namespace, name)));
            } else if let Some(claim) = PersistentVolumeClaim::of(object) {
                self.due.insert(Key::new(Kind::PersistentVolume, "", &claim.status.volume_name));
            } else if let Some(PersistentVolume { spec, .. }) = Typed::of(object) {
                self.due.insert(claim(&spec.claim_ref.namespace, &spec.claim_ref.name));
            }
        }
        if change.new.is_none() && key.kind.is_namespaced() {
            self.due.insert(Key::new(Kind::Namespace, "", &key.namespace));
        }
        let all = |kind| store.list(kind, None).map(Object::key);
        let (old, new) = change.sides::<Node>();
        let [before, after] = [old, new].map(|node| {
            node.map(|node| {
                (
                    &node.metadata.labels,
                    &node.spec,
                    &node.status.allocatable,
                    node.ip(),
                    (node.is_ready(), node.is_connected(), node.is_ahead(), node.status.is_lost),
                )
            })
        });
        if before != after {
            self.outages.changed.push(key.name.clone());
            self.due.extend(
                store
                    .pods_on(&key.name)
                    .flat_map(|pod| {
                        owner_of(&pod.metadata).into_iter().chain([pod.metadata.key(Kind::Pod)])
                    })
                    .chain(all(Kind::DaemonSet)),
            );
        }
        if key.kind == Kind::Pod || old.map(Node::ip) != new.map(Node::ip) {
            let namespace = (key.kind == Kind::Pod).then_some(&*key.namespace);
            self.due.extend(store.list(Kind::Service, namespace).map(Object::key));
        }
        if key.kind == Kind::Node {
            self.due.extend(all(Kind::Upgrade));
        }
        if key.kind == Kind::DaemonSet && change.old.is_some() != change.new.is_some() {
            let of_images =
                store.all::<PersistentVolume>().filter(|it| it.spec.claim_ref.name == key.name);
            self.due.extend(of_images.map(|it| it.metadata.key(Kind::PersistentVolume)));
        }
        if old.is_some_and(|old| !old.is_manager()) && new.is_some_and(Node::is_manager) {
            self.promoted.push(key.name.clone());
        }
        if matches!(key.kind, Kind::Pod | Kind::Node | Kind::PersistentVolume) {
            self.groups.extend(all(Kind::NodeGroup));
        }
        if key.kind == Kind::Settings && change.old.is_some() {
            self.due.extend(all(Kind::Pod).chain(all(Kind::DaemonSet)));
        }
        self.due.insert(key);
    }

    /// Runs one controller, and says whether there was one to run.
    fn step(&mut self, store: &mut Store, now: Now) -> bool {
        if let Some(node) = self.promoted.pop() {
            let actions = eviction::clear_manager(&node, store.pods_on(&node));
            apply(store, actions, now.wall);
            return true;
        }
        match self.outages.update(store, now.steady) {
            Some(true) => {
                let message = "Most boards are down at once. The fault may be the master's, so no pod is moved until half are back";
                store.record(
                    &Key::new(Kind::Settings, "", settings::NAME),
                    NewEvent::warning("controller", "FleetDown", message),
                    now.wall,
                );
                return true;
            }
            Some(false) => {
                let pods = self.outages.nodes().flat_map(|node| store.pods_on(node));
                self.due.extend(pods.map(|pod| pod.metadata.key(Kind::Pod)));
                self.due.extend(self.outages.nodes().map(|node| Key::new(Kind::Node, "", node)));
            }
            _ => {}
        }
        self.due.extend(std::iter::from_fn(|| self.timers.pop_due(now.steady)));
        let Some(key) = self.due.pop_first() else {
            // Placing comes last, when every pod that is to be made or deleted has been.
            let actions = self.scheduler.run(store, now.wall);
            let acted = !actions.is_empty();
            apply(store, actions, now.wall);
            return acted || self.rescue(store, now) || self.resize_group(store, now);
        };
        if key.kind == Kind::NodeGroup {
            self.groups.insert(key);
            return true;
        }
        let object = store.get(&key);
        if let Some(until) =
            self.rests.as_mut().and_then(|it| it.delay(&key, object, store, now.steady))
        {
            self.timers.set(&key, Some(until));
            return true;
        }
        let node = object.and_then(Pod::of).and_then(Pod::node);
        let is_stranded = node.is_some_and(|node| self.outages.length(node, now.steady).is_some());
        self.stranded.set(&key, is_stranded.then_some(now.steady));
        let actions = match Part::named(&key.name).filter(|_| key.kind == Kind::Upgrade) {
            // One that is gone has orders to take back.
            Some(part) => upgrade::decide(
                part,
                object.and_then(Typed::of),
                &Vec::from_iter(store.all()),
                now.wall,
            ),
            None => (object.map(|it| decide(it, store, &mut self.scheduler, &self.outages, now)))
                .unwrap_or_default(),
        };
        self.timers.set(&key, apply(store, actions, now.wall).map(|time| alarm(time, now)));
        true
    }

    /// Looks at one stranded pod. Its replacement is placed before the next, or all would count on the same room.
    fn rescue(&mut self, store: &mut Store, now: Now) -> bool {
        let Some(key) = self.stranded.pop_due(now.steady) else { return false };
        let actions = store
            .get(&key)
            .and_then(Pod::of)
            .map(|pod| eviction::abandon(pod, store, &self.outages, &mut self.scheduler, now));
        let wake = apply(store, actions.unwrap_or_default(), now.wall);
        self.stranded.set(&key, wake.map(|time| alarm(time, now)));
        true
    }

    fn resize_group(&mut self, store: &mut Store, now: Now) -> bool {
        let Some(key) = self.groups.pop_first() else { return false };
        let actions =
            store.find("", &key.name).map(|it| group::decide(it, store, &self.scheduler, now.wall));
        let wake = apply(store, actions.unwrap_or_default(), now.wall);
        self.timers.set(&key, wake.map(|time| alarm(time, now)));
        true
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.timers.next().into_iter().chain(self.stranded.next()).min()
    }
}

fn owner_of(metadata: &Metadata) -> Option<Key> {
    let owner = metadata.controller()?;
    Some(Key::new(Kind::from_name(&owner.kind)?, &metadata.namespace, &owner.name))
}

fn alarm(time: Time, now: Now) -> Instant {
    let seconds = time.0.saturating_sub(now.wall.0).clamp(1, LONGEST_SLEEP);
    now.steady + Duration::from_secs(seconds.unsigned_abs())
}

fn decide(
    object: &Object,
    store: &Store,
    scheduler: &mut Scheduler,
    outages: &Outages,
    now: Now,
) -> Vec<Action> {
    // A plan has no boards to wait for.
    let reconnect_deadline =
        outages.reconnect_deadline(now).filter(|_| scheduler.verdicts.is_none());
    let Now { wall: now, steady } = now;
    let has_planes = || store.settings().enable_placement_options;
    match object {
        Object::DaemonSet(set) => {
            let fits = &mut |new: &Pod, old: &Pod| scheduler.fits(new, old);
            let pods = store.controlled(&set.metadata);
            let history = History::new(set, store.controlled(&set.metadata), &pods, now);
            let (nodes, has_planes) = (store.all().collect(), has_planes());
            let around = daemon_set::Surroundings {
                nodes,
                has_planes,
                history: &history,
                reconnect_deadline,
                fits,
            };
            let actions = daemon_set::decide(set, pods, around, now);
            history.save().into_iter().chain(actions).collect()
        }
        Object::Pod(pod) => {
            let Some(node) = pod.node().and_then(|name| store.find("", name)) else {
                return Vec::new();
            };
            rollout::end_trial(pod, now)
                .into_iter()
                .chain(scheduler::claim_data(pod, store))
                .chain(volume::note_data(pod, store))
                .chain(eviction::decide(pod, node, has_planes(), now))
                .chain(volume::list_image_volumes(pod, store))
                .collect()
        }
        Object::Node(node) => Vec::from_iter(outages.mark(node, steady, now)),
        Object::Service(service) => {
            let pods = store
                .list(Kind::Pod, Some(&service.metadata.namespace))
                .filter_map(Pod::of)
                .filter(|pod| service.selects(pod));
            let placed = pods.filter_map(|pod| Some((pod, store.find("", pod.node()?)?)));
            endpoints::decide(service, placed, store.controlled(&service.metadata))
        }
        Object::PersistentVolumeClaim(claim) => volume::decide_claim(claim, store),
        Object::PersistentVolume(it) => vec![volume::decide_volume(it, store)],
        Object::Token(token) => expire(token.expiry(), now, || {
            let mut token = Token::clone(token);
            token.status.has_expired = true;
            token.into()
        }),
        Object::Credential(credential) => expire(credential.expiry(), now, || {
            let mut credential = Credential::clone(credential);
            credential.status.has_expired = true;
            credential.into()
        }),
        Object::ReplicaSet(set) => {
            let node_of = |pod: &Pod| store.find("", pod.node()?);
            replica_set::decide(
                set,
                store.controlled(&set.metadata),
                node_of,
                reconnect_deadline,
                now,
            )
        }
        Object::Deployment(deployment) => {
            let is_taken = |name: &str| {
                store.find::<ReplicaSet>(&deployment.metadata.namespace, name).is_some()
            };
            let obstacle = || scheduler.obstacle(deployment, store);
            deployment::decide(
                deployment,
                store.controlled(&deployment.metadata),
                is_taken,
                obstacle,
                now,
            )
        }
        Object::Namespace(namespace) if namespace.metadata.is_deleted() => {
            let contents = |kind| store.list(kind, Some(&namespace.metadata.name));
            // Pods make events while they stop, so those go last.
            if Kind::ALL.iter().any(|&kind| kind != Kind::Event && contents(kind).next().is_some())
            {
                return Vec::new();
            }
            contents(Kind::Event)
                .chain([object])
                .map(|object| Action::Remove(object.key()))
                .collect()
        }
        _ => Vec::new(),
    }
}

fn expire(expiry: Option<Time>, now: Time, marked: impl FnOnce() -> Object) -> Vec<Action> {
    Vec::from_iter(
        expiry.map(|time| if now < time { Action::WakeAt(time) } else { Action::Update(marked()) }),
    )
}

/// Names one revision of a workload.
fn template_hash(template: &PodTemplate, salt: u64) -> String {
    let digest = drupe_wire::sha256(&drupe_wire::encode(&(template, salt)));
    let letter = |byte: &u8| char::from(NAME_ALPHABET[usize::from(*byte) % NAME_ALPHABET.len()]);
    digest[..10].iter().map(letter).collect()
}

/// Returns the earliest time at which the controller wants to run again.
fn apply(store: &mut Store, actions: Vec<Action>, now: Time) -> Option<Time> {
    let mut wakes = Vec::new();
    for action in actions {
        match action {
            Action::Create(owner, mut object) => {
                drupe_model::defaults::fill(&mut object);
                match admission::create(store, object, now) {
                    Ok(object) => _ = store.put(object),
                    Err(failure) => {
                        store.record(
                            &owner,
                            NewEvent::warning("controller", "FailedCreate", failure.message),
                            now,
                        );
                        // The rest would fail alike.
                        return Some(now.plus(LOOK_AGAIN));
                    }
                }
            }
            Action::Update(object) => _ = store.put(object),
            Action::Delete(key) => admission::delete(store, &key, None, now),
            Action::Remove(key) => store.remove(&key),
            Action::Record(about, event) => store.record(&about, event, now),
            Action::WakeAt(time) => wakes.push(time),
        }
    }
    wakes.into_iter().min()
}
