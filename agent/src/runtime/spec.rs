//! From an assigned container to what the runtime is asked to create.

use drupe_wire::assignment::{Container, Network, PAUSE_IMAGE, POD_IP_PLACEHOLDER, Pod};
use serde_json::{Map, Value, json};

use super::{Engine, Instance};

/// What tells one run of a container from the next.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Run<'a> {
    pub attempt: u32,
    /// The run whose network it shares.
    pub peer: Option<&'a Instance>,
    pub fallen_from: Option<u64>,
    /// The run before it, if this is a restart and keeps that one's image.
    pub earlier: Option<&'a Instance>,
    /// It is of the version that the pod goes back to.
    pub is_fallback: bool,
}

/// The labels are how an agent adopts containers, so every later agent must read them.
pub mod label {
    pub const FORMAT: &str = "io.drupe.format";
    pub const CLUSTER: &str = "io.drupe.cluster";
    pub const NODE: &str = "io.drupe.node";
    pub const POD: &str = "io.drupe.pod";
    pub const POD_UID: &str = "io.drupe.pod-uid";
    pub const CONTAINER: &str = "io.drupe.container";
    pub const ATTEMPT: &str = "io.drupe.attempt";
    pub const SPEC_HASH: &str = "io.drupe.spec-hash";
    /// For stopping a container whose pod is no longer known.
    pub const GRACE: &str = "io.drupe.grace-seconds";
    pub const PEER: &str = "io.drupe.peer";
    pub const FALLEN_FROM: &str = "io.drupe.fallen-from";
    /// The containers that it depends on, with commas between them.
    pub const AFTER: &str = "io.drupe.after";
    /// The revision for which its image was chosen.
    pub const REVISION: &str = "io.drupe.revision";
}

/// Podman keeps one log file of this size for each run, and Docker two.
const LOG_FILE_SIZE: &str = "2m";
const CPU_PERIOD_MICROS: u64 = 100_000;
/// Docker gives these to every container, and Podman does not.
const DOCKER_CAPABILITIES: [&str; 3] = ["NET_RAW", "MKNOD", "AUDIT_WRITE"];
/// With these, which Docker sets, any user can listen on port 80 and ping.
const DOCKER_SYSCTLS: [(&str, &str); 2] =
    [("net.ipv4.ip_unprivileged_port_start", "0"), ("net.ipv4.ping_group_range", "0 2147483647")];

/// No part holds a `_`, so the name can be taken apart again.
pub fn name(pod: &Pod, container: &Container, attempt: u32) -> String {
    format!("drupe_{}_{}_{}_{attempt}", pod.name, container.name, pod.uid)
}

pub fn pod_of(name: &str) -> Option<&str> {
    name.strip_prefix("drupe_")?.split('_').nth(2)
}

fn names(capabilities: &[String], wanted: &str) -> bool {
    let mut names = capabilities.iter().map(|name| name.to_uppercase());
    names.any(|name| [wanted, "ALL"].contains(&name.trim_start_matches("CAP_")))
}

fn push(list: &mut Value, item: &str) {
    list.as_array_mut().into_iter().for_each(|list| list.push(item.into()));
}

/// With raw sockets, a pod could pose as its neighbours, or send packets to the board's loopback.
fn loses_raw_sockets(pod: &Pod, container: &Container) -> bool {
    pod.restricted
        && !container.privileged
        && !names(&container.security.add_capabilities, "NET_RAW")
}

/// Asks Podman for what Docker does unasked. `runs_as_root` is about the container.
pub fn match_docker(
    body: &mut Value,
    pod: &Pod,
    container: &Container,
    run: &Run<'_>,
    runs_as_root: bool,
) {
    let (config, security) = (&mut body["HostConfig"], &container.security);
    // Docker shares the host name with the network, and refuses to be asked.
    if let Some(peer) = run.peer.filter(|_| !pod.is_on_host(container)) {
        config["UTSMode"] = format!("container:{}", peer.id).into();
    }
    // Rootless Podman has too few groups for that range.
    if run.peer.is_none() && !pod.is_on_host(container) && rustix::process::geteuid().is_root() {
        for (name, value) in DOCKER_SYSCTLS {
            if config["Sysctls"][name].is_null() {
                config["Sysctls"][name] = value.into();
            }
        }
    }
    let may_gain = !security.options.iter().any(|option| option == "no-new-privileges");
    for name in DOCKER_CAPABILITIES {
        // Podman hands an added capability to any user, so another user than root gets only what `ping` needs.
        let is_due = match name {
            "NET_RAW" => (runs_as_root || may_gain) && !loses_raw_sockets(pod, container),
            _ => runs_as_root,
        };
        if is_due && !container.privileged && !names(&security.drop_capabilities, name) {
            push(&mut config["CapAdd"], name);
        }
    }
}

/// All but its mounts.
pub fn body(engine: &Engine, pod: &Pod, container: &Container, run: &Run<'_>) -> Value {
    let (mut exposed, mut bindings) = (Map::new(), Map::new());
    for port in &container.ports {
        let key = format!("{}/{}", port.container, port.protocol.as_str());
        if let Value::Array(hosts) = bindings.entry(&key).or_insert(json!([])) {
            hosts.push(json!({ "HostIp": port.host_ip, "HostPort": port.host.to_string() }));
        }
        exposed.insert(key, json!({}));
    }
    let memory = if engine.board.limits_memory { container.memory_limit_bytes } else { 0 };
    // The kernel's smallest quota is a millisecond.
    let quota = container.cpu_limit_millis.saturating_mul(CPU_PERIOD_MICROS / 1000);
    let (period, quota) = if quota == 0 { (0, 0) } else { (CPU_PERIOD_MICROS, quota.max(1000)) };
    let shares = (container.cpu_request_millis.saturating_mul(1024) / 1000).clamp(2, 262_144);
    let address = run.peer.and_then(|peer| peer.ip).map(|ip| ip.to_string()).unwrap_or_default();
    let filled = |text: &String| text.replace(POD_IP_PLACEHOLDER, &address);
    // Null leaves the image's own. Both runtimes drop the image's CMD when given an entry point.
    let words = |words: &[String]| match words {
        [] => Value::Null,
        words => words.iter().map(filled).collect(),
    };
    let (is_on_host, security) = (pod.is_on_host(container), &container.security);
    let network = match (run.peer, &container.network) {
        _ if is_on_host => "host".into(),
        (Some(peer), _) => format!("container:{}", peer.id),
        (None, Network::None) => "none".into(),
        (None, _) => "bridge".into(),
    };
    let is_pause =
        |name: &str| pod.containers.iter().any(|c| c.name == name && c.image == PAUSE_IMAGE);
    let ipc = match run.peer {
        _ if pod.host_ipc => "host".into(),
        Some(peer) if is_pause(&peer.container) => format!("container:{}", peer.id),
        _ if is_pause(&container.name) => "shareable".into(),
        _ => String::new(),
    };
    let env = container.env.iter().map(|(name, value)| format!("{name}={}", filled(value)));
    let devices = (container.devices.iter())
        .map(|(host, path)| json!({ "PathOnHost": host, "PathInContainer": path, "CgroupPermissions": "rwm" }));
    let hostname = if container.hostname.is_empty() { &pod.hostname } else { &container.hostname };
    let mut body = json!({
        "Image": container.image,
        "Entrypoint": words(&container.command),
        "Cmd": words(&container.args),
        "Env": env.collect::<Value>(),
        "WorkingDir": container.working_dir,
        "Hostname": if is_on_host || run.peer.is_some() { "" } else { hostname },
        "User": security.user,
        "OpenStdin": container.stdin,
        "Tty": container.tty,
        "ExposedPorts": exposed,
        "StopSignal": container.stop_signal,
        "StopTimeout": pod.grace_seconds,
        "Labels": {
            label::FORMAT: "1",
            label::CLUSTER: engine.cluster,
            label::NODE: engine.node,
            label::POD: format!("{}/{}", pod.namespace, pod.name),
            label::POD_UID: pod.uid,
            label::CONTAINER: container.name,
            label::ATTEMPT: run.attempt.to_string(),
            label::SPEC_HASH: pod.spec_hash(container),
            label::GRACE: pod.grace_seconds.to_string(),
        },
    });
    body["HostConfig"] = json!({
        "NetworkMode": network,
        "UTSMode": if is_on_host { "host" } else { "" },
        "PidMode": if pod.host_pid || container.host_pid { "host" } else { "" },
        "IpcMode": ipc,
        "PortBindings": bindings,
        "Dns": container.name_servers,
        "Sysctls": container.sysctls,
        "Privileged": container.privileged,
        "CapAdd": security.add_capabilities,
        "CapDrop": security.drop_capabilities,
        "GroupAdd": security.groups,
        "ReadonlyRootfs": security.read_only_root,
        "SecurityOpt": security.options,
        "Devices": devices.collect::<Value>(),
        "Init": container.init,
        "ShmSize": container.shared_memory_bytes,
        "Memory": memory,
        "MemorySwap": memory,
        "CpuPeriod": period,
        "CpuQuota": quota,
        "CpuShares": shares,
        "LogConfig": { "Type": "json-file", "Config": { "max-size": LOG_FILE_SIZE, "max-file": "2" } },
    });
    if loses_raw_sockets(pod, container) && !names(&security.drop_capabilities, "NET_RAW") {
        push(&mut body["HostConfig"]["CapDrop"], "NET_RAW");
    }
    // The files that a stack brings along belong to this group, so that any user can edit them.
    if container.mounts.iter().any(|mount| !mount.copy_from.is_empty() && !mount.read_only) {
        push(&mut body["HostConfig"]["GroupAdd"], "0");
    }
    let after = Vec::from_iter(container.after.iter().map(|(name, _)| &**name)).join(",");
    let revision = match run.earlier {
        Some(earlier) => earlier.revision.clone(),
        None => (!run.is_fallback).then(|| pod.revision().into()),
    };
    let marks = [
        (label::AFTER, Some(after).filter(|names| !names.is_empty())),
        (label::REVISION, revision.filter(|revision| !revision.is_empty())),
        (label::PEER, run.peer.map(|peer| peer.id.clone())),
        (label::FALLEN_FROM, run.fallen_from.map(|id| id.to_string())),
    ];
    for (key, value) in marks.into_iter().filter(|(_, value)| value.is_some()) {
        body["Labels"][key] = value.into();
    }
    body
}

#[cfg(test)]
mod tests {
    use drupe_wire::assignment::{Milestone, Workload};

    use super::*;

    /// A change here makes a new agent restart, or lose, the containers of an old one.
    #[test]
    fn the_labels_of_format_1_stay_as_they_are() {
        let pod: Pod = serde_json::from_str(include_str!("../../tests/golden/pod.json")).unwrap();
        let engine = Engine::new("/none".into(), "c1", "pi-1");
        let body = body(&engine, &pod, &pod.containers[0], &Run { attempt: 3, ..Run::default() });
        let golden: Value =
            serde_json::from_str(include_str!("../../tests/golden/labels.json")).unwrap();
        assert_eq!(body["Labels"], golden);
        let peer = Instance { id: "p1".into(), ..Instance::default() };
        let run = Run { attempt: 3, peer: Some(&peer), fallen_from: Some(7), ..Run::default() };
        let marks = &super::body(&engine, &pod, &pod.containers[0], &run)["Labels"];
        assert_eq!([&marks["io.drupe.peer"], &marks["io.drupe.fallen-from"]], ["p1", "7"]);
        let mut later = pod.clone();
        later.workload = Some(Workload { revision: "r1".into(), ..Workload::default() });
        later.containers[0].after = ["a", "b"].map(|name| (name.into(), Milestone::Ready)).into();
        let marks = &super::body(&engine, &later, &later.containers[0], &run)["Labels"];
        assert_eq!([&marks["io.drupe.revision"], &marks["io.drupe.after"]], ["r1", "a,b"]);
        assert_eq!(pod_of(&name(&pod, &pod.containers[0], 3)), Some(&*pod.uid));
    }
}
