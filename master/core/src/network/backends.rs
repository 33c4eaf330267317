//! The backends of one Service or stack, and which of them each client board is told about.

use std::collections::{BTreeMap, BTreeSet};

use drupe_model::kinds::pod::Phase;
use drupe_model::kinds::service::{ServicePort, TrafficDistribution};
use drupe_model::{EndpointSlice, Kind, Node, Pod, Service};
use drupe_wire::network::Endpoint;
use smol_str::SmolStr;

use super::ring::Ring;
use crate::store::{Store, Term};

/// How many backends on other boards a client is given, of each rank.
const PER_CLIENT: usize = 16;
/// DNS lists all of a headless Service's pods, so its clients are given more.
const PER_HEADLESS_CLIENT: usize = 250;
/// Each backend of a stack has an endpoint for each container, so its clients are given fewer.
const PER_STACK_CLIENT: usize = 3;

/// The values of [`Endpoint::rank`].
mod rank {
    pub const SAME_BOARD: u8 = 0;
    pub const SAME_SITE: u8 = 1;
    pub const ANYWHERE: u8 = 2;
    pub const LAST_RESORT: u8 = 3;
}

/// The client boards of a name. The key `None` has them all, and each site has its own.
pub type Clients = BTreeMap<Option<String>, Ring>;

/// What a name stands for.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Service(&'a Service),
    /// The Compose stack that has the name.
    Stack,
}

/// A pod, or one hand-written endpoint.
#[derive(PartialEq)]
pub struct Backend {
    /// It is empty for a hand-written endpoint.
    node: SmolStr,
    site: Option<String>,
    /// The pod is being deleted, or its board has lost the master. It may well still answer, so it
    /// is used if no other backend is ready.
    is_last_resort: bool,
    endpoints: Vec<Endpoint>,
}

#[derive(Default)]
pub struct Backends {
    by_name: BTreeMap<SmolStr, Backend>,
    /// The ready backends, keyed like [`Clients`].
    ready: BTreeMap<Option<String>, Ring>,
    last_resort: Ring,
}

impl Source<'_> {
    fn is_headless(self) -> bool {
        matches!(self, Self::Service(service) if service.is_headless())
    }

    fn per_client(self) -> usize {
        match self {
            _ if self.is_headless() => PER_HEADLESS_CLIENT,
            Self::Service(_) => PER_CLIENT,
            Self::Stack => PER_STACK_CLIENT,
        }
    }

    /// The rank of a backend on the client's own board.
    fn local_rank(self) -> u8 {
        let Self::Service(service) = self else { return rank::SAME_BOARD };
        match service.spec.traffic_distribution.filter(|_| !service.is_headless()) {
            Some(TrafficDistribution::PreferSameNode) => rank::SAME_BOARD,
            Some(_) => rank::SAME_SITE,
            None => rank::ANYWHERE,
        }
    }

    /// The pod's endpoints. A stack's ports can be in several containers, each with its own address.
    pub fn endpoints(self, pod: &Pod, node: &Node) -> Vec<Endpoint> {
        let spec = pod.running_spec();
        let endpoint = |address, ports, hostname| Endpoint {
            address,
            ports,
            hostname,
            local_pod: String::new(),
            rank: rank::ANYWHERE,
        };
        let Self::Service(service) = self else {
            let named = spec.containers.iter().filter_map(|it| Some((pod.address(it, node)?, it)));
            return named.map(|(ip, it)| endpoint(ip, Vec::new(), it.name.clone())).collect();
        };
        let target = |port: &ServicePort| {
            let (container, number) = port.target(pod)?;
            Some((pod.address(container, node)?, number))
        };
        let targets = Vec::from_iter(service.spec.ports.iter().map(target));
        let mut addresses = BTreeSet::from_iter(targets.iter().flatten().map(|(ip, _)| *ip));
        if targets.is_empty() {
            addresses.extend(spec.containers.iter().find_map(|it| pod.address(it, node)));
        }
        let hostname = if spec.subdomain == service.metadata.name { &spec.hostname } else { "" };
        let for_address = |address| {
            let port = |target: &Option<_>| {
                target.filter(|(ip, _)| *ip == address).map_or(0, |(_, it)| it)
            };
            endpoint(address, targets.iter().map(port).collect(), hostname.into())
        };
        addresses.into_iter().map(for_address).collect()
    }

    /// The endpoints of a pod on the client's own board.
    pub fn local_endpoints(self, pod: &Pod, node: &Node) -> impl Iterator<Item = Endpoint> {
        let rank = if pod.metadata.is_deleted() { rank::LAST_RESORT } else { self.local_rank() };
        let endpoints = self.endpoints(pod, node).into_iter();
        endpoints.map(move |it| Endpoint { local_pod: pod.metadata.uid.to_string(), rank, ..it })
    }

    /// Returns the pod as a backend for other boards, unless it cannot serve them.
    ///
    /// While `is_starting`, a pod that its board has not reported yet counts as ready. A restart of
    /// the master then changes no board's endpoints.
    pub fn backend(self, pod: &Pod, store: &Store, is_starting: bool) -> Option<Backend> {
        let node = store.peek::<Node>("", pod.node()?).filter(|node| node.is_on_network())?;
        let is_unreported = pod.status.phase == Some(Phase::Unknown);
        let ignores_readiness =
            matches!(self, Self::Service(it) if it.spec.publish_not_ready_addresses);
        let is_ready = pod.ready_since().is_some()
            || ignores_readiness
            || is_unreported && is_starting && !node.status.is_lost;
        let is_usable = !pod.is_finished() && (is_ready || is_unreported || pod.is_disconnected());
        is_usable.then(|| Backend {
            node: node.metadata.name.clone(),
            site: node.site().filter(|_| self.local_rank() < rank::ANYWHERE).cloned(),
            is_last_resort: !is_ready || pod.metadata.is_deleted() && !ignores_readiness,
            endpoints: self.endpoints(pod, &node),
        })
    }
}

/// Returns the endpoints that users have written for a Service that has no selector, each with a
/// unique name.
pub fn hand_written(service: &Service, store: &Store) -> Vec<(SmolStr, Backend)> {
    let mut found = Vec::new();
    for slice in store.find_all::<EndpointSlice>(&Term::Uses(service.metadata.key(Kind::Service))) {
        let target = |port: &ServicePort| {
            let mut ports = slice.ports.iter();
            let own = ports.find(|it| it.name == port.name && Some(it.protocol) == port.protocol);
            own.map_or(0, |it| it.port)
        };
        let ports = Vec::from_iter(service.spec.ports.iter().map(target));
        for written in &slice.endpoints {
            let is_ready =
                written.conditions.ready != Some(false) || service.spec.publish_not_ready_addresses;
            let Some(&address) = written.addresses.first().filter(|_| is_ready) else { continue };
            let endpoint = Endpoint {
                address,
                ports: ports.clone(),
                hostname: written.hostname.clone(),
                local_pod: String::new(),
                rank: rank::ANYWHERE,
            };
            let prefers_site = Source::Service(service).local_rank() < rank::ANYWHERE;
            let site = Some(written.zone.clone()).filter(|zone| prefers_site && !zone.is_empty());
            let backend = Backend {
                node: SmolStr::default(),
                site,
                is_last_resort: false,
                endpoints: vec![endpoint],
            };
            found.push((format!("{address} {ports:?}").into(), backend));
        }
    }
    found
}

impl Backends {
    /// Adds, changes or removes a backend. Adds the clients that this may concern to `outdated`.
    pub fn set(
        &mut self,
        name: &str,
        backend: Option<Backend>,
        source: Source<'_>,
        clients: &Clients,
        outdated: &mut BTreeSet<SmolStr>,
    ) {
        if self.by_name.get(name) == backend.as_ref() {
            return;
        }
        let old = self.by_name.remove(name);
        let sides = old.iter().map(|it| (it, false)).chain(backend.iter().map(|it| (it, true)));
        for (side, is_present) in sides {
            let site = side.site.clone().filter(|_| !side.is_last_resort).map(Some);
            // Clients learn of a last resort only when they need one. If that has just changed, the
            // ring of ready backends is so small that it concerns all of them.
            let is_unused = side.is_last_resort
                && !source.is_headless()
                && self.ready.get(&None).is_some_and(|ring| !ring.is_empty());
            for scope in [None].into_iter().chain(site) {
                let ring = match side.is_last_resort {
                    true => &mut self.last_resort,
                    false => self.ready.entry(scope.clone()).or_default(),
                };
                ring.set(name, is_present);
                let clients = clients.get(&scope).filter(|_| !is_unused);
                let users = clients.map(|it| ring.users(name, source.per_client(), it));
                outdated.extend(users.into_iter().flatten().cloned());
            }
        }
        self.ready.retain(|_, ring| !ring.is_empty());
        self.by_name.extend(backend.map(|backend| (name.into(), backend)));
    }

    /// Returns the endpoints on other boards that this board should use.
    pub fn for_client(&self, node: &Node, source: Source<'_>) -> Vec<Endpoint> {
        let client = &node.metadata.name;
        let at_site = node.site().and_then(|site| self.ready.get(&Some(site.clone())));
        let rings = match self.ready.get(&None) {
            // These keep the usual rank. So while the only backend's link comes and goes, its
            // clients' assignments stay the same.
            None => vec![(&self.last_resort, rank::ANYWHERE)],
            // A pod under a headless Service keeps its own name while its link is down.
            Some(ready) => (at_site.map(|ring| (ring, rank::SAME_SITE)).into_iter())
                .chain([(ready, rank::ANYWHERE)])
                .chain(source.is_headless().then_some((&self.last_resort, rank::LAST_RESORT)))
                .collect(),
        };
        let mut ranks = BTreeMap::new();
        for (ring, rank) in rings {
            ring.after(client)
                .take(source.per_client())
                .for_each(|name| _ = ranks.entry(name).or_insert(rank));
        }
        let backends = ranks.into_iter().map(|(name, rank)| (&self.by_name[name], rank));
        let remote = backends.filter(|(backend, _)| backend.node != *client);
        remote
            .flat_map(|(backend, rank)| {
                backend.endpoints.iter().map(move |it| Endpoint { rank, ..it.clone() })
            })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn backend(number: u8, is_last_resort: bool) -> Backend {
        let endpoint = Endpoint {
            address: [240, 0, 0, number].into(),
            ports: Vec::new(),
            hostname: String::new(),
            local_pod: String::new(),
            rank: rank::ANYWHERE,
        };
        Backend { node: SmolStr::default(), site: None, is_last_resort, endpoints: vec![endpoint] }
    }

    #[test]
    fn a_backend_that_loses_its_link_concerns_only_the_clients_whose_endpoints_change() {
        let (mut backends, mut clients, mut nodes) =
            (Backends::default(), Clients::new(), Vec::new());
        for number in 0..100 {
            let mut node = Node::default();
            node.metadata.name = format!("board-{number}").into();
            clients.entry(None).or_default().set(&node.metadata.name, true);
            nodes.push(node);
        }
        let mut change = |number: u8, backend| {
            let endpoints = |backends: &Backends| {
                Vec::from_iter(nodes.iter().map(|node| backends.for_client(node, Source::Stack)))
            };
            let (before, mut outdated) = (endpoints(&backends), BTreeSet::new());
            backends.set(&format!("pod-{number}"), backend, Source::Stack, &clients, &mut outdated);
            for ((node, old), new) in nodes.iter().zip(before).zip(endpoints(&backends)) {
                assert!(old == new || outdated.contains(&node.metadata.name));
            }
            outdated.len()
        };
        (0..30).for_each(|number| _ = change(number, Some(backend(number, false))));
        assert!(change(0, Some(backend(0, true))) < 50);
        (1..30).for_each(|number| _ = change(number, Some(backend(number, true))));
        (0..10).for_each(|number| _ = change(number, None));
        (10..30).for_each(|number| _ = change(number, Some(backend(number, false))));
    }
}
