//! Chooses a node for a pod, and explains the choice. The code is deterministic: it uses no I/O,
//! clock or randomness.
//!
//! A [`Fleet`] holds the nodes and their pods. A [`Round`] schedules pods on it, one at a time. For
//! each pod, `search` picks the nodes to consider, `rules` filters them, `score` ranks those that
//! pass, and `explain` describes the result.

mod constraints;
mod explain;
mod fleet;
mod host;
mod label_index;
mod messages;
mod node_rules;
mod pod_info;
mod preemption;
mod rules;
mod score;
mod search;
mod shortlist;
mod topology;

use std::sync::Arc;

use drupe_model::Pod;
use drupe_model::api::why::Explanation;

use self::pod_info::PodInfo;
use self::topology::TopologyCounts;

pub use self::constraints::NodeConstraints;
pub use self::fleet::Fleet;
pub use self::preemption::{Preemption, preempt};
use self::rules::{Evaluation, MatchCache};

/// Schedules a batch of pods. Pods are only added during a round, so the counts computed for one
/// pod can be reused for the next.
pub struct Round<'a> {
    fleet: &'a mut Fleet,
    counts: TopologyCounts,
    match_cache: MatchCache,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub node: Option<String>,
    /// The nodes that pass every filter. It is `None` for a large fleet, which is only sampled.
    pub feasible: Option<Vec<String>>,
    /// If no node passes, the number of nodes rejected for each reason, in kube-scheduler's format.
    pub refusal: Option<String>,
    /// Why the node was chosen or, if none was, the smallest change that would make the pod fit.
    pub advice: String,
}

impl<'a> Round<'a> {
    pub fn new(fleet: &'a mut Fleet) -> Self {
        Self { fleet, counts: TopologyCounts::default(), match_cache: MatchCache::default() }
    }

    pub fn fleet(&self) -> &Fleet {
        self.fleet
    }

    fn evaluation<'t>(&'t mut self, pod: &'t Pod) -> Evaluation<'t> {
        let info = PodInfo::new(pod, self.fleet, &mut self.counts);
        // The cache has an entry for every node, so do not build it for a pod that names its node.
        let is_known_match = match info.listed {
            Some(_) => &[],
            None => self.match_cache.for_constraints(&info.constraints, self.fleet),
        };
        Evaluation { fleet: self.fleet, counts: &self.counts, info, is_known_match }
    }

    /// Chooses a node for the pod, without binding it.
    pub fn place(&mut self, pod: &Pod) -> Verdict {
        let evaluation = self.evaluation(pod);
        let (hosts, found) = (evaluation.fleet.hosts(), evaluation.search());
        let name = |&host: &usize| hosts[host].name().to_owned();
        let chosen = evaluation.rank(&found).into_iter().min().map(|rank| rank.host);
        Verdict {
            node: chosen.as_ref().map(name),
            feasible: (hosts.len() <= search::SMALL_FLEET)
                .then(|| found.iter().map(name).collect()),
            refusal: chosen.is_none().then(|| evaluation.summary()),
            advice: chosen
                .map_or_else(|| evaluation.advice(), |host| evaluation.choice(host, found.len())),
        }
    }

    /// Evaluates every filter on every node, and describes the result.
    pub fn explain(&mut self, pod: &Pod) -> Explanation {
        self.evaluation(pod).explain()
    }

    /// Binds the pod to the node in its `nodeName`. The pod must not be bound already.
    pub fn bind(&mut self, pod: Arc<Pod>) {
        if let Ok(host) = self.fleet.position(&pod.spec.node_name) {
            self.counts.add(host, &pod, self.fleet);
            self.fleet.bind(pod);
        }
    }
}

impl std::fmt::Display for Verdict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.refusal {
            Some(refusal) => write!(f, "{refusal}. {}", self.advice),
            None => f.write_str(&self.advice),
        }
    }
}

/// Returns a hash that is the same on every run, unlike the randomly seeded hash of a `HashMap`.
fn hash(value: impl std::hash::Hash) -> u64 {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}
