//! Chooses a node for a pod, and keeps the reasons. Plain functions: no I/O, clock or chance.
//!
//! A [`Fleet`] is the nodes and their pods. A [`Round`] places pods on it, one after another. For
//! each, `rules` judges a node, `search` says which nodes to judge, `score` ranks those that
//! pass, and `explain` puts all that into words.

mod atlas;
mod census;
mod constraints;
mod demand;
mod explain;
mod fleet;
mod host;
mod rules;
mod score;
mod search;
mod words;

use std::sync::Arc;

use drupe_model::Pod;
use drupe_model::api::why::Explanation;

use self::census::Census;
use self::demand::Demand;

pub use self::constraints::NodeConstraints;
pub use self::fleet::Fleet;
use self::rules::{Trial, Wished};

/// While it lasts pods are only added, so what it has counted for one serves for the next.
pub struct Round<'a> {
    fleet: &'a mut Fleet,
    census: Census,
    wished: Wished,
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
        Self { fleet, census: Census::default(), wished: Wished::default() }
    }

    fn trial<'t>(&'t mut self, pod: &'t Pod) -> Trial<'t> {
        let demand = Demand::new(pod, self.fleet, &mut self.census);
        let is_wished = self.wished.by(&demand.constraints, self.fleet);
        Trial { fleet: self.fleet, census: &self.census, demand, is_wished }
    }

    /// It binds nothing.
    pub fn place(&mut self, pod: &Pod) -> Verdict {
        let trial = self.trial(pod);
        let (hosts, found) = (trial.fleet.hosts(), trial.search());
        let name = |&host: &usize| hosts[host].name().to_owned();
        let chosen = trial.rank(&found).into_iter().min().map(|rank| rank.host);
        Verdict {
            node: chosen.as_ref().map(name),
            feasible: (hosts.len() <= search::SMALL_FLEET)
                .then(|| found.iter().map(name).collect()),
            refusal: chosen.is_none().then(|| trial.summary()),
            advice: chosen.map_or_else(|| trial.advice(), |host| trial.choice(host, found.len())),
        }
    }

    /// Judges every node, by every rule.
    pub fn explain(&mut self, pod: &Pod) -> Explanation {
        self.trial(pod).explain()
    }

    /// The pod names its node, and is not yet bound.
    pub fn bind(&mut self, pod: Arc<Pod>) {
        if let Ok(host) = self.fleet.position(&pod.spec.node_name) {
            self.census.add(host, &pod, self.fleet);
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
