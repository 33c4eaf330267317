//! The hard rules, in the order in which kube-scheduler tries them.

use std::cell::Cell;

use drupe_model::node::Taint;
use drupe_model::pod::ContainerPort;

use crate::census::{Census, Tally};
use crate::demand::Demand;
use drupe_model::fence::COLLECTIONS_ANNOTATION;

use crate::constraints::{Clause, NodeConstraints};
use crate::fleet::{Claim, Fleet};
use crate::host::Host;

/// One pod, against the fleet as it is.
pub struct Trial<'a> {
    pub fleet: &'a Fleet,
    pub census: &'a Census,
    pub demand: Demand<'a>,
    /// For each host, whether it is known to meet the pod's wishes.
    pub is_wished: &'a [Cell<bool>],
}

/// Pods in a row mostly have the same wishes, and in a large fleet each look at a node's labels
/// misses the cache. So the hosts that met the last pod's wishes are remembered.
#[derive(Default)]
pub struct Wished {
    constraints: Option<NodeConstraints>,
    hosts: Vec<Cell<bool>>,
}

impl Wished {
    pub fn by(&mut self, constraints: &NodeConstraints, fleet: &Fleet) -> &[Cell<bool>] {
        if self.constraints.as_ref() != Some(constraints) {
            self.constraints = Some(constraints.clone());
            self.hosts = vec![Cell::new(false); fleet.hosts().len()];
        }
        &self.hosts
    }
}

/// A namespace has at most this many times as many pods on a board as there are places left. That is 100 of 110.
const SHARE_OF_FREE_PODS: u64 = 10;

/// Why a node cannot take a pod.
#[derive(Clone, Copy)]
pub enum Objection<'a> {
    OtherNamed,
    Cordoned,
    NotReady,
    Taint(&'a Taint),
    Labels(&'a Clause),
    PortTaken(&'a ContainerPort),
    TooManyPods(u64),
    /// The rest of its places are for other namespaces.
    ShareTaken(usize),
    /// Amounts are in thousandths.
    Insufficient {
        resource: &'a str,
        wanted: u64,
        free: u64,
    },
    NoClaim(&'a str),
    DataElsewhere {
        claim: &'a str,
        node: &'a str,
    },
    NoDomain(&'a str),
    Skew {
        tally: &'a Tally,
        skew: u32,
        most: u32,
    },
    NoPartner(&'a Tally),
    Shuns(&'a Tally),
    ShunnedBy(&'a Tally),
}

impl Trial<'_> {
    /// The one function that judges a node. It does only as much work as is read of it.
    pub fn objections(&self, index: usize) -> impl Iterator<Item = Objection<'_>> {
        let host = &self.fleet.hosts()[index];
        let unmet = (!self.is_wished[index].get())
            .then(|| self.demand.constraints.objections(&host.node, host.is_ready));
        (unmet.into_iter().flatten())
            .chain(self.room(host))
            .chain(self.data(host))
            .chain(self.spread(index))
            .chain(self.neighbours(index))
    }

    pub fn fits(&self, host: usize) -> bool {
        let fits = self.objections(host).next().is_none();
        self.is_wished[host].update(|was| was || fits);
        fits
    }

    fn room<'s>(&'s self, host: &'s Host) -> impl Iterator<Item = Objection<'s>> {
        let taken = (self.demand.ports.iter())
            .filter(|port| host.ports.iter().any(|other| other.clashes_with(port)))
            .map(|port| Objection::PortTaken(port));
        let full = (host.pods().len() as u64 >= host.most_pods)
            .then_some(Objection::TooManyPods(host.most_pods));
        let lacking = self.demand.requests.iter().filter_map(|&(resource, wanted)| {
            let free = host.stock(resource).free();
            (wanted > free).then_some(Objection::Insufficient { resource, wanted, free })
        });
        taken.chain(full).chain(full.is_none().then(|| self.share(host)).flatten()).chain(lacking)
    }

    /// Users' pods of one namespace never fill a board by their number alone.
    fn share(&self, host: &Host) -> Option<Objection<'static>> {
        let (metadata, all) = (&self.demand.pod.metadata, host.pods().len() as u64);
        let most = SHARE_OF_FREE_PODS.saturating_mul(host.most_pods - all);
        if all < most || !metadata.annotations.contains_key(COLLECTIONS_ANNOTATION) {
            return None;
        }
        let own = host.pods().filter(|pod| pod.metadata.namespace == metadata.namespace).count();
        (own as u64 >= most).then_some(Objection::ShareTaken(own))
    }

    fn data<'s>(&'s self, host: &'s Host) -> impl Iterator<Item = Objection<'s>> {
        let pod = self.demand.pod;
        pod.spec.claims().filter_map(move |claim| match self.fleet.claim(pod, claim) {
            None => Some(Objection::NoClaim(claim)),
            Some(Claim::On(node)) if node != host.name() => {
                Some(Objection::DataElsewhere { claim, node })
            }
            Some(_) => None,
        })
    }

    fn spread(&self, host: usize) -> impl Iterator<Item = Objection<'_>> {
        self.demand.spreads.iter().filter(|spread| spread.rule.is_hard()).filter_map(
            move |spread| {
                let (tally, most) = (&self.census.tallies[spread.tally], spread.rule.max_skew);
                let Some(count) = tally.count(host) else {
                    return Some(Objection::NoDomain(&tally.key));
                };
                let skew = (count + spread.own).saturating_sub(spread.least);
                (skew > most).then_some(Objection::Skew { tally, skew, most })
            },
        )
    }

    fn neighbours(&self, host: usize) -> impl Iterator<Item = Objection<'_>> {
        let (demand, tally) = (&self.demand, |&tally: &usize| &self.census.tallies[tally]);
        let lacks = move |tally: &&Tally| {
            tally.count(host).is_none_or(|count| count == 0 && !demand.is_pioneer)
        };
        let has = move |tally: &&Tally| tally.count(host) > Some(0);
        (demand.partners.iter().map(tally).filter(lacks).map(Objection::NoPartner))
            .chain(demand.shunned.iter().map(tally).filter(has).map(Objection::Shuns))
            .chain(demand.shunning.iter().map(tally).filter(has).map(Objection::ShunnedBy))
    }
}
