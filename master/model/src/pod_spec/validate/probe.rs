//! Validation of a container's probes and hooks.

use drupe_wire::limits::GRPC_SERVICE_BYTES;

use crate::pod_spec::container::Container;
use crate::pod_spec::probe::{Exec, HttpGet, Port};
use crate::problem::{Findings, Problem, join, quote};
use crate::validate::items;

pub(super) fn probes(path: &str, container: &Container, findings: &mut Findings) {
    for (field, probe) in container.probes() {
        let path = join(path, field);
        if field != "readinessProbe" && probe.success_threshold != 1 {
            findings.refuse(Problem::new(join(&path, "successThreshold"), "must be 1"));
        }
        if probe
            .termination_grace_period_seconds
            .is_some_and(|it| it == 0 || field == "readinessProbe")
        {
            let cause = "must be at least 1, and cannot be in a readiness probe";
            findings.refuse(Problem::new(join(&path, "terminationGracePeriodSeconds"), cause));
        }
        match (&probe.exec, &probe.http_get, &probe.tcp_socket, &probe.grpc) {
            (Some(action), None, None, None) => exec(&path, action, findings),
            (None, Some(action), None, None) => http_get(&path, action, container, findings),
            (None, None, Some(tcp), None) => {
                port(&join(&path, "tcpSocket.port"), tcp.port.as_ref(), container, findings)
            }
            (None, None, None, Some(grpc)) if grpc.port == 0 => {
                findings.refuse(Problem::new(join(&path, "grpc.port"), "is required"));
            }
            (None, None, None, Some(grpc)) if grpc.service.len() > GRPC_SERVICE_BYTES => {
                let cause = format!("is over {GRPC_SERVICE_BYTES} bytes");
                findings.refuse(Problem::new(join(&path, "grpc.service"), cause));
            }
            (None, None, None, Some(_)) => {}
            _ => findings.refuse(Problem::new(
                path,
                "needs exactly one of exec, httpGet, tcpSocket and grpc",
            )),
        }
    }
    for (field, hook) in container.lifecycle.hooks() {
        let path = format!("{path}.lifecycle.{field}");
        match (&hook.exec, &hook.http_get, &hook.sleep) {
            (Some(action), None, None) => exec(&path, action, findings),
            (None, Some(action), None) => http_get(&path, action, container, findings),
            (None, None, Some(_)) => {}
            _ => {
                findings.refuse(Problem::new(path, "needs exactly one of exec, httpGet and sleep"))
            }
        }
    }
}

fn exec(path: &str, exec: &Exec, findings: &mut Findings) {
    let path = join(path, "exec.command");
    if exec.command.is_empty() {
        findings.refuse(Problem::new(&path, "is required"));
    }
    for (path, word) in items(&path, &exec.command, findings) {
        findings.name(&path, word, super::process_text);
    }
}

fn http_get(path: &str, http: &HttpGet, container: &Container, findings: &mut Findings) {
    port(&join(path, "httpGet.port"), http.port.as_ref(), container, findings);
    findings.name(&join(path, "httpGet.path"), &http.path, one_line);
    for (path, header) in items(&join(path, "httpGet.httpHeaders"), &http.http_headers, findings) {
        findings.name(&join(&path, "name"), &header.name, header_name);
        findings.name(&join(&path, "value"), &header.value, one_line);
    }
}

fn one_line(text: &str) -> drupe_wire::names::Verdict {
    (!text.contains(char::is_control)).then_some(()).ok_or("cannot hold a control character")
}

fn header_name(text: &str) -> drupe_wire::names::Verdict {
    let is_name = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    is_name.then_some(()).ok_or("must be letters, digits and '-'")
}

fn port(path: &str, port: Option<&Port>, container: &Container, findings: &mut Findings) {
    match port {
        None => findings.refuse(Problem::new(path, "is required")),
        Some(Port::Name(name))
            if container.ports.iter().all(|p| name.is_empty() || p.name != *name) =>
        {
            let cause = format!("is {}, but the container has no port of that name", quote(name));
            findings.refuse(Problem::new(path, cause).hint("write a number without quotes"));
        }
        Some(_) => {}
    }
}
