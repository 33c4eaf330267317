//! What makes users and grants valid.

use drupe_wire::names;

use crate::people::{GrantSpec, Role};
use crate::{Findings, Problem, collection};

pub(super) fn subject(text: &str) -> names::Verdict {
    let checked = match text.split_once('/') {
        Some((namespace, name)) => names::dns_label(namespace).and(names::dns_name(name)),
        None => names::dns_name(text),
    };
    checked.or(Err("must be a user's name, or a service account's as NAMESPACE/NAME"))
}

pub(super) fn grant(spec: &GrantSpec, findings: &mut Findings) {
    findings.name("spec.subject", &spec.subject, subject);
    if !spec.namespace.is_empty() {
        findings.name("spec.namespace", &spec.namespace, names::dns_label);
    }
    match spec.role {
        None => findings.refuse(
            Problem::new("spec.role", "is required")
                .hint("choose from viewer, deployer, admin, scheduler, privileged"),
        ),
        Some(Role::Scheduler) => {
            findings.name("spec.collection", &spec.collection, collection::check);
        }
        Some(_) if spec.collection.is_empty() => {}
        Some(_) => {
            findings.refuse(Problem::new("spec.collection", "goes only with the role scheduler"));
        }
    }
}
