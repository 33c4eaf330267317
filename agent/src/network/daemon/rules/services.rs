//! The rules that send a connection to one of a Service's endpoints.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddrV4};

use drupe_wire::network::{Endpoint, Service, ServicePort, Subnet, api_address};
use drupe_wire::sync::Digest;

use super::base::EXTERNAL_MARK;
use super::ruleset::{Ruleset, list};
use crate::network::control::Config;
use crate::network::daemon::conntrack::Flow;
use crate::network::daemon::endpoints;

/// The most clients for which one endpoint's session affinity is remembered.
const MAX_AFFINE_CLIENTS: usize = 65_535;

struct Builder<'a> {
    ruleset: &'a mut Ruleset,
    config: &'a Config,
    unreachable: &'a BTreeSet<Subnet>,
    /// The chain for each address, protocol and port.
    cluster_ips: BTreeMap<String, String>,
}

pub fn add(ruleset: &mut Ruleset, config: &Config, unreachable: &BTreeSet<Subnet>) {
    ruleset.chain("external_ports", []);
    let mut builder = Builder { ruleset, config, unreachable, cluster_ips: BTreeMap::new() };
    let known =
        Vec::from_iter(config.names.iter().filter_map(|name| endpoints::usable(name, config)));
    for service in &known {
        service
            .ports
            .iter()
            .enumerate()
            .for_each(|(index, port)| builder.add_port(service, index, port));
    }
    let targets =
        list(builder.cluster_ips.iter().map(|(key, chain)| format!("{key} : goto {chain}")));
    ruleset.chain(
        "cluster_ips",
        targets.map(|map| format!("ip daddr . meta l4proto . th dport vmap {map}")),
    );
    ruleset.chain("lookups", lookups(&known, config));
}

/// Sends the packets for a Service that the board does not know to the daemon, which looks it up.
/// They are untracked, or the kernel would remember that their connection needs no translation.
fn lookups(known: &[&Service], config: &Config) -> Vec<String> {
    let range = config.network.service_range;
    let addresses = known
        .iter()
        .filter_map(|it| it.address)
        .chain([config.network.dns_address(), api_address(range)]);
    let by_address = list(addresses)
        .map(|known| format!("ip saddr @local ip daddr {range} ip daddr != {known} notrack"));
    let ports = BTreeSet::from_iter(
        known.iter().flat_map(|it| &it.ports).map(|it| (it.protocol, it.node_port)),
    );
    let unknown = config.network.node_ports.iter().filter(|port| !ports.contains(port));
    let by_port = list(unknown.map(|(protocol, port)| format!("{} . {port}", protocol.as_str())))
        .map(|ports| {
            let own = format!("fib daddr type local ip daddr != {}", config.network.pod_range);
            format!(
                "meta l4proto . th dport {ports} {own} notrack ip daddr set {}",
                config.lookup_address()
            )
        });
    by_address.into_iter().chain(by_port).collect()
}

impl Builder<'_> {
    fn add_port(&mut self, service: &Service, index: usize, port: &ServicePort) {
        let (protocol, Some(address)) = (port.protocol.as_str(), service.address) else { return };
        let former = self.config.former_addresses.iter().filter(|(uid, _)| *uid == service.uid);
        let targets = self.targets(service, index, service.is_internal_local);
        if let Some(chain) = self.balancer(service, port, &targets) {
            for address in former.map(|(_, address)| *address).chain([address]) {
                self.cluster_ips
                    .insert(format!("{address} . {protocol} . {}", port.port), chain.clone());
            }
            self.note_flows(port, Some(address), port.port, &targets);
        }
        let node_port = (port.node_port != 0).then(|| (String::new(), port.node_port));
        let public = service
            .public_to
            .iter()
            .map(|it| (format!("ip saddr {} ip daddr != 127.0.0.0/8", it.trunc()), port.port));
        let targets = self.targets(service, index, service.is_external_local);
        for (clients, number) in node_port.into_iter().chain(public) {
            let Some(chain) = self.balancer(service, port, &targets) else { return };
            let rule = format!(
                "{clients} {protocol} dport {number} ct mark set ct mark or {EXTERNAL_MARK} goto {chain}"
            );
            self.ruleset.chain("external_ports", [rule]);
            self.note_flows(port, None, number, &targets);
        }
    }

    fn note_flows(
        &mut self,
        port: &ServicePort,
        address: Option<Ipv4Addr>,
        number: u16,
        targets: &[SocketAddrV4],
    ) {
        let flow = |endpoint: &SocketAddrV4| Flow {
            protocol: port.protocol,
            address,
            port: number,
            endpoint: *endpoint,
        };
        self.ruleset.flows.extend(targets.iter().map(flow));
    }

    fn targets(&self, service: &Service, index: usize, is_local_only: bool) -> Vec<SocketAddrV4> {
        let port = |endpoint: &Endpoint| endpoint.ports.get(index).copied().unwrap_or_default();
        let usable = service.endpoints.iter().filter(|endpoint| {
            port(endpoint) != 0
                && endpoints::is_ready(endpoint, service, self.config)
                && !(is_local_only && endpoint.local_pod.is_empty())
        });
        let target = |endpoint: &Endpoint| {
            let translated = self.config.translated().find(|it| it.address == endpoint.address);
            SocketAddrV4::new(translated.map_or(endpoint.address, |it| it.actual), port(endpoint))
        };
        endpoints::best(usable, self.unreachable).into_iter().map(target).collect()
    }

    /// Adds the chain that chooses among the targets, and returns its name. With no target there is
    /// no chain, and the connection is refused.
    fn balancer(
        &mut self,
        service: &Service,
        port: &ServicePort,
        targets: &[SocketAddrV4],
    ) -> Option<String> {
        let (protocol, seconds) = (port.protocol.as_str(), service.affinity_seconds);
        let name = |kind: &str, targets: &[SocketAddrV4]| {
            let identity =
                format!("{} {protocol} {} {seconds} {targets:?}", service.uid, port.port);
            format!("{kind}_{:016x}", Digest::of(identity.as_bytes()).0)
        };
        let (chain, choice) =
            (name("service", targets), format!("numgen inc mod {}", targets.len()));
        let numbered = || targets.iter().enumerate();
        if seconds == 0 {
            let map = list(
                numbered().map(|(number, it)| format!("{number} : {} . {}", it.ip(), it.port())),
            )?;
            self.ruleset.replace_chain(
                &chain,
                [format!("meta l4proto {protocol} dnat ip to {choice} map {map}")],
            );
            return Some(chain);
        }
        let mut rules = Vec::new();
        for target in targets {
            let (endpoint, clients) = (name("endpoint", &[*target]), name("clients", &[*target]));
            let definition = format!(
                "type ipv4_addr; size {MAX_AFFINE_CLIENTS}; flags dynamic,timeout; timeout {seconds}s"
            );
            self.ruleset.dynamic_set(&clients, &definition);
            let remember = format!("update @{clients} {{ ip saddr }}");
            self.ruleset.replace_chain(
                &endpoint,
                [remember, format!("meta l4proto {protocol} dnat to {target}")],
            );
            rules.push(format!("ip saddr @{clients} goto {endpoint}"));
        }
        let map = list(
            numbered().map(|(number, it)| format!("{number} : goto {}", name("endpoint", &[*it]))),
        )?;
        self.ruleset
            .replace_chain(&chain, rules.into_iter().chain([format!("{choice} vmap {map}")]));
        Some(chain)
    }
}
