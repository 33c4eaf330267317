//! The scheduling filters, in the order in which kube-scheduler runs them.

use std::cell::Cell;

use drupe_model::pod_spec::container::ContainerPort;
use drupe_model::pod_spec::enforced::COLLECTIONS_ANNOTATION;
use drupe_model::taint::Taint;
use drupe_wire::level::Feature;

use crate::constraints::Clause;
use crate::fleet::Fleet;
use crate::host::{Host, PRESSURES};
use crate::pod_info::PodInfo;
use crate::topology::{Counter, TopologyCounts};

/// The evaluation of one pod against the current state of the fleet.
pub struct Evaluation<'a> {
    pub fleet: &'a Fleet,
    pub counts: &'a TopologyCounts,
    pub info: PodInfo<'a>,
    /// For each host, whether it is already known to meet the pod's node constraints.
    pub is_known_match: &'a [Cell<bool>],
}

/// A namespace may have at most this many pods on a board for each free pod slot. On a board with
/// 110 slots, that allows 100 pods.
const SHARE_OF_FREE_PODS: u64 = 10;

/// Why a node cannot take a pod.
#[derive(Clone, Copy)]
pub enum Rejection<'a> {
    OtherNamed,
    Cordoned,
    NotReady,
    OldAgent(Feature),
    NoNetwork(Feature),
    Pressure(&'a str),
    Taint(&'a Taint),
    Labels(&'a Clause),
    PortTaken(&'a ContainerPort),
    TooManyPods(u64),
    /// The node's remaining pod slots are reserved for other namespaces.
    ShareTaken(usize),
    /// Amounts are in thousandths.
    Insufficient {
        resource: &'a str,
        wanted: u64,
        free: u64,
    },
    NoClaim(&'a str),
    NoVolume(&'a str),
    VolumeElsewhere(&'a str),
    DataElsewhere {
        claim: &'a str,
        node: &'a str,
    },
    NoDomain(&'a str),
    Skew {
        counter: &'a Counter,
        skew: u32,
        most: u32,
    },
    Affinity(&'a Counter),
    AntiAffinity(&'a Counter),
    ExistingAntiAffinity(&'a Counter),
}

impl Evaluation<'_> {
    /// Runs every filter on a node. The iterator is lazy, so a caller that needs only the first
    /// rejection skips the other filters.
    pub fn rejections(&self, index: usize) -> impl Iterator<Item = Rejection<'_>> {
        self.unmet_constraints(index).chain(self.other_rejections(index))
    }

    fn unmet_constraints(&self, index: usize) -> impl Iterator<Item = Rejection<'_>> {
        let host = &self.fleet.table.hosts[index];
        let unmet = (!self.is_known_match.get(index).is_some_and(Cell::get))
            .then(|| self.info.constraints.rejections(host.node(), &host.taints, host.is_ready));
        unmet.into_iter().flatten()
    }

    fn other_rejections(&self, index: usize) -> impl Iterator<Item = Rejection<'_>> {
        let host = &self.fleet.table.hosts[index];
        (self.agent(host))
            .chain(self.pressure(host))
            .chain(self.resource_fit(host))
            .chain(self.volumes(host))
            .chain(self.spread(index))
            .chain(self.inter_pod_affinity(index))
    }

    pub fn fits(&self, host: usize) -> bool {
        // The constraints come last here, because only they need the node unpacked.
        let fits = self.fleet.table.hosts[host].is_ready
            && self.other_rejections(host).next().is_none()
            && self.unmet_constraints(host).next().is_none();
        if let Some(is_known_match) = self.is_known_match.get(host).filter(|_| fits) {
            is_known_match.set(true);
        }
        fits
    }

    fn agent<'s>(&'s self, host: &'s Host) -> impl Iterator<Item = Rejection<'s>> {
        self.info.features.iter().filter_map(|&feature| match host.protocol_level {
            0 => None,
            level if level < feature.level() => Some(Rejection::OldAgent(feature)),
            _ if feature.needs_network() && !host.is_on_network => {
                Some(Rejection::NoNetwork(feature))
            }
            _ => None,
        })
    }

    /// A pod that can run only on this node is not kept away, because it may be the remedy.
    fn pressure<'s>(&'s self, host: &'s Host) -> impl Iterator<Item = Rejection<'s>> {
        let PodInfo { pod, constraints, .. } = &self.info;
        let is_exempt = |taint| {
            constraints.named.is_some()
                || pod.is_per_board()
                || constraints.tolerates(&Taint::no_schedule(taint))
        };
        let present = PRESSURES
            .into_iter()
            .zip(host.pressures)
            .filter(move |((_, taint), is_present)| *is_present && !is_exempt(taint));
        present.map(|((condition, _), _)| Rejection::Pressure(condition))
    }

    fn resource_fit<'s>(&'s self, host: &'s Host) -> impl Iterator<Item = Rejection<'s>> {
        let taken = (self.info.ports.iter())
            .filter(|port| host.ports.iter().any(|other| other.clashes_with(port)))
            .map(|port| Rejection::PortTaken(port));
        let full = (host.bound.len() as u64 >= host.max_pods)
            .then_some(Rejection::TooManyPods(host.max_pods));
        let lacking = self.info.requests.iter().filter_map(|&(resource, wanted)| {
            let free = host.capacity(resource).free();
            (wanted > free).then_some(Rejection::Insufficient { resource, wanted, free })
        });
        taken
            .chain(full)
            .chain(full.is_none().then(|| self.namespace_share(host)).flatten())
            .chain(lacking)
    }

    /// Stops non-administrators' pods in one namespace from taking all of a board's pod slots.
    fn namespace_share(&self, host: &Host) -> Option<Rejection<'static>> {
        let (metadata, all) = (&self.info.pod.metadata, host.bound.len() as u64);
        let most = SHARE_OF_FREE_PODS.saturating_mul(host.max_pods - all);
        if all < most || !metadata.annotations.contains_key(COLLECTIONS_ANNOTATION) {
            return None;
        }
        let own =
            host.bound.iter().filter(|pod| pod.packed.namespace() == metadata.namespace).count();
        (own as u64 >= most).then_some(Rejection::ShareTaken(own))
    }

    fn volumes<'s>(&'s self, host: &'s Host) -> impl Iterator<Item = Rejection<'s>> {
        let pod = self.info.pod;
        pod.spec.claims().filter_map(move |claim| {
            let Some(state) = self.fleet.claim(pod, claim) else {
                return Some(Rejection::NoClaim(claim));
            };
            match (&state.node, &state.reach) {
                (Some(node), _) if node != host.name() => {
                    Some(Rejection::DataElsewhere { claim, node })
                }
                (_, Some(reach)) if !reach.exists => Some(Rejection::NoVolume(claim)),
                (_, Some(reach)) if !reach.admits(&host.node().metadata) => {
                    Some(Rejection::VolumeElsewhere(claim))
                }
                _ => None,
            }
        })
    }

    fn spread(&self, host: usize) -> impl Iterator<Item = Rejection<'_>> {
        self.info.spreads.iter().filter(|spread| spread.rule.is_hard()).filter_map(move |spread| {
            let (counter, most) = (&self.counts.counters[spread.counter], spread.rule.max_skew);
            let Some(count) = self.counts.count(counter, host) else {
                return Some(Rejection::NoDomain(&counter.key));
            };
            let skew = (count + spread.own).saturating_sub(spread.least);
            (skew > most).then_some(Rejection::Skew { counter, skew, most })
        })
    }

    fn inter_pod_affinity(&self, host: usize) -> impl Iterator<Item = Rejection<'_>> {
        let (info, counter) = (&self.info, |&counter: &usize| &self.counts.counters[counter]);
        let lacks = move |counter: &&Counter| {
            self.counts
                .count(counter, host)
                .is_none_or(|count| count == 0 && !info.is_first_of_group)
        };
        let has = move |counter: &&Counter| self.counts.count(counter, host) > Some(0);
        (info.affinities.iter().map(counter).filter(lacks).map(Rejection::Affinity))
            .chain(
                info.anti_affinities.iter().map(counter).filter(has).map(Rejection::AntiAffinity),
            )
            .chain(
                info.existing_anti_affinities
                    .iter()
                    .map(counter)
                    .filter(has)
                    .map(Rejection::ExistingAntiAffinity),
            )
    }
}
