//! A node is a board, as the master knows it.

use std::fmt;

use drupe_wire::records;
use serde::{Deserialize, Serialize};

use crate::meta::{ConditionStatus, Conditions};
use crate::quantity::Quantities;
use crate::{Labels, Node, Time, collection};

pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
/// The labels that give a node its role. The first two are also the keys of the roles' taints.
pub const MANAGER_LABEL: &str = "node-role.kubernetes.io/control-plane";
pub const PUBLIC_LABEL: &str = "node-role.kubernetes.io/public";
pub const REGISTRY_LABEL: &str = "node-role.kubernetes.io/registry";
pub const COLLECTION_LABEL: &str = "drupe.io/collection";
/// The key of the taint that a cordon counts as.
pub const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";
pub const READY: &str = "Ready";
/// The reason of that condition when the board has an assignment that the store has forgotten.
pub const AHEAD: &str = "AheadOfMaster";
/// The keys of the taints that a node counts as having while it is not ready.
pub const UNREACHABLE_TAINT: &str = "node.kubernetes.io/unreachable";
pub const NOT_READY_TAINT: &str = "node.kubernetes.io/not-ready";
pub const KEEP_ALIVE_ANNOTATION: &str = "drupe.io/keep-alive";

/// Clients expect every one of Kubernetes' fields here, even when it is empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeInfo {
    pub architecture: String,
    pub operating_system: String,
    pub os_image: String,
    pub kernel_version: String,
    pub container_runtime_version: String,
    /// The agent's version, under the name that kubectl looks for.
    pub kubelet_version: String,
    #[serde(rename = "bootID")]
    pub boot_id: String,
    /// These three are always empty.
    pub kube_proxy_version: String,
    #[serde(rename = "machineID")]
    pub machine_id: String,
    #[serde(rename = "systemUUID")]
    pub system_uuid: String,
    /// Both are empty unless the system is Drupe's image.
    pub image: String,
    pub image_version: String,
}

records! {
    pub struct NodeSpec {
        pub unschedulable: bool,
        pub taints: Vec<Taint>,
    }

    pub struct Taint {
        pub key: String,
        pub value: String,
        pub effect: Option<Effect>,
        pub time_added: Option<Time>,
    }

    pub struct NodeStatus {
        pub capacity: Quantities,
        pub allocatable: Quantities,
        pub conditions: Conditions,
        pub addresses: Vec<NodeAddress>,
        pub node_info: NodeInfo,
        pub attributes: Attributes,
        pub identity: Identity,
        /// It has stayed down while most others were up.
        pub is_lost: bool,
        pub upgrades: Vec<crate::upgrade::NodeUpgrade>,
    }

    pub struct NodeAddress {
        /// `InternalIP`, `ExternalIP` or `Hostname`.
        pub r#type: String,
        pub address: String,
    }

    /// Where the node's labels come from, strongest first.
    pub struct Attributes {
        pub operator: Labels,
        pub declared: Labels,
        pub detected: Labels,
    }

    /// Who may connect as this node. It lives and dies with the node.
    pub struct Identity {
        pub public_key: String,
        pub certificate_sha256: String,
        /// What the board held when it last asked for a new one, which it may have failed to save.
        pub previous_certificate_sha256: String,
        pub certificate_expiry: Option<Time>,
        /// Of the CA that signed the certificate.
        pub issuer_sha256: String,
        /// Of the CAs, once the board is known to have saved them and its certificate.
        pub trust_sha256: String,
        /// Of the masters' addresses that it was last given.
        pub directory_digest: String,
        /// The keys of other boards that have asked to take this one's place.
        #[serde(rename = "claimants")]
        pub replacement_keys: Vec<String>,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

impl Taint {
    pub fn no_schedule(key: &str) -> Self {
        Self { key: key.into(), effect: Some(Effect::NoSchedule), ..Self::default() }
    }
}

impl Identity {
    pub fn accepts(&self, certificate_sha256: &str) -> bool {
        [&self.certificate_sha256, &self.previous_certificate_sha256]
            .iter()
            .any(|known| *known == certificate_sha256)
    }
}

impl Attributes {
    /// The source of the label's value.
    pub fn source(&self, key: &str) -> Option<&'static str> {
        let sources = [
            ("operator", &self.operator),
            ("declared", &self.declared),
            ("detected", &self.detected),
        ];
        sources.into_iter().find(|(_, labels)| labels.contains_key(key)).map(|(source, _)| source)
    }
}

impl Node {
    pub fn is_ready(&self) -> bool {
        self.status.conditions.is_true(READY)
    }

    pub fn is_connected(&self) -> bool {
        self.status
            .conditions
            .get(READY)
            .is_some_and(|ready| ready.status != Some(ConditionStatus::Unknown))
    }

    pub fn is_ahead(&self) -> bool {
        self.status.conditions.get(READY).is_some_and(|ready| ready.reason == AHEAD)
    }

    /// The conditions that say that something is wrong with a board that works.
    pub fn faults(&self) -> impl Iterator<Item = &str> {
        let present =
            self.status.conditions.0.iter().filter(|it| it.status == Some(ConditionStatus::True));
        present.map(|condition| &*condition.r#type).filter(|kind| *kind != READY)
    }

    pub fn keep_alive(&self) -> Option<u16> {
        let seconds = self.metadata.annotations.get(KEEP_ALIVE_ANNOTATION)?.parse().ok();
        seconds.filter(|seconds| drupe_wire::limits::KEEP_ALIVE_SECONDS.contains(seconds))
    }

    /// A master's node, or one that runs the registry.
    pub fn is_manager(&self) -> bool {
        [MANAGER_LABEL, REGISTRY_LABEL].iter().any(|role| self.metadata.labels.contains_key(*role))
    }

    pub fn is_public(&self) -> bool {
        self.metadata.labels.contains_key(PUBLIC_LABEL)
    }

    pub fn collection(&self) -> String {
        let label = self.metadata.labels.get(COLLECTION_LABEL);
        label.map_or(collection::DEFAULT.into(), |value| collection::from_label_value(value))
    }

    /// Gives the node what comes with each role that it has gained, and takes what came with each
    /// that it has lost. In between, an administrator may change those taints like any other.
    pub fn follow_roles(&mut self, before: &Self) {
        let roles = [
            (MANAGER_LABEL, before.is_manager(), self.is_manager()),
            (PUBLIC_LABEL, before.is_public(), self.is_public()),
        ];
        for (key, _, has) in roles.into_iter().filter(|(_, had, has)| had != has) {
            self.spec.taints.retain(|taint| taint.key != key);
            self.spec.taints.extend(has.then(|| Taint::no_schedule(key)));
        }
        match (before.is_public(), self.is_public()) {
            (false, true) => {
                self.status.attributes.operator.insert("public_ip".into(), "true".into())
            }
            (true, false) => self.status.attributes.operator.remove("public_ip"),
            _ => return,
        };
        self.relabel();
    }

    /// Derives the labels from the attributes.
    pub fn relabel(&mut self) {
        let Attributes { operator, declared, detected } = self.status.attributes.clone();
        let hostname = (HOSTNAME_LABEL.into(), self.metadata.name.clone());
        self.metadata.labels =
            detected.into_iter().chain(declared).chain([hostname]).chain(operator).collect();
    }

    pub fn address(&self, kind: &str) -> Option<&str> {
        self.status.addresses.iter().find(|a| a.r#type == kind).map(|a| a.address.as_str())
    }

    /// The address that pods on the host's network have.
    pub fn ip(&self) -> Option<&str> {
        self.address("InternalIP").or_else(|| self.address("ExternalIP"))
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.key)?;
        if !self.value.is_empty() {
            write!(f, "={}", self.value)?;
        }
        self.effect.map_or(Ok(()), |effect| write!(f, ":{effect:?}"))
    }
}
