//! Converts a service's `deploy`: its resources, and its placement apart from the stack, as in Swarm.

use drupe_model::node_labels::HOSTNAME_LABEL;
use drupe_model::pod_spec::container::{Compose, Container, Restart};
use drupe_model::quantity::{CPU, MEMORY, Quantity};
use drupe_model::selector::LabelSelector;
use serde_json::{Value, json};

use super::Stack;
use super::field::{Field, Outcome};
use super::options::pids;

const KEYS: &str = "resources replicas mode placement restart_policy update_config rollback_config labels endpoint_mode";

/// Where a service runs that has a workload of its own.
#[derive(Default)]
pub struct Apart {
    /// It is `None` for one on each board.
    pub replicas: Option<u32>,
    /// It is `None` if the service has no constraints, and so runs where the stack may.
    pub selector: Option<LabelSelector>,
    is_one_per_board: bool,
    /// The labels over whose values the replicas are spread.
    spread: Vec<String>,
}

impl Apart {
    /// Returns `None` for a service that runs in the stack's own pod.
    pub fn of(service: &Field<'_>) -> Outcome<Option<Self>> {
        let Some(deploy) = service.get("deploy") else { return Ok(None) };
        let is_global = deploy
            .get("mode")
            .map(|it| {
                it.parse("replicated or global", |it| {
                    ["replicated", "global"]
                        .iter()
                        .position(|mode| *mode == it)
                        .map(|index| index == 1)
                })
            })
            .transpose()?;
        let replicas = deploy
            .get("replicas")
            .map(|it| it.parse("a number", |it| it.parse().ok()))
            .transpose()?;
        let placement = deploy.get("placement");
        if placement.is_none() && is_global != Some(false) && replicas.is_none_or(|it| it == 1) {
            return Ok(None);
        }
        if is_global == Some(true) && replicas.is_some() {
            return Err(deploy
                .need("replicas")?
                .problem("cannot be combined with the mode global"));
        }
        let mut apart = Self {
            replicas: (is_global != Some(true)).then_some(replicas.unwrap_or(1)),
            ..Self::default()
        };
        let Some(placement) = placement else { return Ok(Some(apart)) };
        placement.only("constraints preferences max_replicas_per_node")?;
        let constraints = placement
            .get("constraints")
            .iter()
            .flat_map(Field::items)
            .map(|it| constraint(&it))
            .collect::<Outcome<Vec<_>>>()?;
        if !constraints.is_empty() {
            let selector = constraints.join(",").parse();
            apart.selector = Some(selector.map_err(|cause| {
                placement.problem(format!("has an unreadable constraint: {cause}"))
            })?);
        }
        for preference in placement.get("preferences").iter().flat_map(Field::items) {
            preference.only("spread")?;
            apart.spread.push(
                preference.need("spread")?.parse("node.labels.NAME", |it| {
                    it.strip_prefix("node.labels.").map(Into::into)
                })?,
            );
        }
        let most = placement.get("max_replicas_per_node").map(|it| {
            it.parse("1, which is the only limit that Drupe has", |it| (it == "1").then_some(()))
        });
        apart.is_one_per_board = most.transpose()?.is_some();
        Ok(Some(apart))
    }

    /// Adds the rules between the replicas to the workload's manifest.
    pub fn add_rules(&self, workload: &mut Value) {
        let selector = workload["spec"]["selector"].clone();
        let spec = &mut workload["spec"]["template"]["spec"];
        if self.is_one_per_board && self.replicas.is_some() {
            let term = json!({ "labelSelector": selector, "topologyKey": HOSTNAME_LABEL });
            spec["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
                json!([term]);
        }
        if !self.spread.is_empty() && self.replicas.is_some() {
            let spread = |key| json!({ "labelSelector": selector, "topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway" });
            spec["topologySpreadConstraints"] = self.spread.iter().map(spread).collect();
        }
    }
}

/// Converts a constraint of Swarm's to a requirement of a selector.
fn constraint(field: &Field<'_>) -> Outcome<String> {
    let form = "node.labels.NAME, node.hostname, node.platform.os or node.platform.arch, with == or != and a value; or node.role == worker";
    field.parse(form, |text| {
        let (operator, (key, value)) =
            ["!=", "=="].into_iter().find_map(|it| Some((it, text.split_once(it)?)))?;
        let (key, value) = match (key.trim(), value.trim()) {
            ("node.role", role)
                if [("==", "worker"), ("!=", "manager")].contains(&(operator, role)) =>
            {
                return Some(format!("!{}", drupe_model::node_labels::MANAGER_LABEL));
            }
            ("node.hostname", name) => (HOSTNAME_LABEL, name),
            ("node.platform.os", os) => ("kubernetes.io/os", os),
            ("node.platform.arch", "x86_64" | "amd64") => ("arch", "amd64"),
            ("node.platform.arch", "aarch64" | "arm64") => ("arch", "arm64"),
            ("node.platform.arch", arch @ ("armv7l" | "armv6l")) => {
                ("arch", arch.trim_end_matches('l'))
            }
            (key, value) => (key.strip_prefix("node.labels.")?, value),
        };
        let is_plain = |text: &str| {
            !text.is_empty()
                && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
        };
        (is_plain(key) && is_plain(value)).then(|| format!("{key}{operator}{value}"))
    })
}

impl<'a> Stack<'a> {
    pub(super) fn deploy(
        &mut self,
        deploy: &Field<'a>,
        container: &mut Container,
        compose: &mut Compose,
    ) -> Outcome {
        deploy.only(KEYS)?;
        ["update_config", "rollback_config", "labels", "endpoint_mode"]
            .iter()
            .for_each(|key| self.warn_ignored(deploy, key));
        if let Some(policy) = deploy.get("restart_policy") {
            policy.only("condition delay max_attempts window")?;
            ["delay", "max_attempts", "window"]
                .iter()
                .for_each(|key| self.warn_ignored(&policy, key));
            let conditions = [
                ("any", Restart::Always),
                ("on-failure", Restart::OnFailure),
                ("none", Restart::Never),
            ];
            let condition = policy.get("condition").map(|it| {
                it.parse("any, on-failure or none", |text| {
                    conditions.iter().find(|it| it.0 == text)
                })
            });
            compose.restart = condition.transpose()?.map_or(compose.restart, |it| it.1);
        }
        let Some(resources) = deploy.get("resources") else { return Ok(()) };
        resources.only("limits reservations")?;
        for (key, field) in
            resources.entries()?.into_iter().filter(|(key, _)| !key.starts_with("x-"))
        {
            let is_limit = key == "limits";
            field.only(if is_limit { "cpus memory pids" } else { "cpus memory devices" })?;
            let amounts = if is_limit {
                &mut container.resources.limits
            } else {
                &mut container.resources.requests
            };
            amounts.extend(
                field.get("cpus").map(|it| cores(&it)).transpose()?.map(|it| (CPU.into(), it)),
            );
            amounts.extend(
                field.get("memory").map(|it| it.bytes()).transpose()?.map(|it| (MEMORY.into(), it)),
            );
            compose.pids_limit =
                field.get("pids").map_or(Ok(compose.pids_limit), |it| pids(&it))?;
            field
                .get("devices")
                .iter()
                .flat_map(Field::items)
                .try_for_each(|it| self.gpu(&it, container, compose))?;
        }
        Ok(())
    }
}

pub(super) fn cores(field: &Field<'_>) -> Outcome<Quantity> {
    field.parse("a number of cores", |text| text.parse().ok())
}
