//! The scheduler's view of the cluster: the nodes, and the pods bound to each.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use drupe_model::kinds::persistent_volume_claim::VolumeReach;
use drupe_model::pod_spec::PreemptionPolicy;
use drupe_model::{Labels, NetworkPolicy, Node, PersistentVolumeClaim, Pod};

use crate::host::Host;
use crate::label_index::LabelIndex;

const NAMESPACE_NAME_LABEL: &str = "kubernetes.io/metadata.name";

#[derive(Clone, Debug, Default)]
pub struct Fleet {
    /// Whether pods are restricted to the nodes of their plane.
    pub has_planes: bool,
    /// The hosts, sorted by name, so that results do not depend on the order in which nodes joined.
    hosts: Vec<Host>,
    /// Cleared when a node or a label changes, and rebuilt on demand.
    label_index: OnceCell<LabelIndex>,
    pub(crate) namespaces: BTreeMap<String, Labels>,
    /// The claims, keyed by namespace and name.
    claims: BTreeMap<(String, String), Claim>,
    /// The NetworkPolicies, by namespace and then by name.
    policies: BTreeMap<String, BTreeMap<String, Arc<NetworkPolicy>>>,
    pub(crate) pods: usize,
    /// The number of bound pods that have pod affinity or anti-affinity.
    pub(crate) pods_with_affinity: usize,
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
    pub(crate) fn hosts(&self) -> &[Host] {
        &self.hosts
    }

    pub(crate) fn label_index(&self) -> &LabelIndex {
        self.label_index.get_or_init(|| LabelIndex::new(&self.hosts))
    }

    pub(crate) fn position(&self, name: &str) -> Result<usize, usize> {
        self.hosts.binary_search_by(|host| host.name().cmp(name))
    }

    /// Adds the node, or updates it and keeps its pods.
    pub fn set_node(&mut self, node: Arc<Node>) {
        match self.position(&node.metadata.name) {
            Ok(index) => {
                if self.hosts[index].node.metadata.labels != node.metadata.labels {
                    self.label_index.take();
                }
                self.hosts[index].set_node(node);
            }
            Err(index) => {
                self.label_index.take();
                self.hosts.insert(index, Host::new(node));
            }
        }
    }

    pub fn remove_node(&mut self, name: &str) {
        let Ok(index) = self.position(name) else { return };
        self.label_index.take();
        self.hosts.remove(index).pods().for_each(|pod| self.forget(pod));
    }

    /// Sets a namespace's labels. `None` removes the namespace.
    pub fn set_namespace(&mut self, name: &str, labels: Option<Labels>) {
        self.namespaces.remove(name);
        if let Some(mut labels) = labels {
            labels.insert(NAMESPACE_NAME_LABEL.into(), name.into());
            self.namespaces.insert(name.into(), labels);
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
    /// copy.
    pub fn bind(&mut self, pod: Arc<Pod>) {
        let Ok(index) = self.position(&pod.spec.node_name) else { return };
        if let Some(earlier) = self.hosts[index].remove(&pod) {
            self.forget(&earlier);
        }
        for name in pod.spec.claims() {
            let claim = self.claims.get_mut(&(pod.metadata.namespace.clone(), name.into()));
            if let Some(claim) = claim.filter(|claim| claim.is_on_one_node) {
                claim.node.get_or_insert_with(|| pod.spec.node_name.clone());
            }
        }
        *self.priorities.entry(*pod.spec.priority).or_default() += 1;
        self.pods += 1;
        self.pods_with_affinity += usize::from(has_pod_affinity(&pod));
        self.hosts[index].add(pod);
    }

    /// Removes the pod from its node, and returns the copy that was bound, if any.
    pub fn release(&mut self, pod: &Pod) -> Option<Arc<Pod>> {
        let index = self.position(&pod.spec.node_name).ok()?;
        self.hosts[index].remove(pod).inspect(|pod| self.forget(pod))
    }

    fn forget(&mut self, pod: &Pod) {
        self.pods -= 1;
        self.priorities.entry(*pod.spec.priority).and_modify(|count| *count -= 1);
        self.pods_with_affinity -= usize::from(has_pod_affinity(pod));
    }
}

pub(crate) fn has_pod_affinity(pod: &Pod) -> bool {
    let affinity = &pod.spec.affinity;
    [&affinity.pod_affinity, &affinity.pod_anti_affinity]
        .iter()
        .any(|rules| !rules.required.is_empty() || !rules.preferred.is_empty())
}
