//! The node labels that Drupe interprets.

use drupe_wire::{Labels, names};

use crate::collection;
use crate::problem::{Findings, Problem, join};

pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

/// The labels that give a node its role. The first two are also the keys of the roles' taints.
pub const MANAGER_LABEL: &str = "node-role.kubernetes.io/control-plane";
pub const PUBLIC_LABEL: &str = "node-role.kubernetes.io/public";
pub const REGISTRY_LABEL: &str = "node-role.kubernetes.io/registry";
pub const COLLECTION_LABEL: &str = "drupe.io/collection";
/// Names the NodeGroup of a node, and of the token that it joins with. A board cannot set this
/// label itself.
pub const GROUP_LABEL: &str = "drupe.io/group";

pub(crate) const NO_BOARD_HAS: &str = "has a value that no board has";

/// Checks the labels that an operator gives a node. This is separate from Node validation, because
/// a Node in a file given to `drupe plan` may come from any cluster.
pub fn validate_operator_labels(path: &str, labels: &Labels, findings: &mut Findings) {
    for (key, value) in labels {
        if let Err(rule) = names::attribute(key, value) {
            findings.refuse(Problem::new(join(path, key), NO_BOARD_HAS).hint(rule));
        }
    }
    if let Some(value) = labels.get(COLLECTION_LABEL) {
        let collection = collection::from_label_value(value);
        findings.name(&join(path, COLLECTION_LABEL), &collection, collection::check);
    }
    if labels.contains_key(MANAGER_LABEL) && labels.contains_key(PUBLIC_LABEL) {
        let problem = Problem::new(join(path, PUBLIC_LABEL), "makes a master a public agent too");
        findings.refuse(problem.hint("choose one role, with `drupe node role`"));
    }
}
