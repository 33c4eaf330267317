//! Node affinity, pod affinity and topology spread constraints.

use drupe_macros::schema;
use serde::{Deserialize, Serialize};

use crate::defaulted::Defaulted;
use crate::meta::Metadata;
use crate::schema::string_enums;
use crate::selector::{LabelSelector, Operator, Requirement};

/// The only field that `matchFields` can test.
pub const NAME_FIELD: &str = "metadata.name";

/// Rules about a pod's node and about the pods near it.
#[schema(hash_order = "nodeAffinity podAffinity podAntiAffinity")]
pub struct Affinity {
    /// Rules about the node's labels.
    #[field(proto = 1)]
    pub node_affinity: Defaulted<NodeAffinity>,
    /// Pods to run near.
    #[field(proto = 2)]
    pub pod_affinity: Defaulted<PodAffinity>,
    /// Pods to keep away from.
    #[field(proto = 3)]
    pub pod_anti_affinity: Defaulted<PodAffinity>,
}

/// Rules about a node's labels.
#[schema(
    hash_order = "requiredDuringSchedulingIgnoredDuringExecution preferredDuringSchedulingIgnoredDuringExecution"
)]
pub struct NodeAffinity {
    /// The selector that a node must match.
    #[field(proto = 1)]
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Option<NodeSelector>,
    /// Preferences. A node scores higher for each one that it matches.
    #[field(proto = 2)]
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    pub preferred: Vec<PreferredNodeTerm>,
}

/// Chooses nodes.
#[schema(atomic, hash_order = "nodeSelectorTerms")]
pub struct NodeSelector {
    /// One of the terms must match.
    #[field(proto = 1)]
    pub node_selector_terms: Vec<NodeTerm>,
}

/// A set of node requirements. All of them must match, and an empty term matches no node.
#[schema(hash_order = "matchExpressions matchFields")]
#[derive(Eq, Hash)]
pub struct NodeTerm {
    /// Tests of the node's labels.
    #[field(proto = 1)]
    pub match_expressions: Vec<Requirement>,
    /// Tests of the node's `metadata.name`.
    #[field(proto = 2)]
    pub match_fields: Vec<Requirement>,
}

/// A preference for some nodes.
#[schema(hash_order = "weight preference")]
pub struct PreferredNodeTerm {
    /// The weight of the preference, from 1 to 100.
    #[field(proto = 1)]
    pub weight: u32,
    /// The nodes that get the weight.
    #[field(proto = 2)]
    pub preference: NodeTerm,
}

/// Rules about other pods.
#[schema(
    hash_order = "requiredDuringSchedulingIgnoredDuringExecution preferredDuringSchedulingIgnoredDuringExecution"
)]
pub struct PodAffinity {
    /// Every one of these terms must hold.
    #[field(proto = 1)]
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Vec<PodTerm>,
    /// Each of these terms changes a node's score.
    #[field(proto = 2)]
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    pub preferred: Vec<PreferredPodTerm>,
}

/// Selects other pods, and defines which nodes count as near them.
#[schema(
    hash_order = "labelSelector namespaces namespaceSelector topologyKey matchLabelKeys mismatchLabelKeys"
)]
pub struct PodTerm {
    /// Selects the pods by their labels. If unset, no pod matches.
    #[field(proto = 1)]
    pub label_selector: Option<LabelSelector>,
    /// The namespaces to search. If this and `namespaceSelector` are both unset, only this pod's
    /// namespace is searched.
    #[field(proto = 2)]
    pub namespaces: Vec<String>,
    /// Chooses more namespaces by their labels.
    #[field(proto = 4)]
    pub namespace_selector: Option<LabelSelector>,
    /// Nodes with the same value of this label count as near to each other.
    #[field(proto = 3)]
    pub topology_key: String,
    /// Labels whose values the pods must share with this pod.
    #[field(proto = 5)]
    pub match_label_keys: Vec<String>,
    /// Labels whose values the pods must not share with this pod.
    #[field(proto = 6)]
    pub mismatch_label_keys: Vec<String>,
}

/// A preference about other pods.
#[schema(hash_order = "weight podAffinityTerm")]
pub struct PreferredPodTerm {
    /// The weight of the preference, from 1 to 100.
    #[field(proto = 1)]
    pub weight: u32,
    /// The pods that the preference is about.
    #[field(proto = 2)]
    pub pod_affinity_term: PodTerm,
}

/// Spreads pods evenly over domains. A domain is the set of nodes that have the same value for a
/// label.
#[schema(
    hash_order = "maxSkew topologyKey whenUnsatisfiable labelSelector minDomains nodeAffinityPolicy \
    nodeTaintsPolicy matchLabelKeys"
)]
pub struct SpreadConstraint {
    /// The largest allowed difference between a domain's pod count and the lowest count of any
    /// domain.
    #[field(proto = 1)]
    pub max_skew: u32,
    /// The label that defines the domains.
    #[field(proto = 2)]
    pub topology_key: String,
    /// Whether the rule is required or only preferred.
    #[field(proto = 3)]
    pub when_unsatisfiable: Option<Unsatisfiable>,
    /// The pods to count.
    #[field(proto = 4)]
    pub label_selector: Option<LabelSelector>,
    /// With fewer domains than this, the lowest count is taken to be zero.
    #[field(proto = 5)]
    pub min_domains: Option<u32>,
    /// Whether to leave out nodes that the pod's selector rejects. The default is `Honor`.
    #[field(proto = 6)]
    pub node_affinity_policy: Option<Inclusion>,
    /// Whether to leave out nodes with taints that the pod does not tolerate. The default is
    /// `Ignore`.
    #[field(proto = 7)]
    pub node_taints_policy: Option<Inclusion>,
    /// Labels whose values the counted pods must share with this pod.
    #[field(proto = 8)]
    pub match_label_keys: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Unsatisfiable {
    DoNotSchedule,
    ScheduleAnyway,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Inclusion {
    Honor,
    Ignore,
}

string_enums!(Unsatisfiable, Inclusion);

impl NodeTerm {
    pub fn of(labels: impl IntoIterator<Item = Requirement>) -> Self {
        Self { match_expressions: labels.into_iter().collect(), match_fields: Vec::new() }
    }

    /// Returns a term that matches only this node.
    pub fn named(node: &str) -> Self {
        let name = Requirement::new(NAME_FIELD, Operator::In, [node]);
        Self { match_expressions: Vec::new(), match_fields: vec![name] }
    }

    pub fn is_empty(&self) -> bool {
        self.match_expressions.is_empty() && self.match_fields.is_empty()
    }

    pub fn matches(&self, node: &Metadata) -> bool {
        !self.is_empty() && self.unmet(node).next().is_none()
    }

    /// Returns each requirement that the node fails, with the node's actual value.
    pub fn unmet<'a>(
        &'a self,
        node: &'a Metadata,
    ) -> impl Iterator<Item = (&'a Requirement, Option<&'a str>)> {
        let label = |key| node.labels.get(key).map(String::as_str);
        (self.match_expressions.iter().map(move |wanted| (wanted, label(&wanted.key))))
            .chain(self.match_fields.iter().map(|wanted| (wanted, Some(&*node.name))))
            .filter(|(wanted, actual)| !wanted.admits(*actual))
    }
}

impl NodeAffinity {
    pub fn required_terms(&self) -> &[NodeTerm] {
        self.required.as_ref().map_or(&[], |required| &required.node_selector_terms)
    }

    pub fn require(&mut self, term: NodeTerm) {
        self.required = Some(NodeSelector { node_selector_terms: vec![term] });
    }
}

impl SpreadConstraint {
    pub fn is_hard(&self) -> bool {
        self.when_unsatisfiable != Some(Unsatisfiable::ScheduleAnyway)
    }
}
