//! The text of a container's `/etc/hosts` and `/etc/resolv.conf`.

use std::net::{IpAddr, Ipv4Addr};

use drupe_wire::assignment::{Container, Network, Pod};
use drupe_wire::network::{API_NAME, DOMAIN, DnsBase};

use crate::host::resolver::Resolver;
use crate::runtime::Instance;

/// An address that is reserved for documentation, so only the default route leads to it.
const REMOTE_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

/// Returns the container whose network namespace this one is in.
pub fn network_owner<'a>(pod: &'a Pod, container: &'a Container) -> &'a Container {
    let is_owner = |other: &&Container| container.network == Network::Of(other.name.clone());
    pod.containers.iter().find(is_owner).unwrap_or(container)
}

pub fn is_on_host(pod: &Pod, container: &Container) -> bool {
    pod.is_on_host(network_owner(pod, container))
}

/// Returns an address of the board. It is never the loopback, because a program that listens only
/// there is not meant to be reached from outside.
fn board_address(instances: &[Instance]) -> Option<IpAddr> {
    // Connecting a UDP socket chooses its source address, and sends nothing.
    let source_towards = |ip: IpAddr| {
        let socket = std::net::UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).ok()?;
        socket.connect((ip, 9)).and_then(|()| socket.local_addr()).ok().map(|address| address.ip())
    };
    // Without a default route, use the board's address on the containers' bridge.
    let mut others =
        [REMOTE_ADDRESS.into()].into_iter().chain(instances.iter().filter_map(|run| run.ip));
    others.find_map(|ip| source_towards(ip).filter(|own| !own.is_loopback()))
}

/// `assigned` gives the address that a container will have once it runs.
pub fn hosts(
    pod: &Pod,
    own: &Container,
    instances: &[Instance],
    assigned: impl Fn(&Container) -> Option<Ipv4Addr>,
    api: Option<Ipv4Addr>,
) -> String {
    let own_networks = &network_owner(pod, own).stack_networks;
    let address = |container: &Container| {
        let owner = network_owner(pod, container);
        let mut shared = owner
            .stack_networks
            .iter()
            .filter(|it| own_networks.iter().any(|own| own.name == it.name));
        if !own_networks.is_empty()
            && !owner.stack_networks.is_empty()
            && shared.clone().next().is_none()
        {
            return None;
        }
        let fixed =
            shared.find_map(|network| network.fixed).map(|(_, address)| IpAddr::from(address));
        let run = instances.iter().find(|run| run.is_running() && run.container == container.name);
        let on_host = || board_address(instances).filter(|_| is_on_host(pod, container));
        // A container's own name falls back to a loopback address, because a program may look it up
        // before the agent knows the real one.
        (fixed.or(run.and_then(|run| run.address(instances).or_else(on_host))))
            .or(assigned(owner).map(Into::into))
            .or((container.name == own.name).then_some([127, 0, 1, 1].into()))
    };
    let mut text = match address(own).filter(|_| !pod.is_on_host(own)) {
        Some(ip) => format!("127.0.0.1 localhost\n::1 localhost\n{ip} {}\n", own_names(pod)),
        None => std::fs::read_to_string("/etc/hosts").unwrap_or_default() + "\n",
    };
    // A pod that does not use the board's DNS server could not look this name up.
    text.extend(
        api.filter(|_| pod.dns.base != DnsBase::Cluster).map(|ip| format!("{ip} {API_NAME}\n")),
    );
    pod.hosts.iter().for_each(|line| text += &format!("{line}\n"));
    for container in pod.containers.iter().filter(|container| !container.aliases.is_empty()) {
        text.extend(address(container).map(|ip| format!("{ip} {}\n", container.aliases.join(" "))));
    }
    text
}

/// The pod's full name comes first, so that `hostname -f` prints it.
fn own_names(pod: &Pod) -> String {
    match &*pod.dns.subdomain {
        "" => pod.hostname.clone(),
        subdomain => format!("{0}.{subdomain}.{1}.svc.{DOMAIN} {0}", pod.hostname, pod.namespace),
    }
}

/// Returns `None` if the runtime should write the file. `cluster` is the address of the board's DNS
/// server, if it has one.
pub fn resolver(
    pod: &Pod,
    container: &Container,
    board: &Resolver,
    cluster: Option<Ipv4Addr>,
) -> Option<String> {
    let owner = network_owner(pod, container);
    let board_file =
        if pod.is_on_host(owner) { Some(&board.board) } else { board.for_own_network.as_ref() };
    let words = |keyword: &str, file: &str| -> Vec<String> {
        let lines = file.lines().filter_map(|line| line.strip_prefix(keyword));
        lines.flat_map(str::split_whitespace).map(Into::into).collect()
    };
    let own_servers =
        [container, owner].into_iter().map(|it| &it.name_servers).find(|it| !it.is_empty());
    let (mut servers, mut searches, mut options) = match (own_servers, pod.dns.base, cluster) {
        (Some(servers), ..) => (servers.clone(), words("search", &board.board), Vec::new()),
        (None, DnsBase::None, _) => Default::default(),
        (None, DnsBase::Cluster, Some(server)) => {
            let own =
                [format!("{}.svc.{DOMAIN}", pod.namespace), format!("svc.{DOMAIN}"), DOMAIN.into()];
            let others = words("search", &board.board).into_iter().filter(|domain| domain != ".");
            (
                vec![server.to_string()],
                own.into_iter().chain(others).collect(),
                vec!["ndots:5".into()],
            )
        }
        (None, ..) => {
            let file = board_file?;
            (words("nameserver", file), words("search", file), words("options", file))
        }
    };
    servers.extend(pod.dns.servers.iter().cloned());
    searches.extend(Vec::from_iter(
        pod.dns.searches.iter().filter(|it| !searches.contains(it)).cloned(),
    ));
    options.retain(|old| {
        pod.dns.options.iter().all(|new| new.split(':').next() != old.split(':').next())
    });
    options.extend(pod.dns.options.iter().cloned());
    let lists = [("search", searches), ("options", options)]
        .into_iter()
        .filter(|(_, words)| !words.is_empty());
    let lines = servers.iter().map(|server| format!("nameserver {server}\n"));
    Some(
        lines
            .chain(lists.map(|(keyword, words)| format!("{keyword} {}\n", words.join(" "))))
            .collect(),
    )
}
