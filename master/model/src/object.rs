//! The kinds of object, and one type that holds any of them.

use std::fmt;
use std::sync::Arc;

use drupe_wire::records;
use serde::{Deserialize, Serialize};

pub use crate::event::Event;
use crate::meta::Metadata;
pub use crate::people::{AuditRecord, Grant, ServiceAccount, User};
pub use crate::rollout::ControllerRevision;
pub use crate::secret::{ConfigMap, Secret};
pub use crate::service::{EndpointSlice, Ingress, IngressClass, Service};
pub use crate::settings::Settings;
use crate::{apps, group, node, people, pod, token, upgrade, volume};

/// What users want, in `spec`, and what Drupe sees, in `status`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Resource<Spec: Default, Status: Default> {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}

pub type Node = Resource<node::NodeSpec, node::NodeStatus>;
pub type NodeGroup = Resource<group::NodeGroupSpec, group::NodeGroupStatus>;
pub type Namespace = Resource<NamespaceSpec, NamespaceStatus>;
pub type Pod = Resource<pod::PodSpec, pod::PodStatus>;
pub type ReplicaSet = Resource<apps::ReplicaSetSpec, apps::ReplicaSetStatus>;
pub type Deployment = Resource<apps::DeploymentSpec, apps::DeploymentStatus>;
pub type DaemonSet = Resource<apps::DaemonSetSpec, apps::DaemonSetStatus>;
pub type Credential = Resource<people::CredentialSpec, people::CredentialStatus>;
pub type PersistentVolumeClaim = Resource<volume::ClaimSpec, volume::ClaimStatus>;
pub type PersistentVolume = Resource<volume::VolumeSpec, volume::VolumeStatus>;
pub type Upgrade = Resource<upgrade::UpgradeSpec, upgrade::UpgradeStatus>;
pub type Token = Resource<token::TokenSpec, token::TokenStatus>;

records! {
    pub struct NamespaceSpec {}

    pub struct NamespaceStatus {
        /// `Active` or `Terminating`.
        pub phase: String,
    }
}

/// One of the types inside [`Object`].
pub trait Typed: Clone + Into<Object> {
    const KIND: Kind;
    fn of(object: &Object) -> Option<&Self>;
}

macro_rules! kinds {
    ($($kind:ident: $api_version:literal, $plural:literal, $short:expr, $namespaced:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind { $($kind),* }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$kind),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$kind => stringify!($kind)),* }
            }

            pub fn api_version(self) -> &'static str {
                match self { $(Self::$kind => $api_version),* }
            }

            pub fn plural(self) -> &'static str {
                match self { $(Self::$kind => $plural),* }
            }

            pub fn short_names(self) -> &'static [&'static str] {
                match self { $(Self::$kind => &$short),* }
            }

            pub fn is_namespaced(self) -> bool {
                match self { $(Self::$kind => $namespaced),* }
            }
        }

        /// Cheap to clone.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Object { $($kind(Arc<$kind>)),* }

        impl Object {
            pub fn kind(&self) -> Kind {
                match self { $(Self::$kind(_) => Kind::$kind),* }
            }

            pub fn metadata(&self) -> &Metadata {
                match self { $(Self::$kind(object) => &object.metadata),* }
            }

            pub fn metadata_mut(&mut self) -> &mut Metadata {
                match self { $(Self::$kind(object) => &mut Arc::make_mut(object).metadata),* }
            }

            pub fn deserialize<'de, D: serde::Deserializer<'de>>(
                kind: Kind,
                from: D,
            ) -> Result<Self, D::Error> {
                match kind { $(Kind::$kind => $kind::deserialize(from).map(Self::from)),* }
            }
        }

        impl Serialize for Object {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                let (api_version, kind) = (self.kind().api_version(), self.kind().name());
                match self {
                    $(Self::$kind(object) => Tagged { api_version, kind, object }.serialize(to)),*
                }
            }
        }

        $(
            impl Typed for $kind {
                const KIND: Kind = Kind::$kind;

                fn of(object: &Object) -> Option<&Self> {
                    if let Object::$kind(object) = object { Some(object) } else { None }
                }
            }

            impl From<$kind> for Object {
                fn from(object: $kind) -> Self {
                    Self::$kind(Arc::new(object))
                }
            }
        )*
    };
}

// Dependents come before their owners. Controllers run in this order, so an owner never acts on
// its dependents' stale counts.
kinds! {
    Event: "v1", "events", ["ev"], true;
    Pod: "v1", "pods", ["po"], true;
    ReplicaSet: "apps/v1", "replicasets", ["rs"], true;
    Deployment: "apps/v1", "deployments", ["deploy"], true;
    ControllerRevision: "apps/v1", "controllerrevisions", [], true;
    DaemonSet: "apps/v1", "daemonsets", ["ds"], true;
    EndpointSlice: "discovery.k8s.io/v1", "endpointslices", [], true;
    Service: "v1", "services", ["svc"], true;
    Ingress: "networking.k8s.io/v1", "ingresses", ["ing"], true;
    IngressClass: "networking.k8s.io/v1", "ingressclasses", [], false;
    PersistentVolumeClaim: "v1", "persistentvolumeclaims", ["pvc"], true;
    PersistentVolume: "v1", "persistentvolumes", ["pv"], false;
    ConfigMap: "v1", "configmaps", ["cm"], true;
    Secret: "v1", "secrets", [], true;
    Credential: "drupe.io/v1", "credentials", [], false;
    Grant: "drupe.io/v1", "grants", [], false;
    ServiceAccount: "v1", "serviceaccounts", ["sa"], true;
    User: "drupe.io/v1", "users", [], false;
    Namespace: "v1", "namespaces", ["ns"], false;
    Node: "v1", "nodes", ["no"], false;
    NodeGroup: "drupe.io/v1", "nodegroups", ["ng"], false;
    Upgrade: "drupe.io/v1", "upgrades", [], false;
    Token: "drupe.io/v1", "tokens", [], false;
    Settings: "drupe.io/v1", "settings", [], false;
    AuditRecord: "drupe.io/v1", "auditrecords", ["audit"], false;
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Tagged<'a, T> {
    api_version: &'a str,
    kind: &'a str,
    #[serde(flatten)]
    object: &'a T,
}

impl Kind {
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| kind.name() == name)
    }

    /// Empty for Kubernetes' core group.
    pub fn group(self) -> &'static str {
        self.api_version().split_once('/').map_or("", |(group, _)| group)
    }

    /// Whether it is a pod or makes pods.
    pub fn is_workload(self) -> bool {
        matches!(self, Self::Pod | Self::ReplicaSet | Self::Deployment | Self::DaemonSet)
    }

    pub fn is_scalable(self) -> bool {
        matches!(self, Self::ReplicaSet | Self::Deployment | Self::NodeGroup)
    }

    /// Whether `get all` shows it.
    pub fn is_in_all(self) -> bool {
        self.is_workload() || self == Self::Service
    }

    /// What the API lets clients do to it.
    pub fn verbs(self) -> &'static [&'static str] {
        match self {
            Self::Event | Self::AuditRecord | Self::EndpointSlice | Self::ControllerRevision => {
                &["get", "list", "watch"]
            }
            Self::PersistentVolume => &["delete", "get", "list", "watch"],
            Self::Settings => &["get", "list", "patch", "update", "watch"],
            Self::Node => &["delete", "get", "list", "patch", "update", "watch"],
            _ => &["create", "delete", "get", "list", "patch", "update", "watch"],
        }
    }

    /// As kubectl prints it: `pod`, or `deployment.apps`.
    pub fn qualified(self) -> String {
        let name = self.name().to_lowercase();
        if self.group().is_empty() { name } else { format!("{name}.{}", self.group()) }
    }
}

impl Object {
    pub fn key(&self) -> Key {
        self.metadata().key(self.kind())
    }

    /// Whether users want the same of both. Labels and status do not count.
    pub fn has_spec_of(&self, other: &Self) -> bool {
        match (self, other) {
            // A restart changes only the revision, and must still count as another generation.
            (Self::Pod(a), Self::Pod(b)) => a.spec == b.spec && a.revision() == b.revision(),
            (Self::ReplicaSet(a), Self::ReplicaSet(b)) => a.spec == b.spec,
            (Self::Deployment(a), Self::Deployment(b)) => a.spec == b.spec,
            (Self::Node(a), Self::Node(b)) => a.spec == b.spec,
            (Self::NodeGroup(a), Self::NodeGroup(b)) => a.spec == b.spec,
            (Self::Upgrade(a), Self::Upgrade(b)) => a.spec == b.spec,
            (Self::Token(a), Self::Token(b)) => a.spec == b.spec,
            (Self::DaemonSet(a), Self::DaemonSet(b)) => a.spec == b.spec,
            (Self::Credential(a), Self::Credential(b)) => a.spec == b.spec,
            (Self::Grant(a), Self::Grant(b)) => a.spec == b.spec,
            (Self::Settings(a), Self::Settings(b)) => a.spec == b.spec,
            (Self::Service(a), Self::Service(b)) => a.spec == b.spec,
            (Self::Ingress(a), Self::Ingress(b)) => a.spec == b.spec,
            (Self::IngressClass(a), Self::IngressClass(b)) => a.spec == b.spec,
            (Self::PersistentVolumeClaim(a), Self::PersistentVolumeClaim(b)) => a.spec == b.spec,
            (Self::ConfigMap(a), Self::ConfigMap(b)) => {
                (a.immutable, &a.data, &a.binary_data) == (b.immutable, &b.data, &b.binary_data)
            }
            (Self::Secret(a), Self::Secret(b)) => {
                (&a.r#type, a.immutable, &a.data) == (&b.r#type, b.immutable, &b.data)
            }
            _ => self.kind() == other.kind(),
        }
    }

    /// Users cannot write a status.
    pub fn take_status_of(&mut self, other: &Self) {
        macro_rules! copy {
            ($($kind:ident),*) => {
                match (self, other) {
                    $((Self::$kind(ours), Self::$kind(theirs)) => Arc::make_mut(ours).status = theirs.status.clone(),)*
                    _ => {}
                }
            };
        }
        copy!(
            Pod,
            ReplicaSet,
            Deployment,
            DaemonSet,
            Namespace,
            Node,
            NodeGroup,
            Upgrade,
            Token,
            Credential,
            PersistentVolumeClaim
        );
    }

    /// The pod that it is, or the template of those that it makes.
    pub fn template(&self) -> Option<(&Metadata, &pod::PodSpec)> {
        let template = match self {
            Self::Pod(pod) => return Some((&pod.metadata, &pod.spec)),
            Self::ReplicaSet(set) => &set.spec.template,
            Self::Deployment(deployment) => &deployment.spec.template,
            Self::DaemonSet(set) => &set.spec.template,
            _ => return None,
        };
        Some((&template.metadata, &template.spec))
    }

    pub fn template_mut(&mut self) -> Option<(&mut Metadata, &mut pod::PodSpec)> {
        let template = match self {
            Self::Pod(pod) => {
                let Pod { metadata, spec, .. } = Arc::make_mut(pod);
                return Some((metadata, spec));
            }
            Self::ReplicaSet(set) => &mut Arc::make_mut(set).spec.template,
            Self::Deployment(deployment) => &mut Arc::make_mut(deployment).spec.template,
            Self::DaemonSet(set) => &mut Arc::make_mut(set).spec.template,
            _ => return None,
        };
        Some((&mut template.metadata, &mut template.spec))
    }

    /// What a workload knows its pods by.
    pub fn selector(&self) -> Option<&crate::selector::LabelSelector> {
        match self {
            Self::ReplicaSet(set) => Some(&set.spec.selector),
            Self::Deployment(deployment) => Some(&deployment.spec.selector),
            Self::DaemonSet(set) => Some(&set.spec.selector),
            _ => None,
        }
    }

    /// How many pods a Deployment or a DaemonSet wants, and how many are available.
    pub fn availability(&self) -> Option<[u32; 2]> {
        match self {
            Self::Deployment(it) => Some([it.spec.replicas?, it.status.available_replicas]),
            Self::DaemonSet(it) => {
                Some([it.status.desired_number_scheduled, it.status.number_available])
            }
            _ => None,
        }
    }

    pub fn to_json(&self) -> serde_json::Value {
        serde_json::to_value(self).expect("objects have only text keys")
    }
}

/// Names one object. The namespace is empty for kinds that have none.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
}

/// As it would be derived. But glibc's `memcmp` is very slow on the dangling pointer of an empty namespace.
impl Ord for Key {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        let by_namespace = || match (self.namespace.is_empty(), other.namespace.is_empty()) {
            (false, false) => self.namespace.cmp(&other.namespace),
            (ours, theirs) => theirs.cmp(&ours),
        };
        self.kind.cmp(&other.kind).then_with(by_namespace).then_with(|| self.name.cmp(&other.name))
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl Key {
    pub fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        let namespace = if kind.is_namespaced() { namespace } else { "" };
        Self { kind, namespace: namespace.into(), name: name.into() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind.qualified(), self.name)
    }
}
