//! NetworkPolicy: the connections that some pods may accept and open.

use drupe_macros::schema;
use drupe_wire::assignment::Protocol;
use drupe_wire::names;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::kinds::pod::Pod;
use crate::meta::Metadata;
use crate::pod_spec::probe::Port;
use crate::problem::{Findings, Problem, join};
use crate::resource::{Api, Column, Resource, SelectableField, Storage, Workload, comma_list};
use crate::schema::string_enums;
use crate::selector::LabelSelector;
use crate::validate::{items, label_selector};

/// Limits the connections of some pods. A pod that several policies select may have the connections
/// that any of them allows.
#[schema(kind)]
pub struct NetworkPolicy {
    /// The object's name, labels and annotations.
    #[field(proto = 1)]
    pub metadata: Metadata,
    /// The pods and their rules.
    #[field(proto = 2)]
    pub spec: NetworkPolicySpec,
}

/// A policy's pods and rules.
#[schema]
pub struct NetworkPolicySpec {
    /// The pods of the policy's namespace that it applies to. An empty selector selects them all.
    #[field(proto = 1)]
    pub pod_selector: Option<LabelSelector>,
    /// The directions that the policy limits. The default is `Ingress`, and also `Egress` if there
    /// are egress rules.
    #[field(proto = 4)]
    pub policy_types: Vec<Direction>,
    /// The connections that the pods accept.
    #[field(proto = 2)]
    pub ingress: Vec<IngressPolicyRule>,
    /// The connections that the pods may open.
    #[field(proto = 3)]
    pub egress: Vec<EgressPolicyRule>,
}

/// Allows some incoming connections.
#[schema]
pub struct IngressPolicyRule {
    /// The clients. An empty list allows all.
    #[field(proto = 2)]
    pub from: Vec<PolicyPeer>,
    /// The pod's ports. An empty list allows all.
    #[field(proto = 1)]
    pub ports: Vec<PolicyPort>,
}

/// Allows some outgoing connections.
#[schema]
pub struct EgressPolicyRule {
    /// The servers. An empty list allows all.
    #[field(proto = 2)]
    pub to: Vec<PolicyPeer>,
    /// The servers' ports. An empty list allows all.
    #[field(proto = 1)]
    pub ports: Vec<PolicyPort>,
}

/// The other end of a connection: either some pods, or a range of addresses.
#[schema]
pub struct PolicyPeer {
    /// The pods. The default is all pods of the selected namespaces.
    #[field(proto = 1)]
    pub pod_selector: Option<LabelSelector>,
    /// The pods' namespaces. The default is the policy's own.
    #[field(proto = 2)]
    pub namespace_selector: Option<LabelSelector>,
    /// A range of addresses.
    #[field(proto = 3)]
    pub ip_block: Option<IpBlock>,
}

/// A range of addresses.
#[schema]
pub struct IpBlock {
    /// The range, such as `192.168.1.0/24`.
    #[field(proto = 1)]
    pub cidr: String,
    /// Parts of the range to leave out.
    #[field(proto = 2)]
    pub except: Vec<String>,
}

/// A port, or a range of ports.
#[schema]
pub struct PolicyPort {
    /// The default is `TCP`.
    #[field(proto = 1)]
    pub protocol: Option<Protocol>,
    /// The port's number, or its name in the server's pod. The default is every port.
    #[field(proto = 2)]
    pub port: Option<Port>,
    /// The last port of a range that starts at `port`.
    #[field(proto = 3)]
    pub end_port: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Direction {
    Ingress,
    Egress,
}

string_enums!(Direction);

impl Resource for NetworkPolicy {
    const API: Api = Api::NAMESPACED;
    const STORAGE: Storage<Self> = Storage::Whole;
    const WORKLOAD: Option<Workload<Self>> = None;
    const COLUMNS: &[Column<Self>] = &[
        Column::NAME,
        Column::new("Pod-Selector", |it, _| {
            comma_list(it.spec.pod_selector.iter().flat_map(LabelSelector::requirements))
        }),
        Column::AGE,
    ];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] = &[];

    fn spec(&self) -> impl PartialEq + Serialize {
        &self.spec
    }

    fn set_defaults(&mut self) {
        let spec = &mut self.spec;
        spec.pod_selector.get_or_insert_default();
        if spec.policy_types.is_empty() {
            spec.policy_types.push(Direction::Ingress);
            spec.policy_types.extend((!spec.egress.is_empty()).then_some(Direction::Egress));
        }
        let ingress = spec.ingress.iter_mut().flat_map(|rule| &mut rule.ports);
        for port in ingress.chain(spec.egress.iter_mut().flat_map(|rule| &mut rule.ports)) {
            port.protocol.get_or_insert_default();
        }
    }

    fn validate(&self, findings: &mut Findings) {
        let spec = &self.spec;
        spec.pod_selector.iter().for_each(|it| label_selector("spec.podSelector", it, findings));
        for (path, rule) in items("spec.ingress", &spec.ingress, findings) {
            validate_rule(&path, ("from", &rule.from), &rule.ports, findings);
        }
        for (path, rule) in items("spec.egress", &spec.egress, findings) {
            validate_rule(&path, ("to", &rule.to), &rule.ports, findings);
        }
        let lists = [
            ("spec.ingress", Direction::Ingress, spec.ingress.len()),
            ("spec.egress", Direction::Egress, spec.egress.len()),
        ];
        for (path, direction, _) in
            lists.into_iter().filter(|(_, it, rules)| *rules > 0 && !self.limits(*it))
        {
            let problem = Problem::new(path, "has no effect");
            findings.warn(problem.hint(format!("add {direction:?} to policyTypes")));
        }
    }

    fn prepare_update(&mut self, _: &Self) -> Result<(), Problem> {
        Ok(())
    }
}

impl NetworkPolicy {
    /// As in Kubernetes, no policy applies to a pod on the host network.
    pub fn selects(&self, pod: &Pod) -> bool {
        pod.metadata.namespace == self.metadata.namespace
            && !pod.spec.host_network
            && self.spec.pod_selector.iter().all(|it| it.matches(&pod.metadata.labels))
    }

    pub fn limits(&self, direction: Direction) -> bool {
        self.spec.policy_types.contains(&direction)
    }

    /// The peers and the ports of each rule for this direction.
    pub fn rules(&self, direction: Direction) -> Vec<(&[PolicyPeer], &[PolicyPort])> {
        match direction {
            Direction::Ingress => {
                self.spec.ingress.iter().map(|it| (&*it.from, &*it.ports)).collect()
            }
            Direction::Egress => self.spec.egress.iter().map(|it| (&*it.to, &*it.ports)).collect(),
        }
    }
}

fn validate_rule(
    path: &str,
    (field, peers): (&str, &[PolicyPeer]),
    ports: &[PolicyPort],
    findings: &mut Findings,
) {
    for (path, peer) in items(&join(path, field), peers, findings) {
        let selectors =
            [("podSelector", &peer.pod_selector), ("namespaceSelector", &peer.namespace_selector)];
        for (field, selector) in selectors {
            selector.iter().for_each(|it| label_selector(&join(&path, field), it, findings));
        }
        match (&peer.ip_block, selectors.iter().any(|(_, it)| it.is_some())) {
            (None, true) => {}
            (Some(block), false) => validate_block(&join(&path, "ipBlock"), block, findings),
            (None, false) => findings.refuse(Problem::new(path, "needs a selector or an ipBlock")),
            (Some(_), true) => {
                findings.refuse(Problem::new(
                    join(&path, "ipBlock"),
                    "cannot be combined with a selector",
                ));
            }
        }
    }
    for (path, port) in items(&join(path, "ports"), ports, findings) {
        match (&port.port, port.end_port) {
            (Some(Port::Number(0)), _) => {
                findings.refuse(Problem::new(join(&path, "port"), "must be from 1 to 65535"));
            }
            (Some(Port::Number(first)), Some(last)) if *first <= last => {}
            (_, Some(_)) => {
                let cause = "needs a port that is a number, and not above it";
                findings.refuse(Problem::new(join(&path, "endPort"), cause));
            }
            (Some(Port::Name(name)), None) => findings.name(&join(&path, "port"), name, port_name),
            (_, None) => {}
        }
    }
}

fn port_name(text: &str) -> names::Verdict {
    names::dns_label(text)?;
    let has_letter = text.contains(|c: char| c.is_ascii_alphabetic());
    has_letter.then_some(()).ok_or("is a number in quotes; remove the quotes")
}

fn validate_block(path: &str, block: &IpBlock, findings: &mut Findings) {
    let Ok(range) = block.cidr.parse::<IpNet>() else {
        let problem = Problem::new(join(path, "cidr"), "is not a range of addresses");
        return findings.refuse(
            problem.hint("write it as in 192.168.1.0/24, or 192.168.1.5/32 for one address"),
        );
    };
    for (path, part) in items(&join(path, "except"), &block.except, findings) {
        if !part
            .parse::<IpNet>()
            .is_ok_and(|part| range.contains(&part) && part.prefix_len() > range.prefix_len())
        {
            findings.refuse(Problem::new(path, format!("must be a smaller range inside {range}")));
        }
    }
}
