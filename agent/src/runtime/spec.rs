//! Translates an assigned container into the runtime's request to create it.

use std::collections::BTreeMap;

use drupe_wire::Labels;
use drupe_wire::assignment::{Container, Network, PAUSE_IMAGE, POD_IP_PLACEHOLDER, Pod};

use super::api::{CreateContainer, Device, Empty, HostConfig, LogConfig, PortBinding};
use super::handle::Runtime;
use super::instance::Instance;
use super::names::label;

/// The settings that differ between instances of one container.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunOptions<'a> {
    pub attempt: u32,
    /// The instance whose network namespace the new one shares.
    pub peer: Option<&'a Instance>,
    pub failed_trial: Option<u64>,
    /// The previous instance, if this is a restart that keeps its image.
    pub earlier: Option<&'a Instance>,
    /// Whether the instance belongs to the pod's fallback version.
    pub is_fallback: bool,
}

/// Podman keeps one log file of this size for each instance, and Docker keeps two.
const LOG_FILE_SIZE: &str = "2m";
const CPU_PERIOD_MICROS: u64 = 100_000;
/// Docker gives these capabilities to every container, and Podman does not.
const DOCKER_CAPABILITIES: [&str; 3] = ["NET_RAW", "MKNOD", "AUDIT_WRITE"];
/// Docker sets these by default. They let any user listen on port 80 and use `ping`.
const DOCKER_SYSCTLS: [(&str, &str); 2] =
    [("net.ipv4.ip_unprivileged_port_start", "0"), ("net.ipv4.ping_group_range", "0 2147483647")];

fn lists_capability(capabilities: &[String], wanted: &str) -> bool {
    let mut names = capabilities.iter().map(|name| name.to_uppercase());
    names.any(|name| [wanted, "ALL"].contains(&name.trim_start_matches("CAP_")))
}

/// Whether `NET_RAW` is dropped. With raw sockets, a restricted pod could impersonate its
/// neighbours, or send packets to the board's loopback.
fn loses_raw_sockets(pod: &Pod, container: &Container) -> bool {
    pod.restricted
        && !container.privileged
        && !lists_capability(&container.security.add_capabilities, "NET_RAW")
}

/// Adds to a request for Podman the settings that Docker applies by default. `runs_as_root` is
/// about the container's user, and `is_rootless` about Podman.
pub fn match_docker(
    config: &mut HostConfig,
    pod: &Pod,
    container: &Container,
    run: &RunOptions<'_>,
    runs_as_root: bool,
    is_rootless: bool,
) {
    let security = &container.security;
    // Docker shares the host name along with the network namespace, and rejects this option.
    if let Some(peer) = run.peer.filter(|_| !pod.is_on_host(container)) {
        config.uts_mode = format!("container:{}", peer.id);
    }
    // Skip this for rootless Podman, which has too few groups for `ping_group_range`.
    if run.peer.is_none() && !pod.is_on_host(container) && !is_rootless {
        for (name, value) in DOCKER_SYSCTLS {
            config.sysctls.entry(name.into()).or_insert(value.into());
        }
    }
    let may_gain = !security.options.iter().any(|option| option == "no-new-privileges");
    for name in DOCKER_CAPABILITIES {
        // Podman gives an added capability to any user. So a user other than root gets only what
        // `ping` needs.
        let is_wanted = match name {
            "NET_RAW" => (runs_as_root || may_gain) && !loses_raw_sockets(pod, container),
            _ => runs_as_root,
        };
        if is_wanted
            && !container.privileged
            && !lists_capability(&security.drop_capabilities, name)
        {
            config.cap_add.push(name.into());
        }
    }
}

/// Builds the request that creates the container. The caller adds the mounts.
pub fn body(
    runtime: &Runtime,
    pod: &Pod,
    container: &Container,
    run: &RunOptions<'_>,
) -> CreateContainer {
    let address = run.peer.and_then(|peer| peer.ip).map(|ip| ip.to_string()).unwrap_or_default();
    let expand = |text: &String| text.replace(POD_IP_PLACEHOLDER, &address);
    let words = |words: &[String]| (!words.is_empty()).then(|| words.iter().map(expand).collect());
    let host_config = host_config(runtime, pod, container, run);
    let mut exposed_ports = BTreeMap::new();
    exposed_ports.extend(host_config.port_bindings.keys().map(|port| (port.clone(), Empty {})));
    let hostname = match &container.hostname {
        // A container that shares a network also shares its host name.
        _ if pod.is_on_host(container) || run.peer.is_some() => "",
        own if !own.is_empty() => own,
        _ => &pod.hostname,
    };
    let common =
        pod.env.iter().filter(|(name, _)| container.env.iter().all(|(own, _)| own != name));
    CreateContainer {
        cmd: words(&container.args),
        entrypoint: words(&container.command),
        env: common
            .chain(&container.env)
            .map(|(name, value)| format!("{name}={}", expand(value)))
            .collect(),
        exposed_ports,
        healthcheck: None,
        host_config,
        hostname: hostname.into(),
        image: container.image.clone(),
        labels: labels(runtime, pod, container, run),
        networking_config: None,
        open_stdin: container.stdin,
        stop_signal: container.stop_signal.clone(),
        stop_timeout: pod.grace_seconds,
        tty: container.tty,
        user: container.security.user.clone(),
        working_dir: container.working_dir.clone(),
    }
}

fn host_config(
    runtime: &Runtime,
    pod: &Pod,
    container: &Container,
    run: &RunOptions<'_>,
) -> HostConfig {
    let mut port_bindings = BTreeMap::<_, Vec<_>>::new();
    for port in &container.ports {
        let key = format!("{}/{}", port.container, port.protocol.as_str());
        let host_port = if port.host == 0 { String::new() } else { port.host.to_string() };
        let binding = PortBinding { host_ip: port.host_ip.clone(), host_port };
        port_bindings.entry(key).or_default().push(binding);
    }
    let memory = if runtime.board.limits_memory { container.memory_limit_bytes } else { 0 };
    // The kernel's smallest quota is a millisecond.
    let quota = container.cpu_limit_millis.saturating_mul(CPU_PERIOD_MICROS / 1000);
    let (cpu_period, cpu_quota) =
        if quota == 0 { (0, 0) } else { (CPU_PERIOD_MICROS, quota.max(1000)) };
    let (is_on_host, security) = (pod.is_on_host(container), &container.security);
    let network_mode = match (run.peer, &container.network) {
        _ if is_on_host => "host".into(),
        (Some(peer), _) => format!("container:{}", peer.id),
        (None, Network::None) => "none".into(),
        (None, _) => "bridge".into(),
    };
    let is_pause =
        |name: &str| pod.containers.iter().any(|c| c.name == name && c.image == PAUSE_IMAGE);
    let ipc_mode = match run.peer {
        _ if pod.host_ipc => "host".into(),
        Some(peer) if is_pause(&peer.container) => format!("container:{}", peer.id),
        _ if is_pause(&container.name) => "shareable".into(),
        _ => String::new(),
    };
    let device = |(on_host, in_container): &(String, String)| Device {
        cgroup_permissions: "rwm",
        path_in_container: in_container.clone(),
        path_on_host: on_host.clone(),
    };
    let mut cap_drop = security.drop_capabilities.clone();
    if loses_raw_sockets(pod, container) && !lists_capability(&cap_drop, "NET_RAW") {
        cap_drop.push("NET_RAW".into());
    }
    let mut group_add = security.groups.clone();
    // The files that a Compose stack brings belong to group 0, so that any user can edit them.
    if container.mounts.iter().any(|mount| !mount.copy_from.is_empty() && !mount.read_only) {
        group_add.push("0".into());
    }
    HostConfig {
        cap_add: security.add_capabilities.clone(),
        cap_drop,
        cpu_period,
        cpu_quota,
        cpu_shares: (container.cpu_request_millis.saturating_mul(1024) / 1000).clamp(2, 262_144),
        devices: container.devices.iter().map(device).collect(),
        dns: container.name_servers.clone(),
        group_add,
        init: container.init,
        ipc_mode,
        log_config: LogConfig {
            config: [("max-file".into(), "2".into()), ("max-size".into(), LOG_FILE_SIZE.into())]
                .into(),
            driver: "json-file".into(),
        },
        memory,
        memory_swap: memory,
        mounts: Vec::new(),
        network_mode,
        pid_mode: match run.peer {
            _ if pod.host_pid || container.host_pid => "host".into(),
            Some(peer) if container.shares_processes => format!("container:{}", peer.id),
            _ => String::new(),
        },
        device_requests: Vec::new(),
        pids_limit: 0,
        runtime: String::new(),
        ulimits: Vec::new(),
        port_bindings,
        privileged: container.privileged,
        readonly_rootfs: security.read_only_root,
        security_opt: security.options.clone(),
        shm_size: container.shared_memory_bytes,
        sysctls: container.sysctls.clone(),
        tmpfs: Labels::new(),
        uts_mode: if is_on_host { "host" } else { "" }.into(),
    }
}

fn labels(runtime: &Runtime, pod: &Pod, container: &Container, run: &RunOptions<'_>) -> Labels {
    let after = Vec::from_iter(container.after.iter().map(|(name, _)| &**name)).join(",");
    let revision = match run.earlier {
        Some(earlier) => earlier.revision.clone(),
        None => (!run.is_fallback).then(|| pod.revision().into()),
    };
    let values = [
        (label::FORMAT, Some("1".into())),
        (label::CLUSTER, Some(runtime.cluster.clone())),
        (label::NODE, Some(runtime.node.clone())),
        (label::POD, Some(format!("{}/{}", pod.namespace, pod.name))),
        (label::POD_UID, Some(pod.uid.clone())),
        (label::CONTAINER, Some(container.name.clone())),
        (label::ATTEMPT, Some(run.attempt.to_string())),
        (label::SPEC_HASH, Some(pod.spec_hash(container))),
        (label::GRACE, Some(pod.grace_seconds.to_string())),
        (label::AFTER, Some(after).filter(|names| !names.is_empty())),
        (label::REVISION, revision.filter(|revision| !revision.is_empty())),
        (
            label::PRE_STOP,
            container.pre_stop.as_ref().map(|hook| hex::encode(drupe_wire::encode(hook))),
        ),
        (label::PEER, run.peer.map(|peer| peer.id.clone())),
        (label::FAILED_TRIAL, run.failed_trial.map(|id| id.to_string())),
    ];
    values.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect()
}

#[cfg(test)]
mod tests {
    use drupe_wire::assignment::{Milestone, Workload};

    use super::super::names::{container_name, pod_of};
    use super::*;

    /// Changing these labels would make a new agent restart or lose the containers of an old one.
    #[test]
    fn the_labels_of_format_1_stay_as_they_are() {
        let pod: Pod = serde_json::from_str(include_str!("../../tests/golden/pod.json")).unwrap();
        let runtime = Runtime::new("/none".into(), "c1", "pi-1");
        let body = body(
            &runtime,
            &pod,
            &pod.containers[0],
            &RunOptions { attempt: 3, ..RunOptions::default() },
        );
        let golden: Labels =
            serde_json::from_str(include_str!("../../tests/golden/labels.json")).unwrap();
        assert_eq!(body.labels, golden);
        let peer = Instance { id: "p1".into(), ..Instance::default() };
        let run = RunOptions {
            attempt: 3,
            peer: Some(&peer),
            failed_trial: Some(7),
            ..RunOptions::default()
        };
        let labels = &super::body(&runtime, &pod, &pod.containers[0], &run).labels;
        assert_eq!([&labels["io.drupe.peer"], &labels["io.drupe.fallen-from"]], ["p1", "7"]);
        let mut later = pod.clone();
        later.workload = Some(Workload { revision: "r1".into(), ..Workload::default() });
        later.containers[0].after = ["a", "b"].map(|name| (name.into(), Milestone::Ready)).into();
        let labels = &super::body(&runtime, &later, &later.containers[0], &run).labels;
        assert_eq!([&labels["io.drupe.revision"], &labels["io.drupe.after"]], ["r1", "a,b"]);
        assert_eq!(pod_of(&container_name(&pod, &pod.containers[0], 3)), Some(&*pod.uid));
    }

    /// The sample has a line for each of the pod's containers on Docker, and then on Podman.
    #[test]
    fn the_requests_that_create_containers_stay_as_they_are() {
        let pod = include_str!("../../tests/golden/pod-with-everything.json");
        let pod: Pod = serde_json::from_str(pod).unwrap();
        let mut runtime = Runtime::new("/none".into(), "c1", "pi-1");
        runtime.board.limits_memory = true;
        let ip = Some([10, 0, 0, 2].into());
        let peer =
            Instance { id: "p1".into(), container: "pause".into(), ip, ..Instance::default() };
        let mut expected = include_str!("../../tests/golden/create-requests.jsonl").lines();
        for is_podman in [false, true] {
            for container in &pod.containers {
                let is_app = container.name == "app";
                let run = RunOptions { peer: is_app.then_some(&peer), ..RunOptions::default() };
                let mut body = body(&runtime, &pod, container, &run);
                if is_podman {
                    match_docker(&mut body.host_config, &pod, container, &run, !is_app, false);
                }
                assert_eq!(serde_json::to_string(&body).ok().as_deref(), expected.next());
            }
        }
    }
}
