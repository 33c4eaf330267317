//! Turns NetworkPolicies into the rules of one board.
//!
//! A rule names groups of pods, and not their addresses. A board learns which groups another
//! board's pods are in only when the two talk, so its state does not grow with the fleet.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use drupe_model::hash::canonical;
use drupe_model::kinds::network_policy::{Direction, IpBlock, PolicyPeer, PolicyPort};
use drupe_model::pod_spec::network::NetworkOwner;
use drupe_model::pod_spec::probe::Port;
use drupe_model::selector::LabelSelector;
use drupe_model::{Kind, Namespace, NetworkPolicy, Pod, Typed};
use drupe_wire::assignment::Protocol;
use drupe_wire::network::{Group, Member, PodNetwork, PortRange, Remote, Rule};
use drupe_wire::sync::Digest;
use serde::Serialize;

use crate::store::Store;

const NAMESPACE_NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// The definition of a group.
#[derive(Serialize)]
enum Selector {
    Pods {
        namespaces: Namespaces,
        pods: LabelSelector,
        /// If this is set, only the pods that have a port of this name are members.
        port: Option<(String, Protocol)>,
    },
    /// The pods of the workload with this uid.
    Owner(String),
}

#[derive(Serialize)]
enum Namespaces {
    One(String),
    Matching(LabelSelector),
}

/// The groups that one board's rules mention.
#[derive(Default)]
pub struct Groups(BTreeMap<Group, Selector>);

pub fn policies_for<'a>(pod: &'a Pod, store: &'a Store) -> impl Iterator<Item = &'a NetworkPolicy> {
    let all = store.list(Kind::NetworkPolicy, Some(&pod.metadata.namespace));
    all.filter_map(NetworkPolicy::of).filter(|policy| policy.selects(pod))
}

/// Returns the network of each of a board's pods, by the pod's uid, and the groups in their rules.
pub fn compile<'a>(pods: &[&'a Pod], store: &Store) -> (BTreeMap<&'a str, PodNetwork>, Groups) {
    let mut groups = Groups::default();
    let mut networks = Vec::from_iter(pods.iter().map(|pod| groups.network(pod, store)));
    for (network, pod) in networks.iter_mut().zip(pods) {
        network.groups = groups.of(pod, store);
    }
    (pods.iter().map(|pod| &*pod.metadata.uid).zip(networks).collect(), groups)
}

/// Returns the policies that block a connection, or nothing if it is allowed. `own` is the pod that
/// they would select. The other end is at `address`, and is the pod `other` if it is one.
pub fn blocking<'a>(
    direction: Direction,
    own: &'a Pod,
    (other, address): (Option<&Pod>, Ipv4Addr),
    (protocol, port): (Protocol, u16),
    store: &'a Store,
) -> Vec<&'a NetworkPolicy> {
    let policies = Vec::from_iter(policies_for(own, store).filter(|it| it.limits(direction)));
    let mut groups = Groups::default();
    let rules = Vec::from_iter(policies.iter().flat_map(|it| groups.rules(it, direction, own)));
    let members = other.map(|pod| groups.of(pod, store)).unwrap_or_default();
    let matches = |remote: &Remote| match remote {
        Remote::Group(group) => members.iter().any(|it| it.group == *group),
        Remote::NamedPort(group, own) => {
            *own == protocol && members.contains(&Member { group: *group, port })
        }
        Remote::Block(range, except) => {
            range.contains(&address) && !except.iter().any(|it| it.contains(&address))
        }
    };
    let allows = |rule: &Rule| {
        rule.allows_port(protocol, port)
            && (rule.remotes.is_empty() || rule.remotes.iter().any(matches))
    };
    if rules.iter().any(allows) { Vec::new() } else { policies }
}

impl Groups {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns those of the groups that the pod is in.
    pub fn of(&self, pod: &Pod, store: &Store) -> Vec<Member> {
        let groups = self.0.iter().filter(|_| !pod.status.addresses.is_empty());
        groups
            .filter_map(|(group, it)| Some(Member { group: *group, port: it.port_of(pod, store)? }))
            .collect()
    }

    fn add(&mut self, selector: Selector) -> Group {
        let group = Group(Digest::of(&drupe_wire::encode(&selector)).0);
        self.0.insert(group, selector);
        group
    }

    fn network(&mut self, pod: &Pod, store: &Store) -> PodNetwork {
        let [ingress, egress] = [Direction::Ingress, Direction::Egress].map(|direction| {
            let mut policies =
                policies_for(pod, store).filter(|it| it.limits(direction)).peekable();
            policies.peek()?;
            Some(policies.flat_map(|policy| self.rules(policy, direction, pod)).collect())
        });
        let owner = pod.metadata.controller().map_or(&pod.metadata.uid, |owner| &owner.uid);
        let addresses = pod.status.addresses.iter();
        PodNetwork {
            addresses: addresses.filter_map(|it| Some((it.container.clone(), it.ip?))).collect(),
            groups: Vec::new(),
            ingress,
            egress,
            stack: pod
                .running_spec()
                .has_stack_networks()
                .then(|| self.add(Selector::Owner(owner.to_string()))),
            host_ports: host_ports(pod, store),
        }
    }

    /// An empty list in a [`Rule`] allows everything. So a rule whose peers or ports all come to
    /// nothing is left out.
    fn rules(&mut self, policy: &NetworkPolicy, direction: Direction, pod: &Pod) -> Vec<Rule> {
        let (mut rules, namespace) = (Vec::new(), &policy.metadata.namespace);
        for (peers, ports) in policy.rules(direction) {
            let remotes = Vec::from_iter(peers.iter().filter_map(|peer| match &peer.ip_block {
                Some(block) => ipv4_block(block),
                None => Some(Remote::Group(self.add(Selector::new(peer, namespace, None)))),
            }));
            let server = (direction == Direction::Ingress).then_some(pod);
            let ranges = Vec::from_iter(ports.iter().filter_map(|port| port_range(port, server)));
            if remotes.is_empty() == peers.is_empty() && ranges.is_empty() == ports.is_empty() {
                rules.push(Rule { remotes, ports: ranges });
            }
            if direction == Direction::Egress {
                let remotes = self.named_ports(peers, ports, namespace);
                rules.extend((!remotes.is_empty()).then_some(Rule { remotes, ports: Vec::new() }));
            }
        }
        rules
    }

    /// In an egress rule, a port's name can stand for another number at each server.
    fn named_ports(
        &mut self,
        peers: &[PolicyPeer],
        ports: &[PolicyPort],
        namespace: &str,
    ) -> Vec<Remote> {
        let all_pods = [PolicyPeer {
            namespace_selector: Some(LabelSelector::default()),
            ..PolicyPeer::default()
        }];
        let (peers, mut remotes) = (if peers.is_empty() { &all_pods } else { peers }, Vec::new());
        for port in ports {
            let Some(Port::Name(name)) = &port.port else { continue };
            let protocol = port.protocol.unwrap_or_default();
            for peer in peers.iter().filter(|peer| peer.ip_block.is_none()) {
                let group =
                    self.add(Selector::new(peer, namespace, Some((name.clone(), protocol))));
                remotes.push(Remote::NamedPort(group, protocol));
            }
        }
        remotes
    }
}

impl Selector {
    fn new(peer: &PolicyPeer, namespace: &str, port: Option<(String, Protocol)>) -> Self {
        let matching = peer.namespace_selector.as_ref().map(canonical).map(Namespaces::Matching);
        let namespaces = matching.unwrap_or_else(|| Namespaces::One(namespace.into()));
        Self::Pods {
            namespaces,
            pods: peer.pod_selector.as_ref().map(canonical).unwrap_or_default(),
            port,
        }
    }

    /// Returns the pod's [`Member::port`], or `None` if the pod is not in the group.
    fn port_of(&self, pod: &Pod, store: &Store) -> Option<u16> {
        let (metadata, namespace) = (&pod.metadata, &pod.metadata.namespace);
        let (namespaces, pods, port) = match self {
            Self::Pods { namespaces, pods, port } => (namespaces, pods, port),
            Self::Owner(uid) => {
                return (metadata.controller().map_or(&metadata.uid, |it| &it.uid) == uid)
                    .then_some(0);
            }
        };
        let is_in_namespace = || match namespaces {
            Namespaces::One(name) => name == namespace,
            Namespaces::Matching(selector) => {
                store.find::<Namespace>("", namespace).is_some_and(|it| {
                    let mut labels = (*it.metadata.labels).clone();
                    labels.insert(NAMESPACE_NAME_LABEL.into(), namespace.to_string());
                    selector.matches(&labels)
                })
            }
        };
        match port {
            _ if !pods.matches(&metadata.labels) || !is_in_namespace() => None,
            Some((name, protocol)) => named_port(pod, name, *protocol),
            None => Some(0),
        }
    }
}

/// Pods have no IPv6, so a block of it matches nothing.
fn ipv4_block(block: &IpBlock) -> Option<Remote> {
    let except = block.except.iter().filter_map(|part| part.parse().ok());
    Some(Remote::Block(block.cidr.parse().ok()?, except.collect()))
}

/// `server` is the pod in which to look up a port's name.
fn port_range(port: &PolicyPort, server: Option<&Pod>) -> Option<PortRange> {
    let protocol = port.protocol.unwrap_or_default();
    let (first, last) = match &port.port {
        None => (0, u16::MAX),
        Some(Port::Number(first)) => (*first, port.end_port.unwrap_or(*first)),
        Some(Port::Name(name)) => named_port(server?, name, protocol).map(|it| (it, it))?,
    };
    Some(PortRange { protocol, first, last })
}

fn named_port(pod: &Pod, name: &str, protocol: Protocol) -> Option<u16> {
    let mut ports = pod.running_spec().all_containers().flat_map(|container| &container.ports);
    ports
        .find(|port| port.name == name && port.protocol == Some(protocol))
        .map(|it| it.container_port)
}

/// The ports of the pod's containers on the host network: those that they declare, and those that
/// Services target.
fn host_ports(pod: &Pod, store: &Store) -> Vec<(Protocol, u16)> {
    let spec = pod.running_spec();
    let is_on_host = |container| spec.network_owner(container) == Some(NetworkOwner::Host);
    if !spec.all_containers().any(is_on_host) {
        return Vec::new();
    }
    let declared = spec.all_containers().filter(|it| is_on_host(it)).flat_map(|it| &it.ports);
    let targeted = store.services_selecting(pod).flat_map(|it| &it.spec.ports).filter_map(|port| {
        let (_, number) = port.target(pod).filter(|(container, _)| is_on_host(container))?;
        Some((port.protocol?, number))
    });
    declared
        .filter_map(|port| Some((port.protocol?, port.container_port)))
        .chain(targeted)
        .collect()
}
