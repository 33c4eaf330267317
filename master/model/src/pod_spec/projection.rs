//! The volumes that join files from several sources, or that describe the pod itself.

use drupe_macros::schema;
use serde_json::Value;

use super::environment::{FieldReference, ResourceReference};
use crate::defaulted::Defaulted;
use crate::kind::Kind;

/// Files from several sources, in one folder.
#[schema(hash_order = "sources defaultMode")]
pub struct Projected {
    /// The sources.
    #[field(proto = 1)]
    pub sources: Vec<Projection>,
    /// The files' permissions. The default is 0644.
    #[field(proto = 2)]
    pub default_mode: Option<u32>,
}

/// One source of a projected volume. Exactly one field is set.
#[schema(hash_order = "secret downwardAPI configMap serviceAccountToken")]
pub struct Projection {
    /// A Secret's keys.
    #[field(proto = 1, local_reference)]
    pub secret: Option<KeyProjection>,
    /// Facts about the pod.
    #[field(proto = 2)]
    #[serde(rename = "downwardAPI")]
    pub downward_api: Option<DownwardApi>,
    /// A ConfigMap's keys.
    #[field(proto = 3, local_reference)]
    pub config_map: Option<KeyProjection>,
    /// The token of the pod's service account.
    #[field(proto = 4)]
    pub service_account_token: Option<TokenProjection>,

    #[field(proto = 5, unsupported = Refuse)]
    cluster_trust_bundle: Value,
    #[field(proto = 6, unsupported = Refuse)]
    pod_certificate: Value,
}

/// The keys of a ConfigMap or a Secret, in a projected volume.
#[schema(hash_order = "name items optional")]
pub struct KeyProjection {
    /// The object's name.
    pub name: String,
    /// The keys to use. Empty means every key, under its own name.
    #[field(proto = 2)]
    pub items: Vec<KeyToPath>,
    /// Start the pod even if the object or a key is missing.
    #[field(proto = 4)]
    pub optional: Defaulted<bool>,
}

/// Maps one key to a file.
#[schema(hash_order = "key path mode")]
pub struct KeyToPath {
    /// The key in the ConfigMap or the Secret.
    #[field(proto = 1)]
    pub key: String,
    /// The file's path within the volume.
    #[field(proto = 2)]
    pub path: String,
    /// The file's permissions.
    #[field(proto = 3)]
    pub mode: Option<u32>,
}

/// The token of the pod's service account, as a file.
#[schema(hash_order = "path")]
pub struct TokenProjection {
    /// The file's path within the volume.
    #[field(proto = 3)]
    pub path: String,

    #[field(proto = 1, unsupported = Refuse)]
    audience: String,
    #[field(proto = 2, unsupported = Warn, default = "3607")]
    expiration_seconds: i64,
}

/// Files that describe the pod.
#[schema(hash_order = "items defaultMode")]
pub struct DownwardApi {
    /// The files.
    #[field(proto = 1)]
    pub items: Vec<DownwardFile>,
    /// The files' permissions. The default is 0644.
    #[field(proto = 2)]
    pub default_mode: Option<u32>,
}

/// A file with one fact about the pod. Exactly one of the two references is set.
#[schema(hash_order = "path fieldRef resourceFieldRef mode")]
pub struct DownwardFile {
    /// The file's path within the volume.
    #[field(proto = 1)]
    pub path: String,
    /// The pod's name, namespace, uid, labels or annotations.
    #[field(proto = 2)]
    pub field_ref: Option<FieldReference>,
    /// A container's request or limit.
    #[field(proto = 3)]
    pub resource_field_ref: Option<ResourceReference>,
    /// The file's permissions.
    #[field(proto = 4)]
    pub mode: Option<u32>,
}

impl Projection {
    pub fn keys(&self) -> Option<(Kind, &KeyProjection)> {
        super::environment::either(&self.config_map, &self.secret)
    }
}
