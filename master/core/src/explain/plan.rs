//! Simulates a change. It runs the real admission rules and controllers on a copy of the objects,
//! with simulated boards that obey immediately.

use std::collections::BTreeMap;
use std::sync::Arc;

use drupe_model::api::failure::Failure;
use drupe_model::api::plan::{Plan, Start, Stop};
use drupe_model::kinds::pod::{Phase, READY};
use drupe_model::{Change, Key, Kind, Node, Object, Packed, Pod, Time, Typed, render};

use super::downloads::{self, Need};
use crate::admission;
use crate::authorization::Permissions;
use crate::clock::Now;
use crate::manager::Manager;
use crate::store::Store;

/// Limits the cost of a plan, because each step of a rollout may visit all of the workload's pods.
const MAX_STEPS: usize = 500;

pub struct Planner {
    store: Store,
    manager: Manager,
    /// The requesting user's permissions. The plan includes only the pods that this user may read.
    permissions: Permissions,
    now: Now,
    /// The pods that were on a node at the start.
    running: Vec<Packed>,
}

impl Planner {
    pub fn new(
        objects: impl IntoIterator<Item = Object>,
        permissions: Permissions,
        now: Now,
    ) -> Self {
        let mut store = Store::new(0, 0).without_events();
        let mut manager = Manager::load(&mut store, objects, now.wall);
        let is_running = |it: &&Packed| {
            it.get::<Pod>().is_some_and(|pod| pod.node().is_some() && pod.is_active())
        };
        let running = store.packed(Kind::Pod, None, None).filter(is_running).cloned().collect();
        manager.skip_loaded_pods();
        manager.scheduler.start_planning();
        Self { store, manager, permissions, now, running }
    }

    /// Applies the object as a write through the API would.
    pub fn apply(&mut self, mut object: Object) -> Result<(), Failure> {
        let metadata = object.metadata_mut();
        (metadata.uid, metadata.resource_version) = Default::default();
        let (old, is_pod) = (self.store.get(&object.key()).cloned(), object.kind() == Kind::Pod);
        self.permissions.check(
            if old.is_some() { "update" } else { "create" },
            &object.key(),
            "",
        )?;
        let object = admission::admit(
            &mut self.store,
            &self.permissions,
            old.as_ref(),
            object,
            self.now.wall,
            &mut Vec::new(),
        )?;
        self.store.put(object);
        // Advance the clock, so that pods are scheduled in the order in which they were given.
        self.now.wall = self.now.wall.plus(i64::from(is_pod));
        Ok(())
    }

    /// Drains the node, like `kubectl drain --ignore-daemonsets --force`.
    fn drain(&mut self, name: &str) -> Result<(), Failure> {
        let mut node = self.node(name)?.clone();
        node.spec.unschedulable = true;
        self.store.put(node);
        let pods: Vec<_> = self
            .store
            .pods_on(name)
            .filter(|pod| !pod.is_per_board())
            .map(|pod| pod.metadata.key(Kind::Pod))
            .collect();
        pods.iter().for_each(|key| admission::delete(&mut self.store, key, None, self.now.wall));
        Ok(())
    }

    /// Simulates the permanent loss of a board by deleting its node.
    fn lose(&mut self, name: &str) -> Result<(), Failure> {
        let key = self.node(name)?.metadata.key(Kind::Node);
        admission::delete(&mut self.store, &key, None, self.now.wall);
        Ok(())
    }

    fn node(&self, name: &str) -> Result<&Node, Failure> {
        self.store.find("", name).ok_or_else(|| Failure::not_found(&Key::new(Kind::Node, "", name)))
    }

    /// Drains and removes these nodes, and then runs the controllers until nothing is left to do.
    pub fn finish(&mut self, drain: &[String], lose: &[String]) -> Result<Plan, Failure> {
        drain.iter().try_for_each(|node| self.drain(node))?;
        lose.iter().try_for_each(|node| self.lose(node))?;
        let is_complete = (0..MAX_STEPS).any(|_| !self.step());
        Ok(Plan { is_complete, ..self.outcome() })
    }

    /// Returns the images that boards would download for the finished plan.
    pub fn needs(&self, plan: &Plan, own_hosts: &[String]) -> Vec<Need> {
        downloads::needs(plan, &self.running, &self.store, own_hosts)
    }

    fn outcome(&mut self) -> Plan {
        let verdicts = self.manager.scheduler.verdicts.take().unwrap_or_default();
        let can_read = |key: &Key| self.permissions.check("get", key, "").is_ok();
        let is_gone = |pod: &Arc<Pod>| {
            let now = self.store.peek::<Pod>(&pod.metadata.namespace, &pod.metadata.name);
            now.is_none_or(|now| !now.is_active()) && can_read(&pod.metadata.key(Kind::Pod))
        };
        let running = || self.running.iter().filter_map(Packed::get::<Pod>);
        let stopped: Vec<_> = running().filter(is_gone).collect();
        let stop = |pod: &Pod| Stop {
            name: pod.metadata.name.to_string(),
            namespace: pod.metadata.namespace.to_string(),
            node: pod.spec.node_name.to_string(),
            preempted: self.manager.scheduler.has_preempted(&pod.metadata.key(Kind::Pod)),
        };
        let mut stopped_by_workload = BTreeMap::<_, Vec<_>>::new();
        stopped
            .iter()
            .for_each(|pod| stopped_by_workload.entry(workload(pod)).or_default().push(stop(pod)));

        let mut started: Vec<_> = (verdicts.into_iter().filter(|(key, _)| can_read(key)))
            .filter_map(|(key, verdict)| {
                let pod = self.store.get(&key).and_then(Pod::of).filter(|pod| pod.is_active())?;
                let Key { name, namespace, .. } = key;
                let (node, feasible, message, advice) =
                    (verdict.node, verdict.feasible, verdict.refusal, verdict.advice);
                Some((
                    pod,
                    Start {
                        name: name.into(),
                        namespace: namespace.into(),
                        node,
                        feasible,
                        message,
                        advice,
                        replaces: None,
                    },
                ))
            })
            .collect();
        started.sort_by_key(|(pod, _)| pod.metadata.creation_timestamp);
        // A DaemonSet's pods are updated in place.
        let renewed =
            running().filter(|pod| can_read(&pod.metadata.key(Kind::Pod))).filter_map(|was| {
                let (namespace, name) = (&was.metadata.namespace, &was.metadata.name);
                self.store
                    .peek::<Pod>(namespace, name)
                    .filter(|pod| pod.revision() != was.revision())?;
                let pod = self.store.find::<Pod>(namespace, name)?;
                let Stop { name, namespace, node, .. } = stop(pod);
                let (advice, replaces) = ("it is updated in place".into(), Some(stop(pod)));
                Some((
                    pod,
                    Start {
                        name,
                        namespace,
                        node: Some(node),
                        feasible: None,
                        message: None,
                        advice,
                        replaces,
                    },
                ))
            });
        started.extend(renewed);
        // Pair new and old pods on the same node first, so that only real moves are reported as
        // moves.
        for must_stay in [true, false].into_iter().filter(|_| !stopped.is_empty()) {
            for (pod, start) in started.iter_mut().filter(|(_, start)| start.replaces.is_none()) {
                let Some(left) =
                    workload(pod).and_then(|name| stopped_by_workload.get_mut(&Some(name)))
                else {
                    continue;
                };
                let index = left
                    .iter()
                    .position(|old| !must_stay || Some(&old.node) == start.node.as_ref());
                start.replaces = index.map(|index| left.swap_remove(index));
            }
        }
        Plan {
            pods: started.into_iter().map(|(_, start)| start).collect(),
            stopped: stopped.into_iter().map(|pod| stop(&pod)).collect(),
            ..Plan::default()
        }
    }

    /// Runs the controllers and then the simulated boards. Returns whether the boards had anything
    /// to do.
    fn step(&mut self) -> bool {
        let mut changed_pods = Vec::new();
        // If no pods were running at the start, no rollout waits for a pod to become ready or to
        // stop.
        let is_awaited = !self.running.is_empty();
        let mut seen = |change: Change| {
            if let (old, Some(new)) = change.sides::<Pod>() {
                let has_changed = |old: &Pod| {
                    old.node().is_none()
                        || old.revision() != new.revision()
                        || old.status.rollout.next != new.status.rollout.next
                };
                let is_new = old.is_none_or(has_changed) && new.metadata.controller().is_some();
                if is_awaited && new.node().is_some() && (is_new || new.metadata.is_deleted()) {
                    changed_pods.push(new.metadata.key(Kind::Pod));
                }
            }
        };
        self.manager.settle(&mut self.store, self.now, false, &mut seen);
        while self.manager.has_backlog() {
            self.manager.settle(&mut self.store, self.now, false, &mut seen);
        }
        for key in &changed_pods {
            let Some(mut pod) = self.store.get(key).and_then(Pod::of).cloned() else { continue };
            if !pod.metadata.is_deleted() {
                run(&mut pod);
                self.store.put(pod);
            } else if self.node(&pod.spec.node_name).is_ok_and(Node::is_ready) {
                self.store.remove(key);
            }
        }
        !changed_pods.is_empty()
    }
}

/// Marks the pod as running, and as ready for long enough to be available.
pub fn run(pod: &mut Pod) {
    pod.status.phase = Some(Phase::Running);
    pod.status.rollout.revision = pod.revision().into();
    pod.status.rollout.pulled =
        pod.status.rollout.next.as_ref().map(|next| next.revision.clone()).unwrap_or_default();
    pod.status.conditions.set(READY, true, "", "", Time(0));
}

fn workload(pod: &Pod) -> Option<(String, String)> {
    Some((pod.metadata.namespace.to_string(), render::workload(&pod.metadata)?.name))
}
