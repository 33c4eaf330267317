//! The pod spec, its defaults, and the properties derived from it.

use super::dns::{DnsConfig, DnsPolicy};
use std::collections::BTreeMap;

use drupe_macros::schema;
use drupe_wire::Labels;
use drupe_wire::assignment::{Network, Restart};
use drupe_wire::level::Feature;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use smol_str::SmolStr;

use crate::defaulted::Defaulted;
use crate::hash::{NAME_ALPHABET, canonical, hash};
use crate::kind::{Key, Kind};
use crate::meta::Metadata;
use crate::pod_spec::affinity::{Affinity, SpreadConstraint};
use crate::pod_spec::container::{Container, ContainerPort, Milestone};
use crate::pod_spec::enforced::COLLECTIONS_ANNOTATION;
use crate::pod_spec::environment::{EnvFrom, EnvVar, Reference};
use crate::pod_spec::security::{PodSecurityContext, SecurityContext};
use crate::pod_spec::volume::Volume;
use crate::quantity::{self, Quantities};
use crate::schema::string_enums;
use crate::shared::Shared;
use crate::steering;
use crate::taint::{Taint, Toleration};

/// A host alias address that stands for the board's own address, as in Docker.
pub const HOST_GATEWAY: &str = "host-gateway";

/// The service account that every namespace has.
pub const DEFAULT_ACCOUNT: &str = "default";

/// The template from which a workload creates its pods.
#[schema(hash_order = "metadata spec")]
pub struct PodTemplate {
    /// The pods' labels and annotations.
    #[field(proto = 1)]
    pub metadata: Metadata,
    /// What each pod runs.
    #[field(proto = 2)]
    pub spec: PodSpec,
}

/// Containers that run together on one node, and the rules for choosing that node.
#[schema(
    hash_order = "initContainers containers volumes restartPolicy terminationGracePeriodSeconds hostNetwork \
    hostPID hostIPC hostname hostAliases securityContext imagePullSecrets nodeName nodeSelector \
    tolerations affinity topologySpreadConstraints"
)]
pub struct PodSpec {
    /// The pod's main containers.
    #[field(proto = 2, merge_key = "name")]
    pub containers: Shared<Vec<Container>>,
    /// Containers that run one after another before the others start.
    #[field(proto = 20, merge_key = "name")]
    pub init_containers: Vec<Container>,
    /// The volumes that the containers can mount.
    #[field(proto = 1, merge_key = "name")]
    pub volumes: Shared<Vec<Volume>>,
    /// When to restart a container that has exited. The default is `Always`.
    #[field(proto = 3)]
    pub restart_policy: Option<Restart>,
    /// The time between SIGTERM and SIGKILL. The default is 30.
    #[field(proto = 4)]
    pub termination_grace_period_seconds: Option<u32>,
    /// Use the board's own network.
    #[field(proto = 11)]
    pub host_network: bool,
    /// Share the board's process namespace.
    #[field(proto = 12)]
    #[serde(rename = "hostPID")]
    pub host_pid: bool,
    /// Share the board's IPC namespace.
    #[field(proto = 13)]
    #[serde(rename = "hostIPC")]
    pub host_ipc: bool,
    /// The containers' host name. The default is the pod's name.
    #[field(proto = 16)]
    pub hostname: String,
    /// The name of a headless Service, under which the pod's host name is in DNS.
    #[field(proto = 17)]
    pub subdomain: String,
    /// Where the pod looks up names. The default is `ClusterFirst`.
    #[field(proto = 6)]
    pub dns_policy: Defaulted<DnsPolicy>,
    /// Name servers, search domains and options to add to those of `dnsPolicy`.
    #[field(proto = 26)]
    pub dns_config: Defaulted<DnsConfig>,
    /// Extra lines for `/etc/hosts`.
    #[field(proto = 23, merge_key = "ip")]
    pub host_aliases: Vec<HostAlias>,
    /// Security settings for all containers.
    #[field(proto = 14)]
    pub security_context: Defaulted<PodSecurityContext>,
    /// Secrets with logins for private registries.
    #[field(proto = 15, merge_key = "name")]
    pub image_pull_secrets: Vec<Reference>,
    /// The pod's node. If you set it, the pod runs only on that node, and stays pending until it
    /// fits there.
    #[field(proto = 10)]
    pub node_name: SmolStr,
    /// Labels that the node must have.
    #[field(proto = 7, atomic)]
    pub node_selector: Labels,
    /// The taints that the pod tolerates.
    #[field(proto = 22)]
    pub tolerations: Shared<Vec<Toleration>>,
    /// Further rules about the node and about the pods near it.
    #[field(proto = 18)]
    pub affinity: Defaulted<Affinity>,
    /// Rules that spread pods evenly over sites, racks or nodes.
    #[field(proto = 33, merge_key = "topologyKey", second_key = "whenUnsatisfiable")]
    pub topology_spread_constraints: Vec<SpreadConstraint>,
    /// The service account as which the pod uses the API. The default is `default`.
    #[field(proto = 8)]
    pub service_account_name: String,
    /// An older name of `serviceAccountName`.
    #[field(proto = 9)]
    pub service_account: String,
    /// Whether the containers get that account's token. By default, the account decides.
    #[field(proto = 21)]
    pub automount_service_account_token: Option<bool>,
    /// Give the containers variables with the addresses of the namespace's Services. The default is false.
    #[field(proto = 30)]
    pub enable_service_links: Defaulted<bool>,
    /// Let the containers see each other's processes.
    #[field(proto = 27)]
    pub share_process_namespace: Defaulted<bool>,
    /// The pod fails once it has been on its node for this long.
    #[field(proto = 5)]
    pub active_deadline_seconds: Option<u32>,
    /// The containers that `kubectl debug` has added to a running pod.
    #[field(merge_key = "name")]
    pub ephemeral_containers: Vec<Container>,
    /// The name of the pod's PriorityClass.
    #[field(proto = 24)]
    pub priority_class_name: String,
    /// The value of that class. The master sets it when it creates the pod.
    #[field(proto = 25)]
    pub priority: Defaulted<i32>,
    /// Whether the pod may preempt others. The master copies it from the class.
    #[field(proto = 31)]
    pub preemption_policy: Defaulted<PreemptionPolicy>,

    #[field(proto = 36, unsupported = Warn)]
    os: Value,
    #[field(proto = 19, unsupported = Refuse, default = "default-scheduler")]
    scheduler_name: String,
    #[field(proto = 38, unsupported = Refuse)]
    scheduling_gates: Value,
    #[field(proto = 37, unsupported = Refuse, default = "true")]
    host_users: bool,
    #[field(proto = 41, unsupported = Refuse)]
    hostname_override: String,
    #[field(proto = 35, unsupported = Refuse, default = "false")]
    #[serde(rename = "setHostnameAsFQDN")]
    set_hostname_as_fqdn: bool,
    #[field(proto = 29, unsupported = Refuse)]
    runtime_class_name: String,
    #[field(proto = 28, unsupported = Refuse)]
    readiness_gates: Value,
    #[field(proto = 32, unsupported = Refuse)]
    overhead: Value,
    #[field(proto = 40, unsupported = Refuse)]
    resources: Value,
    #[field(proto = 39, unsupported = Refuse)]
    resource_claims: Value,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum PreemptionPolicy {
    #[default]
    PreemptLowerPriority,
    Never,
}

string_enums!(PreemptionPolicy);

/// A line of `/etc/hosts`.
#[schema(hash_order = "ip hostnames")]
pub struct HostAlias {
    /// An address, or `host-gateway` for the board's own.
    #[field(proto = 1)]
    pub ip: String,
    /// The names for that address.
    #[field(proto = 2)]
    pub hostnames: Vec<String>,
}

impl PodTemplate {
    /// Returns the hash that names a workload's revision. After a collision, a different `salt`
    /// gives a different name.
    pub fn revision_hash(&self, salt: u64) -> String {
        let letter =
            |byte: &u8| char::from(NAME_ALPHABET[usize::from(*byte) % NAME_ALPHABET.len()]);
        hash(&(canonical(self), salt))[..10].iter().map(letter).collect()
    }

    /// Formats the `Containers` column.
    pub(crate) fn container_names(&self) -> String {
        Vec::from_iter(self.spec.containers.iter().map(|container| &*container.name)).join(",")
    }

    /// Formats the `Images` column.
    pub(crate) fn images(&self) -> String {
        Vec::from_iter(self.spec.containers.iter().map(|container| &*container.image)).join(",")
    }
}

impl PodSpec {
    /// Sets the defaults that apply to both pods and templates.
    pub(crate) fn set_defaults(&mut self) {
        self.restart_policy.get_or_insert_default();
        self.termination_grace_period_seconds.get_or_insert(30);
        self.all_containers_mut().for_each(Container::set_defaults);
        let older = std::mem::take(&mut self.service_account);
        if self.service_account_name.is_empty() {
            self.service_account_name = older;
        }
        // Naming the default must not start a rollout.
        if self.service_account_name == DEFAULT_ACCOUNT {
            self.service_account_name.clear();
        }
    }

    /// Sets the defaults that are copied from other fields. Templates do not get them, because the
    /// copies would go stale when the original field is edited.
    pub fn set_pod_defaults(&mut self) {
        // `kubectl debug` crashes on a pod that lacks this field.
        self.security_context.show();
        let host_network = self.host_network;
        let lacks_defaults = |it: &Container| {
            it.resources.limits.keys().any(|name| !it.resources.requests.contains_key(name))
                || host_network && it.ports.iter().any(|port| port.host_port == 0)
        };
        // Changing nothing keeps the containers shared.
        if !self.all_containers().any(lacks_defaults) {
            return;
        }
        for container in self.all_containers_mut() {
            let resources = &mut *container.resources;
            for (name, limit) in &resources.limits {
                resources.requests.entry(name.clone()).or_insert_with(|| limit.clone());
            }
            for port in
                container.ports.iter_mut().filter(|port| host_network && port.host_port == 0)
            {
                port.host_port = port.container_port;
            }
        }
    }

    pub fn with_pod_defaults(&self) -> Self {
        let mut spec = self.clone();
        spec.set_pod_defaults();
        spec
    }

    /// Returns the protocol features that an agent needs to run a pod with this spec and metadata.
    pub fn required_features(&self, metadata: &Metadata) -> impl Iterator<Item = Feature> + use<> {
        let stacks = || self.all_containers().filter_map(|container| container.compose.as_deref());
        let awaits_image_check = self.containers.iter().any(|other| {
            other.readiness_probe.is_none()
                && stacks().any(|it| it.depends_on.get(&other.name) == Some(&Milestone::Ready))
        });
        let copies_files =
            stacks().flat_map(|it| it.relative_mounts.values()).any(|it| !it.copy_from.is_empty());
        let any = |test: fn(&Container) -> bool| self.all_containers().any(test);
        let names_account = !self.service_account_name.is_empty()
            && self.automount_service_account_token != Some(false);
        let features = [
            (Feature::ApiAccess, names_account || *self.enable_service_links),
            (Feature::Hooks, any(|it| it.lifecycle.hooks().next().is_some())),
            (
                Feature::ProbeSettings,
                any(|it| {
                    it.probes().any(|(_, it)| {
                        it.grpc.is_some() || it.termination_grace_period_seconds.is_some()
                    })
                }),
            ),
            (Feature::SharedProcesses, *self.share_process_namespace),
            (Feature::MasterImages, any(|it| drupe_wire::images::is_pushed(&it.image))),
            (
                Feature::TerminationMessages,
                any(|it| !it.termination_message_path.is_empty() || it.has_log_as_message()),
            ),
            (
                Feature::UpdateHolds,
                steering::has_lock(&metadata.annotations)
                    || metadata.annotations.contains_key(steering::WINDOW_ANNOTATION),
            ),
            (Feature::Schedules, metadata.is_controlled_by(Kind::CronJob)),
            (Feature::ExistingVolumes, self.volumes.iter().any(|volume| volume.nfs.is_some())),
            (Feature::SharedMemory, self.shares_memory()),
            (Feature::CopiedFiles, copies_files),
            (Feature::ComposeOptions, awaits_image_check || stacks().any(|it| it.needs_options())),
            (
                Feature::StackLinks,
                stacks().any(|it| !it.external_networks.is_empty() || !it.links.is_empty()),
            ),
            (Feature::StackNetworks, self.has_stack_networks()),
            (Feature::DnsSettings, *self.dns_config != DnsConfig::default()),
            (Feature::RestrictedPods, metadata.annotations.contains_key(COLLECTIONS_ANNOTATION)),
        ];
        features.into_iter().filter_map(|(feature, is_used)| is_used.then_some(feature))
    }

    /// Formats the node selector and the required node affinity. The affinity's terms are joined by
    /// "or".
    pub fn describe_selector(&self) -> String {
        let terms = self.affinity.node_affinity.required_terms().iter();
        let terms = terms.map(|term| {
            Vec::from_iter(
                term.match_expressions.iter().chain(&term.match_fields).map(ToString::to_string),
            )
            .join(",")
        });
        let affinity = Some(Vec::from_iter(terms).join(" or ")).filter(|text| !text.is_empty());
        let labels = self.node_selector.iter().map(|(key, value)| format!("{key}={value}"));
        Vec::from_iter(labels.chain(affinity)).join(",")
    }

    /// Returns the first toleration that matches the taint. Later matches are ignored.
    pub fn toleration(&self, taint: &Taint) -> Option<&Toleration> {
        self.tolerations.iter().find(|toleration| toleration.tolerates(taint))
    }

    pub fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.init_containers.iter().chain(&self.containers).chain(&self.ephemeral_containers)
    }

    pub fn all_containers_mut(&mut self) -> impl Iterator<Item = &mut Container> {
        let lists =
            [&mut self.init_containers, &mut self.containers, &mut self.ephemeral_containers];
        lists.into_iter().flatten()
    }

    pub fn account(&self) -> &str {
        if self.service_account_name.is_empty() {
            DEFAULT_ACCOUNT
        } else {
            &self.service_account_name
        }
    }

    /// Whether the containers get their account's token in the usual place. `account_says` is that
    /// account's own setting. A Compose stack gets no token unless it names an account.
    pub fn mounts_token(&self, account_says: Option<bool>) -> bool {
        let is_wanted = !self.is_stack() || !self.service_account_name.is_empty();
        self.automount_service_account_token.unwrap_or(is_wanted && account_says != Some(false))
    }

    /// Whether a volume of the pod has its account's token.
    pub fn projects_token(&self) -> bool {
        let mut sources =
            self.volumes.iter().flat_map(|it| &it.projected).flat_map(|it| &it.sources);
        sources.any(|it| it.service_account_token.is_some())
    }

    /// Returns the pod's peak request for each resource, in thousandths of a unit.
    pub fn requests(&self) -> BTreeMap<&str, u64> {
        self.peak(|container| &container.resources.requests)
    }

    pub fn limits(&self) -> BTreeMap<&str, u64> {
        self.peak(|container| &container.resources.limits)
    }

    fn peak(&self, amounts: fn(&Container) -> &Quantities) -> BTreeMap<&str, u64> {
        let (mut running, mut peak) = (BTreeMap::<&str, u64>::new(), BTreeMap::<&str, u64>::new());
        let stays = (self.init_containers.iter().map(|c| (c, c.is_sidecar())))
            .chain(self.containers.iter().map(|c| (c, true)));
        for (container, stays) in stays {
            for (name, amount) in amounts(container) {
                let running = running.entry(name).or_default();
                let with_it = running.saturating_add(amount.millis());
                peak.entry(name).and_modify(|peak| *peak = with_it.max(*peak)).or_insert(with_it);
                if stays {
                    *running = with_it;
                }
            }
        }
        peak.into_iter().map(|(name, millis)| (name, quantity::countable(name, millis))).collect()
    }

    /// Returns the host ports that the pod occupies for as long as it runs.
    pub fn host_ports(&self) -> impl Iterator<Item = &ContainerPort> {
        (self.init_containers.iter().filter(|c| c.is_sidecar()).chain(&self.containers))
            .flat_map(|container| &container.ports)
            .filter(|port| port.host_port != 0)
    }

    pub fn claims(&self) -> impl Iterator<Item = &str> {
        self.volumes
            .iter()
            .filter_map(|volume| Some(&*volume.persistent_volume_claim.as_ref()?.claim_name))
    }

    /// Whether an in-memory volume is mounted more than once. A stack's `tmpfs` mounts are never
    /// shared.
    pub fn shares_memory(&self) -> bool {
        let mounts =
            || self.all_containers().filter(|c| c.compose.is_none()).flat_map(|c| &c.volume_mounts);
        let mut in_memory = self.volumes.iter().filter(|volume| volume.is_in_memory());
        in_memory.any(|volume| mounts().filter(|mount| mount.name == volume.name).count() > 1)
    }

    /// Returns the ConfigMaps, Secrets, claims and the service account that the pod uses.
    pub fn references(&self) -> impl Iterator<Item = (Kind, &str)> {
        let variables = self.all_containers().flat_map(|container| {
            (container
                .env
                .iter()
                .filter_map(EnvVar::key_reference)
                .map(|(kind, it)| (kind, &*it.name)))
            .chain(
                container
                    .env_from
                    .iter()
                    .filter_map(EnvFrom::reference)
                    .map(|(kind, it)| (kind, &*it.name)),
            )
        });
        self.volumes
            .iter()
            .flat_map(Volume::references)
            .chain([(Kind::ServiceAccount, self.account())])
            .chain(self.image_pull_secrets.iter().map(|it| (Kind::Secret, &*it.name)))
            .chain(self.claims().map(|name| (Kind::PersistentVolumeClaim, name)))
            .chain(variables)
    }

    /// Whether the pod has data or a device on its board, which it would lose by moving.
    pub fn has_local_state(&self) -> bool {
        let is_on_board =
            |name: &str| self.volumes.iter().any(|it| it.name == name && it.host_path.is_some());
        let has_local_state = |container: &Container| {
            container.volume_mounts.iter().any(|mount| !mount.read_only && is_on_board(&mount.name))
                || container.compose.is_some()
                || container
                    .resources
                    .requests
                    .keys()
                    .any(|name| drupe_wire::devices::path(name).is_some())
        };
        self.claims().next().is_some() || self.all_containers().any(has_local_state)
    }

    /// Whether the pod uses this object, which must be in the pod's namespace.
    pub fn uses(&self, key: &Key) -> bool {
        self.references().any(|each| each == (key.kind, &key.name))
    }

    /// Describes the first setting that gives the pod privileged access to its board, if any.
    pub fn privilege(&self) -> Option<&'static str> {
        let contexts = || self.all_containers().map(|container| &*container.security_context);
        let compose = || self.all_containers().filter_map(|container| container.compose.as_deref());
        let is_unlisted = |path: &String| {
            let resource =
                path.strip_prefix("/dev/").map(drupe_wire::devices::resource).unwrap_or_default();
            drupe_wire::devices::path(&resource).is_none()
                || self.requests().get(&*resource) < Some(&1000)
        };
        let fields = [
            (
                "a privileged container",
                self.all_containers().any(|c| *c.security_context.privileged),
            ),
            ("hostPath", self.volumes.iter().any(|volume| volume.host_path.is_some())),
            ("an NFS volume", self.volumes.iter().any(|volume| volume.nfs.is_some())),
            ("hostNetwork", self.host_network || compose().any(|it| it.network == Network::Host)),
            ("added capabilities", contexts().any(SecurityContext::adds_capabilities)),
            ("no seccomp profile", contexts().any(|it| it.is_unconfined(&self.security_context))),
            (
                "a device that is not requested as a resource",
                compose().flat_map(|it| it.devices.values()).any(is_unlisted),
            ),
            ("hostPID", self.host_pid || compose().any(|it| it.host_pid)),
            ("hostIPC", self.host_ipc),
        ];
        let own = fields.into_iter().find_map(|(field, is_used)| is_used.then_some(field));
        own.or_else(|| compose().find_map(|it| it.privilege()))
    }
}
