//! The data about a pod that is computed once and reused for every node.

use std::collections::BTreeSet;

use drupe_model::Pod;
use drupe_model::pod_spec::affinity::{Inclusion, PodTerm, SpreadConstraint};
use drupe_model::pod_spec::container::ContainerPort;
use drupe_model::selector::Operator;
use drupe_wire::level::Feature;

use crate::constraints::NodeConstraints;
use crate::fleet::Fleet;
use crate::pod_selector::PodSelector;
use crate::topology;
use crate::topology::{Influence, Scope, Subject, TopologyCounts};

/// Each `usize` here is an index into `TopologyCounts::counters`.
pub struct PodInfo<'a> {
    pub pod: &'a Pod,
    pub constraints: NodeConstraints,
    /// The node names that the pod's required `matchFields` allow, if they restrict the name.
    pub listed: Option<BTreeSet<&'a str>>,
    /// The protocol features that the node's agent must support.
    pub features: Vec<Feature>,
    pub requests: Vec<(&'a str, u64)>,
    pub ports: Vec<&'a ContainerPort>,
    pub spreads: Vec<Spread<'a>>,
    /// One counter for each required pod affinity term.
    pub affinities: Vec<usize>,
    /// Whether the pod matches its own affinity terms and no other pod does yet. If so, it may be
    /// scheduled as the first of its group.
    pub is_first_of_group: bool,
    /// Counters of the pods that this pod must avoid. The next field counts the pods that must
    /// avoid this one.
    pub anti_affinities: Vec<usize>,
    pub existing_anti_affinities: Vec<usize>,
    /// Weighted counters for this pod's preferences about other pods, and for their preferences
    /// about it.
    pub weights: Vec<(usize, i64)>,
}

pub struct Spread<'a> {
    pub rule: &'a SpreadConstraint,
    pub counter: usize,
    /// The lowest pod count of any domain.
    pub least: u32,
    /// This is 1 if the pod matches the constraint's own selector, and otherwise 0.
    pub own: u32,
}

impl<'a> PodInfo<'a> {
    pub fn new(pod: &'a Pod, fleet: &Fleet, counts: &mut TopologyCounts) -> Self {
        let constraints = NodeConstraints::new(&pod.metadata, &pod.spec, fleet.has_planes);
        let spreads = pod
            .spec
            .topology_spread_constraints
            .iter()
            .map(|rule| spread(rule, pod, &constraints, fleet, counts))
            .collect();

        let pod_selector = |term: &PodTerm| PodSelector::of(term, pod, &fleet.table);
        let mut members = |pod_selectors, term: &PodTerm| {
            counts.counter(Subject::Matching(pod_selectors), &term.topology_key, &fleet.table)
        };
        let (affinity, anti_affinity) =
            (&pod.spec.affinity.pod_affinity, &pod.spec.affinity.pod_anti_affinity);
        // As in kube-scheduler, another pod counts only if it matches all of the required terms.
        let wanted: Vec<_> = affinity.required.iter().map(pod_selector).collect();
        let affinities: Vec<_> =
            affinity.required.iter().map(|term| members(wanted.clone(), term)).collect();
        let anti_affinities = anti_affinity
            .required
            .iter()
            .map(|term| members(vec![pod_selector(term)], term))
            .collect();
        let mut weights: Vec<_> = topology::preferences(pod)
            .map(|(term, weight)| (members(vec![pod_selector(term)], term), weight))
            .collect();
        let mut existing_anti_affinities = Vec::new();
        for (counter, influence) in counts.influences_on(pod) {
            match influence {
                Influence::Forbids => existing_anti_affinities.push(counter),
                Influence::Weighs(weight) => weights.push((counter, weight)),
            }
        }
        Self {
            pod,
            constraints,
            listed: listed(pod),
            features: (pod.spec.required_features(&pod.metadata))
                .chain(fleet.has_policy_for(pod).then_some(Feature::NetworkPolicy))
                .chain(fleet.has_static_volume_for(pod).then_some(Feature::ExistingVolumes))
                .collect(),
            requests: pod.spec.requests().into_iter().collect(),
            ports: pod.spec.host_ports().collect(),
            spreads,
            is_first_of_group: affinities
                .iter()
                .all(|&counter| counts.counters[counter].hosts.is_empty())
                && wanted.iter().all(|pod_selector| pod_selector.has(pod)),
            affinities,
            anti_affinities,
            existing_anti_affinities,
            weights,
        }
    }

    pub fn request(&self, resource: &str) -> u64 {
        self.requests.iter().find(|(name, _)| *name == resource).map_or(0, |(_, amount)| *amount)
    }
}

fn listed(pod: &Pod) -> Option<BTreeSet<&str>> {
    let terms = pod.spec.affinity.node_affinity.required_terms();
    let mut listed = BTreeSet::new();
    for term in terms {
        let fields = term.match_fields.iter().filter(|field| field.operator == Some(Operator::In));
        let sets =
            fields.map(|field| field.values.iter().map(String::as_str).collect::<BTreeSet<_>>());
        listed.extend(sets.reduce(|all, next| &all & &next)?);
    }
    (!terms.is_empty()).then_some(listed)
}

fn spread<'a>(
    rule: &'a SpreadConstraint,
    pod: &Pod,
    constraints: &NodeConstraints,
    fleet: &Fleet,
    counts: &mut TopologyCounts,
) -> Spread<'a> {
    let peers = pod
        .spec
        .topology_spread_constraints
        .iter()
        .filter(|other| other.is_hard() == rule.is_hard());
    let honours_affinity = rule.node_affinity_policy != Some(Inclusion::Ignore);
    let scope = Scope {
        keys: peers.map(|peer| peer.topology_key.clone()).collect(),
        // Enforced affinity always limits the domains. Otherwise a node that the pod can never use
        // would count as an empty domain, and block the others.
        clauses: constraints
            .clauses
            .iter()
            .filter(|clause| honours_affinity || clause.enforced.is_some())
            .cloned()
            .collect(),
        tolerance: (rule.node_taints_policy == Some(Inclusion::Honor))
            .then(|| constraints.tolerance.clone()),
    };
    let pod_selector = PodSelector::new(
        pod,
        rule.label_selector.as_ref(),
        &[(Operator::In, &rule.match_label_keys)],
    );
    let own = pod_selector.has(pod).into();
    let counter = counts.counter(
        Subject::Spread(pod_selector, scope.clone()),
        &rule.topology_key,
        &fleet.table,
    );
    let domains = counts.count_domains(scope, &rule.topology_key, &fleet.table);
    let has_enough = domains >= rule.min_domains.unwrap_or(1) as usize;
    Spread {
        rule,
        counter,
        own,
        least: if has_enough { counts.counters[counter].least(domains) } else { 0 },
    }
}
