//! A pod, with what is worked out once for all nodes.

use std::collections::BTreeSet;

use drupe_model::Pod;
use drupe_model::affinity::{Inclusion, PodTerm, SpreadConstraint};
use drupe_model::pod::ContainerPort;
use drupe_model::selector::Operator;

use crate::census::{self, Census, Crowd, Scope, Stance, Subject};
use crate::constraints::NodeConstraints;
use crate::fleet::{Fleet, is_opinionated};

/// Each `usize` is the place of a tally in the census.
pub struct Demand<'a> {
    pub pod: &'a Pod,
    pub constraints: NodeConstraints,
    /// The only nodes that its required `matchFields` allow, if they list any.
    pub listed: Option<BTreeSet<&'a str>>,
    pub requests: Vec<(&'a str, u64)>,
    pub ports: Vec<&'a ContainerPort>,
    pub spreads: Vec<Spread<'a>>,
    /// One for each required term.
    pub partners: Vec<usize>,
    /// No partner runs yet, and the pod would be one. So it may go first.
    pub is_pioneer: bool,
    /// Pods that it avoids, and pods that avoid it.
    pub shunned: Vec<usize>,
    pub shunning: Vec<usize>,
    /// Its preferences about others, and theirs about it.
    pub weights: Vec<(usize, i64)>,
}

pub struct Spread<'a> {
    pub rule: &'a SpreadConstraint,
    pub tally: usize,
    /// The count of the emptiest domain.
    pub least: u32,
    /// 1 if the pod counts itself.
    pub own: u32,
}

impl<'a> Demand<'a> {
    pub fn new(pod: &'a Pod, fleet: &Fleet, census: &mut Census) -> Self {
        if fleet.opinionated > 0 || is_opinionated(pod) {
            census.open(fleet);
        }
        let constraints = NodeConstraints::new(&pod.metadata, &pod.spec, fleet.has_planes);
        let spreads = pod
            .spec
            .topology_spread_constraints
            .iter()
            .map(|rule| spread(rule, pod, &constraints, fleet, census))
            .collect();

        let crowd = |term: &PodTerm| Crowd::of(term, pod, fleet);
        let mut members = |crowds, term: &PodTerm| {
            census.tally(Subject::Members(crowds), &term.topology_key, fleet)
        };
        let (affinity, anti_affinity) =
            (&pod.spec.affinity.pod_affinity, &pod.spec.affinity.pod_anti_affinity);
        // As in kube-scheduler, a partner is one pod that matches every term.
        let wanted: Vec<_> = affinity.required.iter().map(crowd).collect();
        let partners: Vec<_> =
            affinity.required.iter().map(|term| members(wanted.clone(), term)).collect();
        let shunned =
            anti_affinity.required.iter().map(|term| members(vec![crowd(term)], term)).collect();
        let mut weights: Vec<_> = census::preferences(pod)
            .map(|(term, weight)| (members(vec![crowd(term)], term), weight))
            .collect();
        let mut shunning = Vec::new();
        for (tally, stance) in census.stances_on(pod) {
            match stance {
                Stance::Forbids => shunning.push(tally),
                Stance::Weighs(weight) => weights.push((tally, weight)),
            }
        }
        Self {
            pod,
            constraints,
            listed: listed(pod),
            requests: pod.spec.requests().into_iter().collect(),
            ports: pod.spec.host_ports().collect(),
            spreads,
            is_pioneer: partners.iter().all(|&tally| census.tallies[tally].hosts.is_empty())
                && wanted.iter().all(|crowd| crowd.has(pod)),
            partners,
            shunned,
            shunning,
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
    census: &mut Census,
) -> Spread<'a> {
    let peers = pod
        .spec
        .topology_spread_constraints
        .iter()
        .filter(|other| other.is_hard() == rule.is_hard());
    let honours_affinity = rule.node_affinity_policy != Some(Inclusion::Ignore);
    let scope = Scope {
        keys: peers.map(|peer| peer.topology_key.clone()).collect(),
        // A node behind a fence is never the pod's to use, so it must not hold the others back.
        clauses: constraints
            .clauses
            .iter()
            .filter(|clause| honours_affinity || clause.fence.is_some())
            .cloned()
            .collect(),
        tolerance: (rule.node_taints_policy == Some(Inclusion::Honor))
            .then(|| constraints.tolerance.clone()),
    };
    let crowd =
        Crowd::new(pod, rule.label_selector.as_ref(), &[(Operator::In, &rule.match_label_keys)]);
    let own = crowd.has(pod).into();
    let tally = census.tally(Subject::Spread(crowd, scope.clone()), &rule.topology_key, fleet);
    let domains = census.count_domains(scope, &rule.topology_key, fleet);
    let has_enough = domains >= rule.min_domains.unwrap_or(1) as usize;
    Spread {
        rule,
        tally,
        own,
        least: if has_enough { census.tallies[tally].least(domains) } else { 0 },
    }
}
