//! The tunnel's interface, its addresses and routes, and the kernel settings that pods need.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, bail};
use drupe_wire::network::{Ipv4Net, Subnet, overlap};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::tunnel::MTU;
use crate::host::program;
use crate::network::control::Config;

const TIMEOUT: Duration = Duration::from_secs(60);
/// The names of all interfaces of all agents on the machine start with this.
pub const PREFIX: &str = "drupe";
/// The most packets that the kernel joins into one for the tunnel.
pub const MAX_SEGMENTS: usize = 64;
/// The metric of the routes that apply only if the tunnel's interface is gone.
const LAST_RESORT: u32 = 4000;
const RULE_PRIORITY: u32 = 4100;
const BRIDGE_FILTER: &str = "bridge/bridge-nf-call-iptables";

pub struct Routes {
    tunnel: String,
    /// The subnet and the two ranges for which the routes were made.
    basis: Option<(Subnet, [Ipv4Net; 2])>,
    translated: BTreeSet<Ipv4Addr>,
    /// The containers that ran when the bridge's ports were last set up.
    pids: Vec<u64>,
}

#[derive(Deserialize)]
struct Route {
    dst: String,
    #[serde(default)]
    dev: String,
}

#[derive(Deserialize)]
struct Link {
    ifname: String,
}

fn basis(config: &Config) -> (Subnet, [Ipv4Net; 2]) {
    (config.network.subnet, [config.network.pod_range, config.network.service_range])
}

impl Routes {
    pub fn new(tunnel: String) -> Self {
        Self { tunnel, basis: None, translated: BTreeSet::new(), pids: Vec::new() }
    }

    /// Checks the ranges again, and notices routes that another program has removed.
    pub async fn check(&mut self, config: &Config) -> anyhow::Result<()> {
        let routes = self.other_routes_checked(config).await;
        if routes.iter().flatten().filter(|route| route.dev == self.tunnel).count() < 2 {
            self.basis = None;
        }
        routes.map(drop)
    }

    /// Returns the machine's routes, unless one of them conflicts with the fleet's ranges.
    async fn other_routes_checked(&self, config: &Config) -> anyhow::Result<Vec<Route>> {
        let (subnet, ranges) = basis(config);
        let routes: Vec<Route> = show(&["-4", "route"]).await?;
        for Route { dst, dev } in &routes {
            let own = dst.parse().or_else(|_| dst.parse::<Ipv4Addr>().map(Ipv4Net::from));
            // A VPN replaces the default route with two of these.
            let Some(own) =
                own.ok().filter(|own: &Ipv4Net| own.prefix_len() > 1 && !dev.is_empty())
            else {
                continue;
            };
            let conflict = match dev.starts_with(PREFIX) {
                true => Some(own)
                    .filter(|_| own == subnet.range() && *dev != config.bridge)
                    .map(|it| ("podRange", it)),
                false => ["podRange", "serviceRange"]
                    .into_iter()
                    .zip(ranges)
                    .find(|(_, it)| overlap(own, *it)),
            };
            if let Some((setting, range)) = conflict {
                bail!(
                    "{range} overlaps its route to {own} on {dev}; choose another range with `drupe settings {setting}=`"
                );
            }
        }
        Ok(routes)
    }

    pub async fn apply(&mut self, config: &Config) -> anyhow::Result<()> {
        if self.basis != Some(basis(config)) {
            self.set_up(config).await?;
        }
        // A translated pod's neighbours on the bridge ask for its address by ARP. The board answers
        // if the address is its own.
        let translated = BTreeSet::from_iter(config.translated().map(|it| it.address));
        let added = translated.difference(&self.translated).map(|ip| ("replace", ip));
        let changes = added.chain(self.translated.difference(&translated).map(|ip| ("delete", ip)));
        ip(changes.map(|(verb, ip)| format!("route {verb} local {ip} dev {}", self.tunnel)))
            .await?;
        self.translated = translated;
        self.set_up_bridge(config).await;
        Ok(())
    }

    async fn set_up(&mut self, config: &Config) -> anyhow::Result<()> {
        let (tunnel, (subnet, ranges)) = (&self.tunnel, basis(config));
        let routes = self.other_routes_checked(config).await?;
        if set(BRIDGE_FILTER, "1").is_err() {
            _ = program::output("modprobe", &["br_netfilter"], TIMEOUT).await;
            set(BRIDGE_FILTER, "1").context("the kernel lacks br_netfilter, without which no policy holds between the pods of a board")?;
        }
        _ = set("bridge/bridge-nf-call-ip6tables", "1");
        set("ipv4/ip_forward", "1")?;
        // The daemon hands a pod's first packet to a Service back through the tunnel's interface.
        // The last setting lets the board reach its node ports at 127.0.0.1.
        for (name, value) in [("rp_filter", "2"), ("accept_local", "1"), ("route_localnet", "1")] {
            set(&format!("ipv4/conf/{tunnel}/{name}"), value)?;
        }
        let old = self.basis.take();
        self.remove_routes(old).await;
        let gateway = subnet.gateway();
        let mut script = vec![
            format!("link set dev {tunnel} mtu {MTU} gso_max_segs {MAX_SEGMENTS} up"),
            format!("address flush dev {tunnel}"),
            format!("route flush table all dev {tunnel}"),
            // The reverse path filter needs the interface to have an address. It cannot be the
            // gateway's, or Podman would refuse the subnet as being in use. A local route does instead.
            format!("address add {}/32 dev {tunnel} scope link", ranges[1].network()),
            format!("route append local {gateway} dev {tunnel}"),
        ];
        // Of several agents on one machine, the first has the routes that the machine uses. Each
        // of the others sends its own pods' packets to its own tunnel.
        let is_first =
            routes.iter().all(|it| it.dev == *tunnel || !it.dev.starts_with(&format!("{PREFIX}_")));
        for range in ranges {
            script.push(format!("route append {range} dev {tunnel} src {gateway}"));
            // Without this route, a packet would leave unencrypted by the default route.
            script.push(format!("route replace unreachable {range} metric {LAST_RESORT}"));
            script
                .extend((!is_first).then(|| {
                    format!("route replace {range} dev {tunnel} table {}", table(subnet))
                }));
        }
        ip(script).await?;
        if !is_first {
            for rule in policy_rules(subnet, ranges[0]) {
                _ = ip([format!("rule add {rule}")]).await;
            }
        }
        (self.basis, self.translated) = (Some((subnet, ranges)), BTreeSet::new());
        Ok(())
    }

    /// The runtime creates the bridge and its ports, so they are set up after each container starts.
    async fn set_up_bridge(&mut self, config: &Config) {
        let endpoints =
            config.names.iter().flat_map(|name| &name.service).flat_map(|it| &it.endpoints);
        let backends = BTreeSet::from_iter(endpoints.map(|it| &it.local_pod));
        let pids = Vec::from_iter(
            config
                .pods
                .iter()
                .filter(|pod| backends.contains(&pod.uid))
                .flat_map(|pod| pod.pids.clone()),
        );
        let has_new = pids.iter().any(|pid| !self.pids.contains(pid));
        self.pids = pids;
        if !has_new {
            return;
        }
        let mut bridges = BTreeSet::from([config.bridge.clone()]);
        // A translated pod is on another of the runtime's bridges.
        for pod in config.translated() {
            let route = show::<Vec<Route>>(&["route", "get", &pod.actual.to_string()]).await;
            bridges.extend(route.into_iter().flatten().map(|route| route.dev));
        }
        for bridge in bridges {
            _ = set(&format!("ipv4/conf/{bridge}/route_localnet"), "1");
            // A pod that calls its own Service gets its packets back through the same port.
            let ports: Vec<Link> =
                show(&["link", "show", "master", &bridge]).await.unwrap_or_default();
            let hairpin =
                |port: &Link| format!("link set dev {} type bridge_slave hairpin on", port.ifname);
            _ = ip(ports.iter().map(hairpin)).await;
        }
    }

    pub async fn remove(&mut self, config: Option<&Config>) {
        self.remove_routes(config.map(basis)).await;
        _ = ip([format!("link delete {}", self.tunnel)]).await;
    }

    /// Any of these may be missing.
    async fn remove_routes(&self, basis: Option<(Subnet, [Ipv4Net; 2])>) {
        let Some((subnet, ranges)) = basis else { return };
        let rules = policy_rules(subnet, ranges[0]).map(|rule| format!("rule delete {rule}"));
        let routes =
            ranges.map(|range| format!("route delete unreachable {range} metric {LAST_RESORT}"));
        _ = ip(rules.into_iter().chain(routes)).await;
    }
}

fn table(subnet: Subnet) -> u32 {
    subnet.host(0).to_bits()
}

/// The first rule keeps the routes to the machine's own bridges.
fn policy_rules(subnet: Subnet, pods: Ipv4Net) -> [String; 2] {
    [
        format!(
            "priority {RULE_PRIORITY} from {subnet} to {pods} lookup main suppress_prefixlength 23"
        ),
        format!("priority {} from {subnet} lookup {}", RULE_PRIORITY + 1, table(subnet)),
    ]
}

fn set(name: &str, value: &str) -> anyhow::Result<()> {
    let path = format!("/proc/sys/net/{name}");
    std::fs::write(&path, value).with_context(|| format!("cannot write {path}"))
}

async fn ip(commands: impl IntoIterator<Item = String>) -> anyhow::Result<()> {
    let script = String::from_iter(commands.into_iter().map(|line| line + "\n"));
    if !script.is_empty() {
        program::with_input("ip", &["-force", "-batch", "-"], &script, TIMEOUT).await?;
    }
    Ok(())
}

async fn show<T: DeserializeOwned>(words: &[&str]) -> anyhow::Result<T> {
    let json = program::output("ip", &[&["-json"], words].concat(), TIMEOUT)
        .await
        .context("install iproute2")?;
    Ok(serde_json::from_str(&json)?)
}
