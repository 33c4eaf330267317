//! Validation of pods and pod templates.

pub mod environment;
pub mod placement;
mod probe;
pub mod volume;

use std::collections::BTreeSet;
use std::net::IpAddr;

use drupe_wire::assignment::Network;
use drupe_wire::{devices, names};

use crate::meta::Metadata;
use crate::pod_spec::container::{Container, ResourceRequirements};
use crate::pod_spec::spec::{HOST_GATEWAY, PodSpec};
use crate::problem::{Findings, Problem, join, quote};
use crate::quantity::{CPU, DISK, MEMORY, UNITS};
use crate::validate::{is_too_long, items, key_name};

/// Validates a pod or a template. `root` is its path within the object.
pub fn validate_pod(root: &str, metadata: &Metadata, spec: &PodSpec, findings: &mut Findings) {
    let path = |field| join(root, &join("spec", field));
    if spec.containers.is_empty() {
        findings.refuse(Problem::new(path("containers"), "is required"));
    }
    let (mut names, mut host_ports) = (BTreeSet::new(), BTreeSet::new());
    for (field, list) in [
        ("initContainers", &spec.init_containers),
        ("containers", &spec.containers),
        ("ephemeralContainers", &spec.ephemeral_containers),
    ] {
        for (path, c) in items(&path(field), list, findings) {
            container(&path, c, spec, findings);
            if !names.insert(&c.name) {
                findings.refuse(Problem::new(
                    join(&path, "name"),
                    "is the name of an earlier container too",
                ));
            }
            let is_init = field == "initContainers";
            lifetime(&path, c, is_init, findings);
            ephemeral(&path, c, field == "ephemeralContainers", spec, findings);
            let runs_to_completion = is_init && !c.is_sidecar();
            if runs_to_completion
                && !spec.host_network
                && c.ports.iter().any(|port| port.host_port != 0)
            {
                let cause = "opens no host port, because this init container is not a sidecar";
                findings.warn(Problem::new(join(&path, "ports"), cause));
            }
            let taken = if runs_to_completion { &mut BTreeSet::new() } else { &mut host_ports };
            ports(&join(&path, "ports"), c, spec.host_network, taken, findings);
        }
    }
    volume::volumes(&path("volumes"), spec, findings);
    for (path, secret) in items(&path("imagePullSecrets"), &spec.image_pull_secrets, findings) {
        findings.name(&join(&path, "name"), &secret.name, names::dns_name);
    }
    for (path, each) in
        items(&path("securityContext.sysctls"), &spec.security_context.sysctls, findings)
    {
        findings.name(&join(&path, "name"), &each.name, sysctl);
    }
    for (path, alias) in items(&path("hostAliases"), &spec.host_aliases, findings) {
        if alias.ip.parse::<IpAddr>().is_err() && alias.ip != HOST_GATEWAY {
            findings.refuse(Problem::new(join(&path, "ip"), "is not an IP address"));
        }
        for (path, name) in items(&join(&path, "hostnames"), &alias.hostnames, findings) {
            findings.name(&path, name, word);
        }
    }
    let groups = &spec.security_context.supplemental_groups;
    is_too_long(&path("securityContext.supplementalGroups"), groups.len(), findings);
    if !spec.hostname.is_empty() {
        findings.name(&path("hostname"), &spec.hostname, names::dns_label);
    }
    if !spec.service_account_name.is_empty() {
        findings.name(&path("serviceAccountName"), &spec.service_account_name, names::dns_name);
    }
    if *spec.share_process_namespace && (spec.host_pid || spec.is_stack()) {
        findings.refuse(Problem::new(
            path("shareProcessNamespace"),
            "cannot be combined with hostPID, or with a Compose stack",
        ));
    }
    if spec.active_deadline_seconds == Some(0) {
        findings.refuse(Problem::new(path("activeDeadlineSeconds"), "must be at least 1"));
    }
    super::network::validate(&join(root, "spec"), spec, findings);
    placement::rules(root, metadata, spec, findings);
}

fn container(path: &str, container: &Container, spec: &PodSpec, findings: &mut Findings) {
    findings.name(&join(path, "name"), &container.name, names::dns_label);
    findings.name(&join(path, "image"), &container.image, image_name);
    for (field, words) in [("command", &container.command), ("args", &container.args)] {
        for (path, word) in items(&join(path, field), words, findings) {
            findings.name(&path, word, process_text);
        }
    }
    if !container.working_dir.is_empty() {
        findings.name(&join(path, "workingDir"), &container.working_dir, absolute_path);
    }
    if !container.termination_message_path.is_empty() {
        findings.name(
            &join(path, "terminationMessagePath"),
            &container.termination_message_path,
            mount_path,
        );
    }
    environment::variables(path, container, spec, findings);
    security(path, container, spec, findings);
    probe::probes(path, container, findings);
    resources(&join(path, "resources"), &container.resources, findings);
    volume::mounts(&join(path, "volumeMounts"), container, spec, findings);
}

fn lifetime(path: &str, container: &Container, is_init: bool, findings: &mut Findings) {
    if is_init && container.compose.is_some() {
        findings.refuse(Problem::new(join(path, "compose"), "cannot be in an init container"));
    }
    if container.restart_policy.is_some() && !(is_init && container.is_sidecar()) {
        let cause = "can only be Always, and only in an init container";
        findings.refuse(Problem::new(join(path, "restartPolicy"), cause));
    }
    if let Some(field) =
        long_running_field(container).filter(|_| is_init && !container.is_sidecar())
    {
        findings.refuse(Problem::new(
            join(path, field),
            "cannot be in an init container that is not a sidecar",
        ));
    }
}

/// Returns a field that only a container that keeps running may have.
fn long_running_field(container: &Container) -> Option<&'static str> {
    let hook = container.lifecycle.hooks().next().map(|_| "lifecycle");
    container.probes().map(|(field, _)| field).next().or(hook)
}

fn ephemeral(
    path: &str,
    container: &Container,
    is_ephemeral: bool,
    spec: &PodSpec,
    findings: &mut Findings,
) {
    let target = &container.target_container_name;
    let is_known = spec.containers.iter().chain(&spec.init_containers).any(|it| it.name == *target);
    if !(target.is_empty() || is_ephemeral && is_known) {
        let cause =
            "can be only in an ephemeral container, and must name one of the pod's containers";
        findings.refuse(Problem::new(join(path, "targetContainerName"), cause));
    }
    let others = [
        ("ports", !container.ports.is_empty()),
        ("resources", *container.resources != ResourceRequirements::default()),
        ("compose", container.compose.is_some()),
    ];
    let others = others.into_iter().find_map(|(field, is_set)| is_set.then_some(field));
    if let Some(field) = long_running_field(container).or(others).filter(|_| is_ephemeral) {
        findings.refuse(Problem::new(join(path, field), "cannot be in an ephemeral container"));
    }
}

pub fn image_name(text: &str) -> names::Verdict {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c);
    let starts_well =
        |part: &str| part.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '[');
    // Only the registry host and the tag may contain upper-case letters.
    let repository = text.rsplit('/').next().and_then(|last| last.split([':', '@']).next());
    let well_formed = text.len() <= 512
        && text.chars().all(allowed)
        && text.split('/').all(starts_well)
        && !text.ends_with([':', '@'])
        && !repository.is_some_and(|name| name.contains(char::is_uppercase));
    well_formed
        .then_some(())
        .ok_or("must be an image's name in lower case, such as docker.io/library/nginx:1.27")
}

fn security(path: &str, container: &Container, spec: &PodSpec, findings: &mut Findings) {
    let capabilities = &container.security_context.capabilities;
    for (field, names) in [("add", &capabilities.add), ("drop", &capabilities.drop)] {
        for (path, name) in
            items(&format!("{path}.securityContext.capabilities.{field}"), names, findings)
        {
            findings.name(&path, name, word);
        }
    }
    let Some(compose) = &container.compose else { return };
    let path = join(path, "compose");
    let gpu = drupe_wire::devices::resource(drupe_wire::devices::GPU);
    compose.validate_options(&path, spec.requests().get(&*gpu) > Some(&0), findings);
    let lists = [("aliases", &compose.aliases), ("groups", &compose.groups), ("dns", &compose.dns)];
    for (path, text) in lists
        .into_iter()
        .flat_map(|(field, list)| items(&join(&path, field), list, findings))
        .collect::<Vec<_>>()
    {
        findings.name(&path, text, word);
    }
    is_too_long(&join(&path, "sysctls"), compose.sysctls.len(), findings);
    is_too_long(&join(&path, "devices"), compose.devices.len(), findings);
    compose.sysctls.keys().for_each(|name| findings.name(&join(&path, "sysctls"), name, sysctl));
    compose
        .devices
        .iter()
        .flat_map(|(a, b)| [a, b])
        .for_each(|each| findings.name(&join(&path, "devices"), each, device_path));
    // A service may depend only on earlier ones, which rules out cycles.
    let earlier = || spec.containers.iter().take_while(|other| other.name != container.name);
    let peer = if let Network::Of(name) = &compose.network { Some(name) } else { None };
    if let Some(name) = compose
        .depends_on
        .keys()
        .chain(peer)
        .find(|name| earlier().all(|other| other.name != **name))
    {
        findings.refuse(Problem::new(
            &path,
            format!("needs {}, which is not an earlier container", quote(name)),
        ));
    }
}

fn word(text: &str) -> names::Verdict {
    let is_word =
        !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c));
    is_word.then_some(()).ok_or("must be letters, digits, '-', '_', '.' or ':'")
}

fn sysctl(text: &str) -> names::Verdict {
    word(text)?;
    text.starts_with("net.")
        .then_some(())
        .ok_or("must start with net., because other sysctls are not private to the pod")
}

fn device_path(text: &str) -> names::Verdict {
    mount_path(text)?;
    (!text.contains(':')).then_some(()).ok_or("cannot hold a colon")
}

fn process_text(text: &str) -> names::Verdict {
    (!text.contains('\0')).then_some(()).ok_or("cannot hold a NUL character")
}

fn absolute_path(text: &str) -> names::Verdict {
    let well_formed = text.starts_with('/') && text.split('/').all(|part| part != "..");
    process_text(text)?;
    well_formed.then_some(()).ok_or("must start with '/' and have no '..'")
}

/// Checks a mount path. Podman separates a mount's paths and options with commas, so a path with a
/// comma could inject options.
pub(crate) fn mount_path(text: &str) -> names::Verdict {
    absolute_path(text)?;
    let plain = !text.contains(|c: char| c.is_control() || ",\"".contains(c));
    plain.then_some(()).ok_or("cannot hold a comma, a double quote or a control character")
}

fn ports<'a>(
    path: &str,
    container: &'a Container,
    host_network: bool,
    taken: &mut BTreeSet<(&'a str, u16, &'a str)>,
    findings: &mut Findings,
) {
    for (path, port) in items(path, &container.ports, findings) {
        let mut refuse =
            |field, cause: &str| findings.refuse(Problem::new(join(&path, field), cause));
        if port.container_port == 0 {
            refuse("containerPort", "is required, from 1 to 65535");
        }
        if host_network && port.host_port != port.container_port {
            refuse("hostPort", "must be the same as containerPort on the host's network");
        }
        if !port.host_ip.is_empty() && port.host_ip.parse::<IpAddr>().is_err() {
            refuse("hostIP", &format!("is {}, which is not an IP address", quote(&port.host_ip)));
        }
        let protocol = port.protocol.unwrap_or_default().as_str();
        if port.host_port != 0 && !taken.insert((&port.host_ip, port.host_port, protocol)) {
            refuse("hostPort", &format!("takes port {} a second time", port.host_port));
        }
        if !port.name.is_empty() {
            findings.name(&join(&path, "name"), &port.name, names::dns_label);
        }
    }
}

fn resources(path: &str, resources: &ResourceRequirements, findings: &mut Findings) {
    // Defaulting has given every limit a request, so iterating over the requests covers the limits
    // too.
    is_too_long(path, resources.requests.len(), findings);
    for (name, request) in &resources.requests {
        let limit = resources.limits.get(name);
        let (request_path, limit_path) =
            (format!("{path}.requests.{name}"), format!("{path}.limits.{name}"));
        let written = if limit == Some(request) { &limit_path } else { &request_path };
        if name.contains('/') {
            key_name(written, name, findings);
            if name.starts_with(devices::RESOURCE_PREFIX) && devices::path(name).is_none() {
                findings.refuse(
                    Problem::new(written, "is not a device that boards offer")
                        .hint("`drupe describe node` lists those"),
                );
            }
            if limit != Some(request) {
                findings.refuse(Problem::new(
                    &limit_path,
                    "must be set, and equal the request, for an extended resource",
                ));
            } else if !request.millis().is_multiple_of(1000) {
                findings.refuse(Problem::new(
                    written,
                    format!("is {request}, but must be a whole number"),
                ));
            }
        } else if ![CPU, MEMORY, DISK].contains(&name.as_str()) {
            findings.refuse(
                Problem::new(written, "is an unknown resource")
                    .hint(format!("choose from {CPU}, {MEMORY}, {DISK}")),
            );
        } else if let Some(limit) = limit.filter(|limit| limit.millis() < request.millis()) {
            findings.refuse(Problem::new(
                &request_path,
                format!("is {request}, over the limit of {limit}"),
            ));
        } else if name == CPU && request.units() > 1024 {
            findings.warn(
                Problem::new(written, format!("is {request}, which is {} cores", request.units()))
                    .hint("write thousandths of a core with m, as in 250m"),
            );
        } else if name != CPU
            && request.millis() > 0
            && (request.units() < 64 * 1024 || !request.millis().is_multiple_of(1000))
        {
            findings.warn(
                Problem::new(written, format!("is {request}, which is {} bytes", request.units()))
                    .hint(UNITS),
            );
        }
    }
}
