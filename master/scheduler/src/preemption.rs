//! Finds the pods of a lower priority that must go, for a pod that fits nowhere.

use std::cmp::Reverse;
use std::sync::Arc;

use drupe_model::Pod;

use crate::fleet::Fleet;
use crate::host::{BoundPod, Host};
use crate::rules::Rejection;

/// Working out a node's victims is slow, so only this many nodes are compared.
const MAX_CANDIDATES: usize = 100;

pub struct Preemption {
    pub node: String,
    /// It is empty if the pod fits once the pods that are already stopping have gone.
    pub victims: Vec<Arc<Pod>>,
}

/// Returns the host's pods that may make room for `pod`.
fn lower_pods(host: &Host, pod: &Pod) -> impl Iterator<Item = Arc<Pod>> {
    host.bound.iter().filter(|other| other.priority < *pod.spec.priority).map(BoundPod::pod)
}

/// Chooses the node on which preemption does least harm. `is_protected` tells the pods that a
/// disruption budget protects, which are victims only if nothing else makes room.
pub fn preempt(
    fleet: &mut Fleet,
    pod: &Pod,
    is_protected: impl Fn(&Pod) -> bool,
) -> Option<Preemption> {
    let options = candidates(fleet, pod).into_iter().filter_map(|host| {
        let victims = victims(fleet, pod, host, &is_protected)?;
        Some(Preemption { node: fleet.table.hosts[host].name().into(), victims })
    });
    options.min_by_key(|Preemption { victims, .. }| {
        let highest = victims.iter().map(|it| *it.spec.priority).max();
        (victims.iter().filter(|it| is_protected(it)).count(), highest, victims.len())
    })
}

/// Returns the hosts on which the removal of pods could help. The nominated one comes first, so
/// that the pod stays with it.
fn candidates(fleet: &mut Fleet, pod: &Pod) -> Vec<usize> {
    let evaluation = fleet.evaluation(pod);
    let (fleet, nominated) =
        (evaluation.fleet, evaluation.fleet.table.position(&pod.status.nominated_node_name));
    let could_help = |&host: &usize| {
        let lower = || lower_pods(&fleet.table.hosts[host], pod);
        let is_curable = |rejection| match rejection {
            Rejection::Insufficient { resource, wanted, free } => {
                let requests =
                    lower().filter_map(|other| other.spec.requests().get(resource).copied());
                requests.fold(free, u64::saturating_add) >= wanted
            }
            Rejection::PortTaken(_) | Rejection::TooManyPods(_) | Rejection::ShareTaken(_) => true,
            Rejection::Skew { .. }
            | Rejection::AntiAffinity(_)
            | Rejection::ExistingAntiAffinity(_) => true,
            _ => false,
        };
        lower().next().is_some() && evaluation.rejections(host).all(is_curable)
    };
    let others = fleet.table.order.iter().copied().filter(|host| Some(*host) != nominated);
    nominated.into_iter().chain(others).filter(could_help).take(MAX_CANDIDATES).collect()
}

/// Removes every pod of a lower priority, and then puts back as many as the pod leaves room for.
/// Returns `None` if the pod does not fit even then. The fleet ends as it was.
fn victims(
    fleet: &mut Fleet,
    pod: &Pod,
    host: usize,
    is_protected: impl Fn(&Pod) -> bool,
) -> Option<Vec<Arc<Pod>>> {
    let fits = |fleet: &mut Fleet| fleet.evaluation(pod).fits(host);
    let lower = Vec::from_iter(lower_pods(&fleet.table.hosts[host], pod));
    let release = |other: Arc<Pod>| Some((fleet.release(&other)?, other));
    let mut removed = Vec::from_iter(lower.into_iter().filter_map(release));
    let has_room = fits(fleet);
    removed.sort_by_cached_key(|(_, it)| {
        (
            !is_protected(it),
            Reverse(*it.spec.priority),
            it.metadata.creation_timestamp,
            it.metadata.name.clone(),
        )
    });
    removed.retain(|(packed, other)| {
        if !has_room || other.metadata.is_deleted() {
            return true;
        }
        fleet.restore(packed.clone());
        !fits(fleet) && fleet.release(other).is_some()
    });
    removed.iter().for_each(|(packed, _)| fleet.restore(packed.clone()));
    let victims = removed.into_iter().map(|(_, other)| other);
    has_room.then(|| victims.filter(|other| !other.metadata.is_deleted()).collect())
}
