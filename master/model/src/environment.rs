//! A container's variables, and where their values come from.

use drupe_wire::records;

use crate::Kind;
use crate::quantity::Quantity;

records! {
    pub struct EnvVar {
        pub name: String,
        pub value: String,
        pub value_from: Option<Box<EnvSource>>,
    }

    /// Exactly one of these is set.
    pub struct EnvSource {
        pub config_map_key_ref: Option<KeyReference>,
        pub secret_key_ref: Option<KeyReference>,
        pub field_ref: Option<FieldReference>,
        pub resource_field_ref: Option<ResourceReference>,
    }

    pub struct KeyReference {
        pub name: String,
        pub key: String,
        pub optional: bool,
    }

    pub struct FieldReference {
        pub field_path: String,
    }

    pub struct ResourceReference {
        pub container_name: String,
        /// As in `limits.memory`.
        pub resource: String,
        pub divisor: Option<Quantity>,
    }

    /// Exactly one of the last two is set.
    pub struct EnvFrom {
        pub prefix: String,
        pub config_map_ref: Option<Reference>,
        pub secret_ref: Option<Reference>,
    }

    pub struct Reference {
        pub name: String,
        pub optional: bool,
    }
}

/// Besides `metadata.labels['KEY']` and `metadata.annotations['KEY']`.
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

/// The key in a path such as `metadata.labels['app']`, if it is of this map.
pub fn subscript<'a>(path: &'a str, map: &str) -> Option<&'a str> {
    path.strip_prefix("metadata.")?.strip_prefix(map)?.strip_prefix("['")?.strip_suffix("']")
}
