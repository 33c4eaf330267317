//! What the workloads that have a pod on each board share: DaemonSets, and Jobs and CronJobs with
//! `completionMode: EachBoard`.

use std::collections::{BTreeMap, BTreeSet};

use drupe_model::kinds::job::BoardCounts;
use drupe_model::meta::Metadata;
use drupe_model::pod_spec::affinity::NodeTerm;
use drupe_model::pod_spec::{PodSpec, PodTemplate};
use drupe_model::rollout::PodRollout;
use drupe_model::taint::{CORDON_TAINT, Effect, Toleration};
use drupe_model::{Change, Kind, Node, Object, Pod, Typed};
use drupe_scheduler::NodeConstraints;
use drupe_wire::devices;
use smol_str::SmolStr;

use crate::controller::{Members, Step, Sweep, WorkQueue, owner};
use crate::node_lifecycle::affects_pods;
use crate::store::{Store, Term, count};

const MAX_FAILED_NAMES: usize = 100;

/// Returns the workload's pod before it is assigned to a node. It tolerates a cordon, as in
/// Kubernetes.
pub fn model(template: &PodTemplate, kind: Kind, workload: &Metadata) -> Pod {
    let mut pod = Pod::from_template(template, kind, workload);
    pod.spec
        .tolerations
        .push(Toleration { effect: Some(Effect::NoSchedule), ..Toleration::of(CORDON_TAINT) });
    pod.spec.set_pod_defaults();
    pod
}

pub fn for_node(model: &Pod, node: &str) -> Pod {
    let mut pod = model.clone();
    pod.spec.affinity.node_affinity.require(NodeTerm::named(node));
    pod
}

/// Returns the old pod, updated to run what the new one would. It keeps its name and its node.
pub fn in_place(old: &Pod, new: &Pod) -> Pod {
    let mut pod = old.clone();
    pod.metadata.labels.clone_from(&new.metadata.labels);
    pod.metadata.annotations.clone_from(&new.metadata.annotations);
    pod.spec = PodSpec { node_name: old.spec.node_name.clone(), ..new.spec.clone() };
    let revision = old.status.rollout.revision.clone();
    pod.status.rollout = PodRollout { revision, ..new.status.rollout.clone() };
    pod
}

/// Which nodes should have a workload's pod.
pub struct Selection {
    constraints: NodeConstraints,
    devices: Vec<String>,
}

impl Selection {
    pub fn new(model: &Pod, has_planes: bool) -> Self {
        let resources = model.spec.requests().into_keys();
        Self {
            constraints: NodeConstraints::new(&model.metadata, &model.spec, has_planes),
            devices: resources
                .filter(|name| name.starts_with(devices::RESOURCE_PREFIX))
                .map(Into::into)
                .collect(),
        }
    }

    /// A `NoSchedule` taint or an unplugged device prevents a new pod, but does not remove one of
    /// the node's `pods`.
    pub fn wants(&self, node: &Node, pods: &[&Pod]) -> bool {
        let has_devices =
            self.devices.iter().all(|device| node.status.allocatable.contains_key(device));
        let has_pod = pods.iter().any(|pod| pod.is_active() && pod.node().is_some());
        (has_devices && self.constraints.admits(node))
            || (has_pod && self.constraints.selects(node))
    }
}

/// Starts to check every node for the workload. Returns the nodes that a sweep would miss, because
/// they were deleted and left pods behind.
pub fn check_all_nodes(workload: &Metadata, sweep: &mut Sweep, store: &Store) -> Members {
    sweep.restart();
    let pods = store.scan_controlled(workload, &Term::Exceptional);
    let targets = pods.filter_map(|pod| pod.target_node().map(SmolStr::new));
    targets.filter(|node| !store.has(Kind::Node, "", node)).collect()
}

/// Tells a workload of the kind `T` on which board one of its pods has changed.
pub fn watch_pods<T: Typed>(change: &Change, _: &Store, queue: &mut WorkQueue) {
    for pod in change.each::<Pod>().filter(|pod| pod.is_per_board()) {
        if let Some((workload, node)) = owner::<T>(&pod.metadata).zip(pod.target_node()) {
            queue.add_member(workload, node);
        }
    }
}

pub fn watch_nodes<T: Typed>(change: &Change, store: &Store, queue: &mut WorkQueue) {
    let is_on_each_board = |workload: &&Object| match workload {
        Object::Job(job) => job.spec.is_on_each_board() && job.outcome().is_none(),
        Object::CronJob(cron_job) => cron_job.spec.is_on_each_board(),
        _ => true,
    };
    if affects_pods(change) {
        let node = &change.object().metadata().name;
        store
            .list(T::KIND, None)
            .filter(is_on_each_board)
            .for_each(|it| queue.add_member(it.key(), node));
    }
}

/// How far a Job has come on one board, or how a CronJob's latest run there has ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Waiting,
    Running,
    Succeeded,
    Failed,
}

/// Running counts of the boards in each stage.
#[derive(Default)]
pub struct Tally {
    stages: BTreeMap<SmolStr, Stage>,
    counts: BoardCounts,
    failed: BTreeSet<String>,
}

impl Tally {
    /// `stage` is `None` for a board that the workload does not select.
    pub fn set(&mut self, node: &str, stage: Option<Stage>) {
        let old = self.stages.remove(node);
        self.stages.extend(stage.map(|stage| (node.into(), stage)));
        for (step, stage) in [old.map(|it| (Step::Subtract, it)), stage.map(|it| (Step::Add, it))]
            .into_iter()
            .flatten()
        {
            let BoardCounts { desired, running, succeeded, .. } = &mut self.counts;
            step.count([
                (desired, true),
                (running, stage == Stage::Running),
                (succeeded, stage == Stage::Succeeded),
            ]);
            if stage == Stage::Failed {
                step.list(&mut self.failed, node.into());
            }
        }
    }

    pub fn counts(&self) -> BoardCounts {
        let failed_names = self.failed.iter().take(MAX_FAILED_NAMES).cloned().collect();
        BoardCounts { failed: count(self.failed.len()), failed_names, ..self.counts.clone() }
    }
}
