//! The chains on the kernel's hooks. They guard the pods' range, and call the chains of Services
//! and of policies.

use drupe_wire::network::{API_PORT, api_address};

use super::ruleset::{Ruleset, list};
use crate::network::control::Config;
use crate::network::daemon::routes::PREFIX;
use crate::network::daemon::{api_proxy, dns};

/// The packet mark that iptables is told to accept.
pub const ACCEPTED_MARK: u32 = 0x800;
/// The connection mark of a connection to a node port or a load balancer.
pub const EXTERNAL_MARK: u32 = 0x400;
/// The connection mark of a denied packet that went to the daemon. The kernel has recorded its
/// connection, which must not count as established.
pub const DENIED_MARK: u32 = 0x200;

pub fn add(ruleset: &mut Ruleset, tunnel: &str, config: &Config) {
    let own = config.network.subnet.range();
    let translated = || config.translated().map(|it| it.actual.into());
    let ranges = "type ipv4_addr; flags interval; auto-merge";
    ruleset.set("local", ranges, list(translated().chain([own])));
    ruleset.set("cluster", ranges, list(translated().chain([config.network.pod_range])));
    ruleset.ipv6_script = ipv6_script(tunnel, config);
    let tunnel = format!("{tunnel:?}");
    for (hook, kind) in [("prerouting", "filter"), ("output", "route")] {
        let guards = (hook == "prerouting").then(|| {
            // The interfaces route loopback addresses, for the board's own use of its node ports.
            ["saddr", "daddr"].map(|end| format!("iifname != \"lo\" ip {end} 127.0.0.0/8 drop"))
        });
        let head = format!("type {kind} hook {hook} priority -300;");
        ruleset.chain(
            &format!("raw_{hook}"),
            [head].into_iter().chain(guards.into_iter().flatten()).chain(["jump lookups".into()]),
        );
        ruleset.chain(&format!("nat_{hook}"), destination_nat(hook, config));
    }
    ruleset.chain("nat_postrouting", source_nat(&tunnel, config));
    ruleset.chain("forward", forward(&tunnel, config));
    ruleset.chain("input", input(&tunnel, config));
    let refuse = format!("ip daddr {} ct state new jump refuse", config.network.service_range);
    ruleset.chain("output", ["type filter hook output priority -10;".into(), refuse]);
    ruleset.chain("refuse", ["meta l4proto tcp reject with tcp reset", "reject"].map(String::from));
}

/// Pods have link-local IPv6 addresses, by which they could get around every policy.
fn ipv6_script(table: &str, config: &Config) -> String {
    let from_pods = format!("iifname \"{PREFIX}*\" drop");
    let proxied = proxied_ports(config).unwrap_or_default();
    format!(
        "add table ip6 {table}\ndelete table ip6 {table}\ntable ip6 {table} {{
        chain forward {{\ntype filter hook forward priority -10;\n{from_pods}\n}}
        chain input {{\ntype filter hook input priority -10;\n{from_pods}\n{proxied}\n}}\n}}\n"
    )
}

/// Docker's own proxy takes the connections to a published port that the kernel does not translate.
/// It passes them on as the board's own, which no policy limits.
fn proxied_ports(config: &Config) -> Option<String> {
    let isolated = config.pods.iter().filter(|pod| pod.network.ingress.is_some());
    let ports = isolated.flat_map(|pod| &pod.published_ports);
    let ports = list(ports.map(|(protocol, port)| format!("{} . {port}", protocol.as_str())))?;
    Some(format!("iifname != \"lo\" ct state new meta l4proto . th dport {ports} drop"))
}

fn destination_nat(hook: &str, config: &Config) -> Vec<String> {
    let (dns, gateway) = (config.network.dns_address(), config.network.subnet.gateway());
    let api = api_address(config.network.service_range);
    // The board's own programs may use any of its addresses as the source.
    let from_pods = if hook == "output" { "" } else { "ip saddr @local" };
    let translations =
        list(config.translated().map(|it| format!("{} : {}", it.address, it.actual)));
    let mut rules = vec![
        // This comes after the runtime's rules, so that a pod's hostPort wins.
        format!("type nat hook {hook} priority -90;"),
        format!(
            "{from_pods} ip daddr {dns} meta l4proto {{ tcp, udp }} th dport 53 dnat to {gateway}:{}",
            dns::PORT
        ),
        format!(
            "{from_pods} ip daddr {api} tcp dport {API_PORT} dnat to {gateway}:{}",
            api_proxy::PORT
        ),
        format!("{from_pods} jump cluster_ips"),
    ];
    let from_cluster = if hook == "output" { "" } else { "ip saddr @cluster" };
    rules.extend(translations.map(|map| format!("{from_cluster} dnat to ip daddr map {map}")));
    rules.push(format!(
        "fib daddr type local ip daddr != {} jump external_ports",
        config.network.pod_range
    ));
    rules
}

fn source_nat(tunnel: &str, config: &Config) -> Vec<String> {
    let (pods, gateway) = (config.network.pod_range, config.network.subnet.gateway());
    let mut rules = vec!["type nat hook postrouting priority 90;".into()];
    // A pod that reached itself through a Service would not accept its own address as the source.
    let hairpins = list(config.interfaces().map(|(_, it)| format!("{0} . {0}", it.actual)));
    rules.extend(hairpins.map(|pairs| format!("ip saddr . ip daddr {pairs} snat to {gateway}")));
    if let Some(map) = list(config.translated().map(|it| format!("{} : {}", it.actual, it.address)))
    {
        rules.push(format!("ip daddr {pods} snat to ip saddr map {map}"));
        rules.push(format!("ip daddr @cluster ct status dnat snat to ip saddr map {map}"));
    }
    rules.extend([
        // A translation to the same address keeps the runtime from masquerading the pod.
        "ip saddr @cluster ip daddr @cluster snat to ip saddr".into(),
        // Another board can answer only an address of the pods' range.
        format!("oifname {tunnel} snat to {gateway}"),
        format!("ct mark and {EXTERNAL_MARK} != 0 ip daddr != @local masquerade"),
        format!("ct mark and {EXTERNAL_MARK} != 0 ip saddr 127.0.0.0/8 snat to {gateway}"),
        "ip saddr @local ct status dnat masquerade".into(),
    ]);
    rules
}

fn forward(tunnel: &str, config: &Config) -> Vec<String> {
    let (pods, services) = (config.network.pod_range, config.network.service_range);
    let (mark, own) =
        (format!("meta mark set meta mark or {ACCEPTED_MARK}"), config.network.subnet);
    vec![
        "type filter hook forward priority -10;".into(),
        format!("oifname {tunnel} tcp flags and syn == syn tcp option maxseg size set rt mtu"),
        format!("iifname {tunnel} {mark}"),
        format!("oifname {tunnel} {mark}"),
        format!("ip saddr @cluster ip daddr @cluster {mark}"),
        format!("ct mark and {EXTERNAL_MARK} != 0 {mark}"),
        format!("ct state established,related ct mark and {DENIED_MARK} == 0 accept"),
        // These packets only tell the daemon what to look up.
        format!("ip daddr {services} ct state untracked accept"),
        format!("ip daddr {services} ip saddr @local jump refuse"),
        "ip daddr @cluster ct state invalid drop".into(),
        // A neighbour on the LAN can neither pose as a pod, nor route to one.
        format!("ip saddr {pods} iifname != \"{PREFIX}*\" drop"),
        format!("ip daddr {own} ip saddr != @cluster ct status and dnat == 0 drop"),
        format!("oifname {tunnel} ip saddr != @local ct mark and {EXTERNAL_MARK} == 0 drop"),
        "jump egress".into(),
        "jump ingress".into(),
        format!("ct mark and {DENIED_MARK} != 0 ct mark set ct mark and {}", !DENIED_MARK),
    ]
}

fn input(tunnel: &str, config: &Config) -> Vec<String> {
    let (pods, gateway) = (config.network.pod_range, config.network.subnet.gateway());
    let accept = format!("meta mark set meta mark or {ACCEPTED_MARK} accept");
    let own = format!(
        "ip daddr {gateway} meta l4proto {{ tcp, udp }} th dport {{ {}, {} }}",
        dns::PORT,
        api_proxy::PORT
    );
    let ports = config.pods.iter().flat_map(|pod| &pod.network.host_ports);
    let ports = list(ports.map(|(protocol, port)| format!("{} . {port}", protocol.as_str())));
    let mut rules = vec![
        "type filter hook input priority -10;".into(),
        "ct state established,related accept".into(),
        "iifname \"lo\" accept".into(),
        format!("ip saddr {pods} iifname != \"{PREFIX}*\" drop"),
        // A pod reaches DNS and the API's proxy whatever its policies say. Those two apply the policies themselves.
        format!("{own} ip saddr @local {accept}"),
        format!("{own} drop"),
        "jump egress".into(),
    ];
    rules.extend(proxied_ports(config));
    rules.extend(ports.map(|ports| {
        format!("ip daddr {gateway} ip saddr @cluster meta l4proto . th dport {ports} {accept}")
    }));
    // Another board's agent may send a volume. Nothing listens there unless the master has asked.
    rules.push(format!(
        "iifname {tunnel} ip saddr and 0.0.0.255 == 0.0.0.1 ip daddr {gateway} tcp dport {} {accept}",
        drupe_wire::transfer::PORT
    ));
    // Other boards reach no other port of this one, such as that of SSH.
    rules.push(format!("iifname {tunnel} ip saddr != @local meta l4proto != icmp drop"));
    rules
}
