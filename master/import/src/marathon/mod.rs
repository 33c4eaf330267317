//! Converts a Marathon app to a Deployment.

mod app;
mod constraints;

use drupe_model::int_or_percent::IntOrPercent;
use drupe_model::meta::Metadata;
use drupe_model::pod_spec::container::{Container, ContainerPort, Protocol, Pull};
use drupe_model::pod_spec::enforced::{ROLES_ANNOTATION, Roles};
use drupe_model::pod_spec::environment::EnvVar;
use drupe_model::pod_spec::probe::{Exec, HttpGet, Port, Probe, Scheme, TcpSocket};
use drupe_model::pod_spec::{PodSpec, PodTemplate};
use drupe_model::problem::quote;
use drupe_model::quantity::{CPU, DISK, MEMORY, Quantity};
use drupe_model::schema::decode::decode;
use drupe_model::workload::{RollingUpdate, Strategy};
use drupe_model::{Findings, Labels, Problem};
use drupe_wire::names;
use serde_json::Value;

use self::app::{App, HealthCheck, UpgradeStrategy};
use crate::file::{Document, Note};
use crate::{docker_run, literal, plain_name, workload};

const RANDOM_PORT: &str = "asks for a random port of the board, which Drupe does not pick";

pub fn is_app(value: &Value) -> bool {
    value.get("id").is_some() && value.get("kind").is_none() && value.get("apiVersion").is_none()
}

pub fn convert(document: &Document) -> Result<Document, Vec<Note>> {
    let mut findings = Findings::default();
    let app = decode::<App>(&document.value, &mut findings);
    let value =
        app.filter(|_| findings.errors.is_empty()).map(|app| deployment(&app, &mut findings));
    let notes =
        |problems: &[Problem]| problems.iter().map(|problem| document.note(problem)).collect();
    match value.filter(|_| findings.errors.is_empty()) {
        Some(value) => {
            Ok(Document::converted(value, document.line("id"), notes(&findings.warnings)))
        }
        None => Err(notes(&findings.errors)),
    }
}

fn deployment(app: &App, findings: &mut Findings) -> Value {
    let name = plain_name(&app.id);
    findings.name("id", &name, names::dns_label);
    let mut spec = PodSpec {
        termination_grace_period_seconds: app.task_kill_grace_period_seconds,
        ..PodSpec::default()
    };
    let mut container = container(app, &name, findings);
    let parts = [network, volumes, health].map(|part| part(app, &mut spec, &mut container));
    parts.into_iter().filter_map(Result::err).for_each(|problem| findings.refuse(problem));
    let check =
        app.health_checks.first().map(|check| ("healthChecks[0].command", &check.command.value));
    for (path, script) in [("cmd", &app.cmd)].into_iter().chain(check) {
        if let Some(variable) = unset_variable(script, &container) {
            let cause = format!("uses ${variable}, which only Mesos sets");
            findings.refuse(Problem::new(path, cause).hint("set it under env, or write its value"));
        }
    }
    spec.containers = vec![container].into();
    for (i, constraint) in app.constraints.iter().enumerate() {
        if let Err(cause) = constraints::convert(constraint, &name, &mut spec) {
            findings.refuse(Problem::new(format!("constraints[{i}]"), cause));
        }
    }

    let mut annotations = Labels::new();
    if !app.accepted_resource_roles.is_empty() {
        annotations.insert(ROLES_ANNOTATION.into(), app.accepted_resource_roles.join(","));
    }
    if let Err(cause) = Roles::of(&annotations) {
        findings.refuse(
            Problem::new("acceptedResourceRoles", cause).hint("choose from slave_public and *"),
        );
    }
    let (labels, others): (Labels, Labels) =
        app.labels.clone().into_iter().partition(|(key, value)| names::label(key, value).is_ok());
    for key in others.keys() {
        findings
            .warn(Problem::new(format!("labels.{key}"), "is not a valid label, and is left out"));
    }
    let template = PodTemplate {
        metadata: Metadata { annotations: annotations.into(), ..Metadata::default() },
        spec,
    };
    let instances = app.instances.unwrap_or(1);
    let metadata = Metadata { name: name.into(), labels: labels.into(), ..Metadata::default() };
    workload(
        metadata,
        template,
        Some(instances),
        strategy(&app.upgrade_strategy, instances, findings),
    )
}

fn container(app: &App, name: &str, findings: &mut Findings) -> Container {
    let docker = &app.container.docker;
    if docker.image.is_empty() {
        findings
            .refuse(Problem::new("container.docker.image", "is required: Drupe runs only images"));
    }
    if !matches!(&*app.container.r#type, "" | "DOCKER" | "MESOS") {
        findings.refuse(Problem::new("container.type", "must be DOCKER or MESOS"));
    }
    if !app.cmd.is_empty() && !app.args.is_empty() {
        findings.refuse(Problem::new("args", "cannot be combined with cmd"));
    }
    let mut container = Container {
        name: name.into(),
        image: docker.image.clone(),
        image_pull_policy: Some(if docker.force_pull_image {
            Pull::Always
        } else {
            Pull::IfNotPresent
        }),
        args: app.args.iter().map(|word| literal(word)).collect(),
        ..Container::default()
    };
    container.security_context.privileged = docker.privileged.into();
    if !app.cmd.is_empty() {
        container.command = vec!["/bin/sh".into(), "-c".into(), literal(&app.cmd)];
    }
    for (name, value) in &app.env {
        match value.as_str() {
            Some(text) => container.env.push(EnvVar::new(name, literal(text))),
            None => findings.refuse(Problem::new(
                format!("env.{name}"),
                "must be text; a secret is not supported",
            )),
        }
    }

    let mebibytes =
        |amount: &Quantity| Quantity::from_bytes(amount.millis().saturating_mul(1 << 20) / 1000);
    let memory = app.mem.as_ref().map_or(Quantity::from_bytes(128 << 20), mebibytes);
    let cpu = Quantity::from_millis(app.cpus.as_ref().map_or(1000, Quantity::millis));
    let amounts =
        [(CPU, Some(cpu)), (MEMORY, Some(memory)), (DISK, app.disk.as_ref().map(mebibytes))];
    for (resource, amount) in amounts {
        let Some(amount) = amount.filter(|amount| amount.millis() > 0) else { continue };
        // Mesos lets a task use idle cores, but no more memory than it asked for.
        if resource == MEMORY {
            container.resources.limits.insert(resource.into(), amount.clone());
        }
        container.resources.requests.insert(resource.into(), amount);
    }
    container
}

fn network(app: &App, spec: &mut PodSpec, container: &mut Container) -> Result<(), Problem> {
    let docker = &app.container.docker;
    let (path, mappings) = match &app.container.port_mappings[..] {
        [] => ("container.docker.portMappings", &docker.port_mappings[..]),
        mappings => ("container.portMappings", mappings),
    };
    let mode = match &app.networks[..] {
        [] => ("container.docker.network", &*docker.network),
        [network] => ("networks[0].mode", &*network.mode),
        _ => return Err(Problem::new("networks", "can hold only one network")),
    };
    spec.host_network = match mode {
        (_, "" | "HOST" | "host") => true,
        (_, "BRIDGE" | "container/bridge") => false,
        (path, other) => {
            return Err(Problem::new(
                path,
                format!(
                    "is {}, but Drupe has only the host's network and the bridge",
                    quote(other)
                ),
            ));
        }
    };

    let defined =
        (app.port_definitions.iter().map(|p| ("portDefinitions", &*p.name, p.port, &*p.protocol)))
            .chain(app.ports.iter().map(|&port| ("ports", "", port, "")));
    if !spec.host_network {
        for (i, mapping) in mappings.iter().enumerate() {
            let path = format!("{path}[{i}]");
            if mapping.host_port == 0 {
                return Err(
                    Problem::new(format!("{path}.hostPort"), RANDOM_PORT).hint("choose a port")
                );
            }
            let inside = if mapping.container_port == 0 {
                mapping.host_port
            } else {
                mapping.container_port
            };
            add_port(
                container,
                &path,
                i,
                &mapping.name,
                [mapping.host_port, inside],
                &mapping.protocol,
            )?;
        }
    } else if !mappings.is_empty() {
        return Err(Problem::new(path, "needs the bridge")
            .hint(r#"add "networks": [{"mode": "container/bridge"}]"#));
    } else {
        for (i, (field, name, port, protocol)) in defined.enumerate() {
            let path = format!("{field}[{i}]");
            if port == 0 || !app.require_ports {
                return Err(Problem::new(path, RANDOM_PORT)
                    .hint("choose a port, and set requirePorts to true"));
            }
            add_port(container, &path, i, name, [port; 2], protocol)?;
        }
    }
    Ok(())
}

/// Adds the port, and the environment variables that Marathon sets for it.
fn add_port(
    container: &mut Container,
    path: &str,
    index: usize,
    name: &str,
    [host_port, container_port]: [u16; 2],
    protocols: &str,
) -> Result<(), Problem> {
    for protocol in protocols.split(',') {
        let protocol = Some(match protocol {
            "" | "tcp" => Protocol::Tcp,
            "udp" => Protocol::Udp,
            _ => {
                return Err(Problem::new(
                    format!("{path}.protocol"),
                    "must be tcp, udp, or udp,tcp",
                ));
            }
        });
        container.ports.push(ContainerPort {
            host_port,
            container_port,
            protocol,
            ..ContainerPort::default()
        });
    }
    let named =
        (!name.is_empty()).then(|| format!("PORT_{}", name.to_uppercase().replace('-', "_")));
    for name in (index == 0)
        .then(|| "PORT".into())
        .into_iter()
        .chain([format!("PORT{index}"), format!("PORT_{container_port}")])
        .chain(named)
    {
        if container.env.iter().all(|variable| variable.name != name) {
            container.env.push(EnvVar::new(name, host_port.to_string()));
        }
    }
    Ok(())
}

/// Returns the first Marathon or Mesos variable that the script uses but the container does not
/// define.
fn unset_variable<'a>(script: &'a str, container: &Container) -> Option<&'a str> {
    let used = script.split('$').skip(1).filter_map(|rest| {
        rest.trim_start_matches('{').split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next()
    });
    let is_port = |name: &str| {
        name.strip_prefix("PORT")
            .is_some_and(|rest| rest == "S" || !rest.starts_with(char::is_alphabetic))
    };
    used.filter(|name| {
        *name == "HOST"
            || is_port(name)
            || name.starts_with("MESOS_")
            || name.starts_with("MARATHON_")
    })
    .filter(|name| !script.contains(&format!("{name}=")))
    .find(|name| container.env.iter().all(|variable| variable.name != *name))
}

fn volumes(app: &App, spec: &mut PodSpec, container: &mut Container) -> Result<(), Problem> {
    for (i, volume) in app.container.volumes.iter().enumerate() {
        let is_absolute =
            volume.host_path.starts_with('/') && volume.container_path.starts_with('/');
        if !is_absolute || !matches!(&*volume.mode, "RO" | "RW") {
            let cause = "needs an absolute hostPath and containerPath, and the mode RO or RW";
            return Err(Problem::new(format!("container.volumes[{i}]"), cause));
        }
        docker_run::mount(
            spec,
            container,
            &volume.host_path,
            &volume.container_path,
            volume.mode == "RO",
        );
    }
    Ok(())
}

fn health(app: &App, _: &mut PodSpec, container: &mut Container) -> Result<(), Problem> {
    let check = match &app.health_checks[..] {
        [] => return Ok(()),
        [check] => check,
        _ => {
            return Err(Problem::new(
                "healthChecks[1]",
                "is a second health check, but a container can have only one",
            ));
        }
    };
    let probe = probe(check, container)?;
    // With no limit on failures, Marathon never kills the task.
    container.liveness_probe = (check.max_consecutive_failures != Some(0)).then(|| {
        Box::new(Probe {
            initial_delay_seconds: check.grace_period_seconds.unwrap_or(300),
            ..probe.clone()
        })
    });
    container.readiness_probe = Some(Box::new(probe));
    Ok(())
}

fn probe(check: &HealthCheck, container: &Container) -> Result<Probe, Problem> {
    let mut probe = Probe {
        period_seconds: check.interval_seconds.unwrap_or(60),
        timeout_seconds: check.timeout_seconds.unwrap_or(20),
        failure_threshold: check.max_consecutive_failures.unwrap_or(3),
        ..Probe::default()
    };
    let port = || {
        // A mapping for both protocols has become two ports.
        let mut mappings =
            container.ports.chunk_by(|a, b| a.host_port == b.host_port && a.protocol != b.protocol);
        let indexed = mappings.nth(check.port_index as usize).map(|ports| ports[0].container_port);
        let missing = || Problem::new("healthChecks[0].portIndex", "names no port of the app");
        // Mesos checks from inside the container, and Marathon from outside.
        let inside = |port| {
            let mapped = container.ports.iter().find(|mapping| mapping.host_port == port);
            mapped
                .filter(|_| !check.protocol.starts_with("MESOS_"))
                .map_or(port, |mapping| mapping.container_port)
        };
        check.port.map(inside).or(indexed).map(|port| Some(Port::Number(port))).ok_or_else(missing)
    };
    match check.protocol.trim_start_matches("MESOS_") {
        "COMMAND" => {
            let command = vec!["/bin/sh".into(), "-c".into(), literal(&check.command.value)];
            probe.exec = Some(Exec { command });
        }
        "TCP" => probe.tcp_socket = Some(TcpSocket { port: port()? }),
        name @ ("" | "HTTP" | "HTTPS") => {
            let scheme = (name == "HTTPS").then_some(Scheme::Https);
            probe.http_get = Some(HttpGet {
                path: check.path.clone(),
                port: port()?,
                scheme,
                ..HttpGet::default()
            });
        }
        _ => {
            return Err(Problem::new(
                "healthChecks[0].protocol",
                "must be HTTP, HTTPS, TCP or COMMAND",
            ));
        }
    }
    Ok(probe)
}

fn strategy(upgrade: &UpgradeStrategy, instances: u32, findings: &mut Findings) -> Strategy {
    let [healthy, over] =
        [&upgrade.minimum_health_capacity, &upgrade.maximum_over_capacity].map(|share| {
            share
                .as_ref()
                .map_or(100, |share| u32::try_from(share.millis().div_ceil(10)).unwrap_or(u32::MAX))
        });
    if healthy.max(over) > 100 {
        findings.refuse(Problem::new("upgradeStrategy", "takes fractions from 0 to 1"));
    }
    let unavailable = IntOrPercent::Percent(100u32.saturating_sub(healthy));
    // If the strategy allows neither surge nor unavailability, Marathon starts one extra instance.
    let surge = if over == 0 && unavailable.rounded_down(instances) == 0 {
        IntOrPercent::Pods(1)
    } else {
        IntOrPercent::Percent(over)
    };
    let rolling = RollingUpdate { max_surge: Some(surge), max_unavailable: Some(unavailable) };
    Strategy { r#type: None, rolling_update: Some(rolling) }
}
