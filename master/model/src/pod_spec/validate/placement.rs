//! Validation of a pod's placement rules.

use drupe_wire::{Labels, names};

use crate::collection;
use crate::meta::Metadata;
use crate::node_labels::NO_BOARD_HAS;
use crate::pod_spec::affinity::{
    NAME_FIELD, NodeAffinity, NodeTerm, PodAffinity, PodTerm, SpreadConstraint,
};
use crate::pod_spec::enforced::{
    self, COLLECTIONS_ANNOTATION, MAX_COLLECTIONS, PLANE_ANNOTATION, ROLES_ANNOTATION, Roles,
};
use crate::pod_spec::spec::PodSpec;
use crate::problem::{Findings, Problem, closest, join};
use crate::selector::{LabelSelector, Operator};
use crate::steering;
use crate::taint::{Effect, Toleration, TolerationOperator};
use crate::validate::{items, label_selector, labels, requirement};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
pub const POD_ANNOTATIONS: [&str; 3] = [ROLES_ANNOTATION, PLANE_ANNOTATION, COLLECTIONS_ANNOTATION];
/// The maximum number of rules of each kind in one pod. The scheduler evaluates every rule against
/// every node.
const MAX_POD_RULES: usize = 16;

pub(super) fn rules(root: &str, metadata: &Metadata, spec: &PodSpec, findings: &mut Findings) {
    annotations(&join(root, "metadata.annotations"), &metadata.annotations, findings);
    misplaced(&join(root, "metadata.labels"), &metadata.labels, metadata, findings);
    let path = |field| join(root, &join("spec", field));
    if !spec.node_name.is_empty() {
        findings.name(&path("nodeName"), &spec.node_name, names::dns_name);
    }
    if !spec.priority_class_name.is_empty() {
        findings.name(&path("priorityClassName"), &spec.priority_class_name, names::dns_name);
    }
    for (key, value) in &spec.node_selector {
        spelling(&join(&path("nodeSelector"), key), key, value, findings);
    }
    labels(&path("nodeSelector"), &spec.node_selector, findings);
    for (path, t) in items(&path("tolerations"), &spec.tolerations, findings) {
        toleration(&path, t, findings);
    }
    let affinity = &spec.affinity;
    node_affinity(&path("affinity.nodeAffinity"), &affinity.node_affinity, findings);
    pod_affinity(&path("affinity.podAffinity"), &affinity.pod_affinity, findings);
    pod_affinity(&path("affinity.podAntiAffinity"), &affinity.pod_anti_affinity, findings);
    spread(&path("topologySpreadConstraints"), &spec.topology_spread_constraints, findings);
}

fn annotations(path: &str, annotations: &Labels, findings: &mut Findings) {
    let mut refuse = |key, cause, hint: &str| {
        findings.refuse(Problem::new(join(path, key), cause).hint(hint));
    };
    if let Err(cause) = Roles::of(annotations) {
        refuse(ROLES_ANNOTATION, cause, "write slave_public, *, or both with a comma");
    }
    if let Err(cause) = enforced::plane(annotations) {
        refuse(PLANE_ANNOTATION, cause, "choose from control, data, router");
    }
    let collections = annotations.get(COLLECTIONS_ANNOTATION).map_or("", String::as_str);
    if let Err(rule) = collections.split_terminator(',').try_for_each(collection::check) {
        refuse(COLLECTIONS_ANNOTATION, rule.into(), "put a comma and no space between two");
    }
    if collections.split(',').count() > MAX_COLLECTIONS {
        refuse(
            COLLECTIONS_ANNOTATION,
            format!("has over {MAX_COLLECTIONS} paths"),
            "name one that contains them",
        );
    }
    steering::faults(annotations).for_each(|(key, cause)| refuse(key, cause, "correct it"));
    // Refuse misspelt annotations, or the pod would silently be scheduled without the rule.
    let is_known = |key: &str| {
        POD_ANNOTATIONS
            .iter()
            .chain(&steering::OF_TEMPLATES)
            .chain(&steering::OF_PODS)
            .any(|it| *it == key)
    };
    for key in annotations.keys().filter(|key| !is_known(key)) {
        let near = closest(key, POD_ANNOTATIONS);
        if near.is_some() || key.starts_with("drupe.io/") {
            let hint = near.map_or("a pod has drupe.io/roles and drupe.io/plane".into(), |near| {
                format!("did you mean {near}?")
            });
            refuse(key, "is not one of Drupe's annotations".into(), &hint);
        }
    }
}

/// Refuses placement annotations where they would have no effect: in labels, or on a workload whose
/// template does not have the same value.
pub fn misplaced(path: &str, found: &Labels, pod: &Metadata, findings: &mut Findings) {
    for key in POD_ANNOTATIONS {
        if found.get(key).is_some_and(|value| Some(value) != pod.annotations.get(key)) {
            findings.refuse(
                Problem::new(join(path, key), "has no effect here")
                    .hint("move it to the annotations of the pod, or of the pod's template"),
            );
        }
    }
}

/// Reports a label value that boards spell differently. This also covers invalid values such as
/// `arm/v7`, because the correct spelling is the most useful thing to report.
fn spelling(path: &str, key: &str, value: &str, findings: &mut Findings) {
    let Err(rule) = names::attribute(key, value) else { return };
    let problem = Problem::new(path, NO_BOARD_HAS).hint(rule);
    if names::label_value(value).is_ok() {
        findings.warn(problem)
    } else {
        findings.refuse(problem)
    }
}

fn toleration(path: &str, toleration: &Toleration, findings: &mut Findings) {
    let exists = toleration.operator == Some(TolerationOperator::Exists);
    if !toleration.key.is_empty() {
        findings.name(&join(path, "key"), &toleration.key, names::label_key);
    } else if !exists {
        findings
            .refuse(Problem::new(join(path, "operator"), "must be Exists when there is no key"));
    }
    findings.name(&join(path, "value"), &toleration.value, names::label_value);
    if exists && !toleration.value.is_empty() {
        findings
            .refuse(Problem::new(join(path, "value"), "must be empty with the operator Exists"));
    }
    if toleration.toleration_seconds.is_some() && toleration.effect != Some(Effect::NoExecute) {
        findings.refuse(Problem::new(
            join(path, "effect"),
            "must be NoExecute when tolerationSeconds is set",
        ));
    }
}

fn weight(path: &str, weight: u32, findings: &mut Findings) {
    if !(1..=100).contains(&weight) {
        findings.refuse(Problem::new(join(path, "weight"), "must be from 1 to 100"));
    }
}

fn node_affinity(path: &str, affinity: &NodeAffinity, findings: &mut Findings) {
    let terms = format!("{path}.{REQUIRED}.nodeSelectorTerms");
    if affinity.required.is_some() && affinity.required_terms().is_empty() {
        findings.refuse(Problem::new(&terms, "needs at least one term"));
    }
    for (path, term) in items(&terms, affinity.required_terms(), findings) {
        node_term(&path, term, findings);
    }
    for (path, preferred) in items(&join(path, PREFERRED), &affinity.preferred, findings) {
        weight(&path, preferred.weight, findings);
        node_term(&join(&path, "preference"), &preferred.preference, findings);
    }
}

pub(crate) fn node_term(path: &str, term: &NodeTerm, findings: &mut Findings) {
    if term.is_empty() {
        findings.warn(Problem::new(path, "is empty, and so matches no node"));
    }
    for (path, wanted) in items(&join(path, "matchExpressions"), &term.match_expressions, findings)
    {
        if matches!(wanted.operator, Some(Operator::In | Operator::NotIn)) {
            for (path, value) in items(&join(&path, "values"), &wanted.values, findings) {
                spelling(&path, &wanted.key, value, findings);
            }
        }
        requirement(&path, wanted, findings);
    }
    for (path, wanted) in items(&join(path, "matchFields"), &term.match_fields, findings) {
        if wanted.key != NAME_FIELD {
            findings.refuse(Problem::new(join(&path, "key"), format!("must be {NAME_FIELD}")));
        }
        match (wanted.operator, &wanted.values[..]) {
            (Some(Operator::In | Operator::NotIn), [name]) => {
                findings.name(&join(&path, "values[0]"), name, names::dns_name);
            }
            _ => findings.refuse(
                Problem::new(path, "must have In or NotIn, and exactly one value")
                    .hint("for several nodes, use the label kubernetes.io/hostname"),
            ),
        }
    }
}

fn limit_rules(path: &str, count: usize, findings: &mut Findings) {
    if count > MAX_POD_RULES {
        let cause = format!("has {count} rules, but the most is {MAX_POD_RULES}");
        findings.refuse(Problem::new(path, cause));
    }
}

fn pod_affinity(path: &str, affinity: &PodAffinity, findings: &mut Findings) {
    limit_rules(path, affinity.required.len() + affinity.preferred.len(), findings);
    for (path, term) in items(&join(path, REQUIRED), &affinity.required, findings) {
        pod_term(&path, term, findings);
    }
    for (path, preferred) in items(&join(path, PREFERRED), &affinity.preferred, findings) {
        weight(&path, preferred.weight, findings);
        pod_term(&join(&path, "podAffinityTerm"), &preferred.pod_affinity_term, findings);
    }
}

fn pod_term(path: &str, term: &PodTerm, findings: &mut Findings) {
    findings.name(&join(path, "topologyKey"), &term.topology_key, names::label_key);
    let keys = [
        ("matchLabelKeys", &term.match_label_keys[..]),
        ("mismatchLabelKeys", &term.mismatch_label_keys),
    ];
    pod_selector(path, term.label_selector.as_ref(), &keys, findings);
    let mismatched = std::collections::BTreeSet::from_iter(&term.mismatch_label_keys);
    if let Some(key) = term.match_label_keys.iter().find(|key| mismatched.contains(key)) {
        findings.refuse(Problem::new(path, format!("has {key} both to match and to mismatch")));
    }
    for (path, name) in items(&join(path, "namespaces"), &term.namespaces, findings) {
        findings.name(&path, name, names::dns_label);
    }
    if let Some(selector) = &term.namespace_selector {
        label_selector(&join(path, "namespaceSelector"), selector, findings);
    }
}

fn pod_selector(
    path: &str,
    selector: Option<&LabelSelector>,
    label_keys: &[(&str, &[String])],
    findings: &mut Findings,
) {
    let at = join(path, "labelSelector");
    match selector {
        Some(selector) => label_selector(&at, selector, findings),
        None if label_keys.iter().all(|(_, keys)| keys.is_empty()) => {
            findings.warn(Problem::new(at, "is missing, so the rule matches no pod"));
        }
        None => findings.refuse(Problem::new(at, "is required with matchLabelKeys")),
    }
    for (field, keys) in label_keys {
        for (path, key) in items(&join(path, field), keys, findings) {
            findings.name(&path, key, names::label_key);
        }
    }
}

fn spread(path: &str, constraints: &[SpreadConstraint], findings: &mut Findings) {
    limit_rules(path, constraints.len(), findings);
    for (i, (path, rule)) in items(path, constraints, findings).into_iter().enumerate() {
        let mut refuse =
            |field, cause: &str| findings.refuse(Problem::new(join(&path, field), cause));
        if rule.max_skew == 0 {
            refuse("maxSkew", "must be 1 or more");
        }
        if rule.when_unsatisfiable.is_none() {
            refuse("whenUnsatisfiable", "must be DoNotSchedule or ScheduleAnyway");
        }
        if rule.min_domains.is_some_and(|domains| domains == 0 || !rule.is_hard()) {
            refuse("minDomains", "must be 1 or more, and is allowed only with DoNotSchedule");
        }
        let is_duplicate = |other: &SpreadConstraint| {
            other.topology_key == rule.topology_key && other.is_hard() == rule.is_hard()
        };
        if constraints[..i].iter().any(is_duplicate) {
            refuse("topologyKey", "repeats an earlier constraint with the same whenUnsatisfiable");
        }
        findings.name(&join(&path, "topologyKey"), &rule.topology_key, names::label_key);
        let keys = [("matchLabelKeys", &rule.match_label_keys[..])];
        pod_selector(&path, rule.label_selector.as_ref(), &keys, findings);
    }
}
