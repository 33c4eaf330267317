//! Chooses which of a Service's endpoints get new connections now.

use std::collections::BTreeSet;

use drupe_wire::network::{Endpoint, Name, Service, Subnet};

use crate::network::control::Config;

/// Returns the name's Service if the kernel should forward to it now.
///
/// A partial name waits for its first packet, which makes the board ask for the other endpoints.
/// The board's own endpoints then serve until the answer comes, in case the link is down.
pub fn usable<'a>(name: &'a Name, config: &Config) -> Option<&'a Service> {
    let service = name.service.as_ref()?;
    let has_endpoint = service.endpoints.iter().any(|it| is_ready(it, service, config));
    let is_usable = !name.is_partial || !config.is_connected || name.is_looked_up && has_endpoint;
    is_usable.then_some(service)
}

/// Whether the endpoint may be used. The master has judged the endpoints on other boards, and the
/// board judges its own, so that this works with no link.
pub fn is_ready(endpoint: &Endpoint, service: &Service, config: &Config) -> bool {
    endpoint.local_pod.is_empty()
        || service.ignores_readiness
        || config.is_ready(&endpoint.local_pod)
}

/// Returns the endpoints that have the lowest rank. Those on boards that do not answer come last.
pub fn best<'a>(
    endpoints: impl Iterator<Item = &'a Endpoint>,
    unreachable: &BTreeSet<Subnet>,
) -> Vec<&'a Endpoint> {
    let rank = |it: &Endpoint| (unreachable.contains(&Subnet::of(it.address)), it.rank);
    let mut all = Vec::from_iter(endpoints);
    let lowest = all.iter().map(|it| rank(it)).min();
    all.retain(|it| Some(rank(it)) == lowest);
    all
}
