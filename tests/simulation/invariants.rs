//! The invariants that must hold under any fault.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use drupe_core::store::Store;
use drupe_model::pod_spec::PodSpec;
use drupe_model::{Change, DaemonSet, Key, Kind, Node, Object, Pod, ReplicaSet};
use drupelet::runtime::Instance;
use serde_json::json;

use crate::board::CPU_MILLIS;

const LOST_AFTER: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Invariants {
    /// Each workload as it was last written.
    pub written: BTreeMap<Key, Option<Object>>,
    /// Once this is set, no workload gets a version that can start. A pod may then be deleted only
    /// if it or its node has failed.
    is_frozen: bool,
    /// The node of each pod that is not deleted, by its uid.
    bindings: BTreeMap<String, String>,
    /// Pods that have been deleted, given another version, or put on trial.
    may_stop: BTreeSet<String>,
    down_since: BTreeMap<String, Instant>,
}

fn selects(store: &Store, spec: &PodSpec, node: &str) -> bool {
    let labels = &store.get(&Key::new(Kind::Node, "", node)).unwrap().metadata().labels;
    spec.node_selector.iter().all(|(key, value)| labels.get(key) == Some(value))
}

impl Invariants {
    /// Marks the fleet as settled. After this, no earlier rollout is a reason for a container to stop.
    pub fn freeze(&mut self) {
        self.is_frozen = true;
        self.may_stop.clear();
    }

    pub fn restarted(&mut self, store: &Store, now: Instant) {
        for (key, written) in &self.written {
            let is_kept = match (store.get(key), written) {
                (Some(stored), Some(written)) => stored.has_spec_of(written),
                (stored, written) => stored.is_none() && written.is_none(),
            };
            assert!(is_kept, "{key} is not as it was acknowledged");
        }
        let stored = store.all::<Pod>().filter(|pod| !pod.metadata.is_deleted());
        let stored =
            stored.filter_map(|pod| Some((pod.metadata.uid.to_string(), pod.node()?.to_owned())));
        assert_eq!(BTreeMap::from_iter(stored), self.bindings, "a binding is lost");
        // After a restart, a lost board stays lost. The timeout of every other board starts again.
        self.down_since.retain(|_, since| now - *since >= LOST_AFTER);
        store.all::<Node>().for_each(|node| {
            _ = self.down_since.entry(node.metadata.name.to_string()).or_insert(now)
        });
    }

    pub fn committed(&mut self, store: &Store, changes: &[Change], now: Instant) {
        for change in changes {
            match change.sides::<Node>().1 {
                Some(node) if node.is_ready() => _ = self.down_since.remove(&*node.metadata.name),
                Some(node) => {
                    _ = self.down_since.entry(node.metadata.name.to_string()).or_insert(now)
                }
                None => {}
            }
            let ((old, new), uid) = (change.sides::<Pod>(), &change.object().metadata().uid);
            match new.filter(|pod| !pod.metadata.is_deleted()) {
                Some(pod) => {
                    let Some(node) = pod.node() else { continue };
                    assert_eq!(
                        self.bindings.entry(uid.to_string()).or_insert(node.into()),
                        node,
                        "a pod has moved"
                    );
                    if pod.status.rollout.trial.is_some()
                        || old.is_some_and(|old| old.revision() != pod.revision())
                    {
                        self.may_stop.insert(uid.to_string());
                    }
                    self.check_rules(store, pod, node);
                }
                None => {
                    let Some(node) = self.bindings.remove(uid.as_str()) else { continue };
                    self.check_pace(store, change.object(), &node);
                    let is_broken = old.is_some_and(|pod| {
                        pod.ready_since().is_none()
                            && !pod.is_unknown()
                            && !self.down_since.contains_key(&node)
                    });
                    let is_lost =
                        self.down_since.get(&node).is_some_and(|since| now - *since >= LOST_AFTER);
                    assert!(
                        is_lost || is_broken || !self.is_frozen,
                        "{} was deleted for no cause: {}\n{:#?}",
                        change.object().key(),
                        json!(old.map(|pod| &pod.status)),
                        Vec::from_iter(store.all::<ReplicaSet>().map(|it| format!(
                            "{} {:?} {}",
                            it.metadata.name,
                            it.spec.replicas,
                            json!(it.status)
                        )))
                    );
                    self.may_stop.insert(uid.to_string());
                }
            }
        }
    }

    fn check_rules(&self, store: &Store, pod: &Pod, node: &str) {
        assert!(selects(store, &pod.spec, node), "a selector is broken");
        let taken: u64 = store
            .pods_on(node)
            .filter(|pod| !pod.is_finished())
            .filter_map(|pod| pod.spec.requests().get("cpu").copied())
            .sum();
        assert!(taken <= CPU_MILLIS, "{node} is overcommitted");
        let mut addresses = store
            .pods_on(node)
            .filter(|pod| !pod.is_finished())
            .flat_map(|pod| &pod.status.addresses);
        let mut seen = BTreeSet::new();
        assert!(addresses.all(|it| seen.insert(it.ip)), "two pods share an address");
    }

    /// A DaemonSet leaves the boards that it no longer selects one at a time, and only if it runs on others.
    fn check_pace(&self, store: &Store, deleted: &Object, node: &str) {
        let owner = deleted.metadata().controller().and_then(|owner| {
            store
                .find::<DaemonSet>("default", &owner.name)
                .filter(|set| set.metadata.uid == owner.uid)
        });
        let Some(set) = owner.filter(|set| !selects(store, &set.spec.template.spec, node)) else {
            return;
        };
        let pods: Vec<&Pod> = store.controlled(&set.metadata);
        let (staying, leaving): (Vec<_>, Vec<_>) =
            (pods.iter().filter_map(|pod| Some((pod, pod.node()?))))
                .partition(|(_, node)| selects(store, &set.spec.template.spec, node));
        assert!(staying.iter().any(|(pod, _)| pod.works()), "{node} is left, and no board works");
        let is_new =
            |pod: &Pod| self.bindings.contains_key(&*pod.metadata.uid) && pod.metadata.is_deleted();
        assert!(
            !leaving.iter().any(|(pod, _)| is_new(pod)),
            "{node} is left together with another"
        );
    }

    pub fn stopped(&self, run: &Instance) {
        assert!(self.may_stop.contains(&run.pod), "{} was stopped for no cause", run.id);
    }
}
