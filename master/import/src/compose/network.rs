//! Converts a service's ports, networks and host names.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use drupe_model::pod_spec::compose::PickedPort;
use drupe_model::pod_spec::container::{Compose, Container, ContainerPort, Milestone, Network};
use drupe_model::pod_spec::{HOST_GATEWAY, HostAlias};
use drupe_model::schema::MAX_LIST_ITEMS;

use super::Stack;
use super::field::{Field, Outcome};
use crate::{docker_run, plain_name};

const MAX_EXPOSED: usize = 64;

impl<'a> Stack<'a> {
    pub(super) fn connect(
        &mut self,
        key: &str,
        field: &Field<'a>,
        container: &mut Container,
        compose: &mut Compose,
    ) -> Outcome {
        match key {
            "ports" => {
                for item in field.items() {
                    for port in ports(&item)? {
                        let ContainerPort { container_port, host_ip, protocol, .. } = port.clone();
                        compose.picked_ports.extend((port.host_port == 0).then_some(PickedPort {
                            container_port,
                            host_ip,
                            protocol,
                        }));
                        container.ports.push(if port.host_port == 0 {
                            ContainerPort { host_ip: String::new(), ..port }
                        } else {
                            port
                        });
                    }
                }
            }
            "networks" => {
                for (_, options) in field.named()? {
                    compose
                        .aliases
                        .extend(options.get("aliases").map_or(Ok(Vec::new()), |it| it.texts())?);
                }
            }
            "network_mode" => {
                compose.network = match &*field.text()? {
                    "bridge" | "default" => Network::Own,
                    "host" => Network::Host,
                    "none" => Network::None,
                    mode if let Some(name) = mode.strip_prefix("service:") => {
                        if !self.members.contains(&name) && self.other(name, field).is_ok() {
                            return Err(field.problem(format!(
                                "names {name}, which is placed apart from this service"
                            )));
                        }
                        self.other(name, field).map(|_| Network::Of(plain_name(name)))?
                    }
                    _ => return Err(field.wrong("bridge, host, none or service:NAME")),
                }
            }
            "links" => {
                for item in field.items() {
                    let name = item.parse(
                        "a service's name; give it other names with `aliases`",
                        |text| match text.split_once(':') {
                            Some((name, alias)) => (name == alias).then(|| name.to_owned()),
                            None => Some(text.into()),
                        },
                    )?;
                    self.other(&name, &item)?;
                    if self.members.contains(&&*name) {
                        compose.depends_on.entry(plain_name(&name)).or_insert(Milestone::Started);
                    }
                }
            }
            "container_name" => compose.aliases.push(field.text()?),
            "hostname" => {
                compose.hostname = field.text()?;
                compose.aliases.push(compose.hostname.clone());
            }
            "extra_hosts" => {
                for pair in field.pairs()? {
                    let text =
                        pair.value.map_or(pair.name.clone(), |ip| format!("{}:{ip}", pair.name));
                    let parts =
                        text.split_once(':').map(|(name, ip)| (name, ip.trim_matches(['[', ']'])));
                    let parts =
                        parts.filter(|(_, ip)| *ip == HOST_GATEWAY || ip.parse::<IpAddr>().is_ok());
                    let (name, ip) = parts.ok_or_else(|| pair.field.wrong("NAME:ADDRESS"))?;
                    self.spec
                        .host_aliases
                        .push(HostAlias { ip: ip.to_string(), hostnames: vec![name.into()] });
                }
            }
            "dns" => compose.dns = field.texts()?,
            "sysctls" => {
                compose.sysctls = field
                    .pairs()?
                    .into_iter()
                    .map(|pair| (pair.name, pair.value.unwrap_or_default()))
                    .collect()
            }
            // Other services can reach every port anyway. `expose` tells a Service which container
            // has the port.
            "expose" => {
                for item in field.items() {
                    let room = MAX_EXPOSED.saturating_sub(container.ports.len());
                    match exposed(&item.text()?).filter(|ports| ports.len() <= room) {
                        Some(ports) => container.ports.extend(ports),
                        None => self.findings.warn(item.problem(format!(
                            "is left out: a Service can find up to {MAX_EXPOSED} ports, each written as 80 or 53/udp"
                        ))),
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn finish_network(
        &mut self,
        service: &Field<'a>,
        container: &mut Container,
        compose: &mut Compose,
    ) {
        compose.aliases.dedup();
        let Some(ports) = service.get("ports").filter(|_| !container.ports.is_empty()) else {
            return;
        };
        match &compose.network {
            Network::Own => return,
            Network::Of(name) => self.findings.refuse(
                ports
                    .problem("cannot be combined with another service's network")
                    .hint(format!("move them to {name}")),
            ),
            Network::Host | Network::None => {
                self.findings.warn(ports.problem("do nothing in this network_mode"))
            }
        }
        container.ports.clear();
        compose.picked_ports.clear();
    }
}

fn range(text: &str) -> Option<RangeInclusive<u16>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.parse().ok()?..=last.parse().ok()?)
        .filter(|range: &RangeInclusive<u16>| (1..=MAX_LIST_ITEMS).contains(&range.len()))
}

fn exposed(text: &str) -> Option<Vec<ContainerPort>> {
    let (numbers, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
    let port = |number| docker_run::port(&format!("{number}:{number}/{protocol}"));
    range(numbers)?.map(|number| Some(ContainerPort { host_port: 0, ..port(number)? })).collect()
}

fn ports(item: &Field<'_>) -> Outcome<Vec<ContainerPort>> {
    let text = if item.value.is_object() {
        item.only("target published host_ip protocol mode name app_protocol")?;
        let [ip, host, inside, protocol] =
            ["host_ip", "published", "target", "protocol"].map(|key| item.text_of(key));
        format!("{}:{}:{}/{}", ip?, host?, inside?, protocol?)
    } else {
        item.text()?
    };
    let (numbers, protocol) = text.split_once('/').unwrap_or((&text, ""));
    let protocol = if protocol.is_empty() { "tcp" } else { protocol };
    let mut parts = numbers.rsplitn(3, ':');
    let [inside, host, ip] = [(); 3].map(|()| parts.next().unwrap_or_default());
    let is_picked = host.is_empty() || host == "0";
    let pairs = range(if is_picked { inside } else { host })
        .zip(range(inside))
        .filter(|(host, inside)| host.len() == inside.len());
    let ports = pairs.and_then(|(host, inside)| {
        let port = |(host, inside)| docker_run::port(&format!("{ip}:{host}:{inside}/{protocol}"));
        let picked = |port: ContainerPort| {
            if is_picked { ContainerPort { host_port: 0, ..port } } else { port }
        };
        host.zip(inside).map(|it| port(it).map(picked)).collect()
    });
    ports.ok_or_else(|| {
        item.wrong(&format!(
            "[[IP:]BOARD-PORT:]PORT[/udp], with ranges of the same length, up to {MAX_LIST_ITEMS}"
        ))
    })
}
