//! Renders a pod into the form that is sent to its board, so that the agent does not need to know
//! Kubernetes' rules.

mod container;
mod data;
mod environment;
mod files;
mod folders;
mod proxied_service;
mod spec_hash;

use crate::pod_spec::dns::DnsPolicy;
use bytes::Bytes;
use drupe_wire::Labels;
use drupe_wire::assignment::{
    self as wire, Milestone, Network, PAUSE_IMAGE, POD_IP_PLACEHOLDER, Restart,
};
use drupe_wire::level::Feature;
use drupe_wire::network::{API_NAME, API_PORT, Dns, DnsBase};

pub use self::proxied_service::proxied_service;
use crate::hash::short_hash;
use crate::kind::{Key, Kind};
use crate::kinds::node::Node;
use crate::kinds::pod::Pod;
use crate::kinds::service_account::ServiceAccount;
use crate::meta::Metadata;
use crate::object::{Object, Typed};
use crate::pod_spec::container::Container;
use crate::pod_spec::enforced::COLLECTIONS_ANNOTATION;
use crate::pod_spec::security::ChangePolicy;
use crate::pod_spec::{HOST_GATEWAY, HostAlias, PodSpec};
use crate::problem::Problem;
use crate::quantity::{DISK, MEMORY, UNITS};
use crate::rollout::{Pin, revision};
use crate::{config_versions, steering};

/// Docker refuses a lower limit.
const MIN_MEMORY_LIMIT: u64 = 6 * 1024 * 1024;
/// The maximum that a pod may copy from ConfigMaps and Secrets. Without it, a short manifest could
/// copy a large value many times.
const MAX_COPIED_BYTES: usize = 8 * 1024 * 1024;
/// The minimum that each value counts toward [`MAX_COPIED_BYTES`].
const MIN_VALUE_BYTES: usize = 1024;
/// The name of the pause container, which holds the pod's network namespace. Users' container names
/// are lower case, so they cannot clash with it.
const PAUSE: &str = "POD";

pub type Lookup<'a> = &'a dyn Fn(&Key) -> Option<&'a Object>;
/// Returns the pod's token for the service account with this name.
pub type Tokens<'a> = &'a dyn Fn(&str) -> String;

/// Renders one revision of a pod.
struct Renderer<'a> {
    pod: &'a Pod,
    /// The metadata of the revision being rendered, which may be the pod's fallback.
    template: &'a Metadata,
    spec: &'a PodSpec,
    lookup: Lookup<'a>,
    tokens: Tokens<'a>,
    /// The protocol level of the board's agent.
    level: u32,
    missing: Option<String>,
    /// The bytes copied from ConfigMaps and Secrets so far.
    copied_bytes: usize,
}

/// Finds a setting that Kubernetes and the scheduler accept, but that no board could run. `root` is
/// the path of the spec.
pub fn unrunnable(root: &str, spec: &PodSpec) -> Option<Problem> {
    let lists = [("initContainers", &spec.init_containers), ("containers", &spec.containers)];
    lists.iter().find_map(|(field, list)| {
        let mut limits =
            list.iter().enumerate().filter_map(|(i, c)| Some((i, c.resources.limits.get(MEMORY)?)));
        let (i, limit) =
            limits.find(|(_, limit)| (1..MIN_MEMORY_LIMIT).contains(&limit.units()))?;
        let cause = format!("is {limit}, but no container starts in less than 6Mi");
        Some(
            Problem::new(format!("{root}.{field}[{i}].resources.limits.memory"), cause).hint(UNITS),
        )
    })
}

/// Returns the encoded size of the pod's containers, without resolving references to other objects.
pub(crate) fn size(spec: &PodSpec) -> usize {
    let pod = Pod::default();
    let mut renderer =
        Renderer::new(&pod, &pod.metadata, spec, &|_| None, &|_| String::new(), drupe_wire::LEVEL);
    spec.all_containers().map(|c| drupe_wire::encode(&renderer.container(c)).len()).sum()
}

/// Returns the workload that owns the pod with this metadata.
pub fn workload(metadata: &Metadata) -> Option<wire::Workload> {
    let (owner, revision) = (metadata.controller()?, revision(metadata));
    let name = owner.name.strip_suffix(&format!("-{revision}")).unwrap_or(&owner.name);
    Some(wire::Workload {
        name: name.into(),
        revision: revision.into(),
        uid: owner.uid.to_string(),
    })
}

/// Renders the pod for an agent at this protocol `level`, and appends the chunks of its files to
/// `blobs`.
pub fn pod<'a>(
    pod: &'a Pod,
    lookup: Lookup<'a>,
    tokens: Tokens,
    level: u32,
    blobs: &mut Vec<Bytes>,
) -> wire::Pod {
    let mut version = |template, spec: &PodSpec, pins: &[Pin]| {
        // A version is in its original until that changes.
        let current = |key: &Key| {
            let (key, version) = config_versions::original(key)?;
            lookup(&key).filter(|it| config_versions::version(it.metadata()) == version)
        };
        let (lookup, versioned) = (
            &|key: &Key| current(key).or_else(|| lookup(key)),
            config_versions::with_snapshots(template, spec),
        );
        Renderer::new(pod, template, versioned.as_ref().unwrap_or(spec), lookup, tokens, level)
            .finish(pins, blobs)
    };
    let rollout = &pod.status.rollout;
    let mut rendered = version(&pod.metadata, &pod.spec, &rollout.pins);
    rendered.trial = rollout.trial.as_ref().map(|trial| {
        let mut spec = trial.fallback.spec.clone();
        spec.set_pod_defaults();
        let fallback = Box::new(version(&trial.fallback.metadata, &spec, &trial.pins));
        wire::Trial { id: pod.metadata.generation, seconds: trial.seconds, fallback }
    });
    let annotations = &pod.metadata.annotations;
    rendered.holds = wire::Holds {
        // A version that drops the lock still waits for that of the version before.
        has_lock: rendered.holds.has_lock
            || rendered.trial.as_ref().is_some_and(|it| it.fallback.holds.has_lock),
        windows: annotations.get(steering::WINDOW_ANNOTATION).cloned().unwrap_or_default(),
        is_paused: steering::is_true(annotations, steering::PAUSED_ANNOTATION),
        is_overruled: annotations.contains_key(steering::OVERRULED_ANNOTATION),
    };
    if let Some(schedule) = &pod.status.schedule {
        rendered.schedule = schedule
            .render(pod.metadata.creation_timestamp.unwrap_or(crate::Time(0)))
            .map(Box::new);
    }
    if let Some(next) = &rollout.next {
        let node = lookup(&Key::new(Kind::Node, "", &pod.spec.node_name)).and_then(Node::of);
        let pins = next.pins.iter().map(|it| (it.image.clone(), pin(it, node))).collect();
        rendered.next =
            Some(wire::Next { revision: next.revision.clone(), images: next.images.clone(), pins });
        rendered
            .logins
            .splice(..0, files::logins(&next.image_pull_secrets, &pod.metadata.namespace, lookup));
    }
    rendered
}

fn pin(pin: &Pin, node: Option<&Node>) -> wire::Pin {
    let arch = node.and_then(|node| node.metadata.labels.get("arch"));
    wire::Pin {
        container: pin.container.clone(),
        image_id: pin.image_id.clone(),
        digests: pin.digests.clone(),
        other_arch: arch.is_some_and(|arch| *arch != pin.arch),
    }
}

fn dns(spec: &PodSpec) -> Dns {
    let config = &*spec.dns_config;
    let options = config.options.iter().map(|option| match &*option.value {
        "" => option.name.clone(),
        value => format!("{}:{value}", option.name),
    });
    Dns {
        base: match *spec.dns_policy {
            // Unlike in Kubernetes, a pod on the host network gets the Services' names by default. A
            // Compose file has no way to ask for them.
            DnsPolicy::ClusterFirst | DnsPolicy::ClusterFirstWithHostNet => DnsBase::Cluster,
            DnsPolicy::Default => DnsBase::Board,
            DnsPolicy::None => DnsBase::None,
        },
        servers: config.nameservers.clone(),
        searches: config.searches.clone(),
        options: options.collect(),
        subdomain: spec.subdomain.clone(),
    }
}

fn pause() -> wire::Container {
    wire::Container {
        name: PAUSE.into(),
        image: PAUSE_IMAGE.into(),
        command: vec!["/pause".into()],
        restart: Some(Restart::Always),
        stop_signal: "SIGKILL".into(),
        ..wire::Container::default()
    }
}

impl<'a> Renderer<'a> {
    fn new(
        pod: &'a Pod,
        template: &'a Metadata,
        spec: &'a PodSpec,
        lookup: Lookup<'a>,
        tokens: Tokens<'a>,
        level: u32,
    ) -> Self {
        Self { pod, template, spec, lookup, tokens, level, missing: None, copied_bytes: 0 }
    }

    fn note_missing(&mut self, what: String) {
        self.missing.get_or_insert(what);
    }

    /// Blocks the pod if the agent lacks the feature. The scheduler already avoids such boards, so
    /// this matters only if the agent was downgraded later.
    fn require(&mut self, feature: Feature) {
        if self.level < feature.level() {
            self.note_missing(format!(
                "its agent is too old for {feature}; run `drupe upgrade agent`"
            ));
        }
    }

    fn namespace_uid(&self) -> Option<&'a str> {
        let key = Key::new(Kind::Namespace, "", &self.pod.metadata.namespace);
        Some(&(self.lookup)(&key)?.metadata().uid)
    }

    /// Returns the pod's workload. All of a Deployment's ReplicaSets count as revisions of one
    /// workload.
    fn workload(&self) -> Option<wire::Workload> {
        let metadata = &self.pod.metadata;
        let (owner, own) = (metadata.controller()?, workload(metadata)?);
        let owner = (self.lookup)(&Key::new(
            Kind::from_name(&owner.kind)?,
            &metadata.namespace,
            &owner.name,
        ));
        let uid = owner
            .and_then(|it| it.metadata().controller())
            .map_or(own.uid, |top| top.uid.to_string());
        Some(wire::Workload { name: own.name, revision: revision(self.template).into(), uid })
    }

    fn pins(&self, pins: &[Pin]) -> Vec<wire::Pin> {
        // A pod's image can be edited, so skip pins that no longer match it.
        let is_current = |pin: &&Pin| {
            self.spec.all_containers().any(|it| it.name == pin.container && it.image == pin.image)
        };
        pins.iter().filter(is_current).map(|it| pin(it, self.node())).collect()
    }

    fn look_up(&mut self, kind: Kind, name: &str, is_optional: bool) -> Option<&'a Object> {
        let found = (self.lookup)(&Key::new(kind, &self.pod.metadata.namespace, name));
        if found.is_none() && !is_optional {
            self.note_missing(format!("the {} {name} does not exist", kind.name()));
        }
        found
    }

    fn may_copy(&mut self) -> bool {
        if self.copied_bytes > MAX_COPIED_BYTES {
            let most = MAX_COPIED_BYTES >> 20;
            self.note_missing(format!("it takes over {most} MiB from ConfigMaps and Secrets"));
        }
        self.copied_bytes <= MAX_COPIED_BYTES
    }

    fn count_copy(&mut self, bytes: usize) {
        self.copied_bytes += bytes.max(MIN_VALUE_BYTES);
    }

    /// Reads one value of a ConfigMap or a Secret, and counts it toward [`MAX_COPIED_BYTES`].
    fn copy(&mut self, object: &Object, key: &str, is_optional: bool) -> Option<Vec<u8>> {
        let value = self.may_copy().then(|| data::value(object, key))?;
        self.count_copy(value.as_ref().map_or(0, Vec::len));
        if value.is_none() && !is_optional {
            let (kind, name) = (object.kind().name(), &object.metadata().name);
            self.note_missing(format!("the {kind} {name} has no key {key}"));
        }
        value
    }

    fn node(&self) -> Option<&'a Node> {
        (self.lookup)(&Key::new(Kind::Node, "", &self.pod.spec.node_name)).and_then(Node::of)
    }

    fn account(&self) -> Option<&'a ServiceAccount> {
        let key = Key::new(Kind::ServiceAccount, &self.pod.metadata.namespace, self.spec.account());
        (self.lookup)(&key).and_then(ServiceAccount::of)
    }

    /// A pod that names no pull secrets has those of its service account.
    fn logins(&self) -> Vec<wire::Login> {
        let account = self.account().filter(|_| self.spec.image_pull_secrets.is_empty());
        let secrets = account.map_or(&self.spec.image_pull_secrets, |it| &it.image_pull_secrets);
        files::logins(secrets, &self.pod.metadata.namespace, self.lookup)
    }

    fn disk_limits(&self) -> wire::DiskLimits {
        let container =
            |it: &Container| Some((it.name.clone(), it.resources.limits.get(DISK)?.units()));
        let on_disk = self.spec.volumes.iter().filter(|it| !it.is_in_memory());
        let volumes = on_disk.filter_map(|it| {
            Some((it.name.clone(), it.empty_dir.as_ref()?.size_limit.as_ref()?.units()))
        });
        let is_limit = |(_, bytes): &(String, u64)| *bytes > 0;
        wire::DiskLimits {
            containers: self.spec.all_containers().filter_map(container).filter(is_limit).collect(),
            volumes: volumes.filter(is_limit).collect(),
        }
    }

    fn finish(mut self, pins: &[Pin], blobs: &mut Vec<Bytes>) -> wire::Pod {
        let (metadata, spec) = (&self.pod.metadata, self.spec);
        let hostname = match &*spec.hostname {
            "" => {
                metadata.name[..metadata.name.floor_char_boundary(63)].trim_end_matches(['-', '.'])
            }
            hostname => hostname,
        };
        let grace =
            metadata.deletion_grace_period_seconds.or(spec.termination_grace_period_seconds);
        let board = self.node().and_then(Node::ip).unwrap_or("127.0.0.1");
        let address = |alias: &HostAlias| alias.ip.replace(HOST_GATEWAY, board);
        if spec.shares_memory() {
            self.require(Feature::SharedMemory);
        }
        // An older agent would run the pod at once.
        if self.pod.status.schedule.is_some() {
            self.require(Feature::Schedules);
        }
        let has_token =
            spec.mounts_token(self.account().and_then(|it| it.automount_service_account_token));
        let port = || API_PORT.to_string();
        let api = [("HOST", API_NAME.into()), ("PORT", port()), ("PORT_HTTPS", port())];
        // Some clients, such as Traefik, prefer these variables to the kubeconfig that they were given.
        let has_kubeconfig = spec.service_account_name.is_empty()
            && spec.all_containers().flat_map(|it| &it.env).any(|it| it.name == "KUBECONFIG");
        let env = api.into_iter().filter(|_| has_token && !has_kubeconfig || spec.projects_token());
        let env = env.map(|(name, value)| (format!("KUBERNETES_SERVICE_{name}"), value));
        wire::Pod {
            board_files: self.board_files(blobs),
            holds: wire::Holds {
                has_lock: steering::has_lock(&self.template.annotations),
                ..wire::Holds::default()
            },
            api_token: if has_token { (self.tokens)(spec.account()) } else { String::new() },
            env: env
                .chain([("DRUPE_NODE_NAME".into(), self.pod.spec.node_name.to_string())])
                .collect(),
            has_termination_messages: !spec.is_stack(),
            deadline_seconds: spec.active_deadline_seconds.unwrap_or_default(),
            disk_limits: self.disk_limits(),
            uid: metadata.uid.to_string(),
            namespace: metadata.namespace.to_string(),
            name: metadata.name.to_string(),
            workload: self.workload(),
            namespace_uid: self.namespace_uid().unwrap_or_default().into(),
            restricted: self.template.annotations.contains_key(COLLECTIONS_ANNOTATION),
            pins: self.pins(pins),
            fs_group: spec.security_context.fs_group,
            fs_group_on_root_mismatch: *spec.security_context.fs_group_change_policy
                == ChangePolicy::OnRootMismatch,
            filled_claims: self.filled_claims(),
            hostname: hostname.into(),
            host_network: spec.host_network,
            host_pid: spec.host_pid,
            host_ipc: spec.host_ipc,
            restart: spec.restart_policy.unwrap_or_default(),
            grace_seconds: grace.unwrap_or_default(),
            containers: self.containers(),
            folders: spec.volumes.iter().filter_map(|volume| self.folder(volume, blobs)).collect(),
            logins: self.logins(),
            hosts: spec
                .host_aliases
                .iter()
                .map(|alias| format!("{} {}", address(alias), alias.hostnames.join(" ")))
                .collect(),
            missing_references: self.missing.unwrap_or_default(),
            dns: dns(spec),
            finished: self.pod.is_finished(),
            deleted: metadata.is_deleted(),
            ..wire::Pod::default()
        }
    }

    /// Renders the containers in start order. An init container becomes an ordinary container that
    /// the later ones wait for.
    fn containers(&mut self) -> Vec<wire::Container> {
        let (spec, mut rendered, mut after) = (self.spec, Vec::new(), Vec::new());
        let retries = if spec.restart_policy == Some(Restart::Never) {
            Restart::Never
        } else {
            Restart::OnFailure
        };
        for (index, written) in spec.init_containers.iter().chain(&spec.containers).enumerate() {
            let mut container = self.container(written);
            if steering::has_lock(&self.template.annotations) {
                self.require(Feature::UpdateHolds);
                let volume = Some(wire::Volume::Scratch(wire::LOCK_VOLUME.into()));
                container.mounts.retain(|it| it.path != steering::LOCK_PATH);
                container.mounts.push(wire::Mount {
                    path: steering::LOCK_PATH.into(),
                    volume,
                    ..wire::Mount::default()
                });
            }
            container.after.clone_from(&after);
            container
                .after
                .extend(written.compose.iter().flat_map(|compose| compose.depends_on.clone()));
            if index < spec.init_containers.len() {
                let (restart, milestone) = if written.is_sidecar() {
                    (Restart::Always, Milestone::Started)
                } else {
                    container.ports.clear();
                    (retries, Milestone::Completed)
                };
                (container.restart, after) =
                    (Some(restart), vec![(written.name.clone(), milestone)]);
            }
            container.spec_hash = self.stable_hash(written, &container);
            rendered.push(container);
        }

        let shares_processes = *spec.share_process_namespace;
        let needs_pause = rendered.len() > 1
            || rendered
                .iter()
                .flat_map(|it| &it.env)
                .any(|(_, value)| value.contains(POD_IP_PLACEHOLDER));
        // Recreating the pause container reruns the init containers, which is needed once a shared
        // in-memory volume has been lost.
        if shares_processes
            || needs_pause
                && (!spec.host_network || spec.shares_memory())
                && spec.containers.iter().all(|container| container.compose.is_none())
        {
            // As the first process of all the containers, it must reap their orphans.
            let mut pause = wire::Container { init: shares_processes, ..pause() };
            for container in &mut rendered {
                pause.ports.append(&mut container.ports);
                pause.sysctls.append(&mut container.sysctls);
                container.network = Network::Of(PAUSE.into());
            }
            rendered.insert(0, pause);
        }
        for written in &spec.ephemeral_containers {
            let target = Some(&written.target_container_name).filter(|name| !name.is_empty());
            let container = self.container(written);
            rendered.push(wire::Container {
                network: Network::Of(target.unwrap_or(&rendered[0].name).clone()),
                shares_processes: shares_processes || target.is_some(),
                restart: Some(Restart::Never),
                is_ephemeral: true,
                sysctls: Labels::new(),
                // It never runs again, whatever changes.
                spec_hash: short_hash(&written.name),
                ..container
            });
        }
        rendered
    }
}
