//! Describes a pod, or a workload's pod template.

use drupe_model::kinds::pod::{ContainerState, placement, pod_status};
use drupe_model::meta::pairs;
use drupe_model::pod_spec::affinity::NodeTerm;
use drupe_model::pod_spec::container::Container;
use drupe_model::pod_spec::{PodSpec, PodTemplate};
use drupe_model::quantity::Quantities;
use drupe_model::selector::LabelSelector;
use drupe_model::{Pod, Time};

use super::page::{Page, lines};

impl Page {
    pub fn pod(&mut self, pod: &Pod) {
        self.field("Status", pod_status(pod));
        self.field("Node", pod.node().unwrap_or_default());
        self.field("Placement", placement(pod));
        self.optional("IP", &pod.status.pod_ip);
        self.rules(&pod.spec);
        self.optional("Rollout Failure", &pod.status.rollout.failure);
        for container in pod.spec.all_containers() {
            self.container(container, &pod.spec);
            if let Some(status) = pod
                .status
                .init_container_statuses
                .iter()
                .chain(&pod.status.container_statuses)
                .find(|s| s.name == container.name)
            {
                self.field("  State", state(&status.state));
                self.optional("  Last State", state(&status.last_state));
                self.field("  Restarts", status.restart_count);
                let picked = lines(&status.picked_ports, |port| {
                    format!("{} on the board's {}", port.container_port, port.host_port)
                });
                self.optional("  Picked Ports", picked);
            }
        }
    }

    pub fn template(&mut self, template: &PodTemplate) {
        self.field("Pod Labels", pairs(&template.metadata.labels).join("\n"));
        self.optional("Pod Annotations", pairs(&template.metadata.annotations).join("\n"));
        self.rules(&template.spec);
        template
            .spec
            .all_containers()
            .for_each(|container| self.container(container, &template.spec));
    }

    fn rules(&mut self, spec: &PodSpec) {
        self.optional("Node Selector", pairs(&spec.node_selector).join("\n"));
        self.optional(
            "Tolerations",
            lines(&spec.tolerations, |toleration| {
                let key = if toleration.key.is_empty() { "any taint" } else { &toleration.key };
                let value = if toleration.value.is_empty() {
                    String::new()
                } else {
                    format!("={}", toleration.value)
                };
                let effect =
                    toleration.effect.map(|effect| format!(":{effect:?}")).unwrap_or_default();
                let seconds =
                    toleration.toleration_seconds.map(|s| format!(" for {s}s")).unwrap_or_default();
                format!("{key}{value}{effect}{seconds}")
            }),
        );
        let term = |term: &NodeTerm| {
            let parts = term.match_expressions.iter().chain(&term.match_fields);
            parts.map(ToString::to_string).collect::<Vec<_>>().join(", ")
        };
        let affinity = &spec.affinity;
        self.optional("Needs One Of", lines(affinity.node_affinity.required_terms(), term));
        self.optional(
            "Prefers",
            lines(&affinity.node_affinity.preferred, |it| {
                format!("{} (weight {})", term(&it.preference), it.weight)
            }),
        );
        let pods = |selector: &Option<LabelSelector>, key| {
            format!("{} by {key}", selector.as_ref().map_or("no pod".into(), ToString::to_string))
        };
        for (name, rules) in
            [("Beside", &affinity.pod_affinity), ("Apart From", &affinity.pod_anti_affinity)]
        {
            self.optional(
                name,
                lines(&rules.required, |term| {
                    pods(&term.label_selector, term.topology_key.clone())
                }),
            );
            self.optional(
                &format!("Best {name}"),
                lines(&rules.preferred, |it| {
                    let term = &it.pod_affinity_term;
                    format!(
                        "{} (weight {})",
                        pods(&term.label_selector, term.topology_key.clone()),
                        it.weight
                    )
                }),
            );
        }
        self.optional(
            "Spread",
            lines(&spec.topology_spread_constraints, |rule| {
                format!(
                    "{} (skew {})",
                    pods(&rule.label_selector, rule.topology_key.clone()),
                    rule.max_skew
                )
            }),
        );
        self.optional("Network", if spec.host_network { "the board's own" } else { "" });
    }

    fn container(&mut self, container: &Container, spec: &PodSpec) {
        let amounts = |amounts: &Quantities| {
            amounts.iter().map(|(k, v)| format!("{k}={v}")).collect::<Vec<_>>().join(", ")
        };
        let words =
            |words: &[String]| if words.is_empty() { String::new() } else { format!("{words:?}") };
        self.field("Container", &container.name);
        self.field("  Image", &container.image);
        self.optional("  Command", words(&container.command));
        self.optional("  Args", words(&container.args));
        self.optional(
            "  Environment",
            lines(&container.env, |variable| {
                match (variable.key_reference(), variable.field_path()) {
                    (Some((kind, from)), _) => format!(
                        "{} from {} in the {} {}",
                        variable.name,
                        from.key,
                        kind.name(),
                        from.name
                    ),
                    (_, Some(path)) => format!("{} from {path}", variable.name),
                    _ => format!("{}={}", variable.name, variable.value),
                }
            }),
        );
        self.optional(
            "  Ports",
            lines(&container.ports, |port| {
                let host = if port.host_port == 0 {
                    String::new()
                } else {
                    format!(" on the board's {}", port.host_port)
                };
                format!(
                    "{}/{}{host}",
                    port.container_port,
                    port.protocol.unwrap_or_default().as_str()
                )
            }),
        );
        self.optional(
            "  Mounts",
            lines(&container.volume_mounts, |mount| {
                let source = spec
                    .volumes
                    .iter()
                    .find(|v| v.name == mount.name)
                    .and_then(|v| v.host_path.as_ref());
                let mode = if mount.read_only { "ro" } else { "rw" };
                format!(
                    "{} from {} ({mode})",
                    mount.mount_path,
                    source.map_or(&mount.name, |source| &source.path)
                )
            }),
        );
        self.optional("  Requests", amounts(&container.resources.requests));
        self.optional("  Limits", amounts(&container.resources.limits));
    }
}

fn state(state: &ContainerState) -> String {
    let time =
        |word, time: Option<Time>| time.map(|time| format!(" {word} {time}")).unwrap_or_default();
    let text = match state {
        ContainerState { waiting: Some(waiting), .. } => {
            format!("Waiting: {}\n{}", waiting.reason, waiting.message)
        }
        ContainerState { running: Some(running), .. } => {
            format!("Running{}", time("since", running.started_at))
        }
        ContainerState { terminated: Some(end), .. } => {
            format!(
                "{}, exit code {}{}\n{}",
                end.reason,
                end.exit_code.unwrap_or(0),
                time("at", end.finished_at),
                end.message
            )
        }
        _ => String::new(),
    };
    text.trim_end().into()
}
