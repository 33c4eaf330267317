//! Validation of a container's probes.

use crate::pod_spec::container::Container;
use crate::pod_spec::probe::{Port, Probe};
use crate::problem::{Findings, Problem, join, quote};
use crate::validate::items;

pub(super) fn probes(path: &str, container: &Container, findings: &mut Findings) {
    for (field, probe) in container.probes() {
        let path = join(path, field);
        if field != "readinessProbe" && probe.success_threshold != 1 {
            findings.refuse(Problem::new(join(&path, "successThreshold"), "must be 1"));
        }
        handler(&path, probe, container, findings);
    }
}

fn handler(path: &str, probe: &Probe, container: &Container, findings: &mut Findings) {
    match (&probe.exec, &probe.http_get, &probe.tcp_socket) {
        (Some(exec), None, None) => {
            let path = join(path, "exec.command");
            if exec.command.is_empty() {
                findings.refuse(Problem::new(&path, "is required"));
            }
            for (path, word) in items(&path, &exec.command, findings) {
                findings.name(&path, word, super::process_text);
            }
        }
        (None, Some(http), None) => {
            port(&join(path, "httpGet.port"), http.port.as_ref(), container, findings);
            findings.name(&join(path, "httpGet.path"), &http.path, one_line);
            for (path, header) in
                items(&join(path, "httpGet.httpHeaders"), &http.http_headers, findings)
            {
                findings.name(&join(&path, "name"), &header.name, header_name);
                findings.name(&join(&path, "value"), &header.value, one_line);
            }
        }
        (None, None, Some(tcp)) => {
            port(&join(path, "tcpSocket.port"), tcp.port.as_ref(), container, findings);
        }
        _ => {
            findings.refuse(Problem::new(path, "needs exactly one of exec, httpGet and tcpSocket"))
        }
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
