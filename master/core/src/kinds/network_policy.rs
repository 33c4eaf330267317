//! NetworkPolicies: warns about the pods that a policy will evict, or cannot protect.

use drupe_model::api::failure::Failure;
use drupe_model::kinds::network_policy::Direction;
use drupe_model::{NetworkPolicy, Node, Pod, Problem, Time, Typed};
use drupe_wire::level::Feature;
use drupe_wire::report::NETWORK_UNAVAILABLE;

use crate::admission::{Admission, Deletion, Request};
use crate::controller::no_controller;
use crate::store::Store;

/// Each policy is compiled for each pod of its namespace, whenever that pod's board is updated.
const MAX_PER_NAMESPACE: usize = 256;

/// Each pair of a peer and a port is a rule in a board's kernel, and may add to the assignment of any
/// pod on that board.
const MAX_PAIRS_PER_NAMESPACE: usize = 1024;

const MAX_EXAMINED: usize = 10_000;

no_controller!(NetworkPolicy);

fn pairs(policy: &NetworkPolicy) -> usize {
    let rules = [Direction::Ingress, Direction::Egress].into_iter().flat_map(|it| policy.rules(it));
    rules.map(|(peers, ports)| peers.len().max(1) * ports.len().max(1)).sum()
}

impl Admission for NetworkPolicy {
    fn admit(&mut self, old: Option<&Self>, request: &mut Request) -> Result<(), Failure> {
        let (store, namespace) = (request.store, Some(&*self.metadata.namespace));
        if old.is_none() && store.list(Self::KIND, namespace).count() >= MAX_PER_NAMESPACE {
            let cause =
                format!("its namespace has its limit of {MAX_PER_NAMESPACE} policies; merge some");
            return Err(Failure::forbidden(&self.metadata.key(Self::KIND), &cause));
        }
        let stored = store.list(Self::KIND, namespace).filter_map(Self::of);
        let others = stored.filter(|it| it.metadata.name != self.metadata.name);
        if others.map(pairs).sum::<usize>() + pairs(self) > MAX_PAIRS_PER_NAMESPACE {
            let cause = format!(
                "a namespace's policies may have {MAX_PAIRS_PER_NAMESPACE} pairs of a peer and a port; use wider selectors, or endPort"
            );
            return Err(Failure::forbidden(&self.metadata.key(Self::KIND), &cause));
        }
        // The warnings name only an example, so a large fleet need not be read to its end.
        let labels = self.spec.pod_selector.iter().flat_map(|it| &it.match_labels);
        let pods = match store.rarest_label(&self.metadata.namespace, labels) {
            Some(term) => Vec::from_iter(store.scan_with::<Pod>(&term).take(MAX_EXAMINED)),
            None => store.scan(namespace).take(MAX_EXAMINED).collect(),
        };
        let pods = || pods.iter().filter(|pod| pod.is_active()).map(|pod| &**pod);
        let is_unprotected = |pod: &&Pod| {
            let node = pod.node().and_then(|name| store.peek::<Node>("", name));
            self.selects(pod)
                && node.is_some_and(|node| {
                    !node.supports(Feature::NetworkPolicy)
                        || node.status.conditions.is_true(NETWORK_UNAVAILABLE)
                })
        };
        if let Some(pod) = pods().find(is_unprotected) {
            let cause = format!(
                "evicts pod/{} from {}, which cannot enforce it",
                pod.metadata.name, pod.spec.node_name
            );
            let hint =
                "upgrade its agent, or see `drupe describe node` for why it is not on the network";
            request.warnings.push(Problem::new("spec.podSelector", cause).hint(hint));
        }
        let matches =
            |pod: &Pod| self.spec.pod_selector.iter().all(|it| it.matches(&pod.metadata.labels));
        if let Some(pod) = pods().find(|pod| pod.spec.host_network && matches(pod)) {
            let cause = format!(
                "does not apply to pod/{}, which is on the host network",
                pod.metadata.name
            );
            request.warnings.push(Problem::new("spec.podSelector", cause));
        }
        Ok(())
    }

    fn admit_deletion(&self, _: &Store) -> Result<(), Failure> {
        Ok(())
    }

    fn deletion(&self, _: &Store, _: Option<u32>, _: Time) -> Deletion {
        Deletion::Remove
    }
}
