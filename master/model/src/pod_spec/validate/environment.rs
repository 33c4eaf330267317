//! Validation of a container's environment variables.

use drupe_wire::names;

use super::process_text;
use crate::pod_spec::container::Container;
use crate::pod_spec::environment::{
    EnvSource, FIELD_PATHS, FieldReference, ResourceReference, subscript,
};
use crate::pod_spec::spec::PodSpec;
use crate::problem::{Findings, Problem, join, quote};
use crate::quantity::{CPU, DISK, MEMORY};
use crate::validate::{file_name, items};

pub fn variable_name(text: &str) -> names::Verdict {
    let well_formed = !text.is_empty() && text.chars().all(|c| c.is_ascii_graphic() && c != '=');
    well_formed.then_some(()).ok_or("must be ASCII with no '=' or space")
}

pub(super) fn variables(
    path: &str,
    container: &Container,
    spec: &PodSpec,
    findings: &mut Findings,
) {
    for (path, from) in items(&join(path, "envFrom"), &container.env_from, findings) {
        findings.name(&join(&path, "prefix"), &format!("{}x", from.prefix), variable_name);
        match from
            .reference()
            .filter(|_| from.config_map_ref.is_none() || from.secret_ref.is_none())
        {
            Some((_, reference)) => {
                findings.name(&join(&path, "name"), &reference.name, names::dns_name)
            }
            None => findings
                .refuse(Problem::new(path, "needs exactly one of configMapRef and secretRef")),
        }
    }
    for (path, variable) in items(&join(path, "env"), &container.env, findings) {
        findings.name(&join(&path, "name"), &variable.name, variable_name);
        findings.name(&join(&path, "value"), &variable.value, process_text);
        let (Some(from), path) = (&variable.value_from, join(&path, "valueFrom")) else { continue };
        if !variable.value.is_empty() {
            findings.refuse(Problem::new(&path, "cannot be combined with a value"));
        }
        source(&path, from, spec, findings);
    }
}

fn source(path: &str, source: &EnvSource, spec: &PodSpec, findings: &mut Findings) {
    let EnvSource { config_map_key_ref, secret_key_ref, field_ref, resource_field_ref } = source;
    match (config_map_key_ref, secret_key_ref, field_ref, resource_field_ref) {
        (Some(reference), None, None, None) | (None, Some(reference), None, None) => {
            findings.name(&join(path, "name"), &reference.name, names::dns_name);
            findings.name(&join(path, "key"), &reference.key, file_name);
        }
        (None, None, Some(field), None) => field_reference(path, field, &FIELD_PATHS, findings),
        (None, None, None, Some(reference)) => resource_reference(path, reference, spec, findings),
        _ => findings.refuse(Problem::new(path, "needs exactly one source")),
    }
}

pub(super) fn field_reference(
    path: &str,
    field: &FieldReference,
    known: &[&str],
    findings: &mut Findings,
) {
    let text = &*field.field_path;
    if !known.contains(&text)
        && subscript(text, "labels").or(subscript(text, "annotations")).is_none()
    {
        let problem =
            Problem::new(join(path, "fieldRef.fieldPath"), format!("cannot be {}", quote(text)));
        findings.refuse(
            problem.hint(format!("choose from {}, metadata.labels['KEY']", known.join(", "))),
        );
    }
}

pub(super) fn resource_reference(
    path: &str,
    reference: &ResourceReference,
    spec: &PodSpec,
    findings: &mut Findings,
) {
    let is_known = matches!(
        reference.resource.split_once('.'),
        Some(("limits" | "requests", CPU | MEMORY | DISK))
    );
    let name = &reference.container_name;
    if !is_known || !(name.is_empty() || spec.all_containers().any(|c| c.name == *name)) {
        let cause = "must name the limits or requests of cpu, memory or ephemeral-storage, of one of the pod's containers";
        findings.refuse(Problem::new(join(path, "resourceFieldRef"), cause));
    }
}
