//! A node together with the pods bound to it.

use std::collections::BTreeMap;
use std::sync::Arc;

use drupe_model::pod_spec::container::ContainerPort;
use drupe_model::quantity::{CPU, MEMORY, PODS, countable};
use drupe_model::{Node, Pod};

/// The conditions that keep new pods away, each with the taint that a pod can tolerate.
pub const PRESSURES: [(&str, &str); 2] = [
    ("MemoryPressure", "node.kubernetes.io/memory-pressure"),
    ("DiskPressure", "node.kubernetes.io/disk-pressure"),
];

#[derive(Clone, Debug)]
pub struct Host {
    pub node: Arc<Node>,
    pub is_ready: bool,
    /// Whether the node has any taints. Few do, so scoring can skip reading most Node objects.
    pub is_tainted: bool,
    /// Whether the node has each of the [`PRESSURES`].
    pub pressures: [bool; 2],
    /// Each pod, with its [`owner_hash`].
    pods: Vec<(Arc<Pod>, Option<u64>)>,
    pub ports: Vec<ContainerPort>,
    pub max_pods: u64,
    /// CPU and memory are read for every pod, so they are fields instead of map entries.
    pub cpu: Capacity,
    pub memory: Capacity,
    others: BTreeMap<String, Capacity>,
}

/// The amounts of one resource, in thousandths. `requested` is a `u128` so that it never saturates,
/// and even a huge request can be subtracted exactly.
#[derive(Clone, Copy, Debug, Default)]
pub struct Capacity {
    pub allocatable: u64,
    pub requested: u128,
}

impl Capacity {
    pub fn free(self) -> u64 {
        self.allocatable.saturating_sub(self.requested.try_into().unwrap_or(u64::MAX))
    }
}

/// Returns a hash that is the same for all replicas of one revision of a workload. It is `None` for
/// a bare or deleted pod.
pub fn owner_hash(pod: &Pod) -> Option<u64> {
    pod.metadata
        .controller()
        .filter(|_| !pod.metadata.is_deleted())
        .map(|owner| crate::hash(&owner.uid))
}

impl Host {
    pub fn new(node: Arc<Node>) -> Self {
        let (pods, ports, cpu, memory, others) = Default::default();
        let mut host = Self {
            node: node.clone(),
            is_ready: false,
            is_tainted: false,
            pressures: [false; 2],
            pods,
            ports,
            max_pods: 0,
            cpu,
            memory,
            others,
        };
        host.set_node(node);
        host
    }

    pub fn set_node(&mut self, node: Arc<Node>) {
        for capacity in self.others.values_mut().chain([&mut self.cpu, &mut self.memory]) {
            capacity.allocatable = 0;
        }
        for (resource, amount) in &node.status.allocatable {
            self.capacity_mut(resource).allocatable = countable(resource, amount.millis());
        }
        (self.max_pods, self.is_ready) = (self.capacity(PODS).allocatable / 1000, node.is_ready());
        self.is_tainted = !node.spec.taints.is_empty();
        self.pressures = PRESSURES.map(|(condition, _)| node.status.conditions.is_true(condition));
        self.node = node;
    }

    pub fn name(&self) -> &str {
        &self.node.metadata.name
    }

    pub fn pods(&self) -> impl ExactSizeIterator<Item = &Arc<Pod>> {
        self.pods.iter().map(|(pod, _)| pod)
    }

    pub fn count_replicas(&self, owner_hash: u64) -> usize {
        self.pods.iter().filter(|(_, theirs)| *theirs == Some(owner_hash)).count()
    }

    pub fn capacity(&self, resource: &str) -> Capacity {
        match resource {
            CPU => self.cpu,
            MEMORY => self.memory,
            _ => self.others.get(resource).copied().unwrap_or_default(),
        }
    }

    fn capacity_mut(&mut self, resource: &str) -> &mut Capacity {
        match resource {
            CPU => &mut self.cpu,
            MEMORY => &mut self.memory,
            _ => self.others.entry(resource.into()).or_default(),
        }
    }

    pub fn add(&mut self, pod: Arc<Pod>) {
        for (resource, amount) in pod.spec.requests() {
            self.capacity_mut(resource).requested += u128::from(amount);
        }
        self.ports.extend(pod.spec.host_ports().cloned());
        let owner_hash = owner_hash(&pod);
        self.pods.push((pod, owner_hash));
    }

    /// Removes the pod, and returns the copy that was added.
    pub fn remove(&mut self, pod: &Pod) -> Option<Arc<Pod>> {
        let is_it = |other: &Arc<Pod>| {
            other.metadata.name == pod.metadata.name
                && other.metadata.namespace == pod.metadata.namespace
        };
        let index = self.pods().position(is_it)?;
        let (removed, _) = self.pods.swap_remove(index);
        for (resource, amount) in removed.spec.requests() {
            self.capacity_mut(resource).requested -= u128::from(amount);
        }
        if removed.spec.host_ports().next().is_some() {
            self.ports = self.pods().flat_map(|pod| pod.spec.host_ports()).cloned().collect();
        }
        Some(removed)
    }
}
