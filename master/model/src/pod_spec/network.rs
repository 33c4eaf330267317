//! Which network each of a pod's containers is on, and the checks of its network settings.

use std::net::IpAddr;

use drupe_wire::names;

use super::PodSpec;
use super::container::{Container, Network};
use super::dns::DnsPolicy;
use crate::problem::{Findings, Problem, join};
use crate::validate::items;

/// The C libraries read no more name servers than this.
const MAX_NAME_SERVERS: usize = 3;
const MAX_SEARCHES: usize = 32;

/// Whose network namespace a container is in.
#[derive(Clone, Copy, PartialEq)]
pub enum NetworkOwner<'a> {
    Host,
    /// That of a stack's container with this name. The name is empty for the one that all the
    /// containers of any other pod share.
    Named(&'a str),
}

impl PodSpec {
    /// Returns `None` for a container that has no network.
    pub fn network_owner<'a>(&'a self, container: &'a Container) -> Option<NetworkOwner<'a>> {
        match container.compose.as_ref().map(|compose| &compose.network) {
            _ if self.host_network => Some(NetworkOwner::Host),
            None if !self.is_stack() => Some(NetworkOwner::Named("")),
            None | Some(Network::Own) => Some(NetworkOwner::Named(&container.name)),
            Some(Network::Host) => Some(NetworkOwner::Host),
            Some(Network::None) => None,
            // Validation allows only an earlier container here, so this ends.
            Some(Network::Of(name)) => {
                let mut earlier = self.containers.iter().take_while(|it| it.name != container.name);
                self.network_owner(earlier.find(|it| it.name == *name)?)
            }
        }
    }

    pub fn is_stack(&self) -> bool {
        self.containers.iter().any(|container| container.compose.is_some())
    }

    /// Whether it is a stack whose networks keep services apart, or give them fixed addresses.
    pub fn has_stack_networks(&self) -> bool {
        self.containers.iter().flat_map(|it| &it.compose).any(|it| !it.networks.is_empty())
    }
}

/// `root` is the path of the spec.
pub(super) fn validate(root: &str, spec: &PodSpec, findings: &mut Findings) {
    if !spec.subdomain.is_empty() {
        findings.name(&join(root, "subdomain"), &spec.subdomain, names::dns_label);
    }
    let (path, config) = (|field| join(&join(root, "dnsConfig"), field), &*spec.dns_config);
    if *spec.dns_policy == DnsPolicy::None && config.nameservers.is_empty() {
        findings.refuse(Problem::new(path("nameservers"), "is required if dnsPolicy is None"));
    }
    let lists = [
        ("nameservers", config.nameservers.len(), MAX_NAME_SERVERS),
        ("searches", config.searches.len(), MAX_SEARCHES),
    ];
    for (field, _, most) in lists.into_iter().filter(|(_, length, most)| length > most) {
        findings.refuse(Problem::new(path(field), format!("has more than {most} items")));
    }
    for (path, server) in items(&path("nameservers"), &config.nameservers, findings) {
        if server.parse::<IpAddr>().is_err() {
            findings.refuse(Problem::new(path, "is not an IP address"));
        }
    }
    for (path, domain) in items(&path("searches"), &config.searches, findings) {
        findings.name(&path, domain, resolver_word);
    }
    for (path, option) in items(&path("options"), &config.options, findings) {
        findings.name(&join(&path, "name"), &option.name, resolver_word);
        if !option.value.is_empty() {
            findings.name(&join(&path, "value"), &option.value, resolver_word);
        }
    }
    for (index, container) in spec.containers.iter().enumerate() {
        let Some(compose) = &container.compose else { continue };
        let path = join(root, &format!("containers[{index}].compose.networks"));
        for (path, network) in items(&path, &compose.networks, findings) {
            match (network.subnet, network.address) {
                (None, None) => {}
                (Some(subnet), Some(address)) if subnet.contains(&address) => {}
                _ => findings.refuse(Problem::new(join(&path, "address"), "must be in the subnet")),
            }
        }
    }
}

fn resolver_word(text: &str) -> names::Verdict {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let is_word = (1..=253).contains(&text.len()) && text.chars().all(is_allowed);
    is_word.then_some(()).ok_or("must be from 1 to 253 letters, digits, '-', '_' and '.'")
}
