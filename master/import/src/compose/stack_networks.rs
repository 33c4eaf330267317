//! A stack's `networks`: which services may reach each other, and at which fixed addresses.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use drupe_model::Findings;
use drupe_model::pod_spec::container::StackNetwork;
use drupe_model::pod_spec::container::{Container, Network};
use drupe_wire::network::Ipv4Net;

use super::field::{Field, Outcome};

/// The network of a service that names none.
const DEFAULT: &str = "default";

/// Puts each container on its service's networks. `containers` are in the order of `services`.
///
/// If the networks keep nothing apart and fix no address, they are left out. The stack then also
/// runs on boards that are not on the network between boards.
pub(super) fn assign(
    root: &Field<'_>,
    project: &str,
    services: &[(&str, Field<'_>)],
    containers: &mut [Container],
    findings: &mut Findings,
) -> Outcome {
    let declared = declared(root, project, findings)?;
    let mut all = Vec::new();
    for ((_, service), container) in services.iter().zip(containers) {
        let Some(compose) = container.compose.as_mut().filter(|it| it.network == Network::Own)
        else {
            continue;
        };
        let joined = joined(service, &declared, &all)?;
        compose.external_networks =
            joined.iter().filter_map(|it| declared[&it.name].external.clone()).collect();
        all.push((joined, &mut compose.networks));
    }
    fix_remaining_addresses(root, &declared, &mut all)?;

    let share_one = |a: &[StackNetwork], b: &[StackNetwork]| {
        a.iter().any(|own| b.iter().any(|other| own.name == other.name))
    };
    let makes_a_difference = all.iter().any(|(own, _)| {
        own.iter().all(|it| it.internal)
            || own.iter().any(|it| it.address.is_some())
            || all.iter().any(|(other, _)| !share_one(own, other))
    });
    if makes_a_difference {
        all.into_iter().for_each(|(joined, place)| *place = joined);
    }
    Ok(())
}

/// A network as the file declares it.
#[derive(Default)]
struct Declared {
    is_internal: bool,
    subnet: Option<Ipv4Net>,
    /// The name under which other stacks join it.
    external: Option<String>,
}

/// A service's networks, and where they go in its container.
type Joined<'a> = (Vec<StackNetwork>, &'a mut Vec<StackNetwork>);

fn declared(
    root: &Field<'_>,
    project: &str,
    findings: &mut Findings,
) -> Outcome<BTreeMap<String, Declared>> {
    let mut declared = BTreeMap::from([(DEFAULT.into(), Declared::default())]);
    for (name, network) in root.get("networks").map_or(Ok(Vec::new()), |it| it.entries())? {
        network.only("name external driver ipam labels attachable internal")?;
        if let Some(driver) = network.get("driver") {
            driver.parse("bridge or overlay", |text| {
                ["bridge", "overlay"].contains(&text).then_some(())
            })?;
        }
        // `external: {name: NAME}` is the older form.
        let named = network
            .get("external")
            .filter(|it| it.value.is_object())
            .unwrap_or(network.clone())
            .get("name");
        let full_name = named.as_ref().map_or(Ok(name.into()), Field::text)?;
        // `docker compose config` writes out the usual name of each network.
        let is_external = match network.get("external") {
            Some(flag) if flag.value.is_object() || flag.flag()? => true,
            _ => named.is_some() && full_name != format!("{project}_{name}"),
        };
        let external = is_external.then_some(full_name);
        if external.as_deref() == Some("host") {
            return Err(network
                .problem("is the board's own network")
                .hint("give its services `network_mode: host`"));
        }
        let mut subnet = None;
        for pool in
            network.get("ipam").and_then(|it| it.get("config")).iter().flat_map(Field::items)
        {
            let Some(field) = pool.get("subnet") else { continue };
            if field.text()?.contains(':') {
                findings
                    .warn(field.problem("is left out, because containers have no IPv6 addresses"));
                continue;
            }
            let is_usable = |range: &Ipv4Net| (8..=29).contains(&range.prefix_len());
            let form = "a range from a /8 to a /29, such as 172.20.0.0/24";
            let range = field.parse(form, |text| text.parse().ok().filter(is_usable))?;
            subnet.get_or_insert(range.trunc());
        }
        let is_internal = network.flag_of("internal")? == Some(true);
        declared.insert(
            name.into(),
            Declared { is_internal, subnet, external: external.filter(|_| !is_internal) },
        );
    }
    Ok(declared)
}

fn joined(
    service: &Field<'_>,
    declared: &BTreeMap<String, Declared>,
    earlier: &[Joined<'_>],
) -> Outcome<Vec<StackNetwork>> {
    let plain = |name: &str, network: &Declared| StackNetwork {
        name: name.into(),
        internal: network.is_internal,
        ..StackNetwork::default()
    };
    let mut joined = Vec::new();
    for (name, options) in service.get("networks").map_or(Ok(Vec::new()), |it| it.named())? {
        let network = declared.get(&*name).ok_or_else(|| {
            options.problem("is not one of the file's networks").hint("declare it under `networks`")
        })?;
        options.only("aliases ipv4_address")?;
        let mut own = plain(&name, network);
        if let Some(field) = options.get("ipv4_address") {
            let subnet = network.subnet.ok_or_else(|| match network.external {
                Some(_) => field
                    .problem("is on an external network, where the master chooses the addresses")
                    .hint("reach the service by its name, or use `network_mode: host`"),
                None => {
                    field.problem("needs a subnet").hint(format!("set networks.{name}.ipam.config"))
                }
            })?;
            let is_usable = |ip: &Ipv4Addr| subnet.network() < *ip && *ip < subnet.broadcast();
            let form = format!("an address in {subnet}");
            let address = field.parse(&form, |text| text.parse().ok().filter(is_usable))?;
            if is_taken(earlier, &name, address) {
                return Err(field.problem("is the address of another service too"));
            }
            (own.subnet, own.address) = (Some(subnet), Some(address));
        }
        joined.push(own);
    }
    if joined.is_empty() {
        joined.push(plain(DEFAULT, &declared[DEFAULT]));
    }
    Ok(joined)
}

fn is_taken(all: &[Joined<'_>], network: &str, address: Ipv4Addr) -> bool {
    all.iter()
        .flat_map(|(joined, _)| joined)
        .any(|it| it.name == network && it.address == Some(address))
}

/// On a network where one service has a fixed address, gives every other service one too. The first
/// host address is left for a gateway.
fn fix_remaining_addresses(
    root: &Field<'_>,
    declared: &BTreeMap<String, Declared>,
    all: &mut [Joined<'_>],
) -> Outcome {
    for (name, subnet) in declared.iter().filter_map(|(name, it)| Some((name, it.subnet?))) {
        if !all
            .iter()
            .flat_map(|(joined, _)| joined)
            .any(|it| it.name == *name && it.address.is_some())
        {
            continue;
        }
        let free = subnet.hosts().skip(1).filter(|address| !is_taken(all, name, *address));
        let mut free = Vec::from_iter(free.take(all.len())).into_iter();
        for own in all.iter_mut().flat_map(|(joined, _)| joined) {
            if own.name == *name && own.address.is_none() {
                let address = free.next().ok_or_else(|| {
                    let path = drupe_model::problem::join(&root.path, &format!("networks.{name}"));
                    drupe_model::Problem::new(path, "has more services than addresses")
                })?;
                (own.subnet, own.address) = (Some(subnet), Some(address));
            }
        }
    }
    Ok(())
}
