//! A node together with the pods bound to it.

use std::sync::Arc;

use drupe_model::pod_spec::container::ContainerPort;
use drupe_model::quantity::{CPU, MEMORY, PODS, countable};
use drupe_model::taint::Taint;
use drupe_model::{Node, Packed, Pod};
use smol_str::SmolStr;

/// The conditions that keep new pods away, each with the taint that a pod can tolerate.
pub const PRESSURES: [(&str, &str); 2] = [
    ("MemoryPressure", "node.kubernetes.io/memory-pressure"),
    ("DiskPressure", "node.kubernetes.io/disk-pressure"),
];

/// It has copies of the fields that are read for most pods, because unpacking the node is slower.
#[derive(Clone)]
pub struct Host {
    name: SmolStr,
    node: Packed,
    pub is_ready: bool,
    pub is_on_network: bool,
    pub protocol_level: u32,
    pub taints: Box<[Taint]>,
    /// Whether the node has each of the [`PRESSURES`].
    pub pressures: [bool; 2],
    pub bound: Vec<BoundPod>,
    pub ports: Vec<ContainerPort>,
    pub max_pods: u64,
    pub cpu: Capacity,
    pub memory: Capacity,
    others: Vec<(SmolStr, Capacity)>,
}

#[derive(Clone)]
pub struct BoundPod {
    pub packed: Packed,
    /// A hash of the pod's namespace and name.
    pub id: u64,
    /// Tells the pod from its neighbours in the index of labels.
    pub serial: u32,
    pub priority: i32,
    owner_hash: Option<u64>,
}

impl BoundPod {
    pub fn new(pod: &Pod, packed: Packed, id: u64, serial: u32) -> Self {
        Self { packed, id, serial, priority: *pod.spec.priority, owner_hash: owner_hash(pod) }
    }

    pub fn pod(&self) -> Arc<Pod> {
        self.packed.get().expect("only pods are bound")
    }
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
    pub fn new(node: &Node, packed: Packed) -> Self {
        let (taints, bound, ports, cpu, memory, others) = Default::default();
        let mut host = Self {
            name: SmolStr::new(&node.metadata.name),
            node: packed.clone(),
            is_ready: false,
            is_on_network: false,
            protocol_level: 0,
            taints,
            pressures: [false; 2],
            bound,
            ports,
            max_pods: 0,
            cpu,
            memory,
            others,
        };
        host.set_node(node, packed);
        host
    }

    pub fn set_node(&mut self, node: &Node, packed: Packed) {
        let others = self.others.iter_mut().map(|(_, capacity)| capacity);
        for capacity in others.chain([&mut self.cpu, &mut self.memory]) {
            capacity.allocatable = 0;
        }
        for (resource, amount) in &node.status.allocatable {
            self.capacity_mut(resource).allocatable = countable(resource, amount.millis());
        }
        (self.max_pods, self.is_ready) = (self.capacity(PODS).allocatable / 1000, node.is_ready());
        (self.is_on_network, self.protocol_level) =
            (node.is_on_network(), node.status.protocol_level);
        self.taints = node.spec.taints[..].into();
        self.pressures = PRESSURES.map(|(condition, _)| node.status.conditions.is_true(condition));
        self.node = packed;
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn node(&self) -> Arc<Node> {
        self.node.get().expect("a host has a node")
    }

    pub fn pods(&self) -> impl Iterator<Item = Arc<Pod>> {
        self.bound.iter().map(BoundPod::pod)
    }

    pub fn count_replicas(&self, owner_hash: u64) -> usize {
        self.bound.iter().filter(|pod| pod.owner_hash == Some(owner_hash)).count()
    }

    pub fn capacity(&self, resource: &str) -> Capacity {
        match resource {
            CPU => self.cpu,
            MEMORY => self.memory,
            _ => self
                .others
                .iter()
                .find(|(name, _)| name == resource)
                .map(|it| it.1)
                .unwrap_or_default(),
        }
    }

    fn capacity_mut(&mut self, resource: &str) -> &mut Capacity {
        match resource {
            CPU => &mut self.cpu,
            MEMORY => &mut self.memory,
            _ => {
                let index = self.others.iter().position(|(name, _)| name == resource);
                let index = index.unwrap_or_else(|| {
                    self.others.reserve_exact(1);
                    self.others.push((resource.into(), Capacity::default()));
                    self.others.len() - 1
                });
                &mut self.others[index].1
            }
        }
    }

    pub fn add(&mut self, pod: &Pod, bound: BoundPod) {
        for (resource, amount) in pod.spec.requests() {
            self.capacity_mut(resource).requested += u128::from(amount);
        }
        self.ports.extend(pod.spec.host_ports().cloned());
        self.bound.reserve_exact(1);
        self.bound.push(bound);
    }

    /// Removes the pod that has this id, and returns the copy that was added.
    pub fn remove(&mut self, id: u64) -> Option<(Arc<Pod>, BoundPod)> {
        let bound = self.bound.swap_remove(self.bound.iter().position(|it| it.id == id)?);
        let pod = bound.pod();
        for (resource, amount) in pod.spec.requests() {
            self.capacity_mut(resource).requested -= u128::from(amount);
        }
        for port in pod.spec.host_ports() {
            self.ports.iter().position(|it| it == port).map(|index| self.ports.remove(index));
        }
        Some((pod, bound))
    }
}
