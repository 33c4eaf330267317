//! The text for each rejection: kube-scheduler's summary, a detailed reason, and a suggested fix.

use drupe_model::Node;
use drupe_model::node_labels::{HOSTNAME_LABEL, PUBLIC_LABEL};
use drupe_model::pod_spec::affinity::NAME_FIELD;
use drupe_model::pod_spec::enforced::{EnforcedAffinity, ROLES_ANNOTATION};
use drupe_model::quantity::{CPU, DISK, MEMORY, Quantity};
use drupe_model::selector::{Operator, Requirement};

use crate::constraints::Clause;
use crate::pod_selector::PodSelector;
use crate::rules::Rejection;
use crate::topology::{Counter, Subject};

/// A change that would remove a rejection. Its text completes "NODE would fit".
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Fix {
    /// How disruptive the change is. Waiting costs least, and overriding a role or a node name
    /// costs most.
    pub cost: u32,
    pub text: String,
}

impl Clause {
    /// Returns the unmet requirements of the term that is closest to matching.
    pub fn unmet<'a>(&'a self, node: &'a Node) -> Vec<(&'a Requirement, Option<&'a str>)> {
        let terms = self.terms.iter().filter(|term| !term.is_empty());
        terms
            .map(|term| term.unmet(&node.metadata).collect::<Vec<_>>())
            .min_by_key(Vec::len)
            .unwrap_or_default()
    }
}

impl Rejection<'_> {
    /// Returns the reason in kube-scheduler's wording, because people search for that text and
    /// scripts match it.
    pub fn summary(self) -> String {
        match self {
            Self::OtherNamed => "node(s) didn't match the requested node name",
            Self::Cordoned => "node(s) were unschedulable",
            Self::NotReady => "node(s) were not ready",
            Self::OldAgent(_) => "node(s) had an agent that is too old",
            Self::NoNetwork(_) => "node(s) were not on the network between boards",
            Self::Pressure(condition) => return format!("node(s) had {condition}"),
            Self::Taint(_) => "node(s) had untolerated taint(s)",
            Self::Labels(clause) => match clause.enforced {
                None => "node(s) didn't match Pod's node affinity/selector",
                Some(EnforcedAffinity::Private | EnforcedAffinity::Public) => {
                    "node(s) didn't have Pod's role"
                }
                Some(EnforcedAffinity::Plane(_)) => "node(s) weren't in Pod's plane",
                Some(EnforcedAffinity::Collections(_)) => "node(s) weren't in a granted collection",
            },
            Self::PortTaken(_) => "node(s) didn't have free ports for the requested pod ports",
            Self::TooManyPods(_) | Self::ShareTaken(_) => "Too many pods",
            Self::Insufficient { resource, .. } => return format!("Insufficient {resource}"),
            Self::NoDomain(_) => {
                "node(s) didn't match pod topology spread constraints (missing required label)"
            }
            Self::NoClaim(claim) => return format!("persistentvolumeclaim {claim:?} not found"),
            Self::NoVolume(_) => "node(s) didn't find available persistent volumes to bind",
            Self::DataElsewhere { .. } | Self::VolumeElsewhere(_) => {
                "node(s) didn't match PersistentVolume's node affinity"
            }
            Self::Skew { .. } => "node(s) didn't match pod topology spread constraints",
            Self::Affinity(_) => "node(s) didn't match pod affinity rules",
            Self::AntiAffinity(_) => "node(s) didn't match pod anti-affinity rules",
            Self::ExistingAntiAffinity(_) => {
                "node(s) didn't satisfy existing pods anti-affinity rules"
            }
        }
        .into()
    }

    /// Returns a phrase to follow the node's name. Nodes that fail in the same way get the same
    /// text.
    pub fn detail(self, node: &Node) -> String {
        match self {
            Self::OtherNamed => "is not the node that the pod names".into(),
            Self::Cordoned => "is cordoned".into(),
            Self::Pressure(condition) => format!("has {condition}"),
            Self::NoVolume(claim) => format!(
                "cannot give it the claim {claim}, for which no PersistentVolume is available"
            ),
            Self::VolumeElsewhere(claim) => {
                format!("cannot use any PersistentVolume that suits the claim {claim}")
            }
            Self::NotReady => "is not Ready".into(),
            Self::OldAgent(feature) => {
                format!("has an agent that is too old for {feature}; upgrade the agent")
            }
            Self::NoNetwork(feature) => {
                format!("is not on the network between boards, so it cannot enforce {feature}")
            }
            Self::Taint(taint) => format!("has the taint {taint}, which the pod does not tolerate"),
            Self::Labels(clause) => labels(clause, node),
            Self::PortTaken(port) => format!("has a pod on port {}", port.host_port),
            Self::TooManyPods(most) => format!("has the {most} pods that it can take"),
            Self::ShareTaken(own) => {
                format!(
                    "has {own} pods of this namespace, and reserves its remaining pod slots for other namespaces"
                )
            }
            Self::Insufficient { resource, wanted, free } => {
                format!(
                    "has {} of {resource} free, and the pod wants {}",
                    amount(resource, free),
                    amount(resource, wanted)
                )
            }
            Self::NoClaim(claim) => {
                format!("cannot give it the claim {claim}, which does not exist")
            }
            Self::DataElsewhere { claim, node } => {
                format!("is not {node}, which has the data of the claim {claim}")
            }
            Self::NoDomain(key) => format!("has no label {key}, over which the pod spreads"),
            Self::Skew { counter, skew, most } => {
                format!("would make the skew {skew} over {}, and the most is {most}", counter.key)
            }
            Self::Affinity(counter) if !node.metadata.labels.contains_key(&counter.key) => {
                format!(
                    "has no label {}, which is the topology key of the pod's affinity",
                    counter.key
                )
            }
            Self::Affinity(counter) => {
                format!(
                    "has no pod {}{}, and the pod wants one",
                    pod_selector(counter),
                    place(counter, node)
                )
            }
            Self::AntiAffinity(counter) => {
                format!(
                    "has a pod {}{}, and the pod wants none",
                    pod_selector(counter),
                    place(counter, node)
                )
            }
            Self::ExistingAntiAffinity(counter) => {
                format!(
                    "has a pod{} that keeps away those {}",
                    place(counter, node),
                    pod_selector(counter)
                )
            }
        }
    }

    pub fn fixes(self, node: &Node) -> Vec<Fix> {
        let (cost, text) = match self {
            Self::NotReady => (1, "if it were Ready".into()),
            Self::OldAgent(_) => (2, "if you upgrade the agent, with `drupe upgrade agent`".into()),
            Self::NoNetwork(_) => (
                2,
                "if you fix the board's network; `drupe describe node` says what is wrong".into(),
            ),
            Self::Cordoned => (2, "if it were uncordoned".into()),
            Self::Pressure(condition) => (2, format!("without its {condition}")),
            Self::NoVolume(claim) | Self::VolumeElsewhere(claim) => {
                (4, format!("with a PersistentVolume for the claim {claim}"))
            }
            Self::PortTaken(port) => (3, format!("if its port {} were free", port.host_port)),
            Self::TooManyPods(_) | Self::ShareTaken(_) => (3, "with one pod fewer".into()),
            Self::Insufficient { resource, wanted, free } => {
                (3, format!("with {} more of {resource} free", amount(resource, wanted - free)))
            }
            Self::Skew { counter, skew, .. } => {
                (3, format!("with a maxSkew of {skew} over {}", counter.key))
            }
            Self::NoClaim(claim) => (4, format!("with a PersistentVolumeClaim named {claim}")),
            Self::DataElsewhere { claim, node } => {
                (40, format!("with a new claim in place of {claim}, whose data is on {node}"))
            }
            Self::NoDomain(key) => (4, format!("with a label {key}")),
            Self::Affinity(counter) if !node.metadata.labels.contains_key(&counter.key) => {
                (4, format!("with a label {}", counter.key))
            }
            Self::Affinity(counter) => {
                (4, format!("with a pod {}{}", pod_selector(counter), place(counter, node)))
            }
            Self::AntiAffinity(counter) => {
                (5, format!("without its pod {}{}", pod_selector(counter), place(counter, node)))
            }
            Self::ExistingAntiAffinity(counter) => {
                (5, format!("without the pod{} that keeps this one away", place(counter, node)))
            }
            // The rejection for the public role already suggests the fix for this taint.
            Self::Taint(taint) if taint.key == PUBLIC_LABEL && node.is_public() => {
                return Vec::new();
            }
            Self::Taint(taint) => (5, format!("with a toleration of {taint}")),
            Self::Labels(clause) => match &clause.enforced {
                Some(EnforcedAffinity::Private) => {
                    (6, format!("with slave_public in the pod's {ROLES_ANNOTATION}"))
                }
                Some(EnforcedAffinity::Public) => {
                    (6, format!("after `drupe node role {} public`", node.metadata.name))
                }
                Some(EnforcedAffinity::Plane(label)) => (4, format!("with {label}=true")),
                Some(EnforcedAffinity::Collections(_)) => (
                    9,
                    format!(
                        "with a grant on {}, and that in the pod's drupe.io/collections",
                        node.collection()
                    ),
                ),
                None if clause.unmet(node).is_empty() => (9, "without the pod's empty term".into()),
                None => {
                    return clause
                        .unmet(node)
                        .into_iter()
                        .map(|(wanted, _)| label_fix(wanted))
                        .collect();
                }
            },
            Self::OtherNamed => (50, "without the pod's nodeName".into()),
        };
        vec![Fix { cost, text }]
    }
}

fn labels(clause: &Clause, node: &Node) -> String {
    match &clause.enforced {
        Some(EnforcedAffinity::Private) => {
            "is public, and the pod lacks the role slave_public".into()
        }
        Some(EnforcedAffinity::Public) => {
            "is not public, and the pod has only the role slave_public".into()
        }
        Some(EnforcedAffinity::Plane(label)) => {
            format!("lacks {label}=true, and so is not in the pod's plane")
        }
        Some(EnforcedAffinity::Collections(paths)) if paths.is_empty() => {
            format!("is in {}, and the pod's author had no grant to schedule", node.collection())
        }
        Some(EnforcedAffinity::Collections(paths)) => {
            format!("is in {}, and the pod is confined to {}", node.collection(), paths.join(", "))
        }
        None => {
            let unmet = clause.unmet(node).into_iter().map(|(wanted, actual)| match actual {
                _ if is_name(wanted) => format!("has a name that fails {wanted}"),
                Some(actual) => format!("has {}={actual}, and the pod wants {wanted}", wanted.key),
                None => format!("has no {}, and the pod wants {wanted}", wanted.key),
            });
            unmet
                .reduce(|all, next| format!("{all}; {next}"))
                .unwrap_or("cannot match the pod's empty term".into())
        }
    }
}

fn is_name(wanted: &Requirement) -> bool {
    [NAME_FIELD, HOSTNAME_LABEL].contains(&&*wanted.key)
}

fn label_fix(wanted: &Requirement) -> Fix {
    let (cost, text) = match (wanted.operator, wanted.values.first()) {
        _ if is_name(wanted) => (50, format!("without the pod's rule {wanted}")),
        (Some(Operator::In), Some(value)) => (4, format!("with {}={value}", wanted.key)),
        (Some(Operator::Exists), _) => (4, format!("with a label {}", wanted.key)),
        (Some(Operator::DoesNotExist), _) => (4, format!("without its label {}", wanted.key)),
        _ => (4, format!("with {wanted}")),
    };
    Fix { cost, text }
}

fn amount(resource: &str, millis: u64) -> String {
    match resource {
        MEMORY | DISK if millis >= (1 << 20) * 1000 => format!("{}Mi", millis.div_ceil(1000 << 20)),
        MEMORY | DISK => Quantity::from_bytes(millis.div_ceil(1000)).to_string(),
        CPU => format!("{millis}m"),
        _ => Quantity::from_millis(millis).to_string(),
    }
}

fn pod_selector(counter: &Counter) -> String {
    let pod_selectors: &[PodSelector] = match &*counter.subject {
        Subject::Matching(pod_selectors) => pod_selectors,
        Subject::Spread(pod_selector, _) | Subject::RuleOwners(pod_selector, _) => {
            std::slice::from_ref(pod_selector)
        }
    };
    let parts: Vec<_> = pod_selectors
        .iter()
        .flat_map(|pod_selector| &pod_selector.requirements)
        .map(ToString::to_string)
        .collect();
    if parts.is_empty() { "of any kind".into() } else { format!("labelled {}", parts.join(",")) }
}

/// Describes the node's topology domain, or returns an empty string if the domain is the node
/// itself.
fn place(counter: &Counter, node: &Node) -> String {
    let value = node.metadata.labels.get(&counter.key).filter(|_| counter.key != HOSTNAME_LABEL);
    value.map(|value| format!(" in its {}={value}", counter.key)).unwrap_or_default()
}
