//! Chooses a node for a pod, and keeps the reasons. Plain functions: no I/O, clock or chance.
//!
//! A [`Fleet`] is the nodes and their pods. A [`Round`] places pods on it, one after another. For
//! each, `rules` judges a node, `search` says which nodes to judge, `score` ranks those that
//! pass, and `explain` puts all that into words.

mod constraints;
mod explain;
mod fleet;
mod host;
mod label_index;
mod messages;
mod pod_info;
mod rules;
mod score;
mod search;
mod topology;

use std::sync::Arc;

use drupe_model::Pod;
use drupe_model::api::why::Explanation;

use self::pod_info::PodInfo;
use self::topology::TopologyCounts;

pub use self::constraints::NodeConstraints;
pub use self::fleet::Fleet;
use self::rules::{Evaluation, MatchCache};

/// While it lasts pods are only added, so what it has counted for one serves for the next.
pub struct Round<'a> {
    fleet: &'a mut Fleet,
    counts: TopologyCounts,
    match_cache: MatchCache,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub node: Option<String>,
    /// The nodes that pass every rule. A large fleet is not searched to its end, and has no such list.
    pub feasible: Option<Vec<String>>,
    /// If no node passes: how many fail for each reason, in kube-scheduler's words.
    pub refusal: Option<String>,
    /// Why that node, or else the smallest change that would make the pod fit.
    pub advice: String,
}

impl<'a> Round<'a> {
    pub fn new(fleet: &'a mut Fleet) -> Self {
        Self { fleet, counts: TopologyCounts::default(), match_cache: MatchCache::default() }
    }

    fn evaluation<'t>(&'t mut self, pod: &'t Pod) -> Evaluation<'t> {
        let info = PodInfo::new(pod, self.fleet, &mut self.counts);
        // The cache is as long as the fleet, and is of no use to a pod that names its node.
        let is_known_match = match info.listed {
            Some(_) => &[],
            None => self.match_cache.by(&info.constraints, self.fleet),
        };
        Evaluation { fleet: self.fleet, counts: &self.counts, info, is_known_match }
    }

    /// It binds nothing.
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

    /// Judges every node, by every rule.
    pub fn explain(&mut self, pod: &Pod) -> Explanation {
        self.evaluation(pod).explain()
    }

    /// The pod names its node, and is not yet bound.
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

/// The same on every run, unlike that of a `HashMap`.
fn hash(value: impl std::hash::Hash) -> u64 {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}
