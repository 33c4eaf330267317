//! From an assigned container to what the runtime is asked to create.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::FileTypeExt;

use drupe_wire::assignment::{Container, Mount, PathKind, Pod};
use serde_json::{Map, Value, json};

use super::Engine;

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
}

/// Podman keeps one log file of this size for each run, and Docker two.
const LOG_FILE_SIZE: &str = "2m";
const CPU_PERIOD_MICROS: u64 = 100_000;

/// No part holds a `_`, so the name can be taken apart again.
pub fn name(pod: &Pod, container: &Container, attempt: u32) -> String {
    format!("drupe_{}_{}_{}_{attempt}", pod.name, container.name, pod.uid)
}

pub fn pod_of(name: &str) -> Option<&str> {
    name.strip_prefix("drupe_")?.split('_').nth(2)
}

pub fn body(engine: &Engine, pod: &Pod, container: &Container, attempt: u32) -> Value {
    let (mut exposed, mut bindings) = (Map::new(), Map::new());
    for port in &container.ports {
        let key = format!("{}/{}", port.container, port.protocol.as_str());
        if let Value::Array(hosts) = bindings.entry(&key).or_insert(json!([])) {
            hosts.push(json!({ "HostIp": port.host_ip, "HostPort": port.host.to_string() }));
        }
        exposed.insert(key, json!({}));
    }
    let mounts = container.mounts.iter().map(|mount| {
        json!({ "Type": "bind", "Source": mount.host_path, "Target": mount.path, "ReadOnly": mount.read_only })
    });
    let memory = if engine.board.limits_memory { container.memory_limit_bytes } else { 0 };
    // The kernel's smallest quota is a millisecond.
    let quota = container.cpu_limit_millis.saturating_mul(CPU_PERIOD_MICROS / 1000);
    let (period, quota) = if quota == 0 { (0, 0) } else { (CPU_PERIOD_MICROS, quota.max(1000)) };
    let shares = (container.cpu_request_millis.saturating_mul(1024) / 1000).clamp(2, 262_144);
    // Null leaves the image's own. Both runtimes drop the image's CMD when given an entry point.
    let words = |words: &[String]| if words.is_empty() { Value::Null } else { json!(words) };
    json!({
        "Image": container.image,
        "Entrypoint": words(&container.command),
        "Cmd": words(&container.args),
        "Env": container.env.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>(),
        "WorkingDir": container.working_dir,
        "Hostname": if pod.host_network { "" } else { &pod.hostname },
        "ExposedPorts": exposed,
        "StopTimeout": pod.grace_seconds,
        "Labels": {
            label::FORMAT: "1",
            label::CLUSTER: engine.cluster,
            label::NODE: engine.node,
            label::POD: format!("{}/{}", pod.namespace, pod.name),
            label::POD_UID: pod.uid,
            label::CONTAINER: container.name,
            label::ATTEMPT: attempt.to_string(),
            label::SPEC_HASH: pod.spec_hash(container),
            label::GRACE: pod.grace_seconds.to_string(),
        },
        "HostConfig": {
            "NetworkMode": if pod.host_network { "host" } else { "bridge" },
            "UTSMode": if pod.host_network { "host" } else { "" },
            "PidMode": if pod.host_pid { "host" } else { "" },
            "IpcMode": if pod.host_ipc { "host" } else { "" },
            "Privileged": container.privileged,
            "PortBindings": bindings,
            "Mounts": mounts.collect::<Vec<_>>(),
            "Memory": memory,
            "MemorySwap": memory,
            "CpuPeriod": period,
            "CpuQuota": quota,
            "CpuShares": shares,
            "LogConfig": { "Type": "json-file", "Config": { "max-size": LOG_FILE_SIZE, "max-file": "2" } },
        },
    })
}

/// Makes the path if its kind asks for that, and checks that it is of that kind.
pub fn prepare_host_path(mount: &Mount) -> Result<(), String> {
    let Mount { host_path: path, kind, .. } = mount;
    let found = fs::metadata(path).or_else(|error| {
        match kind {
            _ if error.kind() != ErrorKind::NotFound => Err(error),
            PathKind::Any | PathKind::DirectoryOrCreate => fs::create_dir_all(path),
            PathKind::FileOrCreate => fs::File::create_new(path).map(drop),
            _ => Err(error),
        }?;
        fs::metadata(path)
    });
    let found =
        found.map_err(|error| format!("the host path {path} is not usable: {error}"))?.file_type();
    let fits = match kind {
        PathKind::Any => true,
        PathKind::Directory | PathKind::DirectoryOrCreate => found.is_dir(),
        PathKind::File | PathKind::FileOrCreate => found.is_file(),
        PathKind::Socket => found.is_socket(),
        PathKind::CharDevice => found.is_char_device(),
        PathKind::BlockDevice => found.is_block_device(),
    };
    if fits { Ok(()) } else { Err(format!("the host path {path} is not of the type {kind:?}")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A change here makes a new agent restart, or lose, the containers of an old one.
    #[test]
    fn the_labels_of_format_1_stay_as_they_are() {
        let pod: Pod = serde_json::from_str(include_str!("../../tests/golden/pod.json")).unwrap();
        let body = body(&Engine::new("/none".into(), "c1", "pi-1"), &pod, &pod.containers[0], 3);
        let golden: Value =
            serde_json::from_str(include_str!("../../tests/golden/labels.json")).unwrap();
        assert_eq!(body["Labels"], golden);
        assert_eq!(pod_of(&name(&pod, &pod.containers[0], 3)), Some(&*pod.uid));
    }
}
