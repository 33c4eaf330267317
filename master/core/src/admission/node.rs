//! What an operator's edit does to a node.

use std::sync::Arc;

use drupe_model::api::failure::Failure;
use drupe_model::node::{Effect, KEEP_ALIVE_ANNOTATION};
use drupe_model::{Findings, Kind, Node, Object, Problem, Time, validate};
use drupe_wire::limits::KEEP_ALIVE_SECONDS;

/// Whatever the user changed in the labels becomes the operator's word.
pub fn update(
    old: &Node,
    new: &mut Node,
    now: Time,
    warnings: &mut Vec<Problem>,
) -> Result<(), Failure> {
    let mut findings = Findings::default();
    validate::operator_labels("metadata.labels", &new.metadata.labels, &mut findings);
    if new.metadata.annotations.contains_key(KEEP_ALIVE_ANNOTATION) && new.keep_alive().is_none() {
        let (least, most) = KEEP_ALIVE_SECONDS.into_inner();
        findings.refuse(Problem::new(
            format!("metadata.annotations.{KEEP_ALIVE_ANNOTATION}"),
            format!("must be from {least} to {most} seconds"),
        ));
    }
    if !findings.errors.is_empty() {
        return Err(Failure::invalid(&old.metadata.key(Kind::Node), &findings.errors));
    }
    new.status = old.status.clone();
    let wanted = std::mem::take(&mut new.metadata.labels);
    let operator = &mut new.status.attributes.operator;
    operator.retain(|key, _| wanted.contains_key(key));
    let changed = wanted.iter().filter(|(key, value)| old.metadata.labels.get(*key) != Some(value));
    operator.extend(changed.map(|(key, value)| (key.clone(), value.clone())));
    new.relabel();
    for (key, value) in new.metadata.labels.iter().filter(|(key, _)| !wanted.contains_key(*key)) {
        let problem = Problem::new(
            format!("metadata.labels.{key}"),
            format!("is now {value:?}, as the board says"),
        );
        warnings.push(problem.hint("a board's own label can be overruled, but not removed"));
    }
    new.follow_roles(old);

    // Tolerations count their seconds from here.
    for taint in new.spec.taints.iter_mut().filter(|taint| taint.effect == Some(Effect::NoExecute))
    {
        let before =
            old.spec.taints.iter().find(|was| (&was.key, was.effect) == (&taint.key, taint.effect));
        taint.time_added = taint.time_added.or(before.and_then(|was| was.time_added)).or(Some(now));
    }
    Ok(())
}

/// A patch that names a node's label makes it the operator's, even if the board says the same today.
pub fn set_operator_labels(object: &mut Object, patch: &serde_json::Value) {
    let Object::Node(node) = object else { return };
    let Node { metadata, status, .. } = Arc::make_mut(node);
    let named =
        metadata.labels.iter().filter(|(key, _)| patch["metadata"]["labels"][key].is_string());
    status.attributes.operator.extend(named.map(|(key, value)| (key.clone(), value.clone())));
}
