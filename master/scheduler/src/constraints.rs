//! A pod's constraints on the node itself, which do not depend on other pods.

use drupe_model::Node;
use drupe_model::meta::Metadata;
use drupe_model::node_labels::{MANAGER_LABEL, PUBLIC_LABEL};
use drupe_model::pod_spec::PodSpec;
use drupe_model::pod_spec::affinity::NodeTerm;
use drupe_model::pod_spec::enforced::{COLLECTIONS_ANNOTATION, EnforcedAffinity, Roles};
use drupe_model::selector::{Operator, Requirement};
use drupe_model::taint::{CORDON_TAINT, Effect, Taint, Toleration};

#[derive(Clone, PartialEq)]
pub struct NodeConstraints {
    /// The node that `nodeName` requires.
    pub(crate) named: Option<String>,
    pub(crate) clauses: Vec<Clause>,
    pub(crate) tolerance: Tolerance,
}

/// A list of terms, of which a node must match at least one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Clause {
    /// The role, plane or collections that the clause enforces. It is `None` for the pod's own
    /// selector or affinity.
    pub enforced: Option<EnforcedAffinity>,
    pub terms: Vec<NodeTerm>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Tolerance {
    tolerations: Vec<Toleration>,
    /// Whether the pod's author is not an administrator. Such a pod runs on a manager only if it
    /// tolerates the manager taint by name.
    is_confined: bool,
}

impl Clause {
    pub fn admits(&self, node: &Node) -> bool {
        self.terms.iter().any(|term| term.matches(&node.metadata))
    }
}

impl Tolerance {
    pub fn needs_explicit_toleration(&self, taint: &Taint) -> bool {
        self.is_confined && taint.key == MANAGER_LABEL
    }

    pub fn covers(&self, taint: &Taint) -> bool {
        let counts = |toleration: &&Toleration| {
            !self.needs_explicit_toleration(taint) || toleration.names_managers()
        };
        self.tolerations.iter().filter(counts).any(|toleration| toleration.tolerates(taint))
    }

    /// Whether a cordon keeps the pod off the node. As in Kubernetes, a cordon acts as a taint that
    /// pods can tolerate.
    pub fn is_cordoned_off(&self, node: &Node) -> bool {
        node.spec.unschedulable && !self.covers(&Taint::no_schedule(CORDON_TAINT))
    }

    pub fn is_blocked_by(&self, taint: &Taint) -> bool {
        taint.effect != Some(Effect::PreferNoSchedule) && !self.covers(taint)
    }
}

impl NodeConstraints {
    pub fn new(metadata: &Metadata, spec: &PodSpec, has_planes: bool) -> Self {
        let labels = spec
            .node_selector
            .iter()
            .map(|(key, value)| Requirement::new(key, Operator::In, [value]));
        let selector = Some(NodeTerm::of(labels)).filter(|term| !term.is_empty());
        let own = [Vec::from_iter(selector), spec.affinity.node_affinity.required_terms().to_vec()];
        let enforced_clauses = EnforcedAffinity::all(&metadata.annotations, has_planes)
            .map(|enforced| Clause { terms: enforced.terms(), enforced: Some(enforced) });
        Self {
            named: Some(spec.node_name.to_string()).filter(|name| !name.is_empty()),
            clauses: (own.into_iter().filter(|terms| !terms.is_empty()))
                .map(|terms| Clause { enforced: None, terms })
                .chain(enforced_clauses)
                .collect(),
            tolerance: Tolerance {
                tolerations: (spec.tolerations.iter().cloned())
                    .chain(Self::implicit_toleration(metadata))
                    .collect(),
                is_confined: metadata.annotations.contains_key(COLLECTIONS_ANNOTATION),
            },
        }
    }

    /// Returns the implicit toleration for public nodes, if the pod asks for the public role.
    fn implicit_toleration(metadata: &Metadata) -> Option<Toleration> {
        let roles = Roles::of(&metadata.annotations).ok()?;
        roles.public.then(|| Toleration {
            effect: Some(Effect::NoSchedule),
            ..Toleration::of(PUBLIC_LABEL)
        })
    }

    /// Whether the node has the labels that the pod needs, whatever its state and its taints.
    pub fn selects(&self, node: &Node) -> bool {
        self.clauses.iter().all(|clause| clause.admits(node))
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerance.covers(taint)
    }
}
