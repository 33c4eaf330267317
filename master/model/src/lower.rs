//! From a pod to what its board is told, so that the agent needs none of Kubernetes' rules.

use drupe_wire::assignment as wire;
use drupe_wire::limits::ITEM_BYTES;

use crate::apps::{REVISION_LABEL, TEMPLATE_HASH_LABEL};
use crate::meta::Metadata;
use crate::pod::{Container, PodSpec};
use crate::quantity::{CPU, MEMORY, Quantity, UNITS};
use crate::{Pod, Problem};

/// Docker refuses a lower limit.
const MIN_MEMORY_LIMIT: u64 = 6 * 1024 * 1024;

/// What Kubernetes accepts and placement understands, but no board could run. `root` is the path
/// of the spec.
pub fn unrunnable(root: &str, spec: &PodSpec) -> Option<Problem> {
    let ([container], []) = (&spec.containers[..], &spec.init_containers[..]) else {
        let field =
            if spec.init_containers.is_empty() { "containers[1]" } else { "initContainers" };
        let problem = Problem::new(
            format!("{root}.{field}"),
            "cannot run: boards take one container in each pod",
        );
        return Some(problem.mend("give each container a workload of its own"));
    };
    let limit = container.resources.limits.get(MEMORY)?;
    (1..MIN_MEMORY_LIMIT).contains(&limit.units()).then(|| {
        let cause = format!("is {limit}, but no container starts in less than 6Mi");
        Problem::new(format!("{root}.containers[0].resources.limits.memory"), cause).mend(UNITS)
    })
}

/// Of the pod with this metadata.
pub fn workload(metadata: &Metadata) -> Option<wire::Workload> {
    let owner = metadata.controller()?;
    let revision =
        [TEMPLATE_HASH_LABEL, REVISION_LABEL].iter().find_map(|key| metadata.labels.get(*key));
    let revision = revision.cloned().unwrap_or_default();
    let name = owner.name.strip_suffix(&format!("-{revision}")).unwrap_or(&owner.name);
    Some(wire::Workload { name: name.into(), revision })
}

pub fn pod(pod: &Pod) -> wire::Pod {
    let Pod { metadata, spec, .. } = pod;
    let hostname = match &*spec.hostname {
        "" => metadata.name[..metadata.name.floor_char_boundary(63)].trim_end_matches(['-', '.']),
        hostname => hostname,
    };
    let grace = metadata.deletion_grace_period_seconds.or(spec.termination_grace_period_seconds);
    wire::Pod {
        uid: metadata.uid.clone(),
        namespace: metadata.namespace.clone(),
        name: metadata.name.clone(),
        workload: workload(metadata),
        hostname: hostname.into(),
        host_network: spec.host_network,
        host_pid: spec.host_pid,
        host_ipc: spec.host_ipc,
        restart: spec.restart_policy.unwrap_or_default(),
        grace_seconds: grace.unwrap_or_default(),
        containers: spec.containers.iter().map(|c| container(c, spec)).collect(),
        finished: pod.is_finished(),
        deleted: metadata.is_deleted(),
    }
}

pub(crate) fn container(container: &Container, spec: &PodSpec) -> wire::Container {
    let mut variables = Variables { defined: Vec::new(), budget: ITEM_BYTES };
    for variable in &container.env {
        let value = variables.expand(&variable.value);
        variables.defined.retain(|(name, _)| *name != variable.name);
        variables.defined.push((variable.name.clone(), value));
    }
    let ports = container.ports.iter().filter(|port| port.host_port != 0 && !spec.host_network);
    let ports = ports.map(|port| wire::Port {
        host_ip: port.host_ip.clone(),
        host: port.host_port,
        container: port.container_port,
        protocol: port.protocol.unwrap_or_default(),
    });
    let mounts = container.volume_mounts.iter().filter_map(|mount| {
        let source = spec.volumes.iter().find(|v| v.name == mount.name)?.host_path.as_ref()?;
        Some(wire::Mount {
            host_path: source.path.clone(),
            path: mount.mount_path.clone(),
            read_only: mount.read_only,
            kind: source.r#type,
        })
    });
    let resources = &container.resources;
    wire::Container {
        name: container.name.clone(),
        image: container.image.clone(),
        pull: container.image_pull_policy.unwrap_or_default(),
        command: container.command.iter().map(|word| variables.expand(word)).collect(),
        args: container.args.iter().map(|word| variables.expand(word)).collect(),
        env: variables.defined,
        working_dir: container.working_dir.clone(),
        privileged: container.security_context.privileged,
        ports: ports.collect(),
        mounts: mounts.collect(),
        cpu_request_millis: resources.requests.get(CPU).map_or(0, Quantity::millis),
        cpu_limit_millis: resources.limits.get(CPU).map_or(0, Quantity::millis),
        memory_limit_bytes: resources.limits.get(MEMORY).map_or(0, Quantity::units),
    }
}

struct Variables {
    defined: Vec<(String, String)>,
    /// Variables can double each other. Once this is spent, the pod is too large to be valid.
    budget: usize,
}

impl Variables {
    /// `$(NAME)` is a variable's value if one is defined, and `$$` is `$`. The rest stays.
    fn expand(&mut self, text: &str) -> String {
        let (mut expanded, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once('$') {
            expanded += before;
            let Some((name, tail)) = after.strip_prefix('(').and_then(|open| open.split_once(')'))
            else {
                expanded.push('$');
                rest = after.strip_prefix('$').unwrap_or(after);
                continue;
            };
            match self.defined.iter().find(|(defined, _)| defined == name && self.budget > 0) {
                Some((_, value)) => {
                    expanded += value;
                    self.budget = self.budget.saturating_sub(value.len());
                }
                None => expanded += &format!("$({name})"),
            }
            rest = tail;
        }
        expanded + rest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_expand_as_in_kubernetes() {
        let defined = vec![("A".into(), "1".into()), ("B".into(), "$(A)".into())];
        let mut variables = Variables { defined, budget: 100 };
        let cases = [
            ("x$(A)y$(A)", "x1y1"),
            ("$(B)", "$(A)"),
            ("$(NONE) $A ${A} $", "$(NONE) $A ${A} $"),
            ("$$(A) $$$(A) $$", "$(A) $1 $"),
            ("$(A $() é$é", "$(A $() é$é"),
        ];
        for (text, expected) in cases {
            assert_eq!(variables.expand(text), expected);
        }
    }
}
