//! Gives each board a subnet, and each pod its addresses.
//!
//! Each search starts at a place that depends on the object's uid. So an address that was just
//! freed is unlikely to be used again while some board still remembers its last owner.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use drupe_model::kinds::pod::PodAddress;
use drupe_model::pod_spec::network::NetworkOwner;
use drupe_model::{Node, Pod};
use drupe_wire::network::{Ipv4Net, Subnet};
use drupe_wire::sync::Digest;

use crate::store::Store;

/// A subnet's addresses from .2 to .254 are for pods.
pub const ADDRESSES_PER_BOARD: u32 = 253;

/// Returns each number below `count` once, starting at one that depends on `uid`.
pub fn search_order(uid: &str, count: u32) -> impl Iterator<Item = u32> + use<> {
    let first = Digest::of(uid.as_bytes()).0.checked_rem(count.into());
    let first = first.and_then(|first| u32::try_from(first).ok()).unwrap_or_default();
    (first..count).chain(0..first)
}

pub fn subnet_count(range: Ipv4Net) -> u32 {
    1 << 24_u8.saturating_sub(range.prefix_len())
}

/// Returns the node's subnet: the one that it has if that is in the pod range, and otherwise a
/// free one.
pub fn subnet_for(node: &Node, store: &Store) -> Option<Subnet> {
    let range = store.settings().pod_range();
    let current = node.subnet().filter(|subnet| range.contains(&subnet.range()));
    current.or_else(|| {
        node.status.network.as_ref()?;
        let first = Subnet::of(range.network()).0;
        let all = search_order(&node.metadata.uid, subnet_count(range));
        all.map(|number| Subnet(first + number)).find(|subnet| store.node_with(*subnet).is_none())
    })
}

/// The names of the pod's network namespaces, in its own version and in its fallback.
pub fn namespaces(pod: &Pod) -> BTreeSet<&str> {
    let fallback = pod.status.rollout.trial.iter().map(|trial| &trial.fallback.spec);
    let owners = [&pod.spec].into_iter().chain(fallback).flat_map(|spec| {
        spec.containers.iter().filter_map(move |container| spec.network_owner(container))
    });
    let names = owners.filter_map(|owner| match owner {
        NetworkOwner::Named(name) => Some(name),
        NetworkOwner::Host => None,
    });
    names.collect()
}

/// Returns the addresses that the pod should have. It keeps those that it has. If the subnet is
/// full, some of its namespaces get none.
pub fn addresses_for(pod: &Pod, node: &Node, store: &Store) -> Vec<PodAddress> {
    let Some(subnet) = node.subnet() else { return Vec::new() };
    let mut free = None;
    let address = |name: &str| {
        let own = pod.status.addresses.iter().find(|it| it.container == name).and_then(|it| it.ip);
        let own = own.filter(|ip| Subnet::of(*ip) == subnet);
        let ip =
            own.or_else(|| free.get_or_insert_with(|| free_addresses(pod, subnet, store)).next())?;
        Some(PodAddress { container: name.into(), ip: Some(ip) })
    };
    namespaces(pod).into_iter().filter_map(address).collect()
}

fn free_addresses(
    pod: &Pod,
    subnet: Subnet,
    store: &Store,
) -> impl Iterator<Item = Ipv4Addr> + use<> {
    let others = store.pods_on(&pod.spec.node_name).filter(|other| !other.is_finished());
    let taken =
        BTreeSet::from_iter(others.flat_map(|it| &it.status.addresses).filter_map(|it| it.ip));
    let numbers =
        search_order(&pod.metadata.uid, ADDRESSES_PER_BOARD).flat_map(|it| u8::try_from(it + 2));
    numbers.map(move |number| subnet.host(number)).filter(move |ip| !taken.contains(ip))
}
