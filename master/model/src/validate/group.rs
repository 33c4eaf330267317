//! What makes a node group valid.

use drupe_wire::names;

use super::{is_too_long, labels, operator_labels, taints};
use crate::group::MAX_MACHINES;
use crate::node::NodeSpec;
use crate::problem::join;
use crate::{Findings, NodeGroup, Problem};

const MAX_VALUE_BYTES: usize = 4096;

pub(super) fn group(group: &NodeGroup, findings: &mut Findings) {
    let spec = &group.spec;
    if group.node_name(MAX_MACHINES).len() > 63 {
        findings.refuse(
            Problem::new("metadata.name", "is too long to start its nodes' names")
                .hint("use 58 characters at most"),
        );
    }
    labels("spec.nodeLabels", &spec.node_labels, findings);
    operator_labels("spec.nodeLabels", &spec.node_labels, findings);
    taints(&NodeSpec { taints: spec.taints.clone(), ..NodeSpec::default() }, findings);
    if !(spec.min..=MAX_MACHINES).contains(&spec.max) {
        findings
            .refuse(Problem::new("spec.max", format!("must be from spec.min to {MAX_MACHINES}")));
    }
    if spec.replicas.is_some_and(|count| !(spec.min..=spec.max).contains(&count)) {
        let problem =
            Problem::new("spec.replicas", format!("must be from {} to {}", spec.min, spec.max));
        findings.refuse(problem.hint("change spec.min or spec.max too"));
    }
    if names::dns_name(&spec.provisioner).is_err() {
        let problem = Problem::new(
            "spec.provisioner",
            "must be a file's name, in lower case and with no folder",
        );
        findings.refuse(problem.hint("put the program in the master's --provisioner-dir"));
    }
    if spec.boot_seconds == Some(0) {
        findings.refuse(Problem::new("spec.bootSeconds", "must be 1 or more"));
    }
    is_too_long("spec.parameters", spec.parameters.len(), findings);
    for (name, value) in &spec.parameters {
        let is_name = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_';
        if !(1..=64).contains(&name.len()) || !name.bytes().all(is_name) {
            findings.refuse(Problem::new(
                join("spec.parameters", name),
                "must be named with up to 64 of a to z, digits and _",
            ));
        } else if value.len() > MAX_VALUE_BYTES || value.contains('\0') {
            findings.refuse(Problem::new(
                join("spec.parameters", name),
                format!("must be text of at most {MAX_VALUE_BYTES} bytes"),
            ));
        }
    }
}
