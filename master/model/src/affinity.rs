//! What a pod wants of its node, and of the pods around it.

use drupe_wire::records;
use serde::{Deserialize, Serialize};

use crate::Node;
use crate::selector::{LabelSelector, Operator, Requirement};

/// The only field that `matchFields` can test.
pub const NAME_FIELD: &str = "metadata.name";

records! {
    pub struct Affinity {
        pub node_affinity: NodeAffinity,
        pub pod_affinity: PodAffinity,
        pub pod_anti_affinity: PodAffinity,
    }

    pub struct NodeAffinity {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        pub required: Option<NodeSelector>,
        #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
        pub preferred: Vec<PreferredNodeTerm>,
    }

    /// One of the terms must match.
    pub struct NodeSelector {
        pub node_selector_terms: Vec<NodeTerm>,
    }

    /// Every part must match, and an empty term matches nothing.
    #[derive(Eq, Hash)]
    pub struct NodeTerm {
        pub match_expressions: Vec<Requirement>,
        pub match_fields: Vec<Requirement>,
    }

    pub struct PreferredNodeTerm {
        pub weight: u32,
        pub preference: NodeTerm,
    }

    pub struct PodAffinity {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        pub required: Vec<PodTerm>,
        #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
        pub preferred: Vec<PreferredPodTerm>,
    }

    pub struct PodTerm {
        /// Absent matches no pod.
        pub label_selector: Option<LabelSelector>,
        /// With neither this nor the next, it is the pod's own namespace.
        pub namespaces: Vec<String>,
        pub namespace_selector: Option<LabelSelector>,
        /// Nodes with the same value of this label count as one place.
        pub topology_key: String,
        pub match_label_keys: Vec<String>,
        pub mismatch_label_keys: Vec<String>,
    }

    pub struct PreferredPodTerm {
        pub weight: u32,
        pub pod_affinity_term: PodTerm,
    }

    pub struct SpreadConstraint {
        pub max_skew: u32,
        pub topology_key: String,
        pub when_unsatisfiable: Option<Unsatisfiable>,
        pub label_selector: Option<LabelSelector>,
        pub min_domains: Option<u32>,
        pub node_affinity_policy: Option<Inclusion>,
        pub node_taints_policy: Option<Inclusion>,
        pub match_label_keys: Vec<String>,
    }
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

impl NodeTerm {
    pub fn of(labels: impl IntoIterator<Item = Requirement>) -> Self {
        Self { match_expressions: labels.into_iter().collect(), match_fields: Vec::new() }
    }

    /// Matches that node alone.
    pub fn named(node: &str) -> Self {
        let name = Requirement::new(NAME_FIELD, Operator::In, [node]);
        Self { match_expressions: Vec::new(), match_fields: vec![name] }
    }

    pub fn is_empty(&self) -> bool {
        self.match_expressions.is_empty() && self.match_fields.is_empty()
    }

    pub fn matches(&self, node: &Node) -> bool {
        !self.is_empty() && self.unmet(node).next().is_none()
    }

    /// Each requirement that the node fails, with the value that it has.
    pub fn unmet<'a>(
        &'a self,
        node: &'a Node,
    ) -> impl Iterator<Item = (&'a Requirement, Option<&'a str>)> {
        let label = |key| node.metadata.labels.get(key).map(String::as_str);
        (self.match_expressions.iter().map(move |wanted| (wanted, label(&wanted.key))))
            .chain(self.match_fields.iter().map(|wanted| (wanted, Some(&*node.metadata.name))))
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
