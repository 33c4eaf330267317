//! Lists this node's containers.

use drupe_wire::assignment::{Port, Protocol};

use crate::host::resolver;
use crate::runtime::api::{
    ContainerConfig, ContainerDetails, ContainerState, ContainerSummary, Error, LIBPOD,
    ListFilters, query, to_json,
};
use crate::runtime::handle::Runtime;
use crate::runtime::instance::{Instance, Phase};
use crate::runtime::names::{is_stack_network, label, volume_name};

/// The end of Podman's error for a container whose image layers never reached the disk.
const EMPTY_LAYER: &str = "overlay/l: invalid argument";

impl Runtime {
    /// Returns this node's instances, or those of one pod, sorted by attempt.
    pub async fn instances(&self, pod: Option<&str>) -> Result<Vec<Instance>, Error> {
        let wanted = [
            (label::CLUSTER, Some(&*self.cluster)),
            (label::NODE, Some(&*self.node)),
            (label::POD_UID, pod),
        ];
        let wanted: Vec<_> =
            wanted.iter().filter_map(|(key, value)| Some(format!("{key}={}", (*value)?))).collect();
        let filters = to_json(&ListFilters { label: wanted })?;
        let mut path = query("/containers/json", &[("all", "true"), ("filters", &filters)]);
        let list: Option<Vec<ContainerSummary>> = loop {
            match self.api.get(&path).await {
                // Podman's Docker-compatible list fails if any container is damaged. Its own list
                // does not, so retry with that.
                Err(Error::Refused { message, .. })
                    if message.contains("graph driver") && !path.starts_with(LIBPOD) =>
                {
                    path.insert_str(0, LIBPOD)
                }
                list => break list?,
            }
        };
        let mut instances = Vec::new();
        for summary in list.into_iter().flatten() {
            match self.api.find(&format!("/containers/{}/json", summary.id)).await {
                Ok(details) => instances.extend(details.and_then(|it| self.instance(it))),
                Err(Error::Refused { message, .. })
                    if message.ends_with(EMPTY_LAYER) && self.discard_image_of(&summary).await => {}
                // A power cut can damage one container's record. Use what the list says of it, so
                // that it does not hide the others.
                Err(Error::Refused { message, .. }) => {
                    instances.extend(self.instance(ContainerDetails {
                        id: summary.id,
                        config: ContainerConfig { labels: summary.labels, tty: false },
                        state: ContainerState {
                            status: summary.state,
                            error: message,
                            ..Default::default()
                        },
                        ..Default::default()
                    }))
                }
                Err(error) => return Err(error),
            }
        }
        let entries = self.entries();
        for run in &mut instances {
            let own = entries.iter().filter(|entry| entry.id == run.image);
            run.digests = own.flat_map(|entry| entry.digests.clone()).collect();
            let message =
                (!run.is_running()).then(|| self.message(run)).filter(|it| !it.is_empty());
            if let (Phase::Exited(exit), Some(message)) = (&mut run.phase, message) {
                exit.message = message;
            }
            run.was_replaced = !run.is_running() && self.was_replaced(run);
        }
        instances.sort_by_key(|instance| instance.attempt);
        Ok(instances)
    }

    fn instance(&self, details: ContainerDetails) -> Option<Instance> {
        let ContainerDetails {
            id,
            image,
            config,
            host_config,
            state,
            mounts,
            network_settings,
            resolv_conf_path,
        } = details;
        let label = |key: &str| config.labels.get(key).map(String::as_str);
        // Check the filter again. If a runtime ignored it, the agent would remove containers that
        // are not its own.
        if (label(label::CLUSTER)?, label(label::NODE)?) != (&self.cluster, &self.node) {
            return None;
        }
        // The address on one of a stack's own networks means nothing outside that stack.
        let networks = network_settings.networks.iter().filter(|(name, _)| !is_stack_network(name));
        let mut networks = networks.flat_map(|(_, network)| network);
        let has_own_resolver = !resolv_conf_path.is_empty()
            && mounts.iter().all(|it| it.destination != resolver::FILE);
        // Podman may leave out the `sha256:` prefix.
        let image = image.map(|id| format!("sha256:{}", id.trim_start_matches("sha256:")));
        let claim_prefix = volume_name(&self.node, "");
        let mut ports = Vec::new();
        for (key, bound) in &network_settings.ports {
            let (number, protocol) = key.split_once('/').unwrap_or_default();
            let protocol = if protocol == "udp" { Protocol::Udp } else { Protocol::Tcp };
            let numbers = bound
                .iter()
                .flatten()
                .filter_map(|it| it.host_port.parse().ok().zip(number.parse().ok()));
            ports.extend(numbers.map(|(host, container)| Port {
                host_ip: String::new(),
                host,
                container,
                protocol,
            }));
        }
        ports.dedup();
        Some(Instance {
            ports,
            id,
            pod: label(label::POD_UID)?.into(),
            container: label(label::CONTAINER)?.into(),
            attempt: label(label::ATTEMPT)?.parse().ok()?,
            spec_hash: label(label::SPEC_HASH)?.into(),
            grace_seconds: label(label::GRACE)?.parse().ok()?,
            ip: networks.find_map(|network| network.ip_address.parse().ok()),
            pid: state.pid,
            has_tty: config.tty,
            is_on_host: host_config.network_mode == "host",
            peer: label(label::PEER).map(Into::into),
            failed_trial: label(label::FAILED_TRIAL).and_then(|id| id.parse().ok()),
            is_paused: state.status == "paused",
            phase: state.into(),
            image: image.unwrap_or_default(),
            digests: Vec::new(),
            revision: label(label::REVISION).map(Into::into),
            after: label(label::AFTER)
                .into_iter()
                .flat_map(|it| it.split(','))
                .map(Into::into)
                .collect(),
            claims: mounts
                .iter()
                .filter_map(|it| it.name.strip_prefix(&claim_prefix))
                .map(Into::into)
                .collect(),
            writable: mounts
                .into_iter()
                .filter(|it| it.is_writable)
                .map(|it| it.source.into())
                .collect(),
            pre_stop: label(label::PRE_STOP)
                .and_then(|it| drupe_wire::tree::decode(&hex::decode(it).ok()?).ok()),
            was_replaced: false,
            own_resolver: has_own_resolver.then(|| resolv_conf_path.into()),
        })
    }
}
