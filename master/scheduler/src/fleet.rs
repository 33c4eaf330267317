//! The scheduler's view of the cluster: the nodes, and the pods bound to each.

use std::collections::BTreeMap;
use std::sync::Arc;

use drupe_model::kinds::persistent_volume_claim::VolumeReach;
use drupe_model::pod_spec::PreemptionPolicy;
use drupe_model::{Labels, NetworkPolicy, Node, Object, Packed, PersistentVolumeClaim, Pod};
use smol_str::SmolStr;

use crate::host::{BoundPod, Host};
use crate::host_table::HostTable;
use crate::match_cache::MatchCache;
use crate::topology::TopologyCounts;

/// A fleet of up to this many nodes keeps them whole, which saves unpacking them for each pod.
const WHOLE_NODES: usize = 1024;
const NAMESPACE_NAME_LABEL: &str = "kubernetes.io/metadata.name";

#[derive(Clone, Default)]
pub struct Fleet {
    /// Whether pods are restricted to the nodes of their plane.
    pub has_planes: bool,
    pub(crate) table: HostTable,
    pub(crate) counts: TopologyCounts,
    pub(crate) match_cache: MatchCache,
    /// The claims, keyed by namespace and name.
    claims: BTreeMap<(SmolStr, SmolStr), Claim>,
    /// The NetworkPolicies, by namespace and then by name.
    policies: BTreeMap<SmolStr, BTreeMap<SmolStr, Arc<NetworkPolicy>>>,
    pub(crate) pods: usize,
    next_serial: u32,
    /// The number of bound pods of each priority.
    priorities: BTreeMap<i32, usize>,
}

#[derive(Clone, Debug)]
pub(crate) struct Claim {
    /// The node that has the data.
    pub node: Option<String>,
    /// Whether the first pod ties the claim to its node.
    pub is_on_one_node: bool,
    /// Set if the claim needs a PersistentVolume that an administrator wrote.
    pub reach: Option<VolumeReach>,
}

impl Fleet {
    pub fn node_count(&self) -> usize {
        self.table.hosts.len()
    }

    /// Adds the node, or updates it and keeps its pods. `packed` is its compact form, if it has one.
    pub fn set_node(&mut self, node: Arc<Node>, packed: Option<Packed>) {
        let packed = packed.filter(|_| self.table.hosts.len() > WHOLE_NODES);
        let packed = packed.unwrap_or_else(|| Object::Node(node.clone()).into());
        let name = &*node.metadata.name;
        let Some(index) = self.table.position(name) else {
            let index = self.table.insert(Host::new(&node, packed), &node.metadata.labels);
            self.match_cache.forget(index);
            return self.counts.add_host(index, &node, &self.table);
        };
        let old = self.table.hosts[index].node();
        let is_relabelled = old.metadata.labels != node.metadata.labels;
        let has_new_state = old.spec != node.spec || old.is_ready() != node.is_ready();
        let is_recounted = is_relabelled || has_new_state && self.counts.depends_on_taints();
        if is_recounted {
            self.counts.remove_host(index, &old, &self.table);
        }
        if is_relabelled {
            self.table.relabel(index, &old.metadata.labels, &node.metadata.labels);
        }
        if is_relabelled || has_new_state {
            self.match_cache.forget(index);
        }
        self.table.hosts[index].set_node(&node, packed);
        if is_recounted {
            self.counts.add_host(index, &node, &self.table);
        }
    }

    pub fn remove_node(&mut self, name: &str) {
        let Some(index) = self.table.position(name) else { return };
        let node = self.table.hosts[index].node();
        Vec::from_iter(self.table.hosts[index].pods()).iter().for_each(|pod| _ = self.release(pod));
        self.counts.remove_host(index, &node, &self.table);
        self.table.remove(index, &node.metadata.labels);
    }

    /// Sets a namespace's labels. `None` removes the namespace.
    pub fn set_namespace(&mut self, name: &str, labels: Option<Labels>) {
        // A rule may select namespaces by their labels.
        self.counts.invalidate();
        self.table.namespaces.remove(name);
        if let Some(mut labels) = labels {
            labels.insert(NAMESPACE_NAME_LABEL.into(), name.into());
            self.table.namespaces.insert(name.into(), labels);
        }
    }

    pub fn set_claim(&mut self, claim: &PersistentVolumeClaim, exists: bool) {
        let key = (claim.metadata.namespace.clone(), claim.metadata.name.clone());
        self.claims.remove(&key);
        let state = Claim {
            node: claim.node().map(Into::into),
            is_on_one_node: !claim.spans_boards(),
            reach: claim.status.reach.clone(),
        };
        self.claims.extend(exists.then_some((key, state)));
    }

    pub fn set_policy(&mut self, policy: &Arc<NetworkPolicy>, exists: bool) {
        let (namespace, name) = (&policy.metadata.namespace, &policy.metadata.name);
        let policies = self.policies.entry(namespace.clone()).or_default();
        if exists {
            policies.insert(name.clone(), policy.clone());
        } else if policies.remove(name).is_some() && policies.is_empty() {
            self.policies.remove(namespace);
        }
    }

    /// Whether the pod may preempt others, and any has a lower priority.
    pub fn may_preempt(&self, pod: &Pod) -> bool {
        *pod.spec.preemption_policy != PreemptionPolicy::Never
            && self.priorities.range(..*pod.spec.priority).any(|(_, count)| *count > 0)
    }

    pub(crate) fn has_static_volume_for(&self, pod: &Pod) -> bool {
        pod.spec
            .claims()
            .filter_map(|name| self.claim(pod, name))
            .any(|claim| claim.reach.is_some())
    }

    pub(crate) fn has_policy_for(&self, pod: &Pod) -> bool {
        let policies = self.policies.get(&pod.metadata.namespace);
        policies.is_some_and(|policies| policies.values().any(|policy| policy.selects(pod)))
    }

    pub(crate) fn claim(&self, pod: &Pod, name: &str) -> Option<&Claim> {
        self.claims.get(&(pod.metadata.namespace.clone(), name.into()))
    }

    /// Adds the pod to the node that it names. Binding the same pod again replaces the earlier
    /// copy. `packed` is its compact form, if it has one.
    pub fn bind(&mut self, pod: Arc<Pod>, packed: Option<Packed>) {
        let Some(index) = self.table.position(&pod.spec.node_name) else { return };
        self.release(&pod);
        for name in pod.spec.claims() {
            let claim = self.claims.get_mut(&(pod.metadata.namespace.clone(), name.into()));
            if let Some(claim) = claim.filter(|claim| claim.is_on_one_node) {
                claim.node.get_or_insert_with(|| pod.spec.node_name.to_string());
            }
        }
        *self.priorities.entry(*pod.spec.priority).or_default() += 1;
        self.pods += 1;
        let (id, serial) = (self.pod_id(&pod), self.next_serial);
        self.next_serial = serial.wrapping_add(1);
        let packed = packed.unwrap_or_else(|| Object::Pod(pod.clone()).into());
        self.table.hosts[index].add(&pod, BoundPod::new(&pod, packed, id, serial));
        self.counts.add_pod(index, serial, &pod, &self.table);
    }

    /// Returns the copy of the pod that is bound to the node that it names, if any.
    pub fn bound_copy(&self, pod: &Pod) -> Option<Arc<Pod>> {
        let (index, id) = (self.table.position(&pod.spec.node_name)?, self.pod_id(pod));
        self.table.hosts[index].bound.iter().find(|it| it.id == id).map(BoundPod::pod)
    }

    /// Replaces the copy of a bound pod by one that is the same for scheduling, so that the old copy
    /// is freed.
    pub fn refresh(&mut self, pod: &Pod, packed: Packed) {
        let id = self.pod_id(pod);
        let host =
            self.table.position(&pod.spec.node_name).map(|index| &mut self.table.hosts[index]);
        if let Some(bound) = host.and_then(|host| host.bound.iter_mut().find(|it| it.id == id)) {
            bound.packed = packed;
        }
    }

    /// Removes the pod from its node, and returns the copy that was bound, if any.
    pub fn release(&mut self, pod: &Pod) -> Option<Packed> {
        let (index, id) = (self.table.position(&pod.spec.node_name)?, self.pod_id(pod));
        let (pod, bound) = self.table.hosts[index].remove(id)?;
        self.pods -= 1;
        self.priorities.entry(*pod.spec.priority).and_modify(|count| *count -= 1);
        self.counts.remove_pod(index, bound.serial, &pod, &self.table);
        Some(bound.packed)
    }

    /// Binds a copy that [`Self::release`] has returned.
    pub fn restore(&mut self, packed: Packed) {
        packed.get().into_iter().for_each(|pod| self.bind(pod, Some(packed.clone())));
    }

    fn pod_id(&self, pod: &Pod) -> u64 {
        self.table.id_of((&pod.metadata.namespace, &pod.metadata.name))
    }
}
