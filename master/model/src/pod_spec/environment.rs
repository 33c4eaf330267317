//! A container's environment variables, and the sources of their values.

use drupe_macros::schema;
use serde_json::Value;

use crate::defaulted::Defaulted;
use crate::kind::Kind;
use crate::quantity::Quantity;

/// An environment variable.
#[schema(hash_order = "name value valueFrom")]
pub struct EnvVar {
    /// The variable's name.
    #[field(proto = 1)]
    pub name: String,
    /// The value. `$(NAME)` expands to the value of an earlier variable.
    #[field(proto = 2)]
    pub value: String,
    /// A source for the value, used instead of `value`.
    #[field(proto = 3)]
    pub value_from: Option<Box<EnvSource>>,
}

/// Where a variable's value comes from. Exactly one field is set.
#[schema(hash_order = "configMapKeyRef secretKeyRef fieldRef resourceFieldRef")]
pub struct EnvSource {
    /// A key of a ConfigMap.
    #[field(proto = 3)]
    pub config_map_key_ref: Option<KeyReference>,
    /// A key of a Secret.
    #[field(proto = 4)]
    pub secret_key_ref: Option<KeyReference>,
    /// A field of the pod.
    #[field(proto = 1)]
    pub field_ref: Option<FieldReference>,
    /// A container's request or limit.
    #[field(proto = 2)]
    pub resource_field_ref: Option<ResourceReference>,

    #[field(proto = 5, unsupported = Refuse)]
    file_key_ref: Value,
}

/// Names one key of a ConfigMap or a Secret.
#[schema(atomic, hash_order = "name key optional")]
pub struct KeyReference {
    /// The object's name.
    #[field(proto = [1, 1])]
    pub name: String,
    /// The key to read.
    #[field(proto = 2)]
    pub key: String,
    /// Start the pod even if the object or the key is missing.
    #[field(proto = 3)]
    pub optional: Defaulted<bool>,
}

/// Names a field of the pod.
#[schema(atomic, hash_order = "fieldPath")]
pub struct FieldReference {
    /// The field's path, such as `metadata.name` or `status.podIP`.
    #[field(proto = 2)]
    pub field_path: String,

    #[field(proto = 1, unsupported = Ignore)]
    api_version: String,
}

/// Names a container's request or limit.
#[schema(atomic, hash_order = "containerName resource divisor")]
pub struct ResourceReference {
    /// The container's name. The default is the container that has the variable.
    #[field(proto = 1)]
    pub container_name: String,
    /// The request or limit to read, such as `limits.memory`.
    #[field(proto = 2)]
    pub resource: String,
    /// The unit in which the value is given. The default is 1.
    #[field(proto = 3)]
    pub divisor: Option<Quantity>,
}

/// Turns each key of a ConfigMap or a Secret into an environment variable. Exactly one of the two
/// must be set.
#[schema(hash_order = "prefix configMapRef secretRef")]
pub struct EnvFrom {
    /// A prefix for each variable's name.
    #[field(proto = 1)]
    pub prefix: String,
    /// The ConfigMap.
    #[field(proto = 2, local_reference)]
    pub config_map_ref: Option<Reference>,
    /// The Secret.
    #[field(proto = 3, local_reference)]
    pub secret_ref: Option<Reference>,
}

/// Names a ConfigMap or a Secret in the pod's namespace.
#[schema(hash_order = "name optional")]
pub struct Reference {
    /// The object's name.
    #[field(proto = 1)]
    pub name: String,
    /// Start the pod even if the object is missing.
    #[field(proto = 2)]
    pub optional: Defaulted<bool>,
}

/// The paths that a `fieldRef` may use, besides `metadata.labels['KEY']` and
/// `metadata.annotations['KEY']`.
pub const FIELD_PATHS: [&str; 8] = [
    "metadata.name",
    "metadata.namespace",
    "metadata.uid",
    "spec.nodeName",
    "spec.serviceAccountName",
    "status.hostIP",
    "status.hostIPs",
    POD_IP,
];
pub const POD_IP: &str = "status.podIP";

impl EnvVar {
    pub fn new(name: impl Into<String>, value: impl Into<String>) -> Self {
        Self { name: name.into(), value: value.into(), value_from: None }
    }

    pub fn field_path(&self) -> Option<&str> {
        Some(&self.value_from.as_ref()?.field_ref.as_ref()?.field_path)
    }

    pub fn key_reference(&self) -> Option<(Kind, &KeyReference)> {
        let source = self.value_from.as_ref()?;
        either(&source.config_map_key_ref, &source.secret_key_ref)
    }
}

impl EnvFrom {
    pub fn reference(&self) -> Option<(Kind, &Reference)> {
        either(&self.config_map_ref, &self.secret_ref)
    }
}

pub(crate) fn either<'a, T>(
    config_map: &'a Option<T>,
    secret: &'a Option<T>,
) -> Option<(Kind, &'a T)> {
    config_map
        .as_ref()
        .map(|it| (Kind::ConfigMap, it))
        .or(secret.as_ref().map(|it| (Kind::Secret, it)))
}

/// Returns the key from a path such as `metadata.labels['app']`, if the path indexes `map`.
pub fn subscript<'a>(path: &'a str, map: &str) -> Option<&'a str> {
    path.strip_prefix("metadata.")?.strip_prefix(map)?.strip_prefix("['")?.strip_suffix("']")
}
