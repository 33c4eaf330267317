//! What makes an object valid on its own. Rules that involve other objects belong to admission.

mod environment;
mod group;
mod ingress;
mod people;
mod placement;
mod pod;
mod probe;
mod secret;
mod service;
mod upgrade;
mod volume;

use drupe_wire::names;

use crate::apps::{
    DeploymentSpec, IntOrPercent, PodTemplate, REVISION_LABEL, Strategy, StrategyType,
    TEMPLATE_HASH_LABEL,
};
use crate::foreign::compose::OVERRIDDEN_ANNOTATION;
use crate::meta::Metadata;
use crate::node::{COLLECTION_LABEL, MANAGER_LABEL, NodeSpec, PUBLIC_LABEL};
use crate::pod::Restart;
use crate::problem::{join, quote};
use crate::rollout::{self, STAGES_ANNOTATION, Stage, TRIAL_ANNOTATION};
use crate::selector::{LabelSelector, Operator, Requirement};
use crate::{Findings, Kind, Labels, Object, Problem, collection, settings};

pub const MAX_REPLICAS: u32 = 10_000;
/// Of any list or map in an object.
pub const MAX_LIST_ITEMS: usize = 256;
/// Each pod holds a copy of its template, and all are in memory.
const MAX_WORKLOAD_BYTES: usize = 64 * 1024 * 1024;
/// What a DaemonSet counts as.
const DAEMON_COPIES: usize = 1000;
const MAX_ANNOTATION_BYTES: usize = 256 * 1024;

const NO_BOARD_HAS: &str = "has a value that no board has";

pub fn object(object: &Object, findings: &mut Findings) {
    identity(object.kind(), object.metadata(), findings);
    tags("metadata", object.metadata(), findings);
    if let Some((template, _)) = object.template() {
        placement::misplaced(
            "metadata.annotations",
            &object.metadata().annotations,
            template,
            findings,
        );
    }
    if matches!(object.kind(), Kind::Deployment | Kind::DaemonSet | Kind::Upgrade) {
        pacing(object, findings);
    }
    match object {
        Object::Pod(p) => pod::pod("", &p.metadata, &p.spec, findings),
        Object::ReplicaSet(set) => {
            workload(set.spec.replicas, &set.spec.selector, &set.spec.template, findings);
        }
        Object::Deployment(deployment) => {
            let spec = &deployment.spec;
            workload(spec.replicas, &spec.selector, &spec.template, findings);
            rollout(spec, findings);
        }
        Object::DaemonSet(set) => {
            own_label(REVISION_LABEL, &set.spec.selector, findings);
            workload(None, &set.spec.selector, &set.spec.template, findings);
            strategy(
                "spec.updateStrategy",
                &set.spec.update_strategy,
                StrategyType::OnDelete,
                findings,
            );
            // It would be taken for the revision, which then never changes.
            if set.spec.template.metadata.labels.contains_key(TEMPLATE_HASH_LABEL) {
                let path = join("spec.template.metadata.labels", TEMPLATE_HASH_LABEL);
                findings
                    .refuse(Problem::new(path, "belongs to a Deployment's pod").hint("remove it"));
            }
            if !set.spec.template.spec.node_name.is_empty() {
                let problem =
                    Problem::new("spec.template.spec.nodeName", "cannot be in a DaemonSet");
                findings.refuse(problem.hint("use nodeSelector"));
            }
        }
        Object::Node(node) => taints(&node.spec, findings),
        Object::NodeGroup(it) => group::group(it, findings),
        Object::Upgrade(it) => upgrade::upgrade(it, findings),
        Object::Token(token) => {
            labels("spec.nodeLabels", &token.spec.node_labels, findings);
            operator_labels("spec.nodeLabels", &token.spec.node_labels, findings);
        }
        Object::ConfigMap(map) => secret::config_map(map, findings),
        Object::Service(it) => service::service(it, findings),
        Object::PersistentVolumeClaim(claim) => volume::claim(claim, findings),
        Object::Secret(it) => secret::secret(it, findings),
        Object::Ingress(it) => ingress::ingress(&it.spec, findings),
        Object::IngressClass(class) if class.spec.controller.is_empty() => {
            findings.refuse(Problem::new("spec.controller", "is required"));
        }
        Object::Grant(grant) => people::grant(&grant.spec, findings),
        Object::Credential(credential) => {
            findings.name("spec.subject", &credential.spec.subject, people::subject);
        }
        Object::User(user) if user.metadata.name == crate::people::ADMIN => {
            findings.refuse(Problem::new("metadata.name", "is that of the built-in administrator"));
        }
        Object::Settings(object) if object.metadata.name != settings::NAME => {
            findings.refuse(Problem::new("metadata.name", format!("must be {}", settings::NAME)));
        }
        _ => {}
    }
}

/// What an operator may say of a node. A Node in a file for `plan` may be of any cluster.
pub fn operator_labels(path: &str, labels: &Labels, findings: &mut Findings) {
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

/// A misspelt one would roll a version out faster than was meant.
fn pacing(workload: &Object, findings: &mut Findings) {
    let annotations = &workload.metadata().annotations;
    let mut refuse = |key: &str, cause: &str| {
        findings.refuse(Problem::new(join("metadata.annotations", key), cause))
    };
    match rollout::stages(annotations) {
        Err(cause) => refuse(STAGES_ANNOTATION, &cause),
        Ok(stages)
            if workload.kind() == Kind::Deployment
                && stages.iter().any(|it| matches!(it, Stage::Boards(_))) =>
        {
            refuse(
                STAGES_ANNOTATION,
                "has a selector, but a Deployment's stages are shares such as 10%",
            );
        }
        Ok(_) => {}
    }
    if annotations
        .get(TRIAL_ANNOTATION)
        .is_some_and(|text| !matches!(text.parse(), Ok(5..=86_400_u32)))
    {
        refuse(TRIAL_ANNOTATION, "must be from 5 to 86400");
    }
    let known = [STAGES_ANNOTATION, TRIAL_ANNOTATION];
    for key in annotations.keys().filter(|key| !known.contains(&key.as_str())) {
        if let Some(near) = crate::problem::closest(key, known) {
            refuse(key, &format!("is unknown; did you mean {near}?"));
        } else if key.starts_with("drupe.io/")
            && key != OVERRIDDEN_ANNOTATION
            && !placement::POD_ANNOTATIONS.contains(&&**key)
        {
            refuse(key, &format!("is unknown; choose from {}", known.join(", ")));
        }
    }
}

fn identity(kind: Kind, metadata: &Metadata, findings: &mut Findings) {
    let rule = if matches!(kind, Kind::Namespace | Kind::Service) {
        names::dns_label
    } else {
        names::dns_name
    };
    if metadata.name.is_empty() && !metadata.generate_name.is_empty() {
        findings.name("metadata.generateName", &format!("{}x", metadata.generate_name), rule);
    } else if !matches!(kind, Kind::Token | Kind::Credential) {
        // The master names those two.
        findings.name("metadata.name", &metadata.name, rule);
    }
    if !metadata.namespace.is_empty() {
        findings.name("metadata.namespace", &metadata.namespace, names::dns_label);
    }
    items("metadata.ownerReferences", &metadata.owner_references, findings);
}

/// Each item with its path, unless there are too many.
fn items<'a, T>(path: &str, list: &'a [T], findings: &mut Findings) -> Vec<(String, &'a T)> {
    if is_too_long(path, list.len(), findings) {
        return Vec::new();
    }
    list.iter().enumerate().map(|(i, item)| (format!("{path}[{i}]"), item)).collect()
}

fn is_too_long(path: &str, length: usize, findings: &mut Findings) -> bool {
    if length > MAX_LIST_ITEMS {
        findings.refuse(Problem::new(
            path,
            format!("has {length} items, but the most is {MAX_LIST_ITEMS}"),
        ));
    }
    length > MAX_LIST_ITEMS
}

fn labels(path: &str, labels: &Labels, findings: &mut Findings) {
    is_too_long(path, labels.len(), findings);
    for (key, value) in labels {
        let path = join(path, key);
        key_name(&path, key, findings);
        findings.name(&path, value, names::label_value);
    }
}

fn key_name(path: &str, key: &str, findings: &mut Findings) {
    if let Err(rule) = names::label_key(key) {
        findings
            .refuse(Problem::new(path, format!("has the key {}, but a key {rule}", quote(key))));
    }
}

fn tags(path: &str, metadata: &Metadata, findings: &mut Findings) {
    labels(&join(path, "labels"), &metadata.labels, findings);
    let path = join(path, "annotations");
    for key in metadata.annotations.keys() {
        key_name(&join(&path, key), &key.to_lowercase(), findings);
    }
    let bytes: usize =
        metadata.annotations.iter().map(|(key, value)| key.len() + value.len()).sum();
    if bytes > MAX_ANNOTATION_BYTES {
        findings
            .refuse(Problem::new(path, format!("holds over {} KiB", MAX_ANNOTATION_BYTES >> 10)));
    }
}

fn workload(
    replicas: Option<u32>,
    selector: &LabelSelector,
    template: &PodTemplate,
    findings: &mut Findings,
) {
    if let Some(replicas) = replicas.filter(|&replicas| replicas > MAX_REPLICAS) {
        findings.refuse(Problem::new(
            "spec.replicas",
            format!("is {replicas}, but the most is {MAX_REPLICAS}"),
        ));
    }
    let copies = replicas.map_or(DAEMON_COPIES, |replicas| replicas.min(MAX_REPLICAS) as usize);
    if drupe_wire::encode(template).len().saturating_mul(copies) > MAX_WORKLOAD_BYTES {
        let cause = format!("is over {} MiB in its {copies} copies", MAX_WORKLOAD_BYTES >> 20);
        findings.refuse(
            Problem::new("spec.template", cause).hint("shorten its annotations and variables"),
        );
    }
    label_selector("spec.selector", selector, findings);
    if *selector == LabelSelector::default() {
        findings.refuse(
            Problem::new("spec.selector", "is required")
                .hint("repeat the template's labels under spec.selector.matchLabels"),
        );
    } else if !selector.matches(&template.metadata.labels) {
        findings.refuse(
            Problem::new(
                "spec.template.metadata.labels",
                format!("does not match the selector {selector}"),
            )
            .hint("give the template the labels that spec.selector asks for"),
        );
    }
    if template.spec.restart_policy != Some(Restart::Always) {
        findings.refuse(
            Problem::new("spec.template.spec.restartPolicy", "must be Always in a workload")
                .hint("use a bare Pod for work that ends"),
        );
    }
    tags("spec.template.metadata", &template.metadata, findings);
    let mut spec = template.spec.clone();
    crate::defaults::pod_only(&mut spec);
    pod::pod("spec.template", &template.metadata, &spec, findings);
}

fn label_selector(path: &str, selector: &LabelSelector, findings: &mut Findings) {
    labels(&join(path, "matchLabels"), &selector.match_labels, findings);
    for (path, wanted) in
        items(&join(path, "matchExpressions"), &selector.match_expressions, findings)
    {
        if matches!(wanted.operator, Some(Operator::Gt | Operator::Lt)) {
            findings.refuse(Problem::new(
                join(&path, "operator"),
                "can be Gt or Lt only in a node affinity",
            ));
        }
        requirement(&path, wanted, findings);
    }
}

fn requirement(path: &str, wanted: &Requirement, findings: &mut Findings) {
    findings.name(&join(path, "key"), &wanted.key, names::label_key);
    let Some(operator) = wanted.operator else {
        return findings.refuse(Problem::new(join(path, "operator"), "is required"));
    };
    let values = join(path, "values");
    let fault = match (operator, &wanted.values[..]) {
        (Operator::Exists | Operator::DoesNotExist, list) => {
            (!list.is_empty()).then_some("must be empty")
        }
        (Operator::Gt | Operator::Lt, [number]) if number.parse::<i64>().is_ok() => None,
        (Operator::Gt | Operator::Lt, [_]) => {
            findings.warn(Problem::new(&values, "is no whole number, so its term matches no node"));
            None
        }
        (Operator::Gt | Operator::Lt, _) => Some("must be one whole number"),
        (_, list) => list.is_empty().then_some("is required"),
    };
    if let Some(fault) = fault {
        findings.refuse(Problem::new(&values, format!("{fault} with {operator:?}")));
    }
    let rule = match operator {
        Operator::Like | Operator::NotLike => pattern,
        // Kubernetes lets a preference have a number below zero, which no label can be.
        Operator::Gt | Operator::Lt if path.contains(".preference.") => return,
        _ => names::label_value,
    };
    for (path, value) in items(&values, &wanted.values, findings) {
        findings.name(&path, value, rule);
    }
}

fn pattern(text: &str) -> names::Verdict {
    let is_pattern =
        text.len() <= 63 && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.*?".contains(c));
    is_pattern.then_some(()).ok_or("must be up to 63 letters, digits, '-', '_', '.', '*' or '?'")
}

/// With it in the selector, a workload could disown each pod that it makes, and make another, without end.
fn own_label(key: &str, selector: &LabelSelector, findings: &mut Findings) {
    if selector.requirements().any(|requirement| requirement.key == key) {
        findings.refuse(Problem::new(
            "spec.selector",
            format!("cannot use {key}, which the workload sets itself"),
        ));
    }
}

fn rollout(spec: &DeploymentSpec, findings: &mut Findings) {
    own_label(TEMPLATE_HASH_LABEL, &spec.selector, findings);
    if spec.progress_deadline_seconds <= Some(spec.min_ready_seconds) {
        findings.refuse(Problem::new(
            "spec.progressDeadlineSeconds",
            "must be more than minReadySeconds",
        ));
    }
    strategy("spec.strategy", &spec.strategy, StrategyType::Recreate, findings);
}

/// `other` is the type that this kind has besides `RollingUpdate`.
fn strategy(path: &str, strategy: &Strategy, other: StrategyType, findings: &mut Findings) {
    if strategy.r#type.is_some_and(|kind| kind != other && kind != StrategyType::RollingUpdate) {
        findings.refuse(Problem::new(
            join(path, "type"),
            format!("must be RollingUpdate or {other:?}"),
        ));
    }
    let Some(rolling) = &strategy.rolling_update else { return };
    let unavailable = join(path, "rollingUpdate.maxUnavailable");
    if strategy.r#type == Some(other) {
        findings.refuse(Problem::new(
            join(path, "rollingUpdate"),
            format!("cannot go with the type {other:?}"),
        ));
    } else if [rolling.max_surge, rolling.max_unavailable]
        .into_iter()
        .flatten()
        .all(IntOrPercent::is_zero)
    {
        findings.refuse(
            Problem::new(unavailable, "is 0 and so is maxSurge, so no pod could ever be replaced")
                .hint("raise one of them"),
        );
    } else if matches!(rolling.max_unavailable, Some(IntOrPercent::Percent(101..))) {
        findings.refuse(Problem::new(unavailable, "cannot be over 100%"));
    }
}

fn taints(spec: &NodeSpec, findings: &mut Findings) {
    for (i, (path, taint)) in items("spec.taints", &spec.taints, findings).into_iter().enumerate() {
        findings.name(&join(&path, "key"), &taint.key, names::label_key);
        findings.name(&join(&path, "value"), &taint.value, names::label_value);
        if taint.effect.is_none() {
            findings.refuse(
                Problem::new(join(&path, "effect"), "is required")
                    .hint("choose from NoSchedule, PreferNoSchedule, NoExecute"),
            );
        }
        if spec.taints[..i]
            .iter()
            .any(|other| (&other.key, other.effect) == (&taint.key, taint.effect))
        {
            findings.refuse(Problem::new(path, "repeats the key and effect of an earlier taint"));
        }
    }
}
