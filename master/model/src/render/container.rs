//! Renders a pod's container into the form that the agent runs.

use drupe_wire::assignment::Network;
use drupe_wire::network::StackNetwork;
use drupe_wire::{assignment as wire, devices};

use super::Renderer;
use super::environment::Variables;
use crate::kinds::persistent_volume::image_claims;
use crate::pod_spec::container::{Compose, Container};
use crate::pod_spec::lifecycle::Hook;
use crate::pod_spec::probe::{Port, Probe, Scheme};
use crate::pod_spec::validate::volume::relative_path;
use crate::pod_spec::volume::VolumeMount;
use crate::quantity::{CPU, MEMORY, Quantity};

impl Renderer<'_> {
    pub(super) fn container(&mut self, container: &Container) -> wire::Container {
        let (mut variables, spec) = (self.variables(container), self.spec);
        let compose = container.compose.as_deref().cloned().unwrap_or_default();
        let is_on_host = spec.host_network || compose.network == Network::Host;
        let ports =
            container.ports.iter().filter(|port| port.host_port != 0 && !is_on_host).map(|port| {
                wire::Port {
                    host_ip: port.host_ip.clone(),
                    host: port.host_port,
                    container: port.container_port,
                    protocol: port.protocol.unwrap_or_default(),
                }
            });
        let picked = compose.picked_ports.iter().filter(|_| !is_on_host).map(|port| wire::Port {
            host_ip: port.host_ip.clone(),
            host: 0,
            container: port.container_port,
            protocol: port.protocol.unwrap_or_default(),
        });
        let resources = &container.resources;
        let requested = resources
            .requests
            .iter()
            .filter(|(_, count)| count.millis() > 0)
            .filter_map(|(name, _)| devices::path(name));
        let requested = requested
            .map(|path| format!("/dev/{path}"))
            .filter(|path| !compose.devices.values().any(|own| own == path));
        let sysctls = spec
            .security_context
            .sysctls
            .iter()
            .map(|each| (each.name.clone(), each.value.clone()));
        let [startup, readiness, liveness] =
            [&container.startup_probe, &container.readiness_probe, &container.liveness_probe].map(
                |each| {
                    each.as_deref()
                        .map(|each| probe(each, container, |word| variables.expand(word)))
                },
            );
        let [post_start, pre_stop] =
            [&container.lifecycle.post_start, &container.lifecycle.pre_stop]
                .map(|each| each.as_deref().map(|each| hook(each, container)));
        let mounts = container.volume_mounts.iter().filter_map(|mount| {
            let mount = self.with_sub_path(mount, &mut variables);
            self.mount(container, &mount)
        });
        let mounts = mounts.collect();
        let stack = super::workload(&self.pod.metadata).filter(|_| container.compose.is_some());
        wire::Container {
            name: container.name.clone(),
            image: container.image.clone(),
            pull: container.image_pull_policy.unwrap_or_default(),
            command: container.command.iter().map(|word| variables.expand(word)).collect(),
            args: container.args.iter().map(|word| variables.expand(word)).collect(),
            env: variables.defined,
            working_dir: container.working_dir.clone(),
            privileged: *container.security_context.privileged,
            security: self.security(container),
            ports: ports.chain(picked).collect(),
            options: runtime_options(&compose),
            image_check: compose.image_health_check.as_ref().map(|it| wire::Probe {
                period_seconds: it.period_seconds,
                timeout_seconds: it.timeout_seconds,
                failures: it.failure_threshold,
                ..wire::Probe::default()
            }),
            external_networks: compose.external_networks,
            links: compose.links.into_iter().collect(),
            mounts,
            post_start,
            pre_stop,
            message_path: container.termination_message_path.clone(),
            has_log_as_message: container.has_log_as_message(),
            shares_processes: *spec.share_process_namespace,
            devices: (requested.map(|path| (path.clone(), path)))
                .chain(compose.devices.iter().map(|(inside, host)| (host.clone(), inside.clone())))
                .collect(),
            cpu_request_millis: resources.requests.get(CPU).map_or(0, Quantity::millis),
            cpu_limit_millis: resources.limits.get(CPU).map_or(0, Quantity::millis),
            memory_limit_bytes: resources.limits.get(MEMORY).map_or(0, Quantity::units),
            stdin: container.stdin,
            tty: container.tty,
            startup,
            readiness,
            liveness,
            restart: container.compose.as_ref().map(|compose| compose.restart),
            network: compose.network,
            aliases: compose.aliases,
            name_servers: compose.dns,
            sysctls: sysctls.chain(compose.sysctls).collect(),
            init: compose.init,
            hostname: compose.hostname,
            host_pid: compose.host_pid,
            image_claims: stack
                .map(|stack| self.claim(&image_claims(&stack.name, container)))
                .unwrap_or_default(),
            shared_memory_bytes: compose.shm_size.as_ref().map_or(0, Quantity::units),
            stop_signal: compose.stop_signal,
            stack_networks: (compose.networks.into_iter())
                .map(|it| StackNetwork {
                    name: it.name,
                    is_internal: it.internal,
                    fixed: it.subnet.zip(it.address),
                })
                .collect(),
            ..wire::Container::default()
        }
    }

    /// Expands a mount's `subPathExpr`. The result may come from a Secret, so it is checked here.
    fn with_sub_path(&mut self, mount: &VolumeMount, variables: &mut Variables) -> VolumeMount {
        if mount.sub_path_expr.is_empty() {
            return mount.clone();
        }
        let sub_path = variables.expand(&mount.sub_path_expr);
        if sub_path.contains("$(") || relative_path(&sub_path).is_err() {
            let path = &mount.mount_path;
            self.note_missing(format!(
                "the subPathExpr of {path} does not expand to a relative path"
            ));
        }
        VolumeMount { sub_path, ..mount.clone() }
    }

    fn security(&self, container: &Container) -> wire::Security {
        let (own, shared, compose) = (
            &container.security_context,
            &self.spec.security_context,
            container.compose.as_deref(),
        );
        let group = own.run_as_group.or(shared.run_as_group);
        let (user, extra_group) = match (own.run_as_user.or(shared.run_as_user), group) {
            (Some(user), Some(group)) => (format!("{user}:{group}"), None),
            (Some(user), None) => (user.to_string(), None),
            (None, group) => {
                (compose.map(|compose| compose.user.clone()).unwrap_or_default(), group)
            }
        };
        let groups =
            shared.supplemental_groups.iter().copied().chain(shared.fs_group).chain(extra_group);
        let options = [
            ("no-new-privileges", own.allow_privilege_escalation == Some(false)),
            ("seccomp=unconfined", own.is_unconfined(shared)),
        ];
        wire::Security {
            user,
            groups: groups
                .map(|id| id.to_string())
                .chain(compose.iter().flat_map(|compose| compose.groups.clone()))
                .collect(),
            must_not_be_root: own.run_as_non_root.or(shared.run_as_non_root) == Some(true),
            add_capabilities: own.capabilities.add.clone(),
            drop_capabilities: own.capabilities.drop.clone(),
            read_only_root: *own.read_only_root_filesystem,
            options: options
                .into_iter()
                .filter(|(_, is_set)| *is_set)
                .map(|(option, _)| option.into())
                .collect(),
        }
    }
}

fn runtime_options(compose: &Compose) -> wire::RuntimeOptions {
    wire::RuntimeOptions {
        ipc: compose.ipc.clone(),
        pids_limit: compose.pids_limit,
        ulimits: compose
            .ulimits
            .iter()
            .map(|(name, it)| (name.clone(), it.soft, it.hard))
            .collect(),
        labels: compose.labels.clone(),
        log_driver: compose.log_driver.clone(),
        log_file_bytes: compose.log_file_size.as_ref().map_or(0, Quantity::units),
        log_files: compose.log_files,
        runtime: compose.runtime.clone(),
        gpus: compose.gpus.clone(),
    }
}

fn hook(hook: &Hook, container: &Container) -> wire::Probe {
    let action = Probe {
        exec: hook.exec.clone(),
        http_get: hook.http_get.clone(),
        initial_delay_seconds: hook.sleep.as_ref().map_or(0, |it| it.seconds),
        ..Probe::default()
    };
    probe(&action, container, str::to_owned)
}

fn probe(probe: &Probe, container: &Container, expand: impl FnMut(&str) -> String) -> wire::Probe {
    let (http, tcp) = (probe.http_get.as_ref(), probe.tcp_socket.as_ref());
    let port =
        match http.map(|http| &http.port).or(tcp.map(|tcp| &tcp.port)).and_then(Option::as_ref) {
            Some(Port::Number(number)) => Some(*number),
            Some(Port::Name(name)) => container
                .ports
                .iter()
                .find(|port| port.name == *name)
                .map(|port| port.container_port),
            None => probe.grpc.as_ref().map(|grpc| grpc.port),
        };
    wire::Probe {
        command: probe
            .exec
            .iter()
            .flat_map(|exec| &exec.command)
            .map(String::as_str)
            .map(expand)
            .collect(),
        port: port.unwrap_or_default(),
        path: http
            .map(|http| format!("/{}", http.path.trim_start_matches('/').replace(' ', "%20")))
            .unwrap_or_default(),
        https: http.is_some_and(|http| http.scheme == Some(Scheme::Https)),
        headers: http
            .iter()
            .flat_map(|http| &http.http_headers)
            .map(|it| (it.name.clone(), it.value.clone()))
            .collect(),
        delay_seconds: probe.initial_delay_seconds,
        period_seconds: probe.period_seconds,
        timeout_seconds: probe.timeout_seconds,
        successes: probe.success_threshold,
        failures: probe.failure_threshold,
        grpc_service: probe.grpc.as_ref().map(|grpc| grpc.service.to_string()),
        grace_seconds: probe.termination_grace_period_seconds,
    }
}
