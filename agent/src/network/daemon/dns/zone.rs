//! Answers queries for the fleet's own names, as Kubernetes' DNS specification describes them.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use drupe_wire::assignment::Protocol;
use drupe_wire::names;
use drupe_wire::network::{API_NAME, DOMAIN, Endpoint, Lookup, Name, Service, api_address};

use crate::network::control::{Config, Interface, LocalPod};
use crate::network::daemon::endpoints;

#[derive(Debug, PartialEq)]
pub enum Answer {
    /// The name exists, and has these records of all types.
    Records(Vec<Record>),
    NoSuchName,
    /// The master may know more. The second field is the answer if it cannot be asked.
    Unknown(Lookup, Box<Answer>),
    /// The name is not one of the fleet's.
    Outside,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Record {
    Address(Ipv4Addr),
    Alias(String),
    /// A port, and the name of its host.
    Service(u16, String),
    Pointer(String),
}

/// `name` is in lower case, and has no final dot.
pub fn answer(name: &str, client: Ipv4Addr, config: &Config) -> Answer {
    let asker = config.interfaces().find(|(_, it)| it.actual == client);
    if let Some(answer) = asker.and_then(|(pod, own)| compose_name(name, pod, own, config)) {
        return answer;
    }
    let Some(inside) =
        name.strip_suffix(DOMAIN).filter(|rest| rest.is_empty() || rest.ends_with('.'))
    else {
        return match reverse(name, config) {
            Some(answer) => answer,
            None if asker.is_none_or(|(pod, own)| may_look_outside(pod, own)) => Answer::Outside,
            None => Answer::NoSuchName,
        };
    };
    match Vec::from_iter(inside.split_terminator('.'))[..] {
        [] | ["svc" | "pod"] => Answer::Records(Vec::new()),
        _ if inside.strip_suffix('.') == Some(API_NAME) => {
            Answer::Records(vec![Record::Address(api_address(config.network.service_range))])
        }
        [address, _, "pod"] => match address.replace('-', ".").parse() {
            Ok(address) => Answer::Records(vec![Record::Address(address)]),
            Err(_) => Answer::NoSuchName,
        },
        [ref within @ .., name, namespace, "svc"] => service_name(within, name, namespace, config),
        _ => Answer::NoSuchName,
    }
}

/// A pod that may open no connection to a name server must not send data out through this one.
fn may_look_outside(pod: &LocalPod, own: &Interface) -> bool {
    let allows_dns = |rules: &Vec<_>| {
        rules.iter().any(|it| drupe_wire::network::Rule::allows_port(it, Protocol::Udp, 53))
    };
    !own.is_internal() && pod.network.egress.as_ref().is_none_or(allows_dns)
}

/// Finds a service by the name that it has in the client's Compose file: in the same pod, placed
/// apart, or on an external network.
fn compose_name(name: &str, pod: &LocalPod, own: &Interface, config: &Config) -> Option<Answer> {
    let alias = name.strip_suffix(&format!(".{}.svc.{DOMAIN}", pod.namespace)).unwrap_or(name);
    let is_named = |it: &Interface| it.aliases.iter().any(|it| it.eq_ignore_ascii_case(alias));
    if let Some(other) = pod.interfaces.iter().find(|it| own.reaches(it) && is_named(it)) {
        let fixed = own.shared_with(other).find_map(|network| network.fixed);
        return Some(Answer::Records(vec![Record::Address(
            fixed.map_or(other.actual, |(_, address)| address),
        )]));
    }
    if let Some((_, target)) = own.links.iter().find(|(name, _)| name.eq_ignore_ascii_case(alias)) {
        let labels = Vec::from_iter(target.split('.'));
        let (name, within) = labels.split_last()?;
        return Some(service_name(within, name, &pod.namespace, config));
    }
    let is_joined = |other: &LocalPod, it: &Interface| {
        own.external_networks.iter().any(|network| it.external_networks.contains(network))
            || has_joined(own, other)
            || has_joined(it, pod)
    };
    let others = config.interfaces().filter(|(other, it)| {
        other.namespace == pod.namespace && is_named(it) && is_joined(other, it)
    });
    let records = Vec::from_iter(others.map(|(_, it)| Record::Address(it.actual)));
    (!records.is_empty()).then_some(Answer::Records(records))
}

/// Whether the service is on one of that stack's own networks, which Compose names `STACK_NETWORK`.
fn has_joined(service: &Interface, stack: &LocalPod) -> bool {
    let mut names = service.external_networks.iter();
    names.any(|name| {
        name.match_indices('_').any(|(end, _)| name[..end].replace('_', "-") == stack.workload)
    })
}

/// Answers for `WITHIN.NAME.NAMESPACE.svc`.
fn service_name(within: &[&str], name: &str, namespace: &str, config: &Config) -> Answer {
    let is_well_formed = match within {
        [] | [_] => true,
        [port, protocol] => port.starts_with('_') && ["_tcp", "_udp"].contains(protocol),
        _ => false,
    };
    if !is_well_formed || names::dns_label(name).and(names::dns_label(namespace)).is_err() {
        return Answer::NoSuchName;
    }
    let lookup = Lookup::Name { namespace: namespace.into(), name: name.into() };
    let known = config.names.iter().find(|it| it.answers(&lookup));
    let records = known.filter(|it| it.name == name).and_then(|it| records(within, it, config));
    let answer = records.map_or(Answer::NoSuchName, Answer::Records);
    if known.is_none_or(|it| it.is_partial) {
        Answer::Unknown(lookup, answer.into())
    } else {
        answer
    }
}

fn records(within: &[&str], name: &Name, config: &Config) -> Option<Vec<Record>> {
    let full = format!("{}.{}.svc.{DOMAIN}", name.name, name.namespace);
    let addresses =
        |all: Vec<&Endpoint>| Vec::from_iter(all.iter().map(|it| Record::Address(it.address)));
    let best = |all: Vec<_>| endpoints::best(all.into_iter(), &BTreeSet::new());
    let service = name.service.as_ref();
    let ready = |service: &'_ Service| -> Vec<Endpoint> {
        service
            .endpoints
            .iter()
            .filter(|it| endpoints::is_ready(it, service, config))
            .cloned()
            .collect()
    };
    let ready = service.map(ready).unwrap_or_default();
    let mut found = match (within, service) {
        ([], Some(service)) if !service.external_name.is_empty() => {
            vec![Record::Alias(service.external_name.trim_end_matches('.').into())]
        }
        ([], Some(Service { address: Some(address), .. })) => vec![Record::Address(*address)],
        ([], Some(_)) => addresses(best(ready.iter().collect())),
        ([host], _) => {
            let pods = Vec::from_iter(ready.iter().filter(|it| label(it) == *host));
            let containers = best(
                name.stack.iter().filter(|it| it.hostname == host.replace('_', "-")).collect(),
            );
            addresses(if pods.is_empty() { containers } else { pods })
        }
        ([port, protocol], Some(service)) => {
            let is_it = |it: &drupe_wire::network::ServicePort| {
                it.name == port[1..] && it.protocol.as_str() == &protocol[1..]
            };
            service_records(
                service,
                service.ports.iter().position(is_it)?,
                &best(ready.iter().collect()),
                &full,
            )
        }
        _ => Vec::new(),
    };
    // A query for the SRV records of the Service's own name lists all its ports.
    if let Some(service) = service.filter(|it| within.is_empty() && it.external_name.is_empty()) {
        let ready = best(ready.iter().collect());
        found.extend(
            (0..service.ports.len())
                .flat_map(|index| service_records(service, index, &ready, &full)),
        );
    }
    found.sort();
    found.dedup();
    Some(found).filter(|all| !all.is_empty())
}

fn service_records(
    service: &Service,
    index: usize,
    endpoints: &[&Endpoint],
    full: &str,
) -> Vec<Record> {
    if service.address.is_some() {
        return vec![Record::Service(service.ports[index].port, full.into())];
    }
    let record = |it: &&Endpoint| {
        let port = it.ports.get(index).filter(|port| **port != 0)?;
        Some(Record::Service(*port, format!("{}.{full}", label(it))))
    };
    endpoints.iter().filter_map(record).collect()
}

/// The endpoint's label under its Service.
fn label(endpoint: &Endpoint) -> String {
    match &*endpoint.hostname {
        "" => endpoint.address.to_string().replace('.', "-"),
        hostname => hostname.into(),
    }
}

/// Answers the reverse lookup of one of the fleet's addresses, from the names that the board has.
fn reverse(name: &str, config: &Config) -> Option<Answer> {
    let backwards: Ipv4Addr = name.strip_suffix(".in-addr.arpa")?.parse().ok()?;
    let address = Ipv4Addr::from_bits(backwards.to_bits().swap_bytes());
    let ranges = [config.network.pod_range, config.network.service_range];
    ranges.iter().find(|range| range.contains(&address))?;
    let found = config.names.iter().find_map(|name| {
        let (service, full) =
            (name.service.as_ref()?, format!("{}.{}.svc.{DOMAIN}", name.name, name.namespace));
        match service.address {
            Some(own) => (own == address).then_some(full),
            None => service
                .endpoints
                .iter()
                .find(|it| it.address == address)
                .map(|it| format!("{}.{full}", label(it))),
        }
    });
    Some(found.map_or(Answer::NoSuchName, |name| Answer::Records(vec![Record::Pointer(name)])))
}
