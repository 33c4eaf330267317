//! Chooses a node for a pod, and explains the choice. The code is deterministic: it uses no I/O,
//! clock or randomness.
//!
//! A [`Fleet`] holds the nodes and their pods, and keeps its indexes and counts up to date as they
//! change. For each pod, `search` picks the nodes to consider, `rules` filters them, `score` ranks
//! those that pass, and `explain` describes the result.

mod constraints;
mod explain;
mod fleet;
mod host;
mod host_table;
mod label_index;
mod match_cache;
mod messages;
mod node_rules;
mod pod_info;
mod pod_selector;
mod preemption;
mod rules;
mod score;
mod search;
mod shortlist;
mod topology;

use drupe_model::Pod;
use drupe_model::api::why::Explanation;
use smol_str::SmolStr;

use self::pod_info::PodInfo;

pub use self::constraints::NodeConstraints;
pub use self::fleet::Fleet;
pub use self::preemption::{Preemption, preempt};
use self::rules::Evaluation;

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

impl Fleet {
    fn evaluation<'t>(&'t mut self, pod: &'t Pod) -> Evaluation<'t> {
        let mut counts = std::mem::take(&mut self.counts);
        counts.refresh(&self.table);
        let info = PodInfo::new(pod, self, &mut counts);
        self.counts = counts;
        // The cache has an entry for every node, so do not build it for a pod that names its node.
        if info.listed.is_none() {
            self.match_cache.select(&info.constraints, self.table.hosts.capacity());
        }
        let is_known_match = if info.listed.is_none() { self.match_cache.hosts() } else { &[] };
        Evaluation { fleet: self, counts: &self.counts, info, is_known_match }
    }

    /// Chooses a node for the pod, without binding it.
    pub fn place(&mut self, pod: &Pod) -> Verdict {
        let evaluation = self.evaluation(pod);
        let (hosts, found) = (&evaluation.fleet.table.hosts, evaluation.search());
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

    /// Returns whether any node can take the pod.
    pub fn has_room_for(&mut self, pod: &Pod) -> bool {
        !self.evaluation(pod).search().is_empty()
    }

    /// Returns the nodes that [`Self::explain`] would describe.
    pub fn examined_nodes(&mut self, pod: &Pod) -> Vec<SmolStr> {
        let hosts = self.evaluation(pod).examined();
        hosts.into_iter().map(|host| self.table.hosts[host].name().into()).collect()
    }

    /// Evaluates every filter on the nodes, and describes the result.
    pub fn explain(&mut self, pod: &Pod) -> Explanation {
        self.evaluation(pod).explain()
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
