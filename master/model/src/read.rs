//! Turns the JSON that a user sent into a valid object.

use drupe_wire::{limits, names};
use serde_json::Value;

use crate::kind::Kind;
use crate::meta::Metadata;
use crate::object::Object;
use crate::pod_spec::PodSpec;
use crate::pod_spec::validate::placement::misplaced;
use crate::problem::{Findings, Problem, choices, describe, quote};
use crate::render;
use crate::resource::Names;
use crate::schema::paths;
use crate::validate::{items, labels_and_annotations};

/// The maximum encoded size of a pod's containers in an assignment. It leaves room for the names
/// and IDs that are added later.
const MAX_POD_BYTES: usize = limits::ITEM_BYTES - 2048;

/// The Kubernetes kinds that Drupe does not support, each with a hint about the alternative.
pub const UNSUPPORTED_KINDS: &[(&str, &str)] = &[
    (
        "CustomResourceDefinition APIService",
        "Drupe's API cannot be extended, and has metrics.k8s.io built in",
    ),
    (
        "ValidatingWebhookConfiguration MutatingWebhookConfiguration ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding",
        "Drupe has no admission webhooks or policies; remove it",
    ),
];

/// Decodes the object, sets its defaults and validates it. Returns the object with its warnings, or
/// the errors.
pub fn read(value: &Value) -> Result<(Object, Vec<Problem>), Vec<Problem>> {
    let mut findings = Findings::default();
    let mut object =
        Object::decode(kind(value).map_err(|problem| vec![problem])?, value, &mut findings);
    if let Err(cause) = paths::check_size(value) {
        findings.refuse(Problem::new("", cause));
    }
    // Skip validation after a decoding error. A misspelt field would also be reported as missing,
    // which is only noise.
    if let Some(object) = object.as_mut().filter(|_| findings.errors.is_empty()) {
        object.set_defaults();
        validate(object, &mut findings);
    }
    match object {
        Some(object) if findings.errors.is_empty() => Ok((object, findings.warnings)),
        _ => Err(findings.errors),
    }
}

fn kind(value: &Value) -> Result<Kind, Problem> {
    if !value.is_object() {
        return Err(Problem::new("", format!("is {}, not a manifest", describe(value)))
            .hint("a manifest has apiVersion, kind, metadata and spec"));
    }
    let names =
        || Kind::ALL.iter().filter(|kind| kind.verbs().contains(&"update")).map(|kind| kind.name());
    let Some(name) = value["kind"].as_str() else {
        return Err(
            Problem::new("kind", "is required").hint("add a line such as `kind: Deployment`")
        );
    };
    let kind = Kind::from_name(name).ok_or_else(|| {
        let known =
            UNSUPPORTED_KINDS.iter().find(|(kinds, _)| kinds.split(' ').any(|it| it == name));
        Problem::new("kind", format!("is {}, which Drupe does not have", quote(name)))
            .hint(known.map_or_else(|| choices(name, names()), |(_, hint)| hint.to_string()))
    })?;
    let cause = match &value["apiVersion"] {
        version if version == kind.api_version() => return Ok(kind),
        Value::Null => "is required".into(),
        version => format!("is {}, which has no {name} here", describe(version)),
    };
    Err(Problem::new("apiVersion", cause)
        .hint(format!("write `apiVersion: {}`", kind.api_version())))
}

fn validate(object: &Object, findings: &mut Findings) {
    let metadata = object.metadata();
    validate_name(object.kind().api().names, metadata, findings);
    items("metadata.ownerReferences", &metadata.owner_references, findings);
    labels_and_annotations("metadata", metadata, findings);
    items("metadata.managedFields", &metadata.managed_fields, findings);
    for (path, finalizer) in items("metadata.finalizers", &metadata.finalizers, findings) {
        findings.name(&path, finalizer, names::label_key);
    }
    // Deleting one of these revokes something, so nothing may hold it up.
    if !metadata.finalizers.is_empty()
        && (object.kind() == Kind::Node || object.kind().group() == "drupe.io")
    {
        findings.refuse(Problem::new("metadata.finalizers", "cannot be set on this kind"));
    }
    if let Some((template, _)) = object.template() {
        misplaced("metadata.annotations", &metadata.annotations, template, findings);
    }
    object.validate(findings);
    if let Some((_, spec)) = object.template().filter(|_| findings.errors.is_empty()) {
        validate_size(spec, object.kind() != Kind::Pod, findings);
    }
}

fn validate_name(style: Names, metadata: &Metadata, findings: &mut Findings) {
    let rule = match style {
        Names::DnsLabel => names::dns_label,
        Names::Rbac => crate::rbac::name,
        Names::DnsName | Names::Generated => names::dns_name,
    };
    if metadata.name.is_empty() && !metadata.generate_name.is_empty() {
        findings.name("metadata.generateName", &format!("{}x", metadata.generate_name), rule);
    } else if style != Names::Generated {
        findings.name("metadata.name", &metadata.name, rule);
    }
    if !metadata.namespace.is_empty() {
        findings.name("metadata.namespace", &metadata.namespace, names::dns_label);
    }
}

fn validate_size(spec: &PodSpec, is_template: bool, findings: &mut Findings) {
    let path = if is_template { "spec.template.spec.containers" } else { "spec.containers" };
    let problem = |most: usize, rest: &str| {
        Problem::new(path, format!("is over {} KiB with its variables expanded{rest}", most >> 10))
            .hint("move long text into a ConfigMap, and mount that")
    };
    let bytes = render::size(&spec.with_pod_defaults());
    if bytes > MAX_POD_BYTES {
        findings.refuse(problem(MAX_POD_BYTES, ""));
    } else if is_template && bytes > MAX_POD_BYTES / 2 {
        // A revision and its fallback are sent to a board in one item, so each may use half of the
        // limit.
        findings.warn(problem(MAX_POD_BYTES / 2, ", so a board cannot roll back by itself"));
    }
}
