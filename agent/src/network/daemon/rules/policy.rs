//! The rules of NetworkPolicies, and of the networks of Compose stacks.
//!
//! A pod's chain returns for a connection that it allows, so that the other end's chain is asked too.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use drupe_wire::network::{Group, Member, Peer, Remote, Rule};

use super::base::DENIED_MARK;
use super::ruleset::{Ruleset, list};
use crate::network::control::{Config, Interface, LocalPod};

pub fn add<'a>(
    ruleset: &mut Ruleset,
    tunnel: &str,
    config: &Config,
    peers: impl Iterator<Item = &'a Peer>,
) {
    add_groups(ruleset, config, peers);
    // The destination may be an allowed pod on a board that this one has not met. The daemon never
    // sends a packet whose TTL is zero. It asks the master about that board, in time for the retry.
    let ask = format!("ct mark set ct mark or {DENIED_MARK} ip ttl set 0 accept");
    ruleset.chain("denied", [format!("oifname {tunnel:?} {ask}"), "drop".into()]);
    let (mut egress, mut ingress) = (Vec::new(), Vec::new());
    for (pod, interface) in config.interfaces().filter(|(pod, _)| pod.network.is_isolated()) {
        let number = interface.address.octets()[3];
        ruleset.replace_chain(&format!("from_{number}"), egress_rules(pod, interface));
        ruleset.replace_chain(&format!("to_{number}"), ingress_rules(pod, interface));
        egress.push(format!("{} : jump from_{number}", interface.actual));
        ingress.push(format!("{} : jump to_{number}", interface.actual));
    }
    ruleset.chain("egress", list(egress).map(|map| format!("ip saddr vmap {map}")));
    ruleset.chain("ingress", list(ingress).map(|map| format!("ip daddr vmap {map}")));
}

fn addresses_of(group: Group) -> String {
    format!("group_{:016x}", group.0)
}

fn ports_of(group: Group) -> String {
    format!("ports_{:016x}", group.0)
}

fn add_groups<'a>(ruleset: &mut Ruleset, config: &Config, peers: impl Iterator<Item = &'a Peer>) {
    let groups =
        BTreeSet::from_iter(config.pods.iter().flat_map(|pod| pod.network.mentioned_groups()));
    if groups.is_empty() {
        return;
    }
    let local = config.interfaces().map(|(pod, it)| (it.actual, &pod.network.groups));
    let remote = peers
        .flat_map(|peer| &peer.pods)
        .flat_map(|pod| pod.addresses.iter().map(|ip| (*ip, &pod.groups)));
    let pods: Vec<(Ipv4Addr, &Vec<Member>)> = local.chain(remote).collect();
    for group in groups {
        let members = pods
            .iter()
            .filter_map(|(ip, all)| Some((ip, all.iter().find(|it| it.group == group)?.port)));
        ruleset.set(
            &addresses_of(group),
            "type ipv4_addr",
            list(members.clone().map(|(ip, _)| ip)),
        );
        let ports =
            members.filter(|(_, port)| *port != 0).map(|(ip, port)| format!("{ip} . {port}"));
        ruleset.set(&ports_of(group), "type ipv4_addr . inet_service", list(ports));
    }
}

fn egress_rules(pod: &LocalPod, own: &Interface) -> Vec<String> {
    // Within one pod, only the stack's networks count. So this skips the other end's chain too.
    let (reached, apart): (Vec<_>, Vec<_>) =
        pod.interfaces.iter().partition(|other| own.reaches(other));
    let siblings =
        [(reached, "accept"), (apart, "drop")].into_iter().filter_map(|(siblings, verdict)| {
            Some(format!("ip daddr {} {verdict}", list(siblings.iter().map(|it| it.actual))?))
        });
    let mut rules = Vec::from_iter(siblings);
    match &pod.network.egress {
        _ if own.is_internal() => rules.push("drop".into()),
        Some(allowed) => rules.extend(allow(allowed, "daddr").chain(["goto denied".into()])),
        None => {}
    }
    rules
}

fn ingress_rules(pod: &LocalPod, own: &Interface) -> Vec<String> {
    if own.is_internal() {
        return vec!["drop".into()];
    }
    // A service that is kept from one of its stack's is kept from that stack on other boards too.
    let is_kept_apart = pod.interfaces.iter().any(|other| !other.reaches(own));
    let stack = pod.network.stack.filter(|_| is_kept_apart);
    let mut rules =
        Vec::from_iter(stack.map(|group| format!("ip saddr @{} drop", addresses_of(group))));
    rules.extend(
        pod.network
            .ingress
            .iter()
            .flat_map(|allowed| allow(allowed, "saddr").chain(["drop".into()])),
    );
    rules
}

/// `end` is the field that holds the other end's address.
fn allow(rules: &[Rule], end: &str) -> impl Iterator<Item = String> {
    rules.iter().flat_map(move |rule| {
        let remotes = rule.remotes.iter().map(|remote| match remote {
            Remote::Group(group) => format!("ip {end} @{}", addresses_of(*group)),
            Remote::NamedPort(group, protocol) => {
                format!("ip daddr . {} dport @{}", protocol.as_str(), ports_of(*group))
            }
            Remote::Block(range, except) => {
                let except = except.iter().map(|part| format!(" ip {end} != {}", part.trunc()));
                format!("ip {end} {}{}", range.trunc(), String::from_iter(except))
            }
        });
        let ports = rule.ports.iter().map(|it| match it.first == it.last {
            true => format!("{} dport {}", it.protocol.as_str(), it.first),
            false => format!("{} dport {}-{}", it.protocol.as_str(), it.first, it.last),
        });
        let (remotes, ports) = (or_any(remotes), or_any(ports));
        Vec::from_iter(
            remotes
                .iter()
                .flat_map(|remote| ports.iter().map(move |port| format!("{remote} {port} return"))),
        )
    })
}

/// An empty list matches everything.
fn or_any(matches: impl Iterator<Item = String>) -> Vec<String> {
    Some(Vec::from_iter(matches)).filter(|all| !all.is_empty()).unwrap_or(vec![String::new()])
}
