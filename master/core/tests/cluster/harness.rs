//! The master's logic in virtual time, with boards that answer at once.

use drupe_wire::network::{self, Identity, Lookup, Peer};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use drupe_core::admission;
use drupe_core::authorization::Permissions;
use drupe_core::cluster::{Cluster, Now, Outcome};
use drupe_core::explain::plan::Planner;
use drupe_core::explain::why;
use drupe_core::store::Store;
use drupe_model::api::plan;
use drupe_model::api::progress::Progress;
use drupe_model::api::why::Why;
use drupe_model::meta::Metadata;
use drupe_model::{Key, Kind, Labels, Node, Object, Pod, Time, Typed};
use drupe_wire::assignment::Assigned;
use drupe_wire::message::{Down, Hello, Up};
use drupe_wire::report::{
    Condition, ContainerStatus, Facts, PodStatus, RUNTIME_UNAVAILABLE, Reported, Resources, State,
};
use drupe_wire::sync::{Receiver, Sender, Set};
use drupe_wire::{assignment, decode, encode, limits};
use serde_json::{Value, json};

pub struct Board {
    assignment: Receiver,
    report: Option<Sender>,
    pub facts: Facts,
    pub level: u32,
    /// The id and digest that this board reports for every image.
    pub image: String,
    /// Extra items to include in the board's report.
    pub extra_items: Vec<Reported>,
    /// The number of pods that the board has received, including repeats.
    pub pods_received: usize,
    /// The same, for items of any kind.
    pub items_received: usize,
    /// Whether the apps on the board hold their update locks.
    pub is_locked: bool,
    /// The Services that the board asks for.
    pub lookups: Vec<Lookup>,
    /// The peers that the master has described to the board, the latest last.
    pub peers: Vec<Peer>,
}

impl Board {
    pub fn items(&self) -> impl Iterator<Item = Assigned> {
        self.assignment.held().into_iter().flat_map(Set::items).map(|item| decode(item).unwrap())
    }

    pub fn pods(&self) -> Vec<assignment::Pod> {
        self.items()
            .filter_map(|item| if let Assigned::Pod(pod) = item { Some(*pod) } else { None })
            .collect()
    }

    /// Builds the board's report. Every image starts immediately, except that `broken` never
    /// becomes ready, `crashing` rolls back, and `missing` cannot be pre-pulled. A variable with
    /// the value `crashing` makes the pod roll back too.
    fn report(&self) -> Set {
        let status = |pod: assignment::Pod| {
            let container = &pod.containers[0];
            let crashes = container.image == "crashing"
                || container.env.iter().any(|(_, value)| value == "crashing");
            let is_held = self.is_locked && !pod.holds.is_overruled || pod.holds.is_paused;
            let held = pod.trial.as_ref().filter(|_| is_held);
            let fell_back = pod.trial.as_ref().filter(|_| crashes && !is_held);
            let ready = pod.containers[0].image != "broken";
            let state =
                if ready { State::Running { started: String::new() } } else { State::default() };
            let containers = vec![ContainerStatus {
                name: "c".into(),
                ready,
                state,
                image_id: self.image.clone(),
                digests: vec![self.image.clone()],
                ..ContainerStatus::default()
            }];
            Reported::Pod(PodStatus {
                uid: pod.uid.clone(),
                held_by: held.map(|_| "its update lock".into()).unwrap_or_default(),
                revision: fell_back
                    .or(held)
                    .map_or(pod.revision(), |trial| trial.fallback.revision())
                    .into(),
                fell_back: fell_back.is_some(),
                failed: fell_back.map(|_| pod.revision().into()).unwrap_or_default(),
                failure: fell_back.map(|_| "it crashed".into()).unwrap_or_default(),
                trial: fell_back.map_or(0, |trial| trial.id),
                pulled: pod
                    .next
                    .iter()
                    .filter(|next| next.images[0].0 != "missing")
                    .map(|next| &*next.revision)
                    .collect(),
                containers,
                removed: pod.deleted,
                ..PodStatus::default()
            })
        };
        let runtime = Condition {
            kind: RUNTIME_UNAVAILABLE.into(),
            present: Some(false),
            ..Condition::default()
        };
        let own = [Reported::Facts(self.facts.clone().into()), Reported::Condition(runtime)];
        self.pods()
            .into_iter()
            .map(status)
            .chain(own)
            .chain(self.items().filter_map(|item| {
                if let Assigned::Erase(it) = item { Some(Reported::Erased(it.id)) } else { None }
            }))
            .chain(self.extra_items.clone())
            .chain([Reported::Lookups(self.lookups.clone())])
            .map(|item| encode(&item))
            .collect()
    }
}

pub struct Harness {
    pub cluster: Cluster,
    pub boards: BTreeMap<String, Board>,
    pub now: Now,
    sessions: u64,
    settles: u64,
    /// Turns off the check that makes controllers forget what they have seen.
    pub keeps_controller_state: bool,
    /// The number of changes that would have been written to disk.
    pub writes: usize,
    /// The number of active pods and of ready pods after each round of messages.
    pub history: Vec<(usize, usize)>,
}

impl Harness {
    pub fn new(boards: &[&str]) -> Self {
        let now = Now { wall: Time(1_000_000), steady: Instant::now() };
        let cluster = Cluster::new(Store::new(0, 1), Vec::new(), now);
        let mut harness = Self {
            cluster,
            boards: BTreeMap::new(),
            now,
            sessions: 0,
            settles: 0,
            keeps_controller_state: false,
            writes: 0,
            history: Vec::new(),
        };
        boards.iter().for_each(|name| harness.join(name, Labels::new()));
        harness
    }

    /// Adds a board and connects it. `labels` are the labels from its join token.
    pub fn join(&mut self, name: &str, labels: Labels) {
        let metadata = Metadata { name: name.into(), uid: name.into(), ..Metadata::default() };
        let mut node = Node { metadata, ..Node::default() };
        node.status.attributes.operator = labels.into();
        node.relabel();
        self.cluster.store.put(node);
        let allocatable =
            Resources { cpu_millis: 1000, memory_bytes: 1 << 30, disk_bytes: 0, pods: 110 };
        let network = Some(Identity {
            key: network::Key(drupe_wire::sha256(name.as_bytes())),
            port: network::PORT,
        });
        let facts = Facts { allocatable, network, ..Facts::default() };
        let assignment = Receiver::new(None, limits::ASSIGNMENT_BYTES);
        self.boards.insert(
            name.into(),
            Board {
                assignment,
                report: None,
                facts,
                level: drupe_wire::LEVEL,
                image: String::new(),
                extra_items: Vec::new(),
                pods_received: 0,
                items_received: 0,
                is_locked: false,
                lookups: Vec::new(),
                peers: Vec::new(),
            },
        );
        self.connect(name);
    }

    /// Connects the board, and returns the connection's id.
    pub fn connect(&mut self, name: &str) -> u64 {
        self.sessions += 1;
        let (session, board) = (self.sessions, self.boards.get_mut(name).unwrap());
        board.assignment.begin(session);
        let (assignment, report) = (board.assignment.digest(), Some(board.report().digest()));
        self.cluster.receive(
            name,
            Up::Hello(Hello {
                connection: session,
                session,
                level: board.level,
                assignment,
                report,
                stamp: None,
                lookups: board.lookups.clone(),
            }),
            self.now,
        );
        self.settle();
        session
    }

    /// Connects the board again with an agent of level 1.
    pub fn downgrade(&mut self, name: &str) {
        let board = self.boards.get_mut(name).unwrap();
        (board.level, board.facts.network) = (1, None);
        self.connect(name);
    }

    pub fn disconnect(&mut self, name: &str) {
        self.boards.get_mut(name).unwrap().report = None;
        self.cluster.disconnect(name, self.now);
        self.settle();
    }

    /// Starts the master again from what its disk would hold. No board has reconnected yet.
    pub fn restart(&mut self) {
        let store = &self.cluster.store;
        let saved: Vec<_> = Kind::ALL
            .iter()
            .flat_map(|&kind| store.list(kind, None))
            .filter_map(Object::to_stored)
            .collect();
        self.cluster =
            Cluster::new(Store::new(store.version() + 1000, store.version()), saved, self.now);
        self.boards.values_mut().for_each(|board| board.report = None);
        self.settle();
    }

    pub fn settle(&mut self) {
        loop {
            let outcome = self.cluster.settle(self.now);
            let durable = |side: &Option<Object>| side.as_ref().and_then(Object::to_stored);
            self.writes += outcome
                .changes
                .iter()
                .filter(|change| durable(&change.old) != durable(&change.new))
                .count();
            let active: Vec<_> = self.all::<Pod>().into_iter().filter(Pod::is_active).collect();
            self.history.push((
                active.len(),
                active.iter().filter(|pod| pod.ready_since().is_some()).count(),
            ));

            let mut replies: Vec<_> = outcome
                .messages
                .into_iter()
                .filter_map(|(name, down)| Some((name.clone(), self.deliver(&name, down)?)))
                .collect();
            for (name, board) in &mut self.boards {
                let report = board.report();
                let Some(sender) = &mut board.report else { continue };
                sender.update(report);
                replies.extend(
                    sender
                        .poll(self.now.steady)
                        .map(|offer| (name.as_str().into(), Up::Report(offer))),
                );
            }
            if replies.is_empty() && !self.cluster.has_backlog() {
                return self.check_controllers();
            }
            replies.into_iter().for_each(|(name, up)| self.cluster.receive(&name, up, self.now));
        }
    }

    /// Controllers keep running counts. Rebuilding those from the store must give the same result.
    ///
    /// A rebuild also repairs the counts and sets the timers again. So it happens only now and then,
    /// or it would hide a lost timer, and drift that builds up slowly.
    fn check_controllers(&mut self) {
        self.settles += 1;
        if self.keeps_controller_state || !self.settles.is_multiple_of(5) {
            return;
        }
        self.cluster.resync();
        let Outcome { changes, messages, .. } = self.cluster.settle(self.now);
        assert!(messages.is_empty(), "an assignment had missed a change: {messages:#?}");
        let drift = changes.iter().find(|change| change.object().kind() != Kind::Event);
        assert!(drift.is_none(), "a controller had missed a change: {drift:#?}");
    }

    fn deliver(&mut self, name: &str, message: Down) -> Option<Up> {
        let board = self.boards.get_mut(name)?;
        match message {
            Down::Welcome(welcome) => {
                board.report = Some(Sender::new(welcome.session, board.report(), welcome.report))
            }
            Down::Receipt(receipt) => board.report.as_mut()?.acknowledge(&receipt),
            Down::Assignment(offer) => {
                board.items_received += offer.items.len();
                let is_pod = |item: &[u8]| matches!(decode::<Assigned>(item), Ok(Assigned::Pod(_)));
                board.pods_received += offer.items.iter().filter(|item| is_pod(item)).count();
                return Some(Up::Receipt(board.assignment.accept(offer).unwrap().0));
            }
            Down::Peer(peer) => board.peers.push(*peer),
            other => panic!("unexpected {other:?}"),
        }
        None
    }

    /// Advances virtual time, and settles the cluster at each deadline on the way.
    pub fn wait(&mut self, seconds: u64) {
        let end = self.now.steady + Duration::from_secs(seconds);
        while self.now.steady < end {
            let next = self.cluster.deadline().unwrap_or(end).min(end);
            self.now = Now {
                wall: self.now.wall.plus((next - self.now.steady).as_secs().cast_signed()),
                steady: next,
            };
            self.settle();
        }
    }

    pub fn plan(&self, changes: &[Value]) -> plan::Plan {
        let kinds = Kind::ALL.iter().filter(|kind| plan::reads(**kind));
        let objects = kinds.flat_map(|kind| self.cluster.store.list(*kind, None));
        let mut planner = Planner::new(objects.cloned(), Permissions::admin(), self.now);
        for change in changes {
            planner.apply(drupe_model::read(change).unwrap().0).unwrap();
        }
        planner.finish(&[], &[]).unwrap()
    }

    /// Creates or replaces an object as the administrator, and settles the cluster.
    pub fn apply(&mut self, manifest: Value) {
        self.write(manifest);
        self.settle();
    }

    /// Like [`Self::apply`], but does not run the controllers, so that several writes form one
    /// batch.
    pub fn write(&mut self, manifest: Value) {
        self.try_write(manifest).unwrap();
    }

    pub fn try_write(&mut self, manifest: Value) -> Result<(), String> {
        let (object, store) = (drupe_model::read(&manifest).unwrap().0, &mut self.cluster.store);
        let old = store.get(&object.key()).cloned();
        let admitted = admission::admit(
            store,
            &Permissions::admin(),
            old.as_ref(),
            object,
            self.now.wall,
            &mut Vec::new(),
        );
        admitted.map(|object| _ = store.put(object)).map_err(|failure| failure.message)
    }

    pub fn patch(&mut self, kind: Kind, name: &str, patch: Value) {
        let mut value = self.cluster.store.get(&Key::new(kind, "default", name)).unwrap().to_json();
        json_patch::merge(&mut value, &patch);
        self.apply(value);
    }

    pub fn label(&mut self, node: &str, labels: Value) {
        self.patch(Kind::Node, node, json!({ "metadata": { "labels": labels } }));
    }

    pub fn delete(&mut self, kind: Kind, name: &str) {
        admission::delete(
            &mut self.cluster.store,
            &Key::new(kind, "default", name),
            None,
            self.now.wall,
        );
        self.settle();
    }

    pub fn progress(&mut self, kind: Kind) -> Progress {
        self.cluster.progress(&Key::new(kind, "default", "web"), self.now).unwrap()
    }

    pub fn why(&mut self, kind: Kind, name: &str) -> Why {
        let snapshot = why::Snapshot::take(&self.cluster.store, &Key::new(kind, "default", name));
        self.cluster.why(snapshot.unwrap().count()).unwrap()
    }

    pub fn all<T: Typed>(&self) -> Vec<T> {
        self.cluster.store.all().cloned().collect()
    }

    pub fn get<T: Typed>(&self, name: &str) -> T {
        self.cluster.store.find::<T>("default", name).unwrap().clone()
    }

    /// Returns the messages of all events that have this reason.
    pub fn events(&self, reason: &str) -> String {
        self.all::<drupe_model::Event>()
            .into_iter()
            .filter(|it| it.reason == reason)
            .map(|it| it.message + "\n")
            .collect()
    }

    /// Returns the node name of each pod, or `-` for a pending pod, sorted and concatenated.
    pub fn places(&self) -> String {
        let mut places: Vec<String> =
            self.all::<Pod>().iter().map(|pod| pod.node().unwrap_or("-").into()).collect();
        places.sort();
        places.concat()
    }
}

pub fn pod(name: &str, mut spec: Value) -> Value {
    let resources = spec.as_object_mut().unwrap().remove("resources");
    spec["containers"] = json!([{ "name": "c", "image": "good", "resources": resources }]);
    json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name, "namespace": "default" }, "spec": spec })
}

pub fn deployment(image: &str, replicas: usize, mut spec: Value) -> Value {
    spec["replicas"] = json!(replicas);
    spec["selector"] = json!({ "matchLabels": { "app": "web" } });
    spec["template"] = json!({ "metadata": { "labels": { "app": "web" } }, "spec": { "containers": [{ "name": "c", "image": image }] } });
    json!({ "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": "web", "namespace": "default" }, "spec": spec })
}

pub fn daemon_set(image: &str, strategy: Value) -> Value {
    let mut set = deployment(image, 0, json!({ "updateStrategy": strategy }));
    set["kind"] = json!("DaemonSet");
    set["spec"].as_object_mut().unwrap().remove("replicas");
    set
}

pub fn node(name: &str, spec: Value) -> Value {
    json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": name }, "spec": spec })
}

/// Parses one object of YAML, and puts it in the default namespace if its kind has namespaces.
pub fn yaml(kind: Kind, name: &str, fields: &str) -> Value {
    let mut value =
        drupe_import::file::parse(format!("{{{fields}}}").as_bytes()).unwrap().remove(0).value;
    (value["apiVersion"], value["kind"]) = (kind.api_version().into(), kind.name().into());
    value["metadata"]["name"] = name.into();
    if kind.is_namespaced() {
        value["metadata"]["namespace"] = "default".into();
    }
    value
}
